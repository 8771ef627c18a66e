import assert from 'node:assert/strict';
import { defaultPayloadConverter } from '@temporalio/common';
import { POD_BEHAVIOUR } from '../../sandbox/kubelet.js';
import { workloadManifest } from '../../sandbox/manifests.js';
import { podPath, PODS } from '../../src/clients/kubernetes/pods.js';
import { NO_MINIMUM, until, useScene } from '../support/scene.js';
import { scaled, slowIt } from '../support/size.js';

const PROTECTED = { annotations: { 'karpenter.sh/do-not-disrupt': 'true' } };
const MANY_PODS = scaled(30, 110);
const isLeaving = ({ metadata }) => metadata.deletionTimestamp;
const versionOf = ({ metadata }) => Number(metadata.resourceVersion);

describe('draining', () => {
  const scene = useScene(['run', NO_MINIMUM]);

  async function workload(kind, name, pod = {}) {
    await scene.sandbox.create(workloadManifest(kind, name, { namespace: scene.namespace, pod }));
    return until(`${name} runs`, async () => (await podsOf(name)).find(({ ready }) => ready));
  }

  async function podsOf(app) {
    const { items } = await scene.api.list(PODS.path, PODS.parse);
    return items.filter(({ namespace, labels }) => namespace === scene.namespace && labels.app === app);
  }

  it('cordons, evicts, terminates once and removes the finalizer, in that order @e2e', async () => {
    const node = await scene.node();
    await scene.patchNode(node, {
      spec: { taints: [{ key: 'team', value: 'a', effect: 'PreferNoSchedule' }] },
    });
    await scene.pod(node, 'app');
    await scene.record();
    await scene.sandbox.shell(`kubectl delete node ${node.name} --timeout=60s`);

    const { timeline } = await scene.terminated(node);
    const cordoned = await scene.firstChange(node.name, ({ spec }) => spec.unschedulable);
    assert.deepEqual(
      cordoned.spec.taints.map(({ key, effect }) => `${key}:${effect}`),
      ['team:PreferNoSchedule', 'karpenter.sh/disrupted:NoSchedule'],
    );
    assert.ok('node.kubernetes.io/exclude-from-external-load-balancers' in cordoned.metadata.labels);
    const evicted = await scene.firstChange('app', isLeaving);
    assert.ok(versionOf(cordoned) < versionOf(evicted));
    assert.ok(evicted.status.conditions.some(({ reason }) => reason === 'EvictionByEvictionAPI'));
    assert.deepEqual(
      scene.terminateCalls(node).map(({ outcome }) => outcome),
      ['ok'],
    );
    assert.deepEqual(
      timeline.map(({ phase }) => phase),
      ['Cordoning', 'Draining', 'Terminating', 'AwaitingTermination', 'Releasing'],
    );
    const { events } = await scene.workflow(node).fetchHistory();
    assert.deepEqual(
      events.flatMap((event) => event.activityTaskScheduledEventAttributes?.activityType.name ?? []),
      ['drain', 'awaitTerminated'],
    );
    await scene.event('app', 'Evicted');
    await scene.keepHistory(scene.workflow(node), 'unblocked');
  });

  it('neither terminates nor removes the finalizer for a workflow that has left out the drain', async function () {
    // Only a worker in this process lets a test run one step by itself.
    if (scene.isEndToEnd) this.skip();
    const node = await scene.node();
    await scene.pod(node, 'app', { annotations: { 'karpenter.sh/do-not-disrupt': 'true' } });
    await scene.delete(node);
    await scene.blockedBy(node, 'DoNotDisrupt');

    const { events } = await scene.workflow(node).fetchHistory();
    const { input } = events.findLast(
      (event) => event.activityTaskScheduledEventAttributes,
    ).activityTaskScheduledEventAttributes;
    const request = defaultPayloadConverter.fromPayload(input.payloads[0]);
    for (const step of ['terminateInstance', 'removeFinalizer']) {
      const { status } = await scene.worker.runAlone(step, { ...request, earlier: [] });
      assert.equal(status, 'undone', step);
    }
    assert.deepEqual([scene.terminateCalls(node), (await scene.read(node)).finalizers.length], [[], 1]);
  });

  it('lets each tier vanish before it touches the next, and the last before the instance', async () => {
    const node = await scene.node();
    await scene.pod(node, 'app', { labels: { [POD_BEHAVIOUR.exitAfter]: '1s' } });
    const agent = await workload('DaemonSet', 'agent');
    await scene.pod(node, 'dns', { priorityClassName: 'system-cluster-critical' });
    const cni = await workload('DaemonSet', 'cni', { priorityClassName: 'system-node-critical' });
    await scene.record();
    let podsAtTermination;
    scene.aws.instances.once('down', () => (podsAtTermination = podsOf('cni')));
    await scene.delete(node);
    await scene.terminated(node);

    const steps = scene.changes
      .filter((change) => change.metadata.namespace && isLeaving(change))
      .map(({ metadata, gone }) => `${metadata.name} ${gone ? 'gone' : 'leaving'}`);
    assert.deepEqual(
      [...new Set(steps)],
      ['app', agent.name, 'dns', cni.name].flatMap((name) => [`${name} leaving`, `${name} gone`]),
    );
    assert.deepEqual(await podsAtTermination, []);
  });

  it('leaves tolerating, static and finished pods, and lists those that were not drained', async () => {
    const node = await scene.node();
    const tolerant = await workload('Deployment', 'tolerant', {
      tolerations: [{ key: 'karpenter.sh/disrupted', operator: 'Exists' }],
    });
    await scene.pod(node, 'static', {
      ownerReferences: [{ apiVersion: 'v1', kind: 'Node', name: node.name, uid: node.uid }],
    });
    const finished = await scene.pod(node, 'finished', PROTECTED);
    await scene.api.patch(`${podPath(finished)}/status`, 'merge', { status: { phase: 'Succeeded' } });
    await scene.pod(node, 'cordon-only', {
      tolerations: [{ key: 'node.kubernetes.io/unschedulable', operator: 'Exists' }],
    });
    const finishShutdown = scene.aws.instances.holdShutdown(node.instanceId);
    await scene.delete(node);
    await scene.reaches(node, 'AwaitingTermination');

    for (const name of [tolerant.name, 'static', 'finished']) assert.ok(await scene.isUntouched(name), name);
    assert.equal(await scene.readPod('cordon-only'), undefined);
    assert.match(
      await scene.details(node),
      /Not drained:\*\* \w+\/static \(static\), \w+\/tolerant-\S+ \(tolerates the taint\)/,
    );
    finishShutdown();
    assert.equal((await scene.terminated(node)).drain.notDrained.total, 2);
  });

  it('names the one protected pod, shows the agents as queued, and resumes when the annotation goes', async () => {
    const node = await scene.node();
    await scene.pod(node, 'job', PROTECTED);
    await Promise.all([1, 2, 3, 4, 5, 6].map((index) => workload('DaemonSet', `agent-${index}`)));
    await scene.delete(node);

    const { subject, fix } = await scene.blockedBy(node, 'DoNotDisrupt');
    const { blockers, drain } = await scene.status(node);
    assert.deepEqual([subject, blockers.total, drain.queued.total], [`pod/${scene.namespace}/job`, 1, 6]);
    assert.match((await scene.read(node)).condition.message, /job is protected.*6 pods queued/);
    await scene.paste({ fix });
    await scene.terminated(node);
  });

  it('honours a duration in do-not-disrupt, and warns of a value that protects nothing', async () => {
    const node = await scene.node();
    await scene.pod(node, 'typo', { annotations: { 'karpenter.sh/do-not-disrupt': 'True' } });
    const { startedAtMs } = await scene.pod(node, 'timed', {
      annotations: { 'karpenter.sh/do-not-disrupt': '4s' },
    });
    await scene.record();
    await scene.delete(node);
    await scene.terminated(node);

    assert.ok((await scene.firstChange('timed', isLeaving)).atMs >= startedAtMs + 4000);
    await scene.event('timed', 'DoNotDisruptGracePeriodElapsed');
    assert.match((await scene.event('typo', 'InvalidDoNotDisruptAnnotation')).message, /"True"/);
  });

  it('drains pods that keep landing while it evicts', async () => {
    const node = await scene.node();
    await scene.pod(node, 'anchor', { labels: { [POD_BEHAVIOUR.exitAfter]: '1h' } });
    await scene.delete(node);
    await scene.record();
    const late = ['late-1', 'late-2', 'late-3'];
    for (const name of late) {
      const metadata = { name, namespace: scene.namespace };
      await scene.sandbox.create({
        apiVersion: 'v1',
        kind: 'Pod',
        metadata,
        spec: { nodeName: node.name, containers: [{ name: 'c', image: 'i' }] },
      });
      await scene.firstChange(name, ({ gone }) => gone);
    }
    await scene.assertSpared(node);
    await scene.api.delete(podPath({ namespace: scene.namespace, name: 'anchor' }), {
      gracePeriodSeconds: 0,
    });
    await scene.terminated(node);
  });

  it('names a pod that its controller keeps putting back, instead of evicting it for ever', async () => {
    const node = await scene.node();
    const anchor = await scene.pod(node, 'anchor', {
      labels: { [POD_BEHAVIOUR.exitAfter]: '1h' },
      terminationGracePeriodSeconds: 3600,
    });
    // A grace that long makes the fix's deadline, ten minutes off, bite at once.
    await workload('Deployment', 'pinned', { nodeName: node.name, terminationGracePeriodSeconds: 600 });
    await scene.delete(node);

    const { owner, subject, fix } = await scene.blockedBy(node, 'PodRecreated');
    assert.equal(owner, 'Deployment/pinned');
    await scene.api.delete(podPath(anchor), { gracePeriodSeconds: 0 });
    await scene.paste({ fix });
    await scene.terminated(node);
    await scene.event(subject.split('/').at(-1), 'Disrupted');
  });

  it('evicts nothing while held, deadline or not, and cordons again if someone uncordons', async () => {
    const node = await scene.node({
      annotations: { 'mortise.sh/hold': '<b>$(forensics)', 'mortise.sh/deadline': '2020-01-01T00:00:00Z' },
    });
    await scene.pod(node, 'app');
    await scene.delete(node);
    const { fix } = await scene.blockedBy(node, 'Held');
    assert.ok((await scene.details(node)).includes('\\<b\\>$(forensics)'));

    await scene.sandbox.shell(`kubectl uncordon ${node.name}`);
    await until('it is cordoned again', async () => (await scene.read(node)).unschedulable);
    await scene.blockedBy(node, 'Held');
    assert.ok(await scene.isUntouched('app'));
    await scene.paste({ fix });
    await scene.terminated(node);
  });

  slowIt(`drains ${MANY_PODS} pods in one activity, as it does one pod`, async () => {
    const [small, full] = await scene.nodes(2);
    await scene.pod(small, 'only');
    await Promise.all(
      Array.from({ length: MANY_PODS }, (_, index) =>
        scene.pod(full, `app-${index}`, {
          priorityClassName: index % 2 ? 'system-node-critical' : undefined,
        }),
      ),
    );
    await scene.delete(small, full);

    // Each of these is an activity only if AWS or the API server is slow to answer, whatever the pods.
    const whenSlow = ['cordon', 'terminateInstance', 'removeFinalizer', 'removeInterfaces'];
    for (const node of [small, full]) {
      await scene.terminated(node);
      const { events } = await scene.workflow(node).fetchHistory();
      const activities = events.flatMap(
        (event) => event.activityTaskScheduledEventAttributes?.activityType.name ?? [],
      );
      assert.deepEqual(
        activities.filter((name) => !whenSlow.includes(name)),
        ['drain', 'awaitTerminated'],
      );
      assert.ok(events.length <= 80, `${events.length}`);
    }
  });
});
