// What a stage of a NodeClaim's life is, what it can ask its activity to do, and the plans that stages share.
import type { Instance } from '../aws/instance.js';
import type { ConditionUpdate } from '../kubernetes/conditions.js';
import type { Node, ReplacementCause } from '../kubernetes/objects.js';
import type { Labels } from '../kubernetes/selectors.js';
import { type BlockerKind, explain, type Finding } from '../lifecycle/blocker.js';
import type { Action, Stage } from '../lifecycle/stage.js';
import { formatDuration, formatTimestamp } from '../primitives/time.js';
import {
  type NodeClaim,
  type NodeClaimStatus,
  type Registration,
  sinceMs,
  updatedConditions,
} from './node-claim.js';

export interface ClaimStage<Phase extends string = string> extends Stage<Phase> {
  isUnfinished: (facts: ClaimFacts) => boolean;
  plan: (facts: ClaimFacts, nowMs: number) => ClaimPlan;
  /** The condition that ends the stage, and the kind of blocker that `why` makes of it until then. */
  awaits?: { condition: string; kind: BlockerKind };
  /** Its action asks EC2 and keeps trying by itself, so the operator need not repeat its signal. */
  retriesItself?: boolean;
  /** What to do before the workflow sleeps. It resolves to the blockers to report. */
  beforeSleep?: (operations: ClaimOperations, findings: Finding[]) => Promise<Finding[]>;
}

export interface Timeouts {
  launchMs: number;
  registrationMs: number;
  initializationMs: number;
}

export interface ClaimFacts {
  claim: NodeClaim;
  /** The Nodes that have the claim's providerID. */
  nodes: readonly Node[];
  timeouts: Timeouts;
  /** It is read only while the claim has waited a while for its Node. */
  instance?: Instance;
}

export interface Cause {
  reason: string;
  message: string;
}

export const NODE_DELETED: Cause = { reason: 'NodeDeleted', message: 'Its Node was deleted.' };

export interface ClaimPlan {
  action?: ClaimAction;
  findings?: Finding[];
  wakeAtMs?: number;
}

/** It resolves to undefined once something has changed. One that calls EC2 may come back with a plan instead. */
export interface ClaimAction extends Action<ClaimOperations, ClaimPlan | undefined> {
  /** Set if it deletes the claim. */
  cause?: Cause;
  /** How the run ends if this takes the claim's finalizer off. */
  ending?: ClaimEnding;
}

export interface ClaimEnding {
  outcome: 'Deleted' | 'Released';
  message: string;
}

export const RELEASED: ClaimEnding = {
  outcome: 'Released',
  message: 'The claim was released, or someone took its finalizer off. Its instance was left alone.',
};

export interface ClaimPatch {
  metadata?: { finalizers?: string[]; labels?: Labels; annotations?: Labels };
  status?: NodeClaimStatus;
}

/** The I/O that actions can ask for. */
export interface ClaimOperations {
  event: (type: 'Normal' | 'Warning', reason: string, message: string) => void;
  patch: (patch: ClaimPatch) => Promise<undefined>;
  launch: () => Promise<ClaimPlan | undefined>;
  /** Resolves to whether it wrote. */
  registerNode: (node: Node, registration: Registration) => Promise<boolean>;
  addNodeFinalizer: (node: Node) => Promise<undefined>;
  labelNode: (node: Node, labels: Labels) => Promise<undefined>;
  removeDisruptedTaint: (node: Node) => Promise<undefined>;
  deleteNode: (node: Node) => Promise<undefined>;
  /** Records on the claim's pool that it came up, or why it did not. */
  reportToPool: (cause?: Cause) => Promise<void>;
  /** Checks the claim for drift, names its instance, ends any duplicate, and writes labels that were refused. */
  checkInstance: () => Promise<Finding[]>;
  endInstances: () => Promise<ClaimPlan | undefined>;
  /** Writes them on the claim, for `why`. */
  recordBlockers: (findings: Finding[]) => Promise<Finding[]>;
  giveUp: (cause: Cause) => Promise<undefined>;
  delete: (cause: Cause) => Promise<undefined>;
  release: (nodes: readonly Node[]) => Promise<undefined>;
}

/** Deletes a claim that never came to work, which counts against its pool. */
export function giveUp(cause: Cause): ClaimPlan {
  return { action: { type: 'give-up', cause, perform: (operations) => operations.giveUp(cause) } };
}

export function deleteClaim(cause: Cause): ClaimPlan {
  return { action: { type: 'delete-claim', cause, perform: (operations) => operations.delete(cause) } };
}

/** Returns undefined if the claim has these conditions already. */
export function setConditions(
  claim: NodeClaim,
  updates: ConditionUpdate[],
  nowMs: number,
  more: NodeClaimStatus = {},
): ClaimPlan | undefined {
  const conditions = updatedConditions(claim, updates, nowMs);
  const perform = (operations: ClaimOperations): Promise<undefined> =>
    operations.patch({ status: { ...more, conditions } });
  return conditions && { action: { type: 'set-status', perform } };
}

export function warnOfLasting(operations: ClaimOperations, findings: Finding[]): Finding[] {
  for (const finding of findings)
    if (!finding.clearsByItself) operations.event('Warning', finding.kind, explain(finding));
  return findings;
}

/** Registration is timed from the launch, and initialization from the registration: both by one condition. */
export function awaitCondition(
  claim: NodeClaim,
  { type, message }: ConditionUpdate,
  timeoutMs: number,
  nowMs: number,
): ClaimPlan {
  const [kind, reason] =
    type === 'Registered'
      ? (['NodeNotJoined', 'RegistrationFailed'] as const)
      : (['NodeNotInitialized', 'InitializationFailed'] as const);
  const startedAtMs = sinceMs(claim, 'Registered');
  const giveUpAtMs = startedAtMs + timeoutMs;
  if (nowMs >= giveUpAtMs)
    return giveUp({ reason, message: `${message} Gave up after ${formatDuration(timeoutMs)}.` });

  const isTimed = Number.isFinite(giveUpAtMs);
  const finding = {
    kind,
    subject: `nodeclaim/${claim.name}`,
    message: isTimed ? `${message} The claim is given up at ${formatTimestamp(giveUpAtMs)}.` : message,
    sinceMs: startedAtMs,
    clearsByItself: true,
  };
  return untilExpiry(claim, { findings: [finding], wakeAtMs: isTimed ? giveUpAtMs : undefined }, nowMs);
}

/** A pool replaces its own claims before they go, so only a claim without one deletes itself. */
export function untilExpiry({ pool, expiresAtMs }: NodeClaim, plan: ClaimPlan, nowMs: number): ClaimPlan {
  if (pool || expiresAtMs === undefined) return plan;
  if (nowMs < expiresAtMs) return { ...plan, wakeAtMs: Math.min(expiresAtMs, plan.wakeAtMs ?? Infinity) };
  return deleteClaim(expiredAt(expiresAtMs));
}

export function expiredAt(atMs: number): ReplacementCause {
  return { reason: 'Expired', message: `It expired at ${formatTimestamp(atMs)}.` };
}
