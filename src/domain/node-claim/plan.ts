// What a claim needs next. The worker does it, and the shim wakes the worker while there is something to do.
import type { Finding } from '../blocker.js';
import { conditionOf, holding, holds, type Stated } from '../conditions.js';
import { CLAIM_DEADLINE, INITIALIZED_LABEL, KARPENTER_FINALIZER, NODE_CLASS_LABEL } from '../names.js';
import type { Node } from '../objects.js';
import { neverManaged } from '../ownership.js';
import type { Labels } from '../selector.js';
import { claimDeadlineOf } from '../termination/deadline.js';
import { formatDuration, formatTimestamp } from '../time.js';
import { awaiting, restatedConditions, sinceMs } from './conditions.js';
import { isReleased, type NodeClaim, type NodeClaimStatus } from './node-claim.js';
import { isGuarded, isRegistered, whyNotInitialized } from './registration.js';
import type { ClaimPhase } from './step.js';

export interface Timeouts {
  launchMs: number;
  registrationMs: number;
  initializationMs: number;
}

export interface ClaimFacts {
  claim: NodeClaim;
  /** Those with its providerID. */
  nodes: readonly Node[];
  timeouts: Timeouts;
}

export interface Cause {
  reason: string;
  message: string;
}

export const NODE_DELETED: Cause = { reason: 'NodeDeleted', message: 'Its Node was deleted.' };

export type ClaimAction =
  | { type: 'edit-claim'; finalizers?: string[]; labels?: Labels; annotations?: Labels }
  | { type: 'set-status'; status: NodeClaimStatus }
  | { type: 'register-node' | 'guard-node' | 'mark-initialized' | 'delete-node'; node: Node }
  /** `give-up` is for a claim that never came to work, and counts against its pool. */
  | ({ type: 'give-up' | 'delete-claim' } & Cause)
  | { type: 'release'; nodes: readonly Node[] }
  | { type: 'launch' | 'end-instances' };

export interface ClaimPlan {
  phase: ClaimPhase;
  action?: ClaimAction;
  findings?: Finding[];
  wakeAtMs?: number;
}

type Stage = Omit<ClaimPlan, 'phase'>;

export function planClaim(facts: ClaimFacts, nowMs: number): ClaimPlan {
  const phase = phaseOf(facts);
  const { claim, nodes } = facts;
  if (isReleased(claim) || nodes.some(({ released }) => released))
    return { phase, action: { type: 'release', nodes } };
  const untouchable = nodes.flatMap((node) => untouchableFinding(node) ?? []);
  if (untouchable.length > 0) return { phase, findings: untouchable };
  return { phase, ...(planUpkeep(claim, nowMs) ?? planLoss(facts) ?? STAGES[phase](facts, nowMs)) };
}

function phaseOf({ claim: { deletedAtMs, status }, nodes }: ClaimFacts): ClaimPhase {
  const isRegistered = holds(status, 'Registered');
  // A Node is open to pods from our write to it, which comes before the claim's condition.
  const isToDrain = (node: Node): boolean =>
    node.finalizers.includes(KARPENTER_FINALIZER) || (isRegistered && node.deletedAtMs === undefined);
  if (deletedAtMs !== undefined) return nodes.some(isToDrain) ? 'Draining' : 'Terminating';
  if (!status.providerID) return 'Launching';
  if (!isRegistered) return 'Registering';
  return holds(status, 'Initialized') ? 'Running' : 'Initializing';
}

const STAGES: Record<ClaimPhase, (facts: ClaimFacts, nowMs: number) => Stage> = {
  Launching: () => ({ action: { type: 'launch' } }),
  Registering: planRegistration,
  Initializing: planInitialization,
  Running: ({ claim }, nowMs) => untilExpiry(claim, {}, nowMs),
  Draining: planDrain,
  Terminating: () => ({ action: { type: 'end-instances' } }),
};

