// Measures how long `mortise why` and `mortise status` take on a large cluster, for docs/performance.md.
import { nodeManifest, podSpec } from '../src/sandbox/manifests.js';
import { Sandbox } from '../src/sandbox/sandbox.js';
import { Scene } from '../test/support/scene.js';

const NODES = 1000;
const PODS_EACH = 10;
const RUNS = 7;

const scene = new Scene();

async function addFullNode(name) {
  await scene.sandbox.create(nodeManifest(name, `aws:///us-west-2a/i-${name}`, {}));
  const pods = Array.from({ length: PODS_EACH }, (_, index) => ({
    apiVersion: 'v1',
    kind: 'Pod',
    metadata: { name: `app-${name}-${index}`, namespace: scene.namespace },
    spec: podSpec({ nodeName: name }),
  }));
  await Promise.all(pods.map((pod) => scene.sandbox.create(pod)));
}

async function time(...args) {
  const timesMs = [];
  for (let run = 0; run < RUNS; run++) {
    const startedAtMs = Date.now();
    await scene.ok(...args);
    timesMs.push(Date.now() - startedAtMs);
  }
  timesMs.sort((a, b) => a - b);
  console.log(`${args[0]}: median ${timesMs[RUNS >> 1]} ms, slowest ${timesMs.at(-1)} ms of ${RUNS}`);
}

scene.sandbox = await Sandbox.start({ report: console.error });
try {
  await scene.begin();
  for (let index = 0; index < NODES; index++) await addFullNode(index.toString(16).padStart(17, '0'));
  await scene.startMortise(['run']);
  const node = await scene.node();
  await scene.guardedPod(node, 'guarded');
  await scene.delete(node);
  await scene.blockedBy(node, 'BudgetUnsatisfiable');
  await time('why', node.name);
  await time('status');
} finally {
  await scene.stopMortises();
  await scene.sandbox.stop();
}
