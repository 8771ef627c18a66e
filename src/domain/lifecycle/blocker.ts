import type { AwsFailure } from '../aws/instance.js';
import type { Sample } from '../primitives/text.js';
import { MINUTE_MS, SECOND_MS } from '../primitives/time.js';

interface Traits {
  /** How long an activity waits on the blocker before it reports it. Reporting costs history events. */
  reportAfterMs: number;
  /** No watch shows when it clears, so the request has to be tried again. */
  polled?: true;
  /** The longest gap between two tries, where the usual backoff would make it late. */
  pollMs?: number;
}

// Long enough for a watch to catch up with the answer that we just got.
const OBSTACLE = { reportAfterMs: 500 };
const ROUTINE = { reportAfterMs: 2 * MINUTE_MS };

export const BLOCKER_TRAITS = {
  WaitingForTurn: OBSTACLE,
  CordonUndone: OBSTACLE,
  Held: OBSTACLE,
  MalformedAnnotation: OBSTACLE,
  InstanceNotInCluster: OBSTACLE,
  InstanceNotFound: OBSTACLE,
  LocalVolume: OBSTACLE,
  DoNotDisrupt: OBSTACLE,
  BudgetExhausted: OBSTACLE,
  BudgetUnsatisfiable: OBSTACLE,
  BudgetGuardsUnhealthyPod: OBSTACLE,
  BudgetUncountable: OBSTACLE,
  BudgetsOverlap: OBSTACLE,
  ReplacementUnschedulable: OBSTACLE,
  PodRecreated: OBSTACLE,
  SurgePending: OBSTACLE,
  SurgeRefused: OBSTACLE,
  TrafficStillNeeded: OBSTACLE,
  PodFinalizer: { reportAfterMs: 2 * SECOND_MS },
  KubeletDown: OBSTACLE,
  EvictionRefused: { reportAfterMs: 5 * SECOND_MS, polled: true },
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
  NotStarted: { reportAfterMs: 0 },
  NodeFinalizer: { reportAfterMs: 0 },
  StandingBy: { reportAfterMs: 0, polled: true },
} satisfies Record<string, Traits>;

export type BlockerKind = keyof typeof BLOCKER_TRAITS;

/** Why a workflow cannot go on. Code may rely on `kind` and `subject`, never on the wording. */
export interface Blocker {
  kind: BlockerKind;
  /** As kubectl or AWS would name it: `pod/shop/cart-0`, `instance/i-0abc`. */
  subject: string;
  /** The workload that the subject belongs to. */
  owner?: string;
  message: string;
  sinceMs: number;
  clearsByItself: boolean;
  /** A shell command that clears it. */
  fix?: string;
}

/** How a step tells its workflow that it cannot go on. */
export interface Blocked {
  status: 'blocked';
  blockers: Sample<Blocker>;
  polled: boolean;
  wakeAtMs?: number;
}

/** A blocker that may not know yet when it began. */
export type Finding = Omit<Blocker, 'sinceMs'> & { sinceMs?: number };

export function blockerKey({ kind, subject }: Finding): string {
  return `${kind} ${subject}`;
}

export function sameBlockers(left: readonly Finding[], right: readonly Finding[]): boolean {
  return left.map(blockerKey).join() === right.map(blockerKey).join();
}

/** A finding that was seen before keeps its age. */
export function dated(findings: readonly Finding[], earlier: readonly Blocker[], nowMs: number): Blocker[] {
  const firstSeenMs = new Map(earlier.map((blocker) => [blockerKey(blocker), blocker.sinceMs]));
  return findings.map((finding) => ({
    ...finding,
    sinceMs: finding.sinceMs ?? firstSeenMs.get(blockerKey(finding)) ?? nowMs,
  }));
}

export function reportAtMs({ kind, sinceMs }: Blocker): number {
  return sinceMs + BLOCKER_TRAITS[kind].reportAfterMs;
}

export function isPolled({ kind }: Finding): boolean {
  return 'polled' in BLOCKER_TRAITS[kind];
}

export function pollMsOf({ kind }: Finding): number {
  const traits: Traits = BLOCKER_TRAITS[kind];
  return traits.pollMs ?? Infinity;
}

export function explain({ message, clearsByItself, fix }: Finding): string {
  const outlook = clearsByItself ? '' : ' This cannot clear by itself.';
  return `${message}${outlook}${fix ? ` Fix: ${fix}` : ''}`;
}

export function awsFinding({ kind, action, code, message }: AwsFailure, subject: string): Finding {
  const answer = `${action} on ${subject}`;
  const detail = `(${code}: ${message})`;
  if (kind === 'throttled' || kind === 'unavailable') {
    const message = `AWS did not complete ${answer} ${detail}.`;
    return { kind: 'AwsUnavailable', subject, message, clearsByItself: true };
  }
  if (kind === 'denied') {
    const message = `AWS denied ${answer} ${detail}. Allow ${action} for Mortise's IAM role.`;
    return { kind: 'AwsDenied', subject, message, clearsByItself: false };
  }
  return {
    kind: 'AwsRejected',
    subject,
    message: `AWS rejected ${answer} ${detail}.`,
    clearsByItself: false,
  };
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
