// The decisions behind one step of a NodeClaim's life, and the plans that steps share. A plan is data.
import type { Instance } from '../aws/instance.js';
import type { BlockerKind, Finding } from '../blockers/blocker.js';
import type { ConditionUpdate } from '../kubernetes/conditions.js';
import type { Node, ReplacementCause } from '../kubernetes/objects.js';
import type { Labels } from '../primitives/label-selectors.js';
import { formatDuration, formatTimestamp } from '../primitives/time.js';
import type { Stage } from '../temporal/step.js';
import { type NodeClaim, type NodeClaimStatus, sinceMs, updatedConditions } from './node-claim.js';

/** `Action` is what only this step does. */
export interface ClaimStage<Phase extends string, Action = never> extends Stage<Phase> {
  isUnfinished: (facts: ClaimFacts) => boolean;
  plan: (facts: ClaimFacts, nowMs: number) => ClaimPlan<Action>;
  /** The condition that ends the stage, and the kind of blocker that `why` makes of it until then. */
  awaits?: { condition: string; kind: BlockerKind };
  /** The stage's action asks EC2 and keeps trying by itself, so the operator need not repeat its signal. */
  retriesItself?: boolean;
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
  /** The instance is read only while the claim has waited a while for its Node. */
  instance?: Instance;
}

export interface Cause {
  reason: string;
  message: string;
}

export const NODE_DELETED: Cause = { reason: 'NodeDeleted', message: 'Its Node was deleted.' };

export interface ClaimPlan<Action = never> {
  action?: Action | ClaimAction;
  findings?: Finding[];
  wakeAtMs?: number;
}

/** What any step may call for. */
export type ClaimAction =
  | { type: 'edit-claim' | 'set-status'; patch: ClaimPatch }
  | { type: 'give-up' | 'delete-claim'; cause: Cause }
  | { type: 'add-node-finalizer'; node: Node }
  | { type: 'release'; nodes: readonly Node[] };

const SHARED_ACTIONS: Record<ClaimAction['type'], true> = {
  'edit-claim': true,
  'set-status': true,
  'give-up': true,
  'delete-claim': true,
  'add-node-finalizer': true,
  release: true,
};

export function isClaimAction(action: { type: string }): action is ClaimAction {
  return action.type in SHARED_ACTIONS;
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

/** Deletes a claim that never came to work, which counts against its pool. */
export function giveUp(cause: Cause): ClaimPlan {
  return { action: { type: 'give-up', cause } };
}

export function deleteClaim(cause: Cause): ClaimPlan {
  return { action: { type: 'delete-claim', cause } };
}

/** Returns undefined if the claim has these conditions already. */
export function setConditions(
  claim: NodeClaim,
  updates: ConditionUpdate[],
  nowMs: number,
  more: NodeClaimStatus = {},
): ClaimPlan | undefined {
  const conditions = updatedConditions(claim, updates, nowMs);
  return conditions && { action: { type: 'set-status', patch: { status: { ...more, conditions } } } };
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
