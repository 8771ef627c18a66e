// Patching an Auto Scaling group, by a rollout and by a script with the same surge.
import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import {
  AutoScalingClient,
  DeleteAutoScalingGroupCommand,
  SetDesiredCapacityCommand,
  SuspendProcessesCommand,
  TerminateInstanceInAutoScalingGroupCommand,
} from '@aws-sdk/client-auto-scaling';
import { isolated } from '../sandbox/aws/shared/environment.js';
import { POD_BEHAVIOUR } from '../sandbox/kubelet.js';
import { NodeGroup } from '../sandbox/node-group.js';
import { ReadyNodeCount } from '../sandbox/ready-node-count.js';
import { until } from '../sandbox/until.js';
import { nodePath } from '../src/clients/kubernetes/nodes.js';
import { MORTISE_BIN } from '../src/workers/paths.js';

const NODE_COUNT = 20;
const DEPLOYMENTS = ['a', 'b', 'c', 'd', 'e'];
const SECONDS = { boot: 30, podExit: 5, podStart: 10 };
const FLOOR_SECONDS = 2 * SECONDS.boot + NODE_COUNT * (SECONDS.podExit + SECONDS.podStart);
const PATIENCE = { timeoutMs: 20 * 60_000, everyMs: 200 };

const SOAKED = { seconds: 60, surge: 4 };
/** The ten services of the soaked rollout. Those of one band have a replica for each of its nodes, and begin there. */
const BANDS = [
  { apps: ['a', 'b', 'c', 'd'], nodes: 7 },
  { apps: ['e', 'f', 'g'], nodes: 7 },
  { apps: ['h', 'i', 'j'], nodes: 6 },
];

function deploy(arena, { name }, apps, replicas) {
  const labels = {
    [POD_BEHAVIOUR.exitAfter]: `${SECONDS.podExit}s`,
    [POD_BEHAVIOUR.readyAfter]: `${SECONDS.podStart}s`,
  };
  return Promise.all(
    apps.map((app) =>
      arena.workload('Deployment', `${name}-${app}`, replicas, { labels, nodeSelector: { group: name } }),
    ),
  );
}

const everywhere = (arena, group) => deploy(arena, group, DEPLOYMENTS, NODE_COUNT);

/** Only a passing cordon keeps the pods to their band, so afterwards any node of the group can take any of them. */
async function inBands(arena, group) {
  const nodes = await group.nodes();
  const openOnly = async (open) => {
    for (const node of nodes)
      await arena.api.patch(nodePath(node.name), 'merge', { spec: { unschedulable: !open.includes(node) } });
  };
  const [left, services] = [[...nodes], []];
  for (const band of BANDS) {
    await openOnly(left.splice(0, band.nodes));
    services.push(...(await deploy(arena, group, band.apps, band.nodes)));
  }
  await openOnly(nodes);
  await until('no cordon is left', async () =>
    (await group.nodes()).every(({ taints }) => taints.length === 0),
  );
  return services;
}

/** A group on an old version. `services` has the pods of each Deployment that `fill` has put on it. */
async function outdatedGroup(arena, name, options, fill = everywhere) {
  const { sandbox, namespace } = arena;
  sandbox.kubelet.bootMs = 0;
  const group = await NodeGroup.create(sandbox, name, {
    size: NODE_COUNT,
    MaxSize: 2 * NODE_COUNT,
    ...options,
  });
  await until('its members have joined', async () => (await group.nodes()).length === NODE_COUNT);

  const services = await fill(arena, group);
  await group.publish();
  sandbox.kubelet.bootMs = SECONDS.boot * 1000;
  return Object.assign(group, {
    services,
    remove: () => sandbox.shell(`kubectl -n ${namespace} delete deployments --all`),
  });
}

/** One node first. Then it launches a batch, and for each old node drains, waits for the Deployments and terminates. */
async function script(arena, group, surge) {
  const client = new AutoScalingClient({
    ...arena.sandbox.account.config,
    credentials: { accessKeyId: 'script', secretAccessKey: 'sandbox' },
  });
  // Otherwise the group would end members of its own choice, with no drain.
  await client.send(
    new SuspendProcessesCommand({ AutoScalingGroupName: group.name, ScalingProcesses: ['AZRebalance'] }),
  );
  const left = (await group.nodes()).map(({ name }) => name);
  const old = new Set(left);
  for (let batch = left.splice(0, 1); batch.length > 0; batch = left.splice(0, surge)) {
    await client.send(
      new SetDesiredCapacityCommand({
        AutoScalingGroupName: group.name,
        DesiredCapacity: NODE_COUNT + batch.length,
      }),
    );
    const areReady = async () =>
      (await group.nodes()).filter(({ name, ready }) => ready && !old.has(name)).length ===
      NODE_COUNT - left.length;
    await until('the batch is Ready', areReady, PATIENCE);

    for (const InstanceId of batch) {
      await arena.sandbox.shell(
        `kubectl drain ${InstanceId} --ignore-daemonsets && kubectl -n ${arena.namespace} rollout status deployments`,
      );
      await client.send(
        new TerminateInstanceInAutoScalingGroupCommand({ InstanceId, ShouldDecrementDesiredCapacity: true }),
      );
    }
  }
  await until('the old Nodes are gone', async () => (await group.nodes()).length === NODE_COUNT, PATIENCE);
}

