import assert from 'node:assert/strict';
import { StopInstancesCommand } from '@aws-sdk/client-ec2';
import { POD_BEHAVIOUR } from '../../sandbox/kubelet.js';
import { NO_MINIMUM, until, useScene } from '../support/scene.js';
import { attach, boundVolume, mounting } from '../support/volumes.js';

const affinity = (key, value) => ({
  required: { nodeSelectorTerms: [{ matchExpressions: [{ key, operator: 'In', values: [value] }] }] },
});

describe('volumes', () => {
  const scene = useScene(['run', NO_MINIMUM, '--resync-interval=1h']);

  it('terminates only after the attachment goes, ignoring those of pods that stay', async () => {
    const node = await scene.node();
    const attachment = await attach(scene, node, await boundVolume(scene, 'data'));
    await scene.pod(node, 'db', { labels: { [POD_BEHAVIOUR.detachAfter]: '1h' }, ...mounting('data') });
    await attach(scene, node, await boundVolume(scene, 'agent-scratch'));
    const volumeClaimTemplate = {
      spec: { accessModes: ['ReadWriteOnce'], resources: { requests: { storage: '1Gi' } } },
    };
    await scene.pod(node, 'agent', {
      tolerations: [{ operator: 'Exists' }],
      volumes: [{ name: 'scratch', ephemeral: { volumeClaimTemplate } }],
    });
    await scene.delete(node);

    const { owner } = await scene.blockedBy(node, 'VolumeAttached');
    assert.deepEqual(
      [owner, (await scene.status(node)).blockers.total],
      [`PersistentVolumeClaim/${scene.namespace}/data`, 1],
    );
    assert.equal(await scene.readPod('db'), undefined);
    await scene.event(node.name, 'AwaitingVolumeDetachment');
    await scene.assertSpared(node);
    await scene.api.delete(attachment);
    await scene.terminated(node);
    await scene.keepHistory(scene.workflow(node), 'volume-detaches');
  });

  it('stays within 80 history events when a volume detaches by itself', async () => {
    const node = await scene.node();
    await attach(scene, node, await boundVolume(scene, 'data'));
    await scene.pod(node, 'db', { labels: { [POD_BEHAVIOUR.detachAfter]: '1s' }, ...mounting('data') });
    await scene.delete(node);
    await scene.terminated(node);
    assert.ok((await scene.workflow(node).describe()).historyLength <= 80);
  });

  it('does not wait for a stopped instance to detach', async () => {
    const node = await scene.node();
    await attach(scene, node, 'stopped');
    await scene.sandbox.account.ec2.send(new StopInstancesCommand({ InstanceIds: [node.instanceId] }));
    await scene.delete(node);
    assert.ok(!(await scene.terminated(node)).timeline.some(({ phase }) => phase === 'DetachingVolumes'));
  });

  it('waits no longer than the deadline', async () => {
    const node = await scene.node();
    await attach(scene, node, 'overdue');
    await scene.delete(node);
    await scene.reaches(node, 'DetachingVolumes');
    await scene.annotate(node, { 'mortise.sh/deadline': new Date().toISOString() });
    await scene.terminated(node);
  });

  it('takes a hostPath volume without affinity to be local to the node of its pod', async () => {
    const [node, other] = await scene.nodes(2);
    await boundVolume(scene, 'host', { hostPath: { path: '/data' } });
    await scene.pod(node, 'db', mounting('host'));
    await scene.delete(node, other);
    await scene.blockedBy(node, 'LocalVolume');
    await scene.terminated(other);
  });

  it('evicts nothing from a node with a bound local volume until it has a deadline', async () => {
    const [local, lvm, zonal] = await scene.nodes(3, {
      labels: { 'mortise.sh/managed': 'true', 'topology.kubernetes.io/zone': 'a' },
    });
    await scene.patchNode(lvm, { metadata: { labels: { 'topology.topolvm.io/node': lvm.name } } });
    await boundVolume(scene, 'disk', {
      local: { path: '/mnt/disk' },
      nodeAffinity: affinity('kubernetes.io/hostname', local.name),
    });
    await boundVolume(scene, 'lvm', {
      csi: { driver: 'topolvm.io', volumeHandle: 'lv' },
      nodeAffinity: affinity('topology.topolvm.io/node', lvm.name),
    });
    await boundVolume(scene, 'ebs', {
      csi: { driver: 'ebs.csi.aws.com', volumeHandle: 'vol' },
      nodeAffinity: affinity('topology.kubernetes.io/zone', 'a'),
    });
    await scene.pod(local, 'db', mounting('disk'));
    await scene.delete(local, lvm, zonal);

    await scene.terminated(zonal);
    await scene.blockedBy(lvm, 'LocalVolume');
    const { fix } = await scene.blockedBy(local, 'LocalVolume');
    assert.ok(await scene.isUntouched('db'));
    await scene.paste({ fix });
    await scene.terminated(local);
    await scene.assertSpared(lvm);
  });
});

describe('--volume-detach-timeout', () => {
  const scene = useScene();

  it('names a leftover attachment, and goes on after the timeout', async () => {
    // A short timeout could pass before the test has seen the message.
    await scene.startMortise(['run', NO_MINIMUM, '--volume-detach-timeout=1h']);
    const node = await scene.node();
    await scene.api.delete(await attach(scene, node, 'leftover', ['external-attacher/ebs-csi-aws-com']));
    await scene.delete(node);

    const { progress } = await until('the Node names it', async () => {
      const read = await scene.read(node);
      return read.condition.message.includes('csi-leftover') && read;
    });
    await scene.mortise.kill();
    await scene.startMortise(['run', NO_MINIMUM, '--volume-detach-timeout=3s']);
    await scene.terminated(node);
    assert.ok(scene.terminateCalls(node)[0].atMs >= progress.drainedAtMs + 3000);
    assert.match((await scene.event(node.name, 'VolumesNotDetached')).message, /csi-leftover/);
  });
});
