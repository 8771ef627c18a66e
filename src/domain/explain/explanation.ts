import { type AnyFinding, type Printable, printable } from '../blockers/blocker.js';
import type { InstanceStatus, Unhealthy } from '../kubernetes/objects.js';
import type { PodForecast } from '../termination/assessment/forecast.js';

export type PodView = Omit<PodForecast, 'finding'> & { finding?: Printable };

export function podViews(forecasts: readonly PodForecast[]): PodView[] {
  return forecasts.map(({ finding, ...pod }) => ({ ...pod, finding: finding && printable(finding) }));
}

/** What `why` prints of one object, and `status` a line of. */
export interface Explanation {
  kind: 'Node' | 'NodeClaim' | 'NodePool' | 'EC2NodeClass' | 'NodeRollout' | 'NodeRolloutPolicy';
  name: string;
  uid: string;
  /** The controller that is acting on the object, or that would. */
  owner: string;
  phase: string;
  /** Nothing is under way, so the blockers are those that a drain would meet. */
  isDryRun: boolean;
  sinceMs?: number;
  instanceId?: string;
  deadlineMs?: number;
  /** In a dry run: the deadline has been set, and is not only what a grace period would come to. */
  hasFixedDeadline?: boolean;
  /** When EC2 takes a spot instance back. */
  reclaimAtMs?: number;
  /** When Auto Scaling stops waiting on our hook. */
  hookCeilingMs?: number;
  unhealthy?: Unhealthy;
  /** The events that AWS has scheduled for its instance. */
  scheduledEvents?: InstanceStatus['events'];
  /** The blockers that need a person come first. */
  blockers: Printable[];
  /** Pods that only wait for an earlier tier. */
  queued: string[];
  pods?: PodView[];
  notes: string[];
  /** What could block it and could not be checked. */
  unchecked: string[];
  /** The Nodes that this one waits for. */
  waitsFor: string[];
}

/** What one owner's view of a Node adds to the fields that all share. */
export interface Summary extends Partial<Omit<Explanation, 'blockers' | 'pods'>> {
  owner: string;
  phase: string;
  blockers: AnyFinding[];
  pods?: PodForecast[];
}

export const OWNERS = { mortise: 'Mortise', karpenter: 'Karpenter', nobody: 'none' } as const;

export function needingPeopleFirst(findings: readonly AnyFinding[]): Printable[] {
  return findings.map(printable).sort((a, b) => Number(a.clearsByItself) - Number(b.clearsByItself));
}
