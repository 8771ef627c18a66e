// The last step, however a rollout ends: the groups, the Nodes and the NodeClaims are left as they were found.
import { deleteObject, listCustom, NODE_CLAIMS } from '../../clients/kubernetes/karpenter.js';
import { NODES } from '../../clients/kubernetes/nodes.js';
import { isDying, parseProviderId } from '../../domain/aws/instance.js';
import type { Finding } from '../../domain/blockers/blocker.js';
import type { Node } from '../../domain/kubernetes/objects.js';
import { ROLLOUT_MARK } from '../../domain/names/names.js';
import { shell } from '../../domain/primitives/text.js';
import { awaitingNode, isStopping } from '../../domain/replacement/replacement.js';
import { waitingAmong } from '../../domain/rollout/order.js';
import { isTerminating } from '../../domain/rollout/plan.js';
import { isToBeRetried } from '../../domain/rollout/rollout.js';
import { type RolloutEnding, UNFINISHED } from '../../domain/rollout/step.js';
import { ClaimWriter } from '../shared/writers.js';
import { giveBack, RESTORE_POLL_MS, restoreGroup } from './groups/restore.js';
import { heal, healAgainIfHarmed } from './heal.js';
import { concludeDriftPause } from './karpenter-holds.js';
import { DONE, type NotYet, notYet, type RolloutScope, type StepState, writeEach } from './shared/scope.js';
import { surveyGroups } from './survey.js';

const TO_GO_ON = { ...DONE, outcome: UNFINISHED, message: '' };

export async function finishRollout(
  scope: RolloutScope,
): Promise<StepState<RolloutEnding & { isHalted?: boolean }>> {
  const { services, target, signal } = scope;
  const { underWay, plannedAtMs, endedAtMs, remaining } = scope.rollout.status;
  // A rollout that has just been resumed has yet to count its nodes.
  const mayHaveNodes = plannedAtMs === undefined || remaining > 0;
  const isLeft = endedAtMs === undefined && !isStopping(scope.rollout) && mayHaveNodes;
  if (underWay.length > 0 || isLeft) return TO_GO_ON;

  if (endedAtMs === undefined) {
    const healed = await heal(scope);
    if (healed.status === 'not-yet') return giveBack(scope, { isResting: true }).then(() => healed);

    // The cache saves listing every Node at each reconcile, while the last ones shut down.
    const going = scope.markedNodes.filter(isGoing);
    const marked = going.length > 0 ? going : await scope.listMarkedNodes();
    if (marked.some(isGoing)) return awaitGone(scope, marked.filter(isGoing));

    if (await healAgainIfHarmed(scope)) return notYet();

    // An autoscaler may have grown the group that was emptied, while its last Nodes were going.
    const isMove = scope.rollout.status.groups.some(({ into }) => into !== undefined);
    if (isMove && !isStopping(scope.rollout)) {
      const booting = await surveyGroups(scope, { isFinal: true });
      if (booting.length > 0) return { ...notYet(...booting), gapMs: RESTORE_POLL_MS };
      if (waitingAmong(await scope.listMarkedNodes(), []).length > 0) return TO_GO_ON;
    }

    const unsettled: Finding[] = [];
    for (const record of scope.rollout.status.groups)
      unsettled.push(...[(await restoreGroup(scope, record)) ?? []].flat());
    if (unsettled.length > 0) return { ...notYet(...unsettled), gapMs: RESTORE_POLL_MS };

    await concludeDriftPause(scope);
    await writeEach(marked, (node) => scope.mark(node, undefined));
    await unmarkClaims(scope);
  }

  const { status } = await scope.update(({ status }) => ({
    ...status,
    blockers: [],
    trials: undefined,
    breaks: undefined,
    endedAtMs: status.endedAtMs ?? scope.nowMs,
  }));
  const ending = { outcome: status.phase ?? '', message: status.message ?? '' };
  const isHalted = status.phase === 'Halted';
  if (endedAtMs === undefined && !isHalted) scope.event('Normal', ending.outcome, ending.message);
  await services.rollouts.setFinalizer(
    target.rollout,
    (rollout) => rollout.status.endedAtMs === undefined,
    signal,
  );
  return { ...DONE, ...ending, isHalted, ...(isToBeRetried(scope.rollout) && { outcome: UNFINISHED }) };
}

function isGoing(node: Node): boolean {
  return (
    node.rollout?.role === 'spare' ||
    (node.rollout?.role === 'old' && node.rollout.isDraining === true && isTerminating(node))
  );
}

async function awaitGone({ services, signal }: RolloutScope, nodes: readonly Node[]): Promise<NotYet> {
  // A spare that was never Ready was terminated without its Node, which no cloud controller may be there to delete.
  for (const node of nodes.filter(
    ({ rollout, deletedAtMs }) => rollout?.role === 'spare' && deletedAtMs === undefined,
  )) {
    const instance = await services.instances.read(parseProviderId(node.providerId) ?? { id: '', zone: '' });
    if (isDying(instance)) await deleteObject(services.api, NODES, node, signal);
  }

  const findings = nodes.flatMap((node): Finding[] => {
    const blockers = awaitingNode(node);
    const message = `Waiting for Node ${node.name} to go. See: ${shell`mortise why ${node.name}`}`;
    return blockers.length > 0
      ? blockers
      : [{ kind: 'NodeRemains', subject: `node/${node.name}`, message, clearsByItself: true }];
  });
  return notYet(...findings);
}

/** From then on the pool judges any pair that is left, as of an old claim whose Node was released. */
async function unmarkClaims({ services: { api, own }, rollout, signal }: RolloutScope): Promise<void> {
  if (!own || rollout.status.pools.length === 0) return;
  const claims = await listCustom(api, NODE_CLAIMS, signal);
  const marked = claims.filter(({ annotations }) => annotations[ROLLOUT_MARK] === rollout.uid);
  await writeEach(marked, (claim) => new ClaimWriter(own, claim, signal).annotate({ [ROLLOUT_MARK]: null }));
}
