// The first step: fix the old nodes and the target version, and run the pre-flight.
import { listCustom } from '../../clients/kubernetes/karpenter.js';
import { readNode } from '../../clients/kubernetes/nodes.js';
import { NODE_ROLLOUTS } from '../../clients/kubernetes/rollouts.js';
import { baselinesOn } from '../../domain/judge/baselines.js';
import type { Node } from '../../domain/kubernetes/objects.js';
import { ROLLOUT_MARK } from '../../domain/names/names.js';
import { type Preflight, preflightInSlices } from '../../domain/preflight/preflight.js';
import { counted, oneLine } from '../../domain/primitives/text.js';
import { SECOND_MS } from '../../domain/primitives/time.js';
import { isStopping, specRefusal } from '../../domain/replacement/replacement.js';
import {
  describeVersion,
  guessedPace,
  isReplacedIn,
  outranks,
  overlapFinding,
  repairsInTheWay,
  rivalsOf,
  type RolloutPlan,
  statusForRetry,
  suppliersOf,
  withPlan,
} from '../../domain/rollout/plan.js';
import { isToBeRetried, type NodeRollout } from '../../domain/rollout/rollout.js';
import type { Facts } from '../../domain/termination/facts.js';
import { workloadFactsIn } from '../../inspect/preflight.js';
import { outlookOf, readRolloutPlan } from '../../inspect/rollout-plan.js';
import { Conflict } from '../shared/writers.js';
import { pauseDrift } from './karpenter-holds.js';
import { factsReader } from './shared/judging.js';
import { DONE, notYet, type RolloutScope, type StepState, STOPPED, writeEach } from './shared/scope.js';
import { surveyGroups } from './survey.js';
import { runYielding } from './yielding.js';

const REFUSAL_POLL_MS = 10 * SECOND_MS;
const MAX_PREFLIGHT_EVENTS = 10;

export async function planRollout(scope: RolloutScope): Promise<StepState> {
  const { services, target, signal } = scope;
  if (isToBeRetried(scope.rollout)) await scope.update(({ status }) => statusForRetry(status));

  const { rollout } = scope;
  if (isStopping(rollout) || rollout.status.endedAtMs !== undefined) return STOPPED;
  if (rollout.status.plannedAtMs !== undefined) return DONE;
  const invalid = specRefusal(rollout);
  if (invalid) return scope.asleep({ finding: invalid });

  const plan = await readRolloutPlan(
    {
      ...services,
      connectAws: () => Promise.resolve(services),
      readPods: async () => (await services.placement.facts(signal)).pods,
      signal,
    },
    rollout,
  );
  const rivals = await listRivals(scope, plan);
  const repairs = repairsInTheWay(plan, services.cache.nodes.all());
  const isFree = plan.refusals.length + rivals.length + repairs.length === 0;
  const preflight = isFree ? await preflightOf(scope, plan) : undefined;
  if (!preflight || preflight.refusals.length > 0) {
    if (rivals.length === 0 || rivals.some((rival) => outranks(rival, rollout))) await giveWay(scope);
    return {
      ...notYet(
        ...plan.refusals,
        ...(preflight?.refusals ?? []),
        ...[...rivals, ...repairs].map(overlapFinding),
      ),
      sleepMs: REFUSAL_POLL_MS,
    };
  }

  await services.rollouts.setFinalizer(target.rollout, () => true, signal);
  await scope.update(({ status }) => (status.plannedAtMs === undefined ? withPlan(status, plan) : status));
  // Each rollout writes before it looks again, so of two that race, at least one sees the other.
  if ((await listRivals(scope, plan)).length > 0) return notYet();
  await pauseDrift(scope);
  await markOldNodes(scope, plan);

  await surveyGroups(scope);

  const { findings, forecast } = preflight;
  const facts = (await factsReader(scope))();
  const countOf = (wanted: string): number => findings.filter(({ verdict }) => verdict === wanted).length;
  const remaining = plan.old.length;
  const { status } = await scope.update(({ status }) => ({
    ...status,
    ...outlookOf(services.cache, plan, rollout.settings, facts.nowMs),
    plannedAtMs: facts.nowMs,
    services: baselinesOn(
      facts,
      plan.old.map(({ node }) => node),
    ),
    remaining,
    total: status.replaced + remaining,
    preflight: { blocks: countOf('blocks'), risky: countOf('risky'), unknown: countOf('unknown') },
    pace: guessedPace(plan, forecast),
    blockers: [],
  }));

  const versions = suppliersOf(status).map((one) => `${oneLine(one.name)} launches ${describeVersion(one)}.`);
  for (const warning of plan.warnings) scope.event('Warning', 'VersionSkew', warning);
  scope.event(
    'Normal',
    'Planned',
    [`It takes ${counted(remaining, 'node')}.`, ...versions, ...plan.leftOut].join(' '),
  );
  for (const { message } of findings
    .filter(({ verdict }) => verdict === 'blocks')
    .slice(0, MAX_PREFLIGHT_EVENTS))
    scope.event('Warning', 'PreflightBlocks', message);
  return DONE;
}

async function listRivals(
  { services, target, signal }: RolloutScope,
  plan: RolloutPlan,
): Promise<NodeRollout[]> {
  const all = await listCustom(services.api, NODE_ROLLOUTS, signal);
  return rivalsOf(
    plan,
    all.filter(({ uid }) => uid !== target.rollout.uid),
  );
}

/** A rollout that cannot start holds nothing, so that it keeps no other from starting. */
async function giveWay(scope: RolloutScope): Promise<void> {
  if (!scope.rollout.finalizers.includes(ROLLOUT_MARK)) return;
  await writeEach(await scope.listMarkedNodes(), (node) => scope.mark(node, undefined));
  await scope.update(({ status }) => ({ ...status, groups: [], pools: [], karpenterPools: undefined }));
}

async function markOldNodes(scope: RolloutScope, { old }: RolloutPlan): Promise<void> {
  const { api } = scope.services;
  const planned = new Set(old.map(({ node }) => node.uid));
  await writeEach(
    scope.markedNodes.filter(({ uid }) => !planned.has(uid)),
    (node) => scope.mark(node, undefined),
  );

  // A kubelet's own writes change its Node all the time, so each is read just before it is written.
  await writeEach(
    old.filter(({ node }) => !scope.hasMarked(node)),
    async ({ node: seen, group, pool }) => {
      const node = await readNode(api, seen.name, scope.signal);
      if (node?.uid !== seen.uid || node.rollout?.uid !== seen.rollout?.uid) throw new Conflict();
      await scope.mark(node, { role: 'old', group, pool });
    },
  );
}

/** The command's own pre-flight also looks at admission webhooks, which a worker may not list. */
async function preflightOf(
  { services, target, signal, rollout }: RolloutScope,
  { old }: RolloutPlan,
): Promise<Preflight> {
  const { cache, policy } = services;
  const placement = await services.placement.facts(signal);
  const detailed = new Map(placement.pods.map((pod) => [pod.uid, pod]));
  const factsOf = (node: Node): Facts => {
    const facts = cache.recordedFactsOf(node, target.cluster, policy);
    return { ...facts, pods: facts.pods.map((pod) => detailed.get(pod.uid) ?? pod) };
  };

  const nodes = old.map(({ node }) => node);
  const facts = { ...workloadFactsIn(cache), placement, webhooks: [], factsOf };
  return runYielding(
    preflightInSlices(facts, nodes, {
      isReplaced: isReplacedIn(old),
      isDrainOnly: rollout.spec.drainOnly,
      nowMs: services.clock.now(),
    }),
    signal,
  );
}
