// Measures the figures in docs/performance.md.
import { availableParallelism } from 'node:os';
import { Sandbox } from '../src/sandbox/sandbox.js';
import { Scene, until } from '../test/support/scene.js';

const scene = new Scene();

async function budgetToEviction() {
  const delaysMs = [];
  await scene.record();
  for (const node of await scene.nodes(20)) {
    const openBudget = await scene.guardedPod(node, node.name);
    await scene.delete(node);
    await scene.blockedBy(node, 'BudgetUnsatisfiable');
    const openedAtMs = Date.now();
    await openBudget();
    const evicted = await scene.firstChange(
      node.name,
      ({ metadata }) => metadata.namespace && metadata.deletionTimestamp,
    );
    delaysMs.push(evicted.atMs - openedAtMs);
  }
  delaysMs.sort((a, b) => a - b);
  return `median ${delaysMs[10]} ms, slowest ${delaysMs.at(-1)} ms of 20`;
}

async function terminate(nodeCount, podsEach) {
  scene.aws.instances.shutdownMs = 5000;
  const nodes = await scene.nodes(nodeCount);
  for (const node of nodes) {
    await Promise.all(
      Array.from({ length: podsEach }, (_, index) => scene.pod(node, `${node.name}-${index}`)),
    );
  }
  const startedAtMs = Date.now();
  await scene.delete(...nodes);
  for (const node of nodes)
    await until('it is gone', async () => !(await scene.read(node)), { timeoutMs: 300_000 });
  const seconds = ((Date.now() - startedAtMs) / 1000).toFixed(1);
  const calls = scene.awsCalls().length / nodeCount;

  const lengths = [];
  for (const node of nodes) {
    await scene.workflow(node).result();
    lengths.push((await scene.workflow(node).describe()).historyLength);
  }
  return `${seconds} s, ${calls} AWS calls a node, at most ${Math.max(...lengths)} history events`;
}

const benchmarks = {
  'PDB opens, to eviction': budgetToEviction,
  'One node of 110 pods': () => terminate(1, 110),
  '100 nodes of 10 pods': () => terminate(100, 10),
};

scene.sandbox = await Sandbox.start({ report: console.error });
try {
  console.log(`Node ${process.version}, ${availableParallelism()} cores`);
  for (const [name, measure] of Object.entries(benchmarks)) {
    await scene.begin();
    await scene.startMortise(['run', '--min-drain-time=0s']);
    console.log(`${name}: ${await measure()}`);
    await scene.mortise.kill();
    await scene.end();
  }
} finally {
  await scene.sandbox.stop();
}
