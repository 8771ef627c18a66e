// Each gets a fresh arena, and resolves to rows of the table. A row with a `limit` has a target.
import { POD_BEHAVIOUR } from '../sandbox/kubelet.js';
import { objectPath, workloadManifest } from '../sandbox/manifests.js';
import { pause } from '../src/clients/retry.js';
import { until } from '../test/support/scene.js';
import { SHUTDOWN_MS } from './arena.js';
import { SIZES } from './commands.js';
import { mortiseIn, scriptIn } from './contenders.js';
import { karpenter } from './karpenter.js';
import { endFull, median, medianOf, profileOf, secondsAfterPdbOpens, secondsOf } from './measures.js';
import { MECHANISMS } from './mechanisms.js';
import { preflight } from './preflight.js';
import { peakMegabytes } from './processes.js';
import { relist } from './relist.js';
import { ROLLOUTS } from './rollout.js';

/** A pod's exit and an instance's shutdown. */
const FLOOR_SECONDS = 0.2 + SHUTDOWN_MS / 1000;
/** Two resyncs. */
const IDLE_MS = 65_000;

/** The script goes first, so that it shares the cores with no Mortise. */
async function both(arena, measure) {
  return { script: await measure(scriptIn(arena)), mortise: await measure(await mortiseIn(arena)) };
}

const timeOfOne = (arena, contender) => medianOf(5, async () => (await endFull(arena, contender, 1)).seconds);

/** Pods' Events trail a mass drain, and would pass for the writes of idle nodes. */
function untilEvictionsAreTold(arena, count) {
  const query = { fieldSelector: 'reason=Evicted' };
  const areTold = async () => (await arena.api.get('/api/v1/events', { query })).items.length >= count;
  return until('every eviction has its Event', areTold, { timeoutMs: 180_000, everyMs: 2000 });
}

async function idle(arena) {
  const read = async () => [
    await arena.requests(/verb="(POST|PUT|PATCH|APPLY|DELETE)"/, /resource="(nodes|pods|events|configmaps)"/),
    arena.awsCalls().length,
    (await arena.sandbox.temporal.workflow.count('ExecutionStatus="Running"')).count,
  ];
  const [writesBefore, callsBefore] = await read();
  await pause(IDLE_MS);
  const [writes, calls, running] = await read();
  return [
    { work: '1,000 idle nodes: Kubernetes writes', mortise: writes - writesBefore, limit: 0 },
    // The status checks take three calls a minute, and the wait may span two rounds of them.
    { work: '1,000 idle nodes: AWS calls', mortise: calls - callsBefore, limit: 6 },
    { work: '1,000 idle nodes: open histories', mortise: running, limit: 0 },
  ];
}

