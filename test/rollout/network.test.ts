import assert from 'node:assert/strict';
import { NODE_FAULT } from '../../sandbox/node-faults.js';
import { nodePath } from '../../src/clients/kubernetes/nodes.js';
import { useRolloutScene } from '../support/rollout-scene.js';
import { NO_MINIMUM, until } from '../support/scene.js';
import { slowDescribe } from '../support/size.js';
import { isEviction } from '../support/webhook.js';

const ONE_ZONE = { AvailabilityZones: ['us-west-2a'] };

slowDescribe('the network probe', () => {
  const scene = useRolloutScene();
  const probes = async () =>
    (await scene.api.get('/api/v1/pods', { query: { labelSelector: 'mortise.sh/probe' } })).items;
  const noProbeIsLeft = () => until('no probe is left', async () => (await probes()).length === 0);

  async function prepare(fault, ...args) {
    await scene.startMortise(['run', NO_MINIMUM, ...args]);
    const group = await scene.group(1, ONE_ZONE);
    const [pod] = await scene.app(group);
    await group.publish({ fault });
    return { group, pod };
  }

  for (const [fault, cause] of [
    ['no-network', /passes on old node .*cannot reach the Service/],
    ['broken-cni', /FailedCreatePodSandBox: .*failed to find plugin/],
    ['no-pull', /ErrImagePull: .*403 Forbidden/],
    ['no-cni', /is not Ready: .*cni plugin not initialized/],
  ])
    it(`halts an image with ${fault} before any pod moves, and quotes the cause`, async () => {
      const { group, pod } = await prepare(fault);
      const { halt } = await scene.ended(await scene.rollOut(group, { healthTimeout: '20s' }), 'Halted');
      assert.equal(halt.reason, 'NetworkBroken');
      assert.match(halt.message, cause);
      assert.ok(await scene.isUntouched(pod.name));
      await scene.assertAsFound(group, { launched: 1 });
      await noProbeIsLeft();
    });

  it('halts nothing if it fails on an old node too, and the status says so', async () => {
    const { group } = await prepare('no-network');
    const labels = { [NODE_FAULT]: 'no-network' };
    await scene.api.patch(nodePath(group.old[0].name), 'merge', { metadata: { labels } });
    const rollout = await scene.rollOut(group, { healthTimeout: '20s' });
    assert.match((await scene.ended(rollout, 'Complete')).message, /network was not checked.*old node too/);
    assert.match(await scene.ok('rollout', 'status', rollout.name), /Network: +not checked/);
    await noProbeIsLeft();
  });

  it("needs rights only in Mortise's namespace, and says so where it has none", async () => {
    const { group } = await prepare('no-network', `--probe-namespace=${scene.namespace}`);
    const { networkNotChecked } = await scene.ended(await scene.rollOut(group), 'Complete');
    assert.match(networkNotChecked, /refused the probe pod: .*cannot create resource "pods"/);
  });

  it('passes the restricted standard, and is removed after a crash that outlives its rollout', async () => {
    const { group } = await prepare('no-network');
    await scene.rollOut(group);
    const [{ metadata }] = await until('a probe runs', async () => (await probes()).length > 0 && probes());
    const { labels } = (await scene.api.get(`/api/v1/namespaces/${metadata.namespace}`)).metadata;
    assert.equal(labels['pod-security.kubernetes.io/enforce'], 'restricted');

    await scene.mortise.kill();
    const annotations = { 'mortise.sh/rollout': null };
    await scene.api.patch(nodePath(metadata.ownerReferences[0].name), 'merge', { metadata: { annotations } });
    await scene.startMortise(['operator']);
    await noProbeIsLeft();
  });

  it('is removed before any pod moves, though the first request to delete it is refused', async () => {
    const { group } = await prepare(undefined);
    let refusals = 0;
    const webhook = await scene.webhook(({ operation, name }) =>
      operation === 'DELETE' && name.startsWith('mortise-probe-') && refusals++ === 0
        ? { code: 403, message: 'not now' }
        : undefined,
    );
    await scene.ended(await scene.rollOut(group), 'Complete');
    const removals = webhook.requests.filter((one) => one.operation === 'DELETE' || isEviction(one));
    assert.deepEqual(
      removals.slice(0, 2).map(({ name }) => name.startsWith('mortise-probe-')),
      [true, true],
    );
    await noProbeIsLeft();
  });

  it("is off with none, and a pod's own failure to start is then quoted well before the health timeout", async () => {
    const { group, pod } = await prepare('broken-cni', '--probe-image=none');
    await scene.record();
    const { halt } = await scene.ended(await scene.rollOut(group, { healthTimeout: '50s' }), 'Halted');
    assert.match(halt.message, /Pod \S+\/web-.*FailedCreatePodSandBox: .*failed to find plugin/);
    const evicted = await scene.firstChange(pod.name, ({ metadata }) => metadata.deletionTimestamp);
    assert.ok(halt.atMs < evicted.atMs + 45_000);
    await until('the pod is back', async () => (await scene.readyPods('web')).length === 1);
  });
});
