import assert from 'node:assert/strict';
import { POD_BEHAVIOUR } from '../../sandbox/kubelet.js';
import { podPath } from '../../src/clients/kubernetes/pods.js';
import { isBlockedBy } from '../../src/domain/kubernetes/objects.js';
import { NO_MINIMUM, until, useScene } from '../support/scene.js';
import { boundVolume } from '../support/volumes.js';

describe('two Nodes that name one instance', () => {
  const scene = useScene(['run', NO_MINIMUM]);

  async function twins() {
    const stale = await scene.node();
    await scene.sandbox.kubelet.die(stale.name);
    const live = await scene.registerAgain(stale);
    await until('both are managed', async () => (await scene.read(live)).finalizers.length);
    return { stale, live };
  }

  it('removes only the stale Node, and leaves the machine, its hold and its pods alone', async () => {
    const { stale, live } = await twins();
    await scene.guardedPod(live, 'database');
    await scene.annotate(live, { 'mortise.sh/hold': 'forensics' });

    await scene.delete(stale);
    await scene.assertGoneAlone(stale);
    assert.ok(await scene.isUntouched('database'));
    assert.equal((await scene.read(live)).unschedulable, false);
  });

  it('spares the machine of a Node that has not opted in, also when the stale one is retired', async () => {
    const stale = await scene.node();
    await scene.sandbox.kubelet.die(stale.name);
    await scene.registerAgain(stale, { labels: {} });

    await scene.annotate(stale, { 'mortise.sh/retire': '' });
    await scene.assertGoneAlone(stale);
  });

  it('keeps the PDB of the live Node when both are deleted', async () => {
    const { stale, live } = await twins();
    const open = await scene.guardedPod(live, 'database');
    await scene.delete(stale, live);

    await scene.assertGoneAlone(stale);
    await scene.blockedBy(live, 'BudgetUnsatisfiable');
    await open();
    await scene.terminated(live);
  });

  it('waits while the other Node is held, and terminates once that is only a leftover', async () => {
    const { stale, live } = await twins();
    await scene.annotate(stale, { 'mortise.sh/hold': 'forensics' });
    await scene.delete(live);

    assert.match((await scene.blockedBy(live, 'InstanceShared')).message, /is on hold: "forensics"/);
    await scene.assertSpared(live);
    await scene.annotate(stale, { 'mortise.sh/hold': null });
    await scene.terminated(live);
    await until('the cloud controller has removed the leftover', async () => !(await scene.read(stale)));
  });

  it('is blocked by a local volume that is pinned to the name that was left behind', async () => {
    const { stale, live } = await twins();
    const nodeSelectorTerms = [
      { matchExpressions: [{ key: 'kubernetes.io/hostname', operator: 'In', values: [stale.name] }] },
    ];
    await boundVolume(scene, 'data', {
      local: { path: '/mnt' },
      nodeAffinity: { required: { nodeSelectorTerms } },
    });
    await scene.delete(live);

    await scene.blockedBy(live, 'LocalVolume');
    await scene.assertSpared(live);
  });

  it('does not terminate under a second Node that is Ready too', async () => {
    const first = await scene.node();
    const second = await scene.registerAgain(first, { labels: {} });
    await scene.pod(second, 'app');
    await scene.delete(first);

    // Which of the two is the newer depends on the second in which each was created.
    await until('it has gone alone, or waits', async () => {
      const node = await scene.read(first);
      return !node || isBlockedBy(node, 'InstanceShared');
    });
    assert.deepEqual([await scene.stateOf(first), await scene.isUntouched('app')], ['running', true]);
  });
});

describe('a second Node that the watch has not shown yet', () => {
  const scene = useScene();

  it('keeps its machine', async () => {
    const proxy = await scene.apiProxy();
    await scene.startMortise(['run', NO_MINIMUM], { KUBECONFIG: proxy.kubeconfig });
    const node = await scene.node();
    const pod = await scene.pod(node, 'slow', { labels: { [POD_BEHAVIOUR.exitAfter]: '1h' } });
    await scene.delete(node);
    await until('it waits for the pod', async () => (await scene.readPod('slow')).deletion);

    const catchUp = proxy.stallWatches('/api/v1/nodes');
    await scene.sandbox.kubelet.die(node.name);
    await scene.registerAgain(node);
    await scene.api.delete(podPath(pod), { gracePeriodSeconds: 0 });
    const checks = () =>
      proxy.requests.filter(({ query }) => query.get('fieldSelector')?.startsWith('spec.nodeName'));
    await until('it has checked twice', () => checks().length >= 2 || scene.terminateCalls(node).length);
    catchUp();
    await scene.assertGoneAlone(node);
  });
});