function stating(
  claim: NodeClaim,
  stated: Stated[],
  nowMs: number,
  status: NodeClaimStatus = {},
): Stage | undefined {
  const conditions = restatedConditions(claim, stated, nowMs);
  return conditions && { action: { type: 'set-status', status: { ...status, conditions } } };
}

function planUpkeep(claim: NodeClaim, nowMs: number): Stage | undefined {
  const { finalizers, labels, className = '', deletedAtMs, launch, status } = claim;
  // Before anything is launched, so that a deletion has to come through here.
  if (
    deletedAtMs === undefined &&
    !(finalizers.includes(KARPENTER_FINALIZER) && NODE_CLASS_LABEL in labels)
  ) {
    const guarded = [...new Set([...finalizers, KARPENTER_FINALIZER])];
    return { action: { type: 'edit-claim', finalizers: guarded, labels: { [NODE_CLASS_LABEL]: className } } };
  }
  const deadlineMs = claimDeadlineOf(claim);
  if (deadlineMs !== undefined && !claim.deadline)
    return { action: { type: 'edit-claim', annotations: { [CLAIM_DEADLINE]: formatTimestamp(deadlineMs) } } };

  if (launch?.launched && !status.providerID) {
    // Dated afresh, so that a slow launch does not use up the time that the Node has to join.
    const conditions = status.conditions?.filter(({ type }) => type !== 'Registered');
    return stating(
      { ...claim, status: { conditions } },
      [holding('Launched'), notJoined(launch.launched.providerID)],
      nowMs,
      launch.launched,
    );
  }
  return stating(claim, status.providerID ? [holding('Launched')] : [], nowMs);
}

/** A claim does not outlive its Node, nor does its Node go without the finalizer. */
function planLoss({ claim, nodes }: ClaimFacts): Stage | undefined {
  if (!holds(claim.status, 'Registered')) return undefined;
  const live = nodes.filter(({ deletedAtMs }) => deletedAtMs === undefined);
  // A deleted Node can still be given the label, but no finalizer.
  const unguarded = nodes.find(
    (node) => !isGuarded(node) && (live.includes(node) || node.finalizers.includes(KARPENTER_FINALIZER)),
  );
  if (unguarded) return { action: { type: 'guard-node', node: unguarded } };
  if (claim.deletedAtMs !== undefined || (live.length > 0 && live.length === nodes.length)) return undefined;
  return {
    action: { type: holds(claim.status, 'Initialized') ? 'delete-claim' : 'give-up', ...NODE_DELETED },
  };
}

function untouchableFinding(node: Node): Finding | undefined {
  const reason = neverManaged(node);
  if (!reason) return undefined;
  const message = `Mortise neither writes to Node ${node.name} nor ends its instance, because ${reason}.`;
  return { kind: 'NodeRemains', subject: `node/${node.name}`, message, clearsByItself: false };
}

function notJoined(providerId = ''): Stated {
  return awaiting(
    'Registered',
    'NodeNotFound',
    `No Node with the providerID ${providerId} has joined the cluster.`,
  );
}

function planRegistration({ claim, nodes, timeouts }: ClaimFacts, nowMs: number): Stage {
  const [node] = nodes;
  if (node && nodes.length === 1 && conditionOf(claim.status, 'Registered')?.status !== 'False') {
    if (node.deletedAtMs !== undefined) return { action: { type: 'give-up', ...NODE_DELETED } };
    if (!isRegistered(node) || !isGuarded(node)) return { action: { type: 'register-node', node } };
    return stating(claim, [holding('Registered')], nowMs, { nodeName: node.name }) ?? {};
  }

  const isAmbiguous = nodes.length > 1 || conditionOf(claim.status, 'Registered')?.status === 'False';
  const stated: Stated = isAmbiguous
    ? {
        type: 'Registered',
        status: 'False',
        reason: 'MultipleNodesFound',
        message: "Several Nodes had the claim's providerID.",
      }
    : notJoined(claim.status.providerID);
  return stating(claim, [stated], nowMs) ?? awaitStage(claim, stated, timeouts.registrationMs, nowMs);
}

