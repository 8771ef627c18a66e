import type { AwsFailure } from '../aws/instance.js';
import { oneLine } from '../primitives/text.js';
import { MINUTE_MS, SECOND_MS } from '../primitives/time.js';
import { commandLine, type Fix } from './fix.js';

interface Traits {
  /** How long an activity waits on the blocker before it reports it. Reporting costs history events. */
  reportAfterMs: number;
  /** No watch shows when it clears, so the request has to be tried again. */
  polled?: true;
  /** The longest gap between two tries, where the usual backoff would make it late. */
  pollMs?: number;
  /** Although it is polled, `why` can work it out from the cluster and need not rely on the worker's record. */
  isDerivable?: true;
}

// Long enough for a watch to catch up with the answer that we just got.
const OBSTACLE = { reportAfterMs: 500 };
const ROUTINE = { reportAfterMs: 2 * MINUTE_MS };

export const BLOCKER_TRAITS = {
  WaitingForTurn: OBSTACLE,
  AwaitingRecovery: { ...OBSTACLE, polled: true, pollMs: 5 * SECOND_MS },
  CordonUndone: OBSTACLE,
  Held: OBSTACLE,
  MalformedAnnotation: OBSTACLE,
  InstanceNotInCluster: OBSTACLE,
  InstanceNotFound: OBSTACLE,
  InstanceShared: OBSTACLE,
  ObjectUnreadable: OBSTACLE,
  LocalVolume: OBSTACLE,
  DoNotDisrupt: OBSTACLE,
  BudgetExhausted: OBSTACLE,
  BudgetUnsatisfiable: OBSTACLE,
  BudgetGuardsUnhealthyPod: OBSTACLE,
  BudgetUncountable: OBSTACLE,
  BudgetsOverlap: OBSTACLE,
  // Only EC2 knows whether a node is on its way.
  ReplacementUnschedulable: { ...OBSTACLE, polled: true, isDerivable: true },
  PodRecreated: OBSTACLE,
  // Most replacements are Ready sooner than this.
  LastReplica: { reportAfterMs: 5 * SECOND_MS },
  SurgePending: OBSTACLE,
  SurgeRefused: OBSTACLE,
  TrafficStillNeeded: OBSTACLE,
  PodFinalizer: { reportAfterMs: 2 * SECOND_MS },
  KubeletDown: OBSTACLE,
  EvictionRefused: { reportAfterMs: 5 * SECOND_MS, polled: true },
  EvictionUnanswered: { reportAfterMs: 15 * SECOND_MS, polled: true, pollMs: SECOND_MS },
  PodsExiting: ROUTINE,
  MinimumDrainTime: ROUTINE,
  VolumeAttached: { reportAfterMs: 5 * SECOND_MS },
  LoadBalancerTarget: { reportAfterMs: 5 * SECOND_MS, polled: true, pollMs: 5 * SECOND_MS },
  GroupTerminating: { reportAfterMs: 15 * SECOND_MS, polled: true, pollMs: 10 * SECOND_MS },
  InstanceShuttingDown: ROUTINE,
  TerminationProtected: { reportAfterMs: 0, polled: true },
  AwsDenied: { reportAfterMs: 0, polled: true },
  AwsRejected: { reportAfterMs: 0, polled: true },
  AwsUnavailable: { reportAfterMs: 10 * SECOND_MS, polled: true },
  KubernetesDenied: { reportAfterMs: 0, polled: true },
  KubernetesUnavailable: { reportAfterMs: 0, polled: true },
  UnexpectedError: { reportAfterMs: 0, polled: true },
  NodeClaimRemains: { reportAfterMs: 0 },
  ProfileInUse: { reportAfterMs: 0, polled: true },
  DeletionUnconfirmed: { reportAfterMs: 0, polled: true },
  LaunchFailed: { reportAfterMs: 0, polled: true },
  LaunchUnconfirmed: { reportAfterMs: 0, polled: true },
  NodeClassNotReady: { reportAfterMs: 0, polled: true },
  NodeNotJoined: { reportAfterMs: 0 },
  NodeNotInitialized: { reportAfterMs: 0 },
  NodeRemains: { reportAfterMs: 0 },
  NodeLimitReached: { reportAfterMs: 0 },
  NodeProtected: { reportAfterMs: 0 },
  RolloutHalted: { reportAfterMs: 0 },
  DisruptionBudgetClosed: { reportAfterMs: 0 },
  DisruptionBudgetSpent: { reportAfterMs: 0 },
  ScheduleUnparsable: { reportAfterMs: 0 },
  // A hook's record is on the Node. A hook that is an endpoint is asked again at each try.
  AwaitingHook: { reportAfterMs: 0, polled: true, pollMs: 10 * SECOND_MS, isDerivable: true },
  AwaitingRollout: OBSTACLE,
  RolloutRefused: { reportAfterMs: 0 },
  RolloutPaused: { reportAfterMs: 0 },
  RolloutsOverlap: { reportAfterMs: 0 },
  GroupChanging: { reportAfterMs: 0 },
  RepairStopped: { reportAfterMs: 0 },
  ImageTooYoung: { reportAfterMs: 0 },
  WindowClosed: { reportAfterMs: 0 },
  WindowTooSmall: { reportAfterMs: 0 },
  OnTrial: { reportAfterMs: 0 },
  WorkloadUnhealthy: { reportAfterMs: 0 },
  NotStarted: { reportAfterMs: 0 },
  NowhereToGo: { reportAfterMs: 0 },
  PendingDuringDrain: { reportAfterMs: 0 },
  NotMoving: { reportAfterMs: 0 },
  NodeFinalizer: { reportAfterMs: 0 },
  StandingBy: { reportAfterMs: 0, polled: true },
} satisfies Record<string, Traits>;

