// Finishes what `replacements.ts` left in flight. `stored-data.test.ts` runs these in its own sandboxes.
import assert from 'node:assert/strict';
import { join } from 'node:path';
import { DescribeInstancesCommand } from '@aws-sdk/client-ec2';
import { isolated } from '../../sandbox/aws/shared/environment.js';
import { Program } from '../../src/clients/programs/program.js';
import { until } from '../support/scene.js';
import { GROUPS, hookRuns, isAt, LONG_WAIT, rolloutWhere } from './replacements.js';
import { NAMESPACE, ROLLOUTS } from './snapshot.js';
import { readFixture } from './versions.js';

const idOf = ({ spec }) => spec.providerID.split('/').at(-1);
const list = async ({ api }, path, labelSelector) =>
  (await api.get(path, { query: { labelSelector } })).items;
const leftGroup = ({ snapshot }, name) =>
  snapshot.groups.find(({ settings }) => settings.AutoScalingGroupName === name);

/** Gives the ids of the members that the release left on this version of their launch template. */
const membersOn = (scene, name, version) =>
  leftGroup(scene, name)
    .members.filter(({ LaunchTemplate }) => LaunchTemplate.Version === version)
    .map(({ InstanceId }) => InstanceId);

async function assertServiceRuns(scene, app, nodes) {
  const pods = await list(scene, `/api/v1/namespaces/${NAMESPACE}/pods`, `app=${app}`);
  const names = nodes.map(({ metadata }) => metadata.name);
  const isWell = ({ spec, status }) =>
    names.includes(spec.nodeName) && status.conditions.some((c) => c.type === 'Ready' && c.status === 'True');
  assert.deepEqual(pods.map(isWell), Array(nodes.length).fill(true), `the pods of ${app}`);
}

function assertUnmarked({ metadata, spec }) {
  const marks = Object.keys(metadata.annotations ?? {}).filter((key) =>
    /^mortise\.sh\/rollout|scale-down-disabled|do-not-disrupt/.test(key),
  );
  assert.deepEqual([marks, spec.taints, spec.unschedulable], [[], undefined, undefined], metadata.name);
}

/**
 * The `old` members were each terminated once, and every other that the release left is still there. The group's
 * sizes and processes are as before the release touched them, and it has launched only what it lacked.
 */
async function assertReplaced(scene, name, old) {
  for (const id of old) await scene.assertEnds(id);
  const { size, suspended = [] } = GROUPS[name];
  const left = leftGroup(scene, name).members.map(({ InstanceId }) => InstanceId);
  const kept = left.filter((id) => !old.includes(id));
  const group = scene.aws.autoScaling.groups.get(name);

  await until(
    `group ${name} is as it was found`,
    async () => {
      const { MinSize, MaxSize, DesiredCapacity } = group.settings;
      assert.deepEqual(
        [MinSize, MaxSize, DesiredCapacity, [...group.suspended]],
        [size, size, size, suspended],
      );
      const nodes = await list(scene, '/api/v1/nodes', `group=${name}`);
      assert.deepEqual(
        group.members.map(({ InstanceId, LifecycleState }) => `${InstanceId} ${LifecycleState}`).sort(),
        nodes.map((node) => `${scene.toMoto(idOf(node))} InService`).sort(),
      );
      nodes.forEach(assertUnmarked);
      await assertServiceRuns(scene, name, nodes);
      return true;
    },
    LONG_WAIT,
  );

  for (const id of kept) await scene.assertRunning(id);
  const Filters = [{ Name: 'tag:aws:autoscaling:groupName', Values: [name] }];
  const { Reservations } = await scene.account.ec2.send(new DescribeInstancesCommand({ Filters }));
  const launched = Reservations.flatMap(({ Instances }) => Instances).length - left.length;
  assert.equal(launched, size - kept.length, `instances that ${name} has launched since`);
}

async function assertRolledOut(scene, name) {
  const { size } = GROUPS[name];
  const status = await rolloutWhere(scene, name, ({ phase, endedAtMs }) => phase === 'Complete' && endedAtMs);
  assert.deepEqual([status.replaced, status.total, status.remaining], [size, size, 0]);
  await assertReplaced(scene, name, membersOn(scene, name, '1'));
}

function startHookWorker(scene) {
  const worker = new Program({
    command: process.execPath,
    args: ['examples/hook-worker/worker.js'],
    env: isolated({ TEMPORAL_ADDRESS: scene.temporalAddress, PARTITIONS: '1' }),
    logFile: join(scene.sandbox.folder, `hook-worker-${Date.now()}.log`),
  });
  scene.ending.signal.addEventListener('abort', () => void worker.kill());
  return worker;
}

