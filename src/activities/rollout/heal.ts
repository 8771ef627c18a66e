// After a halt, moves the harmed pods back to the old version.
import { evictPod } from '../../clients/kubernetes/pods.js';
import type { RolloutStatus } from '../../domain/api/node-rollout.js';
import type { Finding } from '../../domain/blockers/blocker.js';
import type { JudgeFacts } from '../../domain/judge/facts.js';
import {
  HARMS,
  healingTimeoutMs,
  needsHealing,
  planHealing,
  suspectNodes,
  withEvictionsNoted,
} from '../../domain/judge/healing.js';
import { type Node, type Pod, rolloutTaintOf } from '../../domain/kubernetes/objects.js';
import { hasReplicaSet } from '../../domain/kubernetes/operators.js';
import { isService } from '../../domain/kubernetes/pod-health.js';
import { isLeaving, needsUndoing } from '../../domain/ownership/owner.js';
import { nowhereFinding, simulateDrains } from '../../domain/placement/drains.js';
import { byText, oneLine } from '../../domain/primitives/text.js';
import { replacementWith } from '../../domain/replacement/record.js';
import { holdOn } from '../../domain/rollout/order.js';
import { isTerminating } from '../../domain/rollout/plan.js';
import { recordedBlockers } from '../../domain/rollout/status.js';
import { about, protectedFinding } from '../../domain/termination/pod-findings.js';
import { decidePod } from '../../domain/termination/pods.js';
import { describeCause, recordEvictions } from '../shared/evictions.js';
import { factsReader, syncOldTaints } from './shared/judging.js';
import { DONE, notYet, type Scope, type StepState, writeEach } from './shared/scope.js';
import { surveyNewMembers } from './survey.js';

const EVICTION_GAP_MS = 500;

export async function heal(scope: Scope): Promise<StepState> {
  if (!needsHealing(scope.rollout.status)) return softenTaints(scope);
  // The old nodes have to be schedulable again before anything is sent back to them.
  const isCordoned = (node: Node): boolean =>
    node.rollout?.role === 'old' && !isTerminating(node) && (node.rollout.isDraining ?? needsUndoing(node));
  if (!(await syncOldTaints(scope)) || scope.markedNodes.some(isCordoned)) return notYet();

  await surveyNewMembers(scope);
  const factsOf = await factsReader(scope);
  const facts = factsOf();
  const { evictions, findings } = planHealing(facts);
  if (findings.length === 0) return endHealing(scope, []);
  if (!(await taintSuspects(scope, facts))) return notYet(...findings);
  const { sinceMs, movedAtMs = sinceMs } = facts.status.healing ?? {};
  if (movedAtMs === undefined) {
    await recordHealing(scope, { sinceMs: facts.nowMs });
    return { ...notYet(...findings), gapMs: EVICTION_GAP_MS };
  }

  if (evictions.length > 0) await scope.update((set) => withEvictionsNoted(factsOf(set), evictions));
  const obstacles = await evictAll(scope, facts, evictions);
  if (obstacles.length < evictions.length) await recordHealing(scope, { movedAtMs: facts.nowMs });
  else if (facts.nowMs >= movedAtMs + healingTimeoutMs(facts, obstacles.length > 0))
    return endHealing(scope, [...obstacles, ...findings]);
  return { ...notYet(...obstacles, ...findings), gapMs: evictions.length > 0 ? EVICTION_GAP_MS : undefined };
}

/** A harmed pod may have landed on the new version again since it was healed. It resolves to whether one has. */
export async function healAgainIfHarmed(scope: Scope): Promise<boolean> {
  const { halt, healing } = scope.rollout.status;
  if (!halt || !HARMS.includes(halt.reason) || !healing || healing.blockers.length > 0) return false;
  await surveyNewMembers(scope);
  const facts = (await factsReader(scope))();
  const isHarmed = healing.workloads.some((key) =>
    facts.service(key).live.some((pod) => facts.versionOf(pod) !== undefined),
  );
  if (!isHarmed || planHealing(facts).findings.length === 0) return false;
  await recordHealing(scope, { sinceMs: undefined, movedAtMs: undefined, endedAtMs: undefined });
  return true;
}