export type BlockerKind = keyof typeof BLOCKER_TRAITS;

/** Why a workflow cannot go on. Code may rely on `kind` and `subject`, never on the wording. */
export interface Finding {
  kind: BlockerKind;
  /** As kubectl or AWS would name it: `pod/shop/cart-0`, `instance/i-0abc`. */
  subject: string;
  /** The workload that the subject belongs to. */
  owner?: string;
  message: string;
  /** Left out if the facts do not show when it began. */
  sinceMs?: number;
  clearsByItself: boolean;
  fix?: Fix;
}

/** A finding as it is shown and stored: `fix` and `undo` are shell commands, and the message ends with their effect. */
export type Printable = Omit<Finding, 'fix'> & { fix?: string; undo?: string };

/** A finding that a workflow has recorded, with the time when it was first seen. */
export type Blocker = Printable & { sinceMs: number };

/** Either one that was just worked out, or one that was read from a record. */
export type AnyFinding = Finding | Printable;

type Identified = Pick<Finding, 'kind' | 'subject'>;

export function printable(finding: AnyFinding): Printable {
  const { fix } = finding;
  if (typeof fix !== 'object') return { ...finding, fix };
  return {
    ...finding,
    message: fix.effect ? `${finding.message} ${fix.effect}` : finding.message,
    fix: commandLine(fix.run),
    undo: fix.undo && commandLine(fix.undo),
  };
}

export function blockerKey({ kind, subject }: Identified): string {
  return `${kind} ${subject}`;
}

export function sameBlockers(left: readonly Identified[], right: readonly Identified[]): boolean {
  return left.map(blockerKey).join() === right.map(blockerKey).join();
}

/** A finding that was seen before keeps its age. */
export function dated(
  findings: readonly AnyFinding[],
  earlier: readonly Blocker[],
  nowMs: number,
): Blocker[] {
  const firstSeenMs = new Map(earlier.map((blocker) => [blockerKey(blocker), blocker.sinceMs]));
  return findings.map((finding) => ({
    ...printable(finding),
    sinceMs: finding.sinceMs ?? firstSeenMs.get(blockerKey(finding)) ?? nowMs,
  }));
}

/** A later release may have recorded a kind that this one does not know, and cannot work out. */
function traitsOf(kind: BlockerKind): Traits {
  return Object.hasOwn(BLOCKER_TRAITS, kind) ? BLOCKER_TRAITS[kind] : { reportAfterMs: 0, polled: true };
}

export function reportAtMs({ kind, sinceMs }: Blocker): number {
  return sinceMs + traitsOf(kind).reportAfterMs;
}

export function isPolled({ kind }: Identified): boolean {
  return traitsOf(kind).polled === true;
}

