import assert from 'node:assert/strict';
import { POD_BEHAVIOUR } from '../../sandbox/kubelet.js';
import { nodePath } from '../../src/clients/kubernetes/nodes.js';
import { NO_MINIMUM, until, useScene } from '../support/scene.js';
import { slowIt } from '../support/size.js';
import { isEviction } from '../support/webhook.js';

const SLOW = { labels: { [POD_BEHAVIOUR.readyAfter]: '4s' } };

describe('the last Ready replica of a workload with no PDB', () => {
  const scene = useScene(['run', NO_MINIMUM]);

  /** The fewest replicas that were Ready, and not terminating, in any change since `scene.record()`. */
  function fewestReady(pods) {
    const serving = new Set(pods.map(({ uid }) => uid));
    const counts = scene.changes
      .filter(({ metadata }) => metadata.labels?.app === 'web')
      .map(({ metadata, status, gone }) => {
        const isReady = status.conditions?.some(({ type, status }) => type === 'Ready' && status === 'True');
        if (isReady && !gone && !metadata.deletionTimestamp) serving.add(metadata.uid);
        else serving.delete(metadata.uid);
        return serving.size;
      });
    return Math.min(...counts);
  }

  for (const [kind, count, test] of [
    ['Deployment', 1, it],
    ['StatefulSet', 1, slowIt],
    ['Deployment', 3, slowIt],
  ])
    test(`stays until another is Ready, for a ${kind} on ${count} of the nodes that are deleted at once`, async () => {
      const nodes = await scene.nodes(count);
      const pods = await scene.workload(kind, 'web', Math.max(2, count), SLOW);
      await scene.node();
      await scene.record();
      await scene.delete(...nodes);

      await Promise.all(nodes.map((node) => scene.terminated(node)));
      assert.equal(fewestReady(pods), 1);
    });

  slowIt('does not count on a replica whose eviction a webhook is holding up', async () => {
    const held = await scene.node();
    const [stays] = await scene.workload('Deployment', 'web', 1);
    await scene.annotate(held, { 'mortise.sh/hold': '' });
    await scene.delete(held);
    await scene.api.patch(nodePath(held.name), 'merge', { spec: { unschedulable: true } });
    const other = await scene.node();
    await scene.sandbox.shell(`kubectl -n ${scene.namespace} scale deployment web --replicas=2`);
    await until('both are Ready', async () => (await scene.readyPods('web')).length === 2);
    const asked = [];
    const review = (request) => (isEviction(request) ? asked.push(request.name) && 'hang' : undefined);
    await scene.webhook(review, { timeoutSeconds: 30 });
    // Deletion times are whole seconds, and this node's has to be the later one.
    const { deletedAtMs } = await scene.read(held);
    await until('the next second', () => Date.now() >= deletedAtMs + 1000);
    await scene.delete(other);
    await until('the webhook has the first eviction', () => asked.length > 0);

    await scene.annotate(held, { 'mortise.sh/hold': null });
    await until(
      'the held node has decided',
      async () =>
        asked.includes(stays.name) ||
        (await scene.read(held)).blocked?.blockers.some(({ kind }) => kind === 'LastReplica'),
    );
    assert.ok(!asked.includes(stays.name), 'both replicas were evicted');
  });

  slowIt('does not hold a deleted node for a pod that fits nowhere', async () => {
    const node = await scene.node();
    await scene.workload('Deployment', 'web', 2);
    await scene.delete(node);
    assert.equal((await scene.terminated(node)).record.evicted.length, 2);
  });

  slowIt('holds a retirement for such a pod, says so, and goes on once there is room', async () => {
    const node = await scene.node();
    await scene.workload('Deployment', 'web', 2);
    await scene.annotate(node, { 'mortise.sh/retire': '' });
    await scene.blockedBy(node, 'LastReplica');
    assert.match((await scene.explained(node.name, 'LastReplica')).message, /cannot be scheduled/);
    assert.equal((await scene.readyPods('web')).length, 1);

    await scene.node();
    await scene.terminated(node);
  });
});
