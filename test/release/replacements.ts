// What `record.ts` leaves in flight since format 2: rollouts, a pool's soak, a repair, hooks and notifications.
import assert from 'node:assert/strict';
import { workloadManifest } from '../../sandbox/manifests.js';
import { NodeGroup } from '../../sandbox/node-group.js';
import { configFlag, Receiver } from '../support/receiver.js';
import { until } from '../support/scene.js';
import { NAMESPACE, ROLLOUTS } from './snapshot.js';
import { succeed } from './surface.js';

const CONFIG_MAP = '/api/v1/namespaces/kube-system/configmaps/mortise';

/** Each group as it was before Mortise touched it. Its minimum, maximum and desired sizes are all `size`. */
export const GROUPS = {
  soaking: { size: 2, suspended: ['AZRebalance'] },
  // A raised capacity could leave two zones uneven, and the group would then rebalance itself.
  raised: { size: 2, TargetGroupARNs: ['arn:raised'], AvailabilityZones: ['us-west-2a'] },
  halted: { size: 1 },
  asking: { size: 2 },
  delegating: { size: 2 },
  repairing: { size: 1 },
  outdated: { size: 1 },
};

/**
 * A hook's start is not moved forward with the other times, so its timeout has to outlast the fixture.
 * With one more digit in milliseconds, `parseSnapshot` would take it for a time.
 */
const FOR_DECADES = '250000h';

/** Starts the user's endpoints, and gives the flags that name them. The release and today's Mortise both use it. */
export async function startEndpoints(scene) {
  const hooks = await Receiver.start(scene, ({ body }) => (body.hook.endsWith('-gate') ? 202 : 200));
  const onCall = await Receiver.start(scene);
  const hook = (name, at, group, how = { url: hooks.url }) => ({
    name,
    at,
    nodeSelector: `group=${group}`,
    timeout: FOR_DECADES,
    ...how,
  });
  const config = {
    hooks: [
      hook('drain-notice', 'pre-drain', 'hooked'),
      hook('terminate-gate', 'pre-terminate', 'hooked'),
      hook('rollout-notice', 'between-nodes', 'asking'),
      hook('rollout-gate', 'between-nodes', 'asking'),
      hook('decommission', 'between-nodes', 'delegating', {
        workflow: { type: 'decommissionBroker', taskQueue: 'kafka-ops' },
      }),
    ],
    notifications: [
      { name: 'on-call', url: onCall.url, events: ['rollout-halted', 'rollout-complete', 'repair'] },
    ],
  };
  const flags = [configFlag(scene, config), '--repair-after=2s', '--repair-drain-timeout=1h'];
  return { hooks, onCall, flags };
}

/** For a wait that shares one Mortise with all the other work that the release left. */
export const LONG_WAIT = { timeoutMs: 300_000 };

/** Resolves to the status. */
export function rolloutWhere({ api }, name, predicate) {
  const probe = async () => {
    const { status } = await api.get(`${ROLLOUTS}/${name}`);
    assert.ok(predicate(status), JSON.stringify(status));
    return status;
  };
  return until(`rollout ${name} has ${predicate}`, probe, LONG_WAIT);
}

export const isAt = (step, kind?) => (status) =>
  status.underWay.some((one) => one.step === step && (!kind || one.blockers[0]?.kind === kind));

/** Gives the runs of the user's workflow that were started for these Nodes. */
export async function hookRuns({ workflow }, nodeNames) {
  const runs = [];
  for await (const { workflowId, runId } of workflow.list({ query: "WorkflowType = 'decommissionBroker'" }))
    if (nodeNames.some((name) => workflowId.includes(name))) runs.push({ workflowId, runId });
  return runs;
}

/** A Deployment that runs only on the Nodes with these labels, one pod on each. */
async function addService({ sandbox }, name, replicas, nodeSelector) {
  const spread = {
    maxSkew: 1,
    topologyKey: 'kubernetes.io/hostname',
    whenUnsatisfiable: 'ScheduleAnyway',
    labelSelector: { matchLabels: { app: name } },
  };
  const pod = { nodeSelector, topologySpreadConstraints: [spread] };
  await sandbox.create(workloadManifest('Deployment', name, { namespace: NAMESPACE, replicas, pod }));
  await sandbox.shell(`kubectl -n ${NAMESPACE} rollout status deployment/${name}`);
}

async function addGroup(scene, name, { suspended = [], ...options }) {
  const group = await NodeGroup.create(scene.sandbox, name, options);
  for (const process of suspended) group.state.suspended.add(process);
  await until(`the members of ${name} are managed`, async () => {
    const nodes = await group.nodes();
    return nodes.filter(({ finalizers }) => finalizers.length > 0).length === options.size;
  });
  await addService(scene, name, options.size, { group: name });
  return group;
}