/** Some blockers show only when a request is tried, so `why` has to take them from the worker's record. */
export function isKnownOnlyByTrying(finding: Identified): boolean {
  return isPolled(finding) && !traitsOf(finding.kind).isDerivable;
}

export function pollMsOf({ kind }: Identified): number {
  return traitsOf(kind).pollMs ?? Infinity;
}

export function explain(finding: AnyFinding): string {
  const { message, clearsByItself, fix, undo } = printable(finding);
  const outlook = clearsByItself ? '' : ' This cannot clear by itself.';
  return `${message}${outlook}${fix ? ` Fix: ${fix}` : ''}${undo ? ` Undo: ${undo}` : ''}`;
}

/** A group turns a request down with one of these while it is busy with another. */
const BUSY = /^(ScalingActivityInProgress|ResourceContention)/;

export function awsFinding({ kind, action, code, message }: AwsFailure, subject: string): Finding {
  const answer = `${action} on ${subject}`;
  const detail = `(${code}: ${message})`;
  if (kind === 'throttled' || kind === 'unavailable' || BUSY.test(code)) {
    const message = `AWS did not complete ${answer} ${detail}.`;
    return { kind: 'AwsUnavailable', subject, message, clearsByItself: true };
  }
  if (kind === 'denied') {
    const advice = adviceOnDenial(action, `${code} ${message}`);
    return {
      kind: 'AwsDenied',
      subject,
      message: `AWS denied ${answer} ${detail}. ${advice}`,
      clearsByItself: false,
    };
  }
  return {
    kind: 'AwsRejected',
    subject,
    message: `AWS rejected ${answer} ${detail}.`,
    clearsByItself: false,
  };
}

/** AWS names the kind of policy that said no. Only an identity-based one is on Mortise's role. */
// https://docs.aws.amazon.com/IAM/latest/UserGuide/troubleshoot_access-denied.html
function adviceOnDenial(action: string, answer: string): string {
  const ofOrganization = /(service|resource) control policy/i.exec(answer)?.[0];
  if (ofOrganization)
    return `A ${ofOrganization} of your AWS organization forbids it, and no change to Mortise's role helps. Ask the organization's administrators to exempt the role from it.`;
  const other = /permissions boundary|VPC endpoint policy|session policy|resource-based policy/i.exec(
    answer,
  )?.[0];
  if (other) return `The ${other} has to allow ${action}; the role's own policy is not the cause.`;
  if (/explicit deny/i.test(answer))
    return `A Deny statement on Mortise's IAM role forbids ${action}, and outranks any Allow.`;
  if (/^AuthFailure /.test(answer)) return "Check Mortise's AWS credentials and its machine's clock.";
  return `Allow ${action} for Mortise's IAM role.`;
}

/** Nothing in the cluster shows a kubelet that the API server has turned away. */
// https://docs.aws.amazon.com/eks/latest/userguide/access-entries.html
export const ACCESS_ENTRY_ADVICE = "On EKS, the node's IAM role needs an access entry or a line in aws-auth.";

export function unexpectedFinding(problem: string, subject: string): Finding {
  const message = `A step failed and is being retried: ${oneLine(problem)}`;
  return { kind: 'UnexpectedError', subject, message, clearsByItself: true };
}

export function kubernetesFinding(answer: string, subject: string, isRefusal = true): Finding {
  const message = `Kubernetes ${isRefusal ? 'refused' : 'failed'} a request (${answer}). Check Mortise's RBAC rules and the cluster's admission webhooks.`;
  return {
    kind: isRefusal ? 'KubernetesDenied' : 'KubernetesUnavailable',
    subject,
    message,
    clearsByItself: !isRefusal,
  };
}

/** Keeps the first of the findings that share a kind and a subject. */
export function distinct<T extends Identified>(findings: readonly T[]): T[] {
  const seen = new Set<string>();
  return findings.filter((finding) => !seen.has(blockerKey(finding)) && seen.add(blockerKey(finding)));
}

/** Others can write to annotations, Events and Temporal, so no command to paste is taken from there. */
export function withoutCommands({
  kind,
  subject,
  owner,
  message,
  sinceMs,
  clearsByItself,
}: AnyFinding): Finding {
  return { kind, subject, owner, message, sinceMs, clearsByItself };
}
