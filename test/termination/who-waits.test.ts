import assert from 'node:assert/strict';
import { StopInstancesCommand } from '@aws-sdk/client-ec2';
import { POD_BEHAVIOUR } from '../../sandbox/kubelet.js';
import { NO_MINIMUM, until, useScene } from '../support/scene.js';
import { slowIt } from '../support/size.js';
import { boundVolume } from '../support/volumes.js';
import { isEviction } from '../support/webhook.js';

const EVERYTHING = { tolerations: [{ operator: 'Exists' }] };
const CRITICAL = { priorityClassName: 'system-cluster-critical' };
const UNSAFE = { annotations: { 'cluster-autoscaler.kubernetes.io/safe-to-evict': 'false' } };

describe('which pods a drain waits for', () => {
  const scene = useScene(['run', NO_MINIMUM]);

  it('is blocked by the protections of a pod that tolerates every taint', async () => {
    const node = await scene.node();
    const annotations = { 'karpenter.sh/do-not-disrupt': 'true' };
    const [pod] = await scene.workload('StatefulSet', 'db', 1, { ...EVERYTHING, annotations });
    await scene.budget('db', 'db', { minAvailable: 1 });
    await scene.delete(node);

    await scene.paste(await scene.blockedBy(node, 'DoNotDisrupt'));
    await scene.blockedBy(node, 'BudgetUnsatisfiable');
    await scene.assertSpared(node);
    assert.ok(await scene.isUntouched(pod.name));
  });

  it('evicts an unprotected one once and last, and leaves those that are meant to stay', async () => {
    const node = await scene.node();
    const [anywhere] = await scene.workload('Deployment', 'anywhere', 1, EVERYTHING);
    await scene.workload('DaemonSet', 'agent', undefined, EVERYTHING);
    await scene.pod(node, 'by-name', {
      tolerations: [{ key: 'karpenter.sh/disrupted', operator: 'Exists' }],
    });
    await scene.pod(node, 'critical', CRITICAL);
    await scene.record();
    await scene.delete(node);

    const { record } = await scene.terminated(node);
    assert.deepEqual(
      record.evicted,
      ['critical', anywhere.name].map((name) => `${scene.namespace}/${name}`),
    );
    const left = await scene.firstChange('critical', ({ gone }) => gone);
    const evicted = await scene.firstChange(anywhere.name, ({ metadata }) => metadata.deletionTimestamp);
    assert.ok(scene.changes.indexOf(left) < scene.changes.indexOf(evicted));
  });

  it('lets later pods go while a tier waits only on a PDB, and keeps the agents', async () => {
    const node = await scene.node();
    const [agent] = await scene.workload('DaemonSet', 'agent');
    await scene.guardedPod(node, 'guarded');
    await scene.pod(node, 'critical', CRITICAL);
    await scene.delete(node);

    await until('the critical pod has gone', async () => !(await scene.readPod('critical')));
    await scene.blockedBy(node, 'BudgetUnsatisfiable');
    assert.ok(await scene.isUntouched(agent.name));
  });

  it('ends a stopped instance at once, and why says that it is stopped', async () => {
    const [node, held] = await scene.nodes(2);
    await scene.guardedPod(node, 'guarded');
    await scene.pod(node, 'slow', { ...CRITICAL, terminationGracePeriodSeconds: 3600 });
    await scene.annotate(held, { 'mortise.sh/hold': '' });
    await scene.delete(node, held);
    await scene.blockedBy(node, 'BudgetUnsatisfiable');

    await scene.sandbox.account.ec2.send(
      new StopInstancesCommand({ InstanceIds: [node.instanceId, held.instanceId] }),
    );
    await scene.terminated(node);
    assert.match(await scene.ok('why', held.name), /Its instance is stopped.*Held/s);
  });

  it('is not blocked by a local volume that dies with its pod, even once the pod has gone', async () => {
    const node = await scene.node();
    const terms = [
      { matchExpressions: [{ key: 'kubernetes.io/hostname', operator: 'In', values: [node.name] }] },
    ];
    await boundVolume(scene, 'job-scratch', {
      local: { path: '/mnt' },
      nodeAffinity: { required: { nodeSelectorTerms: terms } },
    });
    const spec = { accessModes: ['ReadWriteOnce'], resources: { requests: { storage: '1Gi' } } };
    await scene.pod(node, 'job', {
      volumes: [{ name: 'scratch', ephemeral: { volumeClaimTemplate: { spec } } }],
    });

    await scene.delete(node);
    await scene.terminated(node);
  });

  it("tries each pod's eviction under one closed PDB, so that a webhook can move each", async () => {
    const nodes = await scene.nodes(2);
    for (const [index, node] of nodes.entries())
      await scene.pod(node, `broker-${index}`, { labels: { app: 'kafka' } });
    await scene.budget('kafka', 'kafka', { minAvailable: 2 });
    const webhook = await scene.webhook(() => undefined);

    for (const node of nodes) {
      await scene.delete(node);
      await scene.blockedBy(node, 'BudgetUnsatisfiable');
    }
    assert.deepEqual(
      [...new Set(webhook.requests.filter(isEviction).map(({ name }) => name))],
      ['broker-0', 'broker-1'],
    );
  });

  it('warns of safe-to-evict=false, waits for it in a retirement, and evicts it for a deletion', async () => {
    const node = await scene.node();
    await scene.pod(node, 'job', UNSAFE);
    assert.match(
      await scene.ok('why', node.name),
      /job has cluster-autoscaler.kubernetes.io\/safe-to-evict=false/,
    );
    assert.match(await scene.ok('retire', node.name, '--yes'), /Warnings:\n.*safe-to-evict=false/);

    assert.match((await scene.blockedBy(node, 'DoNotDisrupt')).message, /safe-to-evict/);
    assert.ok(await scene.isUntouched('job'));
    await scene.delete(node);
    await scene.terminated(node);
    await scene.event('job', 'NotSafeToEvict');
  });

  slowIt('goes on at the deadline although the kubelet ignores the shortened grace', async () => {
    const node = await scene.node();
    await scene.pod(node, 'slow', {
      labels: { [POD_BEHAVIOUR.exitAfter]: '1h' },
      terminationGracePeriodSeconds: 3600,
    });
    await scene.delete(node);
    await until('it is evicted', async () => (await scene.readPod('slow')).deletion);

    await scene.annotate(node, { 'mortise.sh/deadline': new Date().toISOString() });
    await scene.terminated(node);
  });
});
