// Which old nodes start next. A node is recorded as under way before its workflow is started.
import { isDeepStrictEqual } from 'node:util';
import type { RolloutStatus } from '../../domain/api/node-rollout.js';
import { distinct, type Finding } from '../../domain/blockers/blocker.js';
import { shortagesOn } from '../../domain/judge/drains.js';
import { isDead, type JudgeFacts } from '../../domain/judge/facts.js';
import { planSoaks, triedBy } from '../../domain/judge/soaks.js';
import { NODES_KEY, trialFinding } from '../../domain/judge/trials.js';
import { whyNotComplete } from '../../domain/judge/watch.js';
import { servicesAmong } from '../../domain/judge/workload.js';
import type { Identity, Node } from '../../domain/kubernetes/objects.js';
import { SECOND_MS } from '../../domain/primitives/time.js';
import { replacementOf } from '../../domain/replacement/choice.js';
import { hasMoved } from '../../domain/replacement/group.js';
import { isStopping, limitsOf, whyNoStart } from '../../domain/replacement/replacement.js';
import { holdOn, inZoneOrder, roomIn, waitingAmong, withCounts } from '../../domain/rollout/order.js';
import type { NodeRollout } from '../../domain/rollout/rollout.js';
import { protectedUntilMsOf } from '../../domain/rollout/status.js';
import type { NextNodesRequest } from '../../domain/rollout/step.js';
import { candidateOf } from '../../inspect/rollout-plan.js';
import { giveBack, RESTORE_POLL_MS } from './groups/restore.js';
import { takeNodeOfFullestZone } from './groups/zones.js';
import { protectFromKarpenter } from './karpenter-holds.js';
import { judge } from './shared/judging.js';
import { DONE, notYet, type RolloutScope, type StepState, STOPPED } from './shared/scope.js';
import { surveyGroups, takeDeadNewNodes } from './survey.js';

/** Choosing takes a pass over every old node's pods. */
const GAP_MS_A_NODE = 5;

type Choice = StepState<{ nodes: Identity[] }>;

export async function chooseNextNodes(
  scope: RolloutScope,
  { running, isCanary }: Pick<NextNodesRequest, 'running' | 'isCanary'>,
): Promise<Choice> {
  const withoutWorkflow = (): Identity[] =>
    scope.rollout.status.underWay.flatMap(({ name, uid }) => (running.includes(uid) ? [] : { name, uid }));

  // Nodes that an earlier run began come first, even in a halt, since they have things to put back.
  if (withoutWorkflow().length > 0) return { ...DONE, nodes: withoutWorkflow() };
  const { plannedAtMs, endedAtMs } = scope.rollout.status;
  // A step from before a resume may find the rollout without a plan.
  if (isStopping(scope.rollout) || plannedAtMs === undefined || endedAtMs !== undefined) return STOPPED;
  if (isCanary && scope.rollout.status.canaryPassed) return { ...DONE, nodes: [] };

  await surveyGroups(scope);
  const facts = await judge(scope);
  if (!facts || (await takeDeadNewNodes(scope, facts))) return STOPPED;

  const { rollout } = scope;
  const { underWay, remaining } = rollout.status;
  const waiting = waitingAmong(scope.markedNodes, underWay);
  const obstacle = whyNoStart(rollout, scope.nowMs);
  // With a blocker and no node under way, nothing is about to start.
  const isResting = obstacle !== undefined || (underWay.length === 0 && scope.blockers.length > 0);
  const isGivenBack = await giveBack(scope, { isResting });
  await protectFromKarpenter(scope);
  if (waiting.length + underWay.length === 0) return complete(scope, facts);
  if (waiting.length + underWay.length !== remaining)
    await scope.update(({ status }) => withCounts(status, scope.markedNodes));

  const free = waiting.filter((node) => !holdOn(node) && !running.includes(node.uid));
  const urgent = chooseUrgent(scope, facts, free, obstacle !== undefined);
  if (urgent.length > 0) await start(scope, rollout, urgent);
  else if (obstacle && waiting.length > 0)
    // What runs on the new version is watched through a pause too.
    return facts.newNodes.size > 0 || !isGivenBack
      ? { ...notYet(obstacle.finding), gapMs: isGivenBack ? undefined : RESTORE_POLL_MS }
      : scope.asleep(obstacle);
  else if (roomIn(rollout) > 0) {
    const findings = await startNext(scope, facts, free);
    // A held node is passed over, and is what the rollout waits for only at the end.
    if (withoutWorkflow().length === 0 && underWay.length === 0)
      return {
        ...notYet(...findings, ...(free.length === 0 ? waiting.map(holdOn) : [])),
        // A node whose workflow is just ending is offered again once that has.
        sleepMs: waiting.some(({ uid }) => running.includes(uid)) ? SECOND_MS : undefined,
        gapMs: GAP_MS_A_NODE * waiting.length,
      };
  }
  if (withoutWorkflow().length > 0) return { ...DONE, nodes: withoutWorkflow() };
  const isEnding = waiting.some(({ uid }) => running.includes(uid));
  return { ...notYet(), gapMs: GAP_MS_A_NODE * waiting.length, sleepMs: isEnding ? SECOND_MS : undefined };
}