/** Resolves to a finding for each pod that could not be evicted. */
async function evictAll(
  scope: Scope,
  { cluster, newNodes, nowMs }: JudgeFacts,
  pods: readonly Pod[],
): Promise<Finding[]> {
  if (pods.length === 0) return [];
  const { api, placement } = scope.services;
  const facts = await placement.facts(scope.signal);
  // A StatefulSet's pod has no successor until it has exited, and will need room then.
  const exiting = facts.pods
    .filter((pod) => pod.deletion && newNodes.has(pod.nodeName ?? '') && !hasReplicaSet(pod))
    .map((pod): Pod => ({ ...pod, deletion: undefined }))
    .filter(isService);
  const nodes = [
    ...new Set([...exiting, ...pods].flatMap(({ nodeName = '' }) => cluster.nodeNamed(nodeName) ?? [])),
  ];
  const isMoved = ({ uid, nodeName }: Pod): boolean =>
    pods.some((pod) => pod.uid === uid) || !nodes.some(({ name }) => name === nodeName);
  // An autoscaler would only launch the version that did the harm.
  const moves = simulateDrains(
    { ...facts, pods: [...facts.pods.filter(isMoved), ...exiting], autoscaler: undefined },
    nodes,
    () => false,
  );

  const crowdedOut = moves.find((one) => exiting.includes(one.pod) && nowhereFinding(one));

  const evicted: Pod[] = [];
  async function evict(pod: Pod, node: Node): Promise<Finding | undefined> {
    const move = crowdedOut ?? moves.find((one) => one.pod.uid === pod.uid);
    const context = { nowMs, node: { ...node, rollout: undefined } };
    const isProtected = decidePod(pod, context).action === 'wait';
    const obstacle =
      (move && nowhereFinding(move)) ??
      (node.hold === undefined ? undefined : holdOn(node)) ??
      (isProtected ? protectedFinding(pod, context) : undefined);
    if (obstacle) return obstacle;

    const removal = await evictPod(api, pod, { signal: scope.signal });
    if (removal.outcome === 'accepted') evicted.push(pod);
    return removal.outcome === 'refused'
      ? about(
          pod,
          'EvictionRefused',
          `cannot be moved back to an old node (${oneLine(removal.message, 200)})`,
          false,
          {
            advice: removal.byPdb
              ? 'With unhealthyPodEvictionPolicy: AlwaysAllow, its PDB would let a failing pod go.'
              : '',
          },
        )
      : undefined;
  }
  const findings: Finding[] = [];
  await writeEach(pods, async (pod) => {
    const node = nodes.find(({ name }) => name === pod.nodeName);
    findings.push(...[(node && (await evict(pod, node))) ?? []].flat());
  });
  const { services, target, rollout } = scope;
  recordEvictions(services, target.rollout, evicted);
  const cause = describeCause(services, target.rollout, rollout.status.halt?.message);
  for (const pod of evicted)
    services.events.record(
      { kind: 'Pod', ...pod },
      'Normal',
      'Evicted',
      `Evicted from node ${pod.nodeName ?? ''} in a rollback of ${cause}`,
    );
  return findings.sort((a, b) => byText(a.subject, b.subject));
}

/** A node that Mortise did not launch may be needed by others, so it is only ever avoided. */
async function taintSuspects(scope: Scope, facts: JudgeFacts): Promise<boolean> {
  const suspects = suspectNodes(facts).filter(({ node }) => !node.rollout || scope.hasMarked(node));
  let isDone = true;
  await writeEach(suspects, async ({ node, isOnlyDestination }) => {
    if (!(await scope.taint(node, isOnlyDestination ? 'PreferNoSchedule' : 'NoSchedule'))) isDone = false;
  });
  return isDone;
}

/** The new nodes that stay may have to take the other pods of those that are removed. */
async function softenTaints(scope: Scope): Promise<StepState> {
  const { status } = scope.rollout;
  const closed = scope.markedNodes.filter(
    (node) => rolloutTaintOf(node) === 'NoSchedule' && !isLeaving(node) && !replacementWith(status, node),
  );
  if (closed.length === 0 || status.underWay.length === 0) return DONE;
  await writeEach(closed, (node) => scope.taint(node, 'PreferNoSchedule'));
  return notYet();
}

async function endHealing(scope: Scope, findings: readonly Finding[]): Promise<StepState> {
  const lasting = findings.map((finding) => ({ ...finding, clearsByItself: false }));
  await recordHealing(scope, {
    endedAtMs: scope.nowMs,
    blockers: recordedBlockers(lasting, [], scope.nowMs),
  });
  const [first] = findings;
  if (first)
    scope.event('Warning', 'NotHealed', `Not every pod is back on the old version. ${first.message}`);
  return softenTaints(scope);
}

async function recordHealing(scope: Scope, change: Partial<RolloutStatus['healing']>): Promise<void> {
  await scope.update(({ status }) => ({
    ...status,
    healing: { workloads: [], blockers: [], ...status.healing, ...change },
  }));
}
