// The real Karpenter and Mortise in own mode, on the same work. `test/support/karpenter.ts` has Karpenter's settings.
import pLimit from 'p-limit';
import { objectPath, workloadManifest } from '../sandbox/manifests.js';
import { NODE_POOLS } from '../src/clients/kubernetes/karpenter.js';
import { OWN } from '../test/support/class-scene.js';
import { HAS_KARPENTER } from '../test/support/karpenter.js';
import { KarpenterScene } from '../test/support/karpenter-scene.js';
import { budgets } from '../test/support/pool-scene.js';
import { until } from '../test/support/scene.js';
import { endFull, median, medianOf, profileOf, secondsAfterPdbOpens, secondsOf } from './measures.js';
import { peakMegabytes } from './processes.js';

const PATIENCE = { timeoutMs: 20 * 60_000, everyMs: 500 };
const POOL = { nodes: 20, budget: '4', podsEach: 5, bootMs: 10_000 };

/** Its nodes are NodeClaims of no pool, so that nothing is launched in their place. */
function contenderOf(arena, scene, nodeClass) {
  const allClaims = (what, count, predicate) =>
    until(
      what,
      async () => {
        const claims = await scene.claims();
        return claims.length === count && claims.every(predicate) && claims;
      },
      PATIENCE,
    );
  return {
    async nodes(count) {
      await allClaims('the last claims are gone', 0, () => true);
      await pLimit(8).map(Array(count).fill(nodeClass), (one) => scene.claim(one));
      // Tagging is the last step of a launch, and its calls are not to be counted.
      const claims = await allClaims(
        'they are tagged',
        count,
        ({ annotations }) => annotations['karpenter.k8s.aws/tagged'],
      );
      return claims.map(({ status }) => ({ name: status.nodeName }));
    },
    async end(nodes) {
      await arena.delete(...nodes);
      await arena.allAre(nodes, (node) => !node);
    },
  };
}

async function replaceDriftedPool(arena, scene, nodeClass, app) {
  const pool = await scene.addPool(nodeClass, { replicas: POOL.nodes, ...budgets({ nodes: POOL.budget }) });
  await scene.steady(
    pool,
    POOL.nodes,
    ({ annotations }) => annotations['karpenter.k8s.aws/tagged'],
    PATIENCE,
  );
  const replicas = POOL.nodes * POOL.podsEach;
  const deployment = workloadManifest('Deployment', app, { namespace: arena.namespace, replicas });
  const isUp = async () => (await arena.api.get(objectPath(deployment))).status.readyReplicas === replicas;
  await arena.sandbox.create(deployment);
  await until('it is up', isUp, PATIENCE);

  arena.sandbox.kubelet.bootMs = POOL.bootMs;
  const evictions = () => arena.requests(/subresource="eviction"/, /code="201"/);
  const [calls, evicted] = [arena.awsCalls().length, await evictions()];
  const seconds = await secondsOf(async () => {
    await scene.editPool(pool, { template: { metadata: { labels: { version: 'new' } } } });
    await scene.steady(pool, POOL.nodes, ({ labels }) => labels.version === 'new', PATIENCE);
    await until('it is up again', isUp, PATIENCE);
  });
  const result = {
    seconds,
    actions: arena
      .awsCalls()
      .slice(calls)
      .map(({ action }) => action),
    evictionsEach: ((await evictions()) - evicted) / replicas,
  };

  arena.sandbox.kubelet.bootMs = 0;
  await arena.api.delete(objectPath(deployment));
  await scene.editPool(pool, { replicas: 0 });
  await scene.steady(pool, 0, () => true, PATIENCE);
  await arena.api.delete(`${NODE_POOLS.path}/${pool.name}`);
  return result;
}

async function measure(arena, scene, name, program) {
  const nodeClass = await scene.readyClass();
  // The profile then shows either program as the worker.
  arena.worker = program;
  const contender = contenderOf(arena, scene, nodeClass);
  const singles = [];
  const one = await medianOf(3, async () => {
    singles.push(await endFull(arena, contender, 1));
    return singles.at(-1).seconds;
  });
  const hundred = await endFull(arena, contender, 100);
  const pdbOpens = await secondsAfterPdbOpens(arena, contender);
  const pool = await replaceDriftedPool(arena, scene, nodeClass, name);
  await scene.deleteClass(nodeClass);
  await scene.classGone(nodeClass, PATIENCE);
  const figures = {
    'One node, s': one,
    'One node: AWS calls': median(singles.map(({ callsEach }) => callsEach)),
    '100 nodes, s': hundred.seconds,
    '100 nodes: AWS calls a node': hundred.callsEach,
    'A PDB opens, to the eviction, s': pdbOpens,
    'A drifted pool of 20, s': pool.seconds,
    'A drifted pool of 20: AWS calls a node': pool.actions.length / POOL.nodes,
    'A drifted pool of 20: evictions a pod': pool.evictionsEach,
    'Peak memory, MB': peakMegabytes(program),
  };
  const profile = new Map(profileOf(hundred, 100).map(({ work, mortise }) => [work, mortise]));
  for (const action of new Set(pool.actions)) {
    const calls = pool.actions.filter((other) => other === action).length;
    profile.set(`${action} for each node of the pool`, calls / POOL.nodes);
  }
  return { figures, profile };
}

export async function karpenter(arena) {
  if (!HAS_KARPENTER)
    return [{ work: 'Beside Karpenter: skipped, for want of KARPENTER_BIN and KARPENTER_FIXTURES' }];
  const scene = Object.assign(new KarpenterScene(), { namespace: arena.namespace });
  await scene.prepare(arena.sandbox);
  await arena.record();

  await scene.startKarpenter();
  const theirs = await measure(arena, scene, 'karpenter', scene.karpenter);
  await scene.removeKarpenter();
  const ours = await measure(arena, scene, 'mortise', await scene.startMortise(['run', OWN]));
  return [
    ...Object.keys(ours.figures).map((work) => ({
      work: `Beside Karpenter: ${work}`,
      mortise: ours.figures[work],
      karpenter: theirs.figures[work],
      limit: theirs.figures[work] * (work === 'Peak memory, MB' ? 1.15 : 1),
    })),
    ...[...new Set([...ours.profile.keys(), ...theirs.profile.keys()])].map((work) => ({
      work,
      mortise: ours.profile.get(work),
      karpenter: theirs.profile.get(work),
    })),
  ];
}
