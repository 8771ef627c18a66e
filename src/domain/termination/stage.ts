// The decisions behind one step of a termination. A plan is data, and the step's activity carries it out.
import type { Finding } from '../blockers/blocker.js';
import type { Deployment, Node, Pod, Progress } from '../kubernetes/objects.js';
import type { Stage } from '../temporal/step.js';
import type { Facts } from './facts.js';
import type { DrainContext } from './pods.js';

/** `Action` is what the step can do besides recording progress. A step that only waits has none. */
export interface TerminationStage<Phase extends string, Action = never> extends Stage<Phase> {
  /** What the step still needs. It returns undefined when the step is done, or does not apply to this node. */
  plan: (facts: Facts, context: DrainContext) => Plan<Action> | undefined;
  /** The step rests on EC2's current answer, which `NodeState` polls for. Others make do with an earlier one, and ride out an outage of AWS. */
  needsEc2?: boolean;
  /** The reason of the Event for a blocker, where Karpenter has one for this step. */
  blockedReason?: string;
  /** Whether the Node alone shows that the step is unfinished. This is for readers that have no other facts. */
  isUnfinishedOn: (node: Node) => boolean;
}

export interface Plan<Action = never> {
  action?: Action | RecordAction;
  findings?: Finding[];
  /** The informers have yet to show something that we did, so the findings are about to change. */
  unsettled?: boolean;
  /** When the plan changes through time alone. */
  wakeAtMs?: number;
  /** What a sleeping workflow must be woken for, where that is not just the findings. */
  watching?: string[];
  /** Pods that only wait for an earlier tier. */
  queued?: Pod[];
}

export interface NodeAction {
  type: string;
  /** The times that the action records on the Node if all goes well, from which `why` predicts the next step. */
  progress?: Progress;
}

/** Writes times on the Node. One that is `undefined` is erased. */
export interface RecordAction {
  type: 'record';
  progress: Progress;
}

export function record(progress: Progress): RecordAction {
  return { type: 'record', progress };
}

/** What a retirement does about harm that earlier ones did. `leave` passes it on to the next, and `accept` forgets it. */
export type EarlierRetirements = 'await' | 'leave' | 'accept';

/** The three edits of a cordon, as the annotation `mortise.sh/added` names them. */
export type CordonPart = 'unschedulable' | 'taint' | 'label';

export interface CordonOptions {
  parts: readonly CordonPart[];
  deadlineMs?: number;
  ephemeralVolumes: readonly string[];
}

/** The requests that a drain makes together. */
export interface Wave {
  evictions: Eviction[];
  deletions: Deletion[];
  surges: Surger[];
  /** Surged pods to give back to their ReplicaSets. */
  abandons: Pod[];
}

export interface Eviction {
  pod: Pod;
  /** Equal for pods that the API server would answer alike, and empty where no PDB applies. */
  pdbState: string;
  /** Set if exactly one PDB selects the pod. */
  pdbUid?: string;
  /** Why it goes without the replacement that it asked for. */
  shortfall?: string;
}

export interface Deletion {
  pod: Pod;
  graceSeconds: number;
}

export interface Surger {
  pod: Pod;
  deployment: Deployment;
}