export function describeReplacements(scene, version, { hasReleasesRuns }) {
  const recorded = JSON.parse(readFixture(version, 'calls.json'));
  const callsOf = (name) => scene.endpoints.hooks.requests.filter(({ body }) => body.hook === name);
  const poolClaims = () =>
    scene.left('NodeClaim').filter(({ metadata }) => metadata.name.startsWith('soaking-'));
  const isNew = ({ metadata }) => metadata.labels.version === '2';

  /** The hook that had answered is not called again. The other is called as the release called it. */
  function assertHooksCarriedOn(finished, awaited) {
    assert.deepEqual(callsOf(finished), []);
    const { key, body } = recorded.hooks.find((one) => one.body.hook === awaited);
    for (const call of callsOf(awaited))
      assert.deepEqual([call.key, call.body], [key, { ...call.body, ...body }]);
    assert.ok(callsOf(awaited).some(({ status }) => status === 200));
  }

  describe('its replacements, while what they wait for lasts', () => {
    it('keep their places, and their old machines', async () => {
      for (const gate of ['rollout-gate', 'terminate-gate'])
        await scene.endpoints.hooks.got(({ hook }) => hook === gate);
      await rolloutWhere(scene, 'soaking', isAt('Soaking'));
      await rolloutWhere(scene, 'raised', isAt('Draining', 'BudgetUnsatisfiable'));
      await rolloutWhere(
        scene,
        'halted',
        ({ phase, halt }) => phase === 'Halted' && halt.reason === 'PodsCrashing',
      );
      for (const name of ['asking', 'delegating'])
        await rolloutWhere(scene, name, isAt('Ready', 'AwaitingHook'));

      const old = Object.keys(GROUPS).flatMap((name) => membersOn(scene, name, '1'));
      const registered = old.filter((id) => scene.left('Node', id).length > 0);
      for (const name of ['hooked', ...registered, ...poolClaims().map(({ status }) => status.nodeName)])
        await scene.assertRunning(name);
      const guarded = scene.left('Pod').filter(({ metadata }) => metadata.labels.app === 'raised');
      for (const { metadata } of guarded) assert.ok(await scene.isUntouched(metadata.name));
    });
  });

  describe('its replacements, once nothing holds them up', () => {
    let hookWorker;
    const repaired = (state) =>
      leftGroup(scene, 'repairing').members.find(({ LifecycleState }) => LifecycleState === state);

    // They all go on at once, which is quicker than one in each test.
    before(async () => {
      hookWorker = startHookWorker(scene);
      scene.endpoints.hooks.reply = () => 200;
      const { InstanceId: instanceId, AvailabilityZone: zone } = repaired('InService');
      const labels = {
        'mortise.sh/managed': 'true',
        group: 'repairing',
        'topology.kubernetes.io/zone': zone,
      };
      for (const name of ['soaking', 'halted'])
        await scene.api.patch(`${ROLLOUTS}/${name}`, 'merge', { spec: { soak: '1s' } });
      await Promise.all([
        scene.openBudget('raised'),
        scene.ok('rollout', 'resume', 'halted', '--yes'),
        scene.endSoak('soaking'),
        scene.join({ providerID: `aws:///${zone}/${instanceId}`, instanceId }, { labels }),
      ]);
    });

    it("complete a rollout whose canary was soaking, and leave suspended what the group's owner had", () =>
      assertRolledOut(scene, 'soaking'));

    it('complete a rollout that a PDB blocked, and give back the capacity and the maximum that it raised', () =>
      assertRolledOut(scene, 'raised'));

    it('complete a rollout that had halted and ended', () => assertRolledOut(scene, 'halted'));

    it('complete a rollout that waited for an endpoint, and start neither of its hooks again', async () => {
      await assertRolledOut(scene, 'asking');
      assertHooksCarriedOn('rollout-notice', 'rollout-gate');
    });

    it("complete a rollout that waited for a workflow of the user's, which runs once", async () => {
      await assertRolledOut(scene, 'delegating');
      const [begun] = recorded.hookRuns;
      const runs = await hookRuns(scene.temporal, membersOn(scene, 'delegating', '1'));
      assert.deepEqual(runs, [hasReleasesRuns ? begun : { ...runs[0], workflowId: begun.workflowId }]);
      assert.equal(hookWorker.output().match(/Moving data off/g).length, 1);
    });

    it("finish a pool's replacement that was soaking, with the new node that it had", async () => {
      const [old, fresh] = [poolClaims().find((claim) => !isNew(claim)), poolClaims().find(isNew)];
      await scene.assertEnds(old.status.nodeName);
      await scene.steady({ name: 'soaking' }, 1, ({ uid }) => uid === fresh.metadata.uid, LONG_WAIT);
      await scene.poolWhere({ name: 'soaking' }, ({ RollingOut }) => !RollingOut);
      await until('its Node is unmarked and runs the service', async () => {
        const node = await scene.api.get(`/api/v1/nodes/${fresh.status.nodeName}`);
        assertUnmarked(node);
        await assertServiceRuns(scene, 'pooled', [node]);
        return true;
      });
    });

    it('finish a repair with the instance that it had launched', () =>
      assertReplaced(scene, 'repairing', [repaired('Standby').InstanceId]));

    it('terminate a Node that waited for a hook, and start neither of its hooks again', async () => {
      await scene.assertEnds('hooked');
      assertHooksCarriedOn('drain-notice', 'terminate-gate');
    });

    it('leave alone an outdated group that has no rollout', () => assertReplaced(scene, 'outdated', []));

    it('deliver each queued notification once, and none that the release had delivered', async () => {
      const { onCall } = scene.endpoints;
      // Messages go out in order, so any repeat has arrived before this one.
      await onCall.got(({ event }) => event === 'rollout-complete');
      const older = onCall.requests.filter(({ body }) => body.event !== 'rollout-complete');
      assert.deepEqual(
        older.map(({ key, body }) => ({ key, event: body.event })),
        recorded.undelivered,
      );
    });
  });
}