async function catchRollouts(scene, mortise, groups) {
  await scene.budget('raised', 'raised', { minAvailable: GROUPS.raised.size });
  await groups.outdated.publish();
  const soaks = { soaking: '1h', raised: '0s', halted: '1h', asking: '0s', delegating: '0s' };
  for (const [name, soak] of Object.entries(soaks)) {
    await groups[name].publish(name === 'halted' ? { crashesPodsAfter: '0s' } : {});
    const flags = [`--name=${name}`, `--soak=${soak}`, '--join-timeout=1h', '--health-timeout=1h', '--yes'];
    await succeed(mortise, ['rollout', 'start', `asg/${name}`, ...flags]);
  }

  await rolloutWhere(scene, 'soaking', isAt('Soaking'));
  await rolloutWhere(scene, 'raised', isAt('Draining', 'BudgetUnsatisfiable'));
  await rolloutWhere(scene, 'halted', ({ phase, endedAtMs }) => phase === 'Halted' && endedAtMs);
  for (const name of ['asking', 'delegating']) await rolloutWhere(scene, name, isAt('Ready', 'AwaitingHook'));
}

async function catchPoolSoak(scene, nodeClass) {
  const pool = await scene.addPool(nodeClass, { replicas: 1 }, {}, 'soaking');
  await scene.sandbox.shell('kubectl annotate nodepool soaking mortise.sh/soak=1h');
  await scene.steady(pool, 1);
  await addService(scene, 'pooled', 1, { 'karpenter.sh/nodepool': 'soaking' });
  await scene.editPool(pool, { template: { metadata: { labels: { version: '2' } } } });
  await until('the pool soaks', async () =>
    JSON.stringify((await scene.readPool(pool)).metadata.annotations).includes('Soaking'),
  );
}

async function catchHookedTermination(scene, hooks) {
  const labels = { 'mortise.sh/managed': 'true', group: 'hooked' };
  const [node] = await scene.sandbox.fleet.add(['hooked'], { labels });
  await until('hooked is managed', async () => (await scene.read(node)).finalizers.length > 0);
  await scene.pod(node, 'hooked');
  await scene.delete(node);
  await hooks.got(({ hook }) => hook === 'terminate-gate');
}

/** From here on no new node joins. */
async function catchRepair(scene, group) {
  scene.sandbox.kubelet.bootOutcome = () => 'absent';
  // Its kubelet lives, since the pods of a dead one take minutes to go.
  const condition = { type: 'KernelReady', status: 'False', reason: 'Sandbox' };
  await scene.sandbox.kubelet.report(group.members[0].InstanceId, condition);
  await until('the repair has launched a node', async () => {
    const { data } = await scene.api.get(CONFIG_MAP);
    return Object.entries(data).some(
      ([key, json]) => key.startsWith('repair-') && /newInstanceId/.test(json),
    );
  });
}

/** Leaves a group or a pool in each state that `replacement-checks.ts` names. */
export async function catchReplacements(scene, mortise, nodeClass, { hooks, onCall }) {
  const added = Object.entries(GROUPS).map(async ([name, found]) => [
    name,
    await addGroup(scene, name, found),
  ]);
  const groups = Object.fromEntries(await Promise.all(added));
  await Promise.all([
    catchRollouts(scene, mortise, groups),
    catchPoolSoak(scene, nodeClass),
    catchHookedTermination(scene, hooks),
  ]);
  await hooks.got(({ hook }) => hook === 'rollout-gate');

  // The halt is delivered. The repair's start is refused, and whatever follows is queued behind it.
  await until('the halt is delivered', () => onCall.accepted.length > 0);
  onCall.reply = () => 503;
  await catchRepair(scene, groups.repairing);
  await onCall.got(({ event }) => event === 'repair');
}

/** Gives what the release has asked of the user's systems, and the notifications that it still owes them. */
export async function callsToUser({ api }, { hooks }, temporal) {
  const queue = await until("the pool's halt is queued behind the repair", async () => {
    const { queue } = JSON.parse((await api.get(CONFIG_MAP)).data.notifications).channels['on-call'];
    return queue.length === 2 && queue;
  });
  const byKey = new Map(hooks.requests.map(({ key, status, body }) => [key, { key, status, body }]));
  return {
    hooks: [...byKey.values()],
    undelivered: queue.map(({ id, event }) => ({ key: id, event })),
    hookRuns: await hookRuns(temporal, ['']),
  };
}