async function mortise(arena, group, surge, soak = '0') {
  const { stdout } = await promisify(execFile)(
    MORTISE_BIN,
    [
      'rollout',
      'start',
      `asg/${group.name}`,
      `--max-surge=${surge}`,
      `--soak=${soak}`,
      '--yes',
      '--wait',
      '-o',
      'json',
    ],
    {
      env: isolated(arena.sandbox.variables),
      maxBuffer: Infinity,
    },
  );
  assert.equal(JSON.parse(stdout).rollout.replaced, NODE_COUNT);
}

async function measure(arena, contender, group, surge) {
  const evictions = () => arena.requests(/subresource="eviction"/, /code="201"/);
  const stop = new AbortController();
  const [before, count, startedAtMs] = [
    await evictions(),
    await ReadyNodeCount.follow(arena.api, stop.signal),
    Date.now(),
  ];
  await contender(arena, group, surge);
  stop.abort();
  return {
    seconds: (Date.now() - startedAtMs) / 1000,
    evictionsEach: ((await evictions()) - before) / group.services.flat().length,
    short: NODE_COUNT - count.fewest,
  };
}

async function race(arena, scriptsSurge, surge, limitOf) {
  const first = await outdatedGroup(arena, 'script', { labels: {} });
  const theirs = await measure(arena, script, first, scriptsSurge);
  await first.remove();
  await first.client.send(
    new DeleteAutoScalingGroupCommand({ AutoScalingGroupName: first.name, ForceDelete: true }),
  );
  await until('its Nodes are gone', async () => (await first.nodes()).length === 0);

  await arena.startBoth();
  const ours = await measure(arena, mortise, await outdatedGroup(arena, 'mortise', {}), surge);
  const work = `A rollout of ${NODE_COUNT} nodes with a surge of ${surge}`;
  return [
    { work: `${work}, s`, mortise: ours.seconds, script: theirs.seconds, limit: limitOf(theirs) },
    {
      work: `${work}: evictions a pod`,
      mortise: ours.evictionsEach,
      script: theirs.evictionsEach,
      limit: 1.05,
    },
    { work: `${work}: Ready nodes short, at worst`, mortise: ours.short, script: theirs.short, limit: 0 },
  ];
}

/** How many nodes it takes to run every service, if each is the one that runs most of those that are left. */
function greedyCoverOf(services) {
  let left = services.map((pods) => new Set(pods.map(({ nodeName }) => nodeName)));
  let size = 0;
  for (; left.length > 0; size++) {
    const leftAfter = (name) => left.filter((nodes) => !nodes.has(name));
    [left] = left.flatMap((nodes) => [...nodes].map(leftAfter)).sort((a, b) => a.length - b.length);
  }
  return size;
}

/**
 * What no order of the work can beat, with one drain at a time and each old node kept until its new one has its pods.
 * A move is the longer of a pod's exit and its successor's start, since a Deployment runs the two side by side.
 *
 * - No old node goes before one boot, one move and one soak are over. Only then can a node beyond the first surge
 *   be launched. It boots, and the old nodes that the first surge left out then move one after another.
 * - Each node takes up a place in the surge for a boot and a move, and each node of the cover for a soak too.
 *
 * The floor is the greater of the two. It allows nothing for API calls, scheduling or shutdowns.
 */
function soakedFloorSeconds(cover) {
  const { boot, podExit, podStart } = SECONDS;
  const { seconds: soak, surge } = SOAKED;
  const move = Math.max(podExit, podStart);
  return Math.max(
    boot + move + soak + boot + (NODE_COUNT - surge) * move,
    (NODE_COUNT * (boot + move) + cover * soak) / surge,
  );
}

async function rolloutSoaked(arena) {
  await arena.startBoth();
  const group = await outdatedGroup(arena, 'soaked', {}, inBands);
  const cover = greedyCoverOf(group.services);
  assert.ok(cover >= BANDS.length, 'a node runs the services of two bands');

  const soaking = (...args) => mortise(...args, `${SOAKED.seconds}s`);
  const { seconds, evictionsEach } = await measure(arena, soaking, group, SOAKED.surge);
  const query = { fieldSelector: 'involvedObject.kind=NodeRollout,reason=CanaryPassed' };
  const soaks = (await arena.api.get('/api/v1/events', { query })).items.length;
  assert.ok(soaks > 0, 'no soak was reported');

  const work = `A rollout of ${NODE_COUNT} nodes and ${group.services.length} services with a soak of ${SOAKED.seconds} s`;
  return [
    { work: `${work}: soaks`, mortise: soaks, limit: cover },
    { work: `${work}, s`, mortise: seconds, limit: 1.25 * soakedFloorSeconds(cover) },
    { work: `${work}: evictions a pod`, mortise: evictionsEach, limit: 1.05 },
  ];
}

export const ROLLOUTS = {
  rollout: (arena) => race(arena, 4, '4', ({ seconds }) => 0.8 * seconds),
  rolloutAtOnce: (arena) => race(arena, NODE_COUNT, '100%', () => 1.25 * FLOOR_SECONDS),
  rolloutSoaked,
};