/** A rollout is complete only once a fresh read shows that no old node is left, and that nothing on the new ones is in doubt. */
async function complete(scope: RolloutScope, facts: JudgeFacts): Promise<Choice> {
  if (scope.rollout.status.remaining > 0) await scope.update(({ status }) => withCounts(status, []));
  const unconfirmed = whyNotComplete(facts);
  if (unconfirmed.length > 0)
    return { ...notYet(...unconfirmed), gapMs: GAP_MS_A_NODE * facts.newNodes.size };
  if (!(await judge(scope, { isFinal: true }))) return STOPPED;

  const booting = await surveyGroups(scope, { isFinal: true });
  if (booting.length > 0) return { ...notYet(...booting), gapMs: 2 * SECOND_MS };
  const isLeft =
    waitingAmong(await scope.listMarkedNodes(), []).length > 0 || (await takeNodeOfFullestZone(scope));
  return isLeft ? notYet() : STOPPED;
}

interface Start {
  node: Node;
  isCanary: boolean;
}

/** Dead nodes go first. The nodes under way may be waiting for one of them, so one can start even if there is no room. */
function chooseUrgent(
  scope: RolloutScope,
  facts: JudgeFacts,
  free: readonly Node[],
  isResting: boolean,
): Start[] {
  const isUrgent = (node: Node | undefined): boolean =>
    node !== undefined && (scope.isDueForRepair(node) || (!isResting && isDead(node, facts)));
  const isOneUnderWay = facts.status.underWay.some(({ name }) => isUrgent(facts.cluster.nodeNamed(name)));
  return free
    .filter(isUrgent)
    .slice(0, Math.max(roomIn(scope.rollout), Number(!isOneUnderWay)))
    .map((node) => ({ node, isCanary: false }));
}

/** Resolves to what keeps the nodes from starting, if none can. */
async function startNext(scope: RolloutScope, facts: JudgeFacts, free: readonly Node[]): Promise<Finding[]> {
  const { rollout } = scope;
  const { status, settings } = rollout;
  const shortages = new Map(free.map((node) => [node, shortagesOn(facts, node)]));
  const candidates = inZoneOrder(free).map((node) =>
    candidateOf(scope.services.cache, node, node.rollout ?? {}, facts.nowMs),
  );
  const tried = triedBy(status, ({ name }) => facts.cluster.podsOn(name));
  const surge = limitsOf(settings, status.total).underWay;

  const drainable = candidates.filter(({ node }) => shortages.get(node)?.length === 0);
  const starts = planSoaks(drainable, status, tried, surge).starts.slice(0, roomIn(rollout));
  const later = candidates.filter((candidate) => !starts.some((one) => one.candidate === candidate));
  const starting = starts.flatMap(({ candidate: { pods, version = '' } }) =>
    [NODES_KEY, ...servicesAmong(pods)].map((key) => ({ key, version })),
  );
  const outlook = {
    soaks: planSoaks(later, status, [...tried, ...starting], surge).soaks,
    protectedUntilMs: protectedUntilMsOf(
      facts.oldNodes.flatMap(({ name }) => facts.cluster.podsOn(name)),
      facts.nowMs,
    ),
  };
  const chosen = starts.map(({ candidate: { node }, isCanary }) => ({ node, isCanary }));
  if (
    chosen.length > 0 ||
    !isDeepStrictEqual([outlook.soaks, outlook.protectedUntilMs], [status.soaks, status.protectedUntilMs])
  )
    await start(scope, rollout, chosen, outlook);
  return distinct([...[...shortages.values()].flat(), ...(status.trials ?? []).map(trialFinding)]);
}

/** `seen` is the rollout that the choice was made from. */
async function start(
  scope: RolloutScope,
  seen: NodeRollout,
  starts: readonly Start[],
  outlook: Partial<RolloutStatus> = {},
): Promise<void> {
  await scope.update((now) => {
    const { status } = now;
    const uidsOf = ({ underWay }: RolloutStatus): string => underWay.map(({ uid }) => uid).join();
    if (isStopping(now) || now.generation !== seen.generation || uidsOf(status) !== uidsOf(seen.status))
      return status;
    const underWay = [
      ...status.underWay,
      ...starts
        .map(({ node, isCanary }) => ({
          ...replacementOf(node, isCanary),
          kubeletVersion: node.kubeletVersion,
        }))
        .map((one) => (hasMoved(status, one.instanceId) ? { ...one, isInPlace: true } : one)),
    ];
    return { ...status, ...outlook, underWay, blockers: starts.length > 0 ? [] : status.blockers };
  });
}