function planInitialization({ claim, nodes: [node], timeouts }: ClaimFacts, nowMs: number): Stage {
  if (!node) return {};
  const obstacle = whyNotInitialized(claim, node);
  if (!obstacle) {
    if (node.labels[INITIALIZED_LABEL] !== 'true') return { action: { type: 'mark-initialized', node } };
    return stating(claim, [holding('Initialized')], nowMs) ?? {};
  }
  const stated = awaiting('Initialized', obstacle.reason, obstacle.message);
  // Karpenter has no such timeout, so a node of its making may have been at work like this for months.
  const timeoutMs = claim.launch ? timeouts.initializationMs : Infinity;
  return stating(claim, [stated], nowMs) ?? awaitStage(claim, stated, timeoutMs, nowMs);
}

/** Registration is timed from the launch, and initialization from the registration: both by one condition. */
function awaitStage(claim: NodeClaim, { type, message }: Stated, timeoutMs: number, nowMs: number): Stage {
  const [kind, reason] =
    type === 'Registered'
      ? (['NodeNotJoined', 'RegistrationFailed'] as const)
      : (['NodeNotInitialized', 'InitializationFailed'] as const);
  const startedAtMs = sinceMs(claim, 'Registered');
  const giveUpAtMs = startedAtMs + timeoutMs;
  if (nowMs >= giveUpAtMs)
    return {
      action: { type: 'give-up', reason, message: `${message} Gave up after ${formatDuration(timeoutMs)}.` },
    };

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
function untilExpiry({ pool, expiresAtMs }: NodeClaim, stage: Stage, nowMs: number): Stage {
  if (pool || expiresAtMs === undefined) return stage;
  if (nowMs < expiresAtMs) return { ...stage, wakeAtMs: Math.min(expiresAtMs, stage.wakeAtMs ?? Infinity) };
  return {
    action: {
      type: 'delete-claim',
      reason: 'Expired',
      message: `It expired at ${formatTimestamp(expiresAtMs)}.`,
    },
  };
}

function planDrain({ claim, nodes }: ClaimFacts, nowMs: number): Stage {
  const live = nodes.find((node) => node.deletedAtMs === undefined && isGuarded(node));
  if (live) return { action: { type: 'delete-node', node: live } };
  const findings = nodes.map(remainingNodeFinding);
  return (
    stating(
      claim,
      nodes.slice(0, 1).flatMap((node) => drainConditions(claim, node)),
      nowMs,
    ) ?? { findings }
  );
}

export function remainingNodeFinding({ name }: Node): Finding {
  const message = `Node ${name} is being terminated; its own workflow and conditions say how that stands.`;
  return { kind: 'NodeRemains', subject: `node/${name}`, message, clearsByItself: true };
}

/** Karpenter's account of a termination, read off the Node. */
function drainConditions({ status }: NodeClaim, { progress, blocked }: Node): Stated[] {
  const blocker = blocked?.blockers[0];
  const isShuttingDown = progress.shutdownAtMs !== undefined;
  const stated = [
    progress.drainedAtMs === undefined
      ? awaiting('Drained', 'Draining', blocker?.message ?? 'Draining')
      : holding('Drained'),
  ];
  if (blocker?.kind === 'VolumeAttached')
    stated.push(awaiting('VolumesDetached', 'AwaitingVolumeDetachment', blocker.message));
  if (isShuttingDown) stated.push(holding('InstanceTerminating'));
  if (isShuttingDown && progress.drainedAtMs !== undefined && !conditionOf(status, 'InstanceTerminating')) {
    stated.push(
      progress.volumesLeftAtMs === undefined
        ? holding('VolumesDetached')
        : {
            type: 'VolumesDetached',
            status: 'False',
            reason: 'TerminationGracePeriodElapsed',
            message: 'Went on with volumes still attached.',
          },
    );
  }
  return stated;
}
