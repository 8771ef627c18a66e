// Each command that reads a cluster, and a whole rollout, on a small group and on a large one.
import assert from 'node:assert/strict';
import { workloadManifest } from '../sandbox/manifests.js';
import { NodeGroup } from '../sandbox/node-group.js';
import { until } from '../sandbox/until.js';
import { NODE_ROLLOUTS } from '../src/clients/kubernetes/rollouts.js';
import { MORTISE_BIN } from '../src/workers/paths.js';
import { addPods, timeCommand } from './large-cluster.js';
import { processorRows } from './measures.js';
import { meterProcessors, peakMegabytes } from './processes.js';

const PATIENCE = { timeoutMs: 60 * 60_000, everyMs: 2000 };

/** The commands that read nothing come first, and show what starting the program costs. */
const COMMANDS = [
  'crds',
  'iam-policy --cluster-name=sandbox',
  'preflight',
  'doctor',
  'audit',
  'status',
  'status -n team-0',
  'why NODE',
  'history',
  'rollout start asg/workers --dry-run',
  'rollout list',
  'hold NODE --dry-run',
  'force NODE --dry-run',
  'retire NODE --dry-run',
  'release NODE --dry-run',
];
const AFTER_A_ROLLOUT = ['rollout status all', 'rollout report all', 'history all', 'history -n NAMESPACE'];

async function outdatedGroup(arena, size) {
  const group = await NodeGroup.create(arena.sandbox, 'workers', { size, MaxSize: 2 * size });
  await until('its members have joined', async () => (await group.nodes()).length === size, PATIENCE);
  await group.publish();
  return (await group.nodes()).map(({ name }) => name);
}

async function timeEach(arena, lines, size, words) {
  const rows = [];
  for (const line of lines) {
    const args = line.split(' ').map((word) => words[word] ?? word);
    const { seconds, megabytes } = await timeCommand(arena, process.execPath, [MORTISE_BIN, ...args]);
    rows.push({ work: `${line} on ${size} nodes (${Math.round(megabytes)} MB), s`, mortise: seconds });
  }
  return rows;
}

async function commands(arena, size) {
  const nodes = await outdatedGroup(arena, size);
  for (let block = 0; block < size / 100; block++)
    await addPods(arena, `team-${block}`, nodes.slice(100 * block, 100 * (block + 1)));
  await arena.startBoth();
  return timeEach(arena, COMMANDS, size, { NODE: nodes[0] });
}

/** A node has two pods, and a service ten. */
async function largeRollout(arena, size) {
  const { sandbox, api, namespace } = arena;
  await outdatedGroup(arena, size);
  for (let service = 0; service < size / 5; service++)
    await sandbox.create(workloadManifest('Deployment', `app-${service}`, { namespace, replicas: 10 }));
  await sandbox.shell(`kubectl -n ${namespace} rollout status deployments`);
  await arena.startBoth();

  const writesTo = (resource) => arena.requests(/verb="PATCH"/, new RegExp(`[{,]resource="${resource}"`));
  const nodeWritesBefore = await writesTo('nodes');
  const stopMeter = meterProcessors({ [arena.worker.pid]: 'worker', [arena.operator.pid]: 'operator' });
  const [startedAtMs, callsBefore] = [Date.now(), arena.awsCalls().length];
  await arena.ok(
    ...'rollout start asg/workers --name=all --max-surge=20 --parallel=10 --soak=0s --yes'.split(' '),
  );
  let bytes = 0;
  const status = await until(
    'the rollout has ended',
    async () => {
      const rollout = await api.get(`${NODE_ROLLOUTS.path}/all`);
      bytes = Math.max(bytes, JSON.stringify(rollout).length);
      return rollout.status?.endedAtMs && rollout.status;
    },
    PATIENCE,
  );
  assert.deepEqual([status.phase, status.replaced], ['Complete', size]);

  const work = `A rollout of ${size} nodes`;
  return [
    { work: `${work}, s`, mortise: (status.endedAtMs - startedAtMs) / 1000 },
    { work: `${work}: AWS calls a node`, mortise: (arena.awsCalls().length - callsBefore) / size },
    { work: `${work}: writes of its status a node`, mortise: (await writesTo('noderollouts')) / size },
    {
      work: `${work}: writes of Nodes a node`,
      mortise: ((await writesTo('nodes')) - nodeWritesBefore) / size,
    },
    ...processorRows(stopMeter(), size),
    { work: `${work}: the NodeRollout at its largest, kB`, mortise: bytes / 1000 },
    { work: `${work}: worker's peak, MB`, mortise: peakMegabytes(arena.worker) },
    { work: `${work}: operator's peak, MB`, mortise: peakMegabytes(arena.operator) },
    ...(await timeEach(arena, AFTER_A_ROLLOUT, size, { NAMESPACE: namespace })),
  ];
}

export const SIZES = {
  commandsOnTen: (arena) => commands(arena, 10),
  commandsOnThousand: (arena) => commands(arena, 1000),
  rolloutOfHundred: (arena) => largeRollout(arena, 100),
  rolloutOfThousand: (arena) => largeRollout(arena, 1000),
};