export const SCENARIOS = {
  async one(arena) {
    const times = await both(arena, (contender) => timeOfOne(arena, contender));
    return [{ work: 'One node, s', ...times, limit: Math.min(times.script, FLOOR_SECONDS + 1) }];
  },

  async hundred(arena) {
    const { script, mortise } = await both(arena, (contender) => endFull(arena, contender, 100));
    const lengths = [];
    for await (const run of arena.sandbox.temporal.workflow.list({ query: 'ExecutionStatus="Completed"' }))
      lengths.push(run.historyLength);
    return [
      { work: '100 nodes: history events a node', mortise: median(lengths) },
      { work: '100 nodes, s', mortise: mortise.seconds, script: script.seconds, limit: 0.6 * script.seconds },
      { work: '100 nodes: AWS calls a node', mortise: mortise.callsEach, script: script.callsEach, limit: 1 },
      ...profileOf(mortise, 100),
    ];
  },

  async thousand(arena) {
    const mortise = await mortiseIn(arena);
    const hundred = await endFull(arena, mortise, 100);
    const nodes = await mortise.nodes(1000);
    await arena.fill(nodes, 10);
    await untilEvictionsAreTold(arena, 1000);
    const quiet = await idle(arena);
    const why = await medianOf(5, () => secondsOf(() => arena.ok('why', nodes[0].name)));
    const thousand = await arena.race(mortise, nodes);
    return [
      ...quiet,
      { work: '1,000 nodes: mortise why, s', mortise: why },
      { work: '100 nodes before them, s', mortise: hundred.seconds },
      { work: '1,000 nodes, s', mortise: thousand.seconds, limit: 1.3 * 10 * hundred.seconds },
      { work: '1,000 nodes: AWS calls a node', mortise: thousand.callsEach, limit: 1 },
      { work: "1,000 nodes: worker's peak, MB", mortise: peakMegabytes(arena.worker), limit: 600 },
      { work: "1,000 nodes: operator's peak, MB", mortise: peakMegabytes(arena.operator), limit: 600 },
      ...profileOf(hundred, 100),
      ...profileOf(thousand, 1000),
    ];
  },

  async budgetOpens(arena) {
    await arena.record();
    const times = await both(arena, (contender) => secondsAfterPdbOpens(arena, contender));
    return [{ work: 'A PDB opens, to the eviction, s', ...times, limit: Math.min(times.script / 5, 0.5) }];
  },

  async sharedBudget(arena) {
    let round = 0;
    const { script, mortise } = await both(arena, async (contender) => {
      const app = `app-${++round}`;
      const nodes = await contender.nodes(100);
      const labels = { [POD_BEHAVIOUR.readyAfter]: '2s' };
      const deployment = workloadManifest('Deployment', app, {
        namespace: arena.namespace,
        replicas: 100,
        labels,
      });
      await arena.sandbox.create(deployment);
      await until(
        'it is up',
        async () => (await arena.api.get(objectPath(deployment))).status.readyReplicas === 100,
      );
      await arena.budget(app, app, { maxUnavailable: 10 });
      const spares = await arena.unclaimedNodes(10, { labels: {} });
      const result = await arena.race(contender, nodes);
      await arena.api.delete(objectPath(deployment));
      await arena.api.delete(`/api/v1/namespaces/${arena.namespace}/pods`, { gracePeriodSeconds: 0 });
      await arena.delete(...spares);
      return result;
    });
    const work = '100 nodes behind a PDB of 10';
    return [
      { work: `${work}, s`, mortise: mortise.seconds, script: script.seconds, limit: script.seconds },
      {
        work: `${work}: refusals`,
        mortise: mortise.refused,
        script: script.refused,
        limit: script.refused - 1,
      },
    ];
  },

  async crowded(arena) {
    const mortise = await mortiseIn(arena);
    const alone = await timeOfOne(arena, mortise);
    const blocked = await mortise.nodes(500);
    await arena.fill(blocked, 1, { app: 'stuck' });
    await arena.budget('stuck', 'stuck', { minAvailable: 500 });
    await arena.delete(...blocked);
    await arena.allAre(blocked, (node) => node.blocked);
    return [
      { work: 'One node beside 500 blocked, s', mortise: await timeOfOne(arena, mortise), limit: alone + 1 },
    ];
  },

  async workerKilled(arena) {
    await arena.startBoth();
    const seconds = await medianOf(3, async () => {
      const node = await arena.node();
      await arena.pod(node, node.name, { labels: { [POD_BEHAVIOUR.exitAfter]: '2s' } });
      await arena.delete(node);
      await until('the pod is evicted', async () => !(await arena.isUntouched(node.name)));
      return secondsOf(async () => {
        await arena.worker.kill();
        await arena.startWorker();
        await until('its instance is terminated', () => arena.terminateCalls(node).length);
      });
    });
    return [{ work: 'The only worker is killed, to the next step, s', mortise: seconds, limit: 15 }];
  },

  preflight,
  karpenter,
  relist,
  ...ROLLOUTS,
  ...SIZES,
  ...MECHANISMS,
};
