// What a claim needs next. The worker does it, and the operator wakes the worker while there is something to do.
import type { Finding } from '../../blockers/blocker.js';
import { holds, trueCondition } from '../../kubernetes/conditions.js';
import type { Identity, Node } from '../../kubernetes/objects.js';
import { unreadableFinding } from '../../kubernetes/unreadable.js';
import { CLAIM_DEADLINE, KARPENTER_FINALIZER, NODE_CLASS_LABEL } from '../../names/names.js';
import { supersedes } from '../../ownership/current-node.js';
import { hasKarpenterFinalizer, isReleased, neverManaged } from '../../ownership/owner.js';
import { formatTimestamp } from '../../primitives/time.js';
import type { StepRequest } from '../../temporal/step.js';
import { claimDeadlineOf, type NodeClaim } from '../node-claim.js';
import {
  type ClaimEnding,
  type ClaimFacts,
  type ClaimPatch,
  type ClaimPlan,
  type ClaimStage,
  deleteClaim,
  giveUp,
  NODE_DELETED,
  setConditions,
} from '../stage.js';
import { endInstancesStage } from './end-instances.js';
import { CLAIM_STAGES, type ClaimPhase } from './index.js';
import { notJoined } from './register-node.js';

export interface ClaimTarget {
  cluster: string;
  claim: Identity;
}

/** `earlier` has the phases of the steps that the workflow has put before this one. */
export type ClaimRequest = StepRequest<ClaimTarget> & { earlier: string[] };

/** What a step says besides its status. */
export interface ClaimReport {
  /** Why Mortise has deleted the claim, if it has. */
  cause?: string;
  nodeName?: string;
  instanceId?: string;
  ending?: ClaimEnding;
}

type AnyStage = ClaimStage<ClaimPhase, { type: string }>;

/** The plan of the first stage that is unfinished. */
export function planClaim(
  facts: ClaimFacts,
  nowMs: number,
): ClaimPlan<{ type: string }> & { stage: AnyStage } {
  const stage: AnyStage = CLAIM_STAGES.find(({ isUnfinished }) => isUnfinished(facts)) ?? endInstancesStage;
  return { stage, ...planStage(stage, facts, nowMs) };
}

export function planStage<Action>(
  stage: ClaimStage<ClaimPhase, Action>,
  facts: ClaimFacts,
  nowMs: number,
): ClaimPlan<Action> {
  const { claim, nodes } = facts;
  if (isReleased(claim) || nodes.some(({ released }) => released))
    return { action: { type: 'release', nodes } };
  if (claim.unreadable) return { findings: [unreadableFinding(claim.unreadable)] };
  const untouchable = nodes.flatMap((node) => untouchableFinding(node) ?? []);
  if (untouchable.length > 0) return { findings: untouchable };
  return planUpkeep(claim, nowMs) ?? planLoss(facts) ?? stage.plan(facts, nowMs);
}

function edit(metadata: ClaimPatch['metadata']): ClaimPlan {
  return { action: { type: 'edit-claim', patch: { metadata } } };
}

function planUpkeep(claim: NodeClaim, nowMs: number): ClaimPlan | undefined {
  const { finalizers, labels, className = '', deletedAtMs, launch, status } = claim;
  // The finalizer goes on before anything is launched, so that no deletion can skip the clean-up.
  if (
    deletedAtMs === undefined &&
    !(finalizers.includes(KARPENTER_FINALIZER) && NODE_CLASS_LABEL in labels)
  ) {
    return edit({
      finalizers: [...new Set([...finalizers, KARPENTER_FINALIZER])],
      labels: { [NODE_CLASS_LABEL]: className },
    });
  }
  const deadlineMs = claimDeadlineOf(claim);
  if (deadlineMs !== undefined && !claim.deadline)
    return edit({ annotations: { [CLAIM_DEADLINE]: formatTimestamp(deadlineMs) } });

  if (launch?.launched && !status.providerID) {
    // The condition gets a new time, so that a slow launch does not use up the time that the Node has to join.
    const conditions = status.conditions?.filter(({ type }) => type !== 'Registered');
    return setConditions(
      { ...claim, status: { conditions } },
      [trueCondition('Launched'), notJoined(launch.launched.providerID)],
      nowMs,
      launch.launched,
    );
  }
  return setConditions(claim, status.providerID ? [trueCondition('Launched')] : [], nowMs);
}

/** Deletes a claim whose Node has gone, and puts the finalizer back on a Node that has lost it. */
function planLoss({ claim, nodes }: ClaimFacts): ClaimPlan | undefined {
  if (!holds(claim.status, 'Registered')) return undefined;
  const live = nodes.filter(({ deletedAtMs }) => deletedAtMs === undefined);
  // A deleted Node can still be given the label, but no finalizer.
  const unprotected = nodes.find(
    (node) =>
      !hasKarpenterFinalizer(node) && (live.includes(node) || node.finalizers.includes(KARPENTER_FINALIZER)),
  );
  if (unprotected) return { action: { type: 'add-node-finalizer', node: unprotected } };
  // Deleting a Node that the kubelet has left behind says nothing of the instance.
  const current = nodes.filter((node) => !nodes.some((other) => supersedes(other, node)));
  const isLost = current.length === 0 || current.some((node) => !live.includes(node));
  if (claim.deletedAtMs !== undefined || !isLost) return undefined;
  return holds(claim.status, 'Initialized')
    ? deleteClaim(current[0]?.rollout?.cause ?? NODE_DELETED)
    : giveUp(NODE_DELETED);
}

function untouchableFinding(node: Node): Finding | undefined {
  const reason = neverManaged(node);
  if (!reason) return undefined;
  const message = `Mortise neither writes to Node ${node.name} nor ends its instance, because ${reason}.`;
  return { kind: 'NodeRemains', subject: `node/${node.name}`, message, clearsByItself: false };
}
