import assert from 'node:assert/strict';
import { POD_BEHAVIOUR } from '../../sandbox/kubelet.js';
import { NO_MINIMUM, until, useScene } from '../support/scene.js';
import { slowIt } from '../support/size.js';

const LINGERS = { labels: { [POD_BEHAVIOUR.exitAfter]: '1h' } };
const isLeaving = ({ metadata }) => metadata.deletionTimestamp;

describe('deadlines', () => {
  const scene = useScene(['run', NO_MINIMUM, '--resync-interval=1h']);

  async function setDeadline(node, inSeconds) {
    const deadlineMs = (Math.ceil(Date.now() / 1000) + inSeconds) * 1000;
    await scene.annotate(node, { 'mortise.sh/deadline': new Date(deadlineMs).toISOString() });
    return deadlineMs;
  }

  it('accepts a deadline later, and deletes each pod when its own grace no longer fits', async () => {
    const node = await scene.node();
    await scene.guardedPod(node, 'guarded', { terminationGracePeriodSeconds: 2 });
    await scene.pod(node, 'protected', {
      terminationGracePeriodSeconds: 1,
      annotations: { 'karpenter.sh/do-not-disrupt': 'true' },
    });
    await scene.pod(node, 'critical', {
      terminationGracePeriodSeconds: 600,
      priorityClassName: 'system-node-critical',
      annotations: { 'karpenter.sh/do-not-disrupt': 'true' },
    });
    await scene.record();
    await scene.delete(node);
    await scene.blockedBy(node, 'BudgetUnsatisfiable');
    const deadlineMs = await setDeadline(node, 8);
    await scene.terminated(node);

    const [critical, guarded, shielded] = await Promise.all(
      ['critical', 'guarded', 'protected'].map((name) => scene.firstChange(name, isLeaving)),
    );
    assert.ok(
      Number(critical.metadata.resourceVersion) < Number(guarded.metadata.resourceVersion),
      'a due pod does not wait for its tier',
    );
    assert.ok(critical.metadata.deletionGracePeriodSeconds <= 9);
    assert.ok(
      guarded.atMs >= deadlineMs - 2000 && shielded.atMs >= deadlineMs - 1000,
      'no pod is deleted early',
    );
    await scene.event('guarded', 'Disrupted');
    await scene.event(node.name, 'TerminationGracePeriodExpiring');
    await scene.keepHistory(scene.workflow(node), 'deadline');
  });

  it('shortens the grace of a pod that is already terminating, to end at the deadline', async () => {
    const node = await scene.node();
    await scene.pod(node, 'slow', { terminationGracePeriodSeconds: 3600, ...LINGERS });
    await scene.delete(node);
    await until('the pod is evicted', async () => (await scene.readPod('slow')).deletion);

    const deadlineMs = await setDeadline(node, 600);
    await until(
      'its grace ends at the deadline',
      async () => (await scene.readPod('slow')).deletion.dueAtMs === deadlineMs,
    );
    await setDeadline(node, -600);
    await scene.terminated(node);
  });

  it('blocks on a malformed deadline, which its fix removes', async () => {
    const node = await scene.node({ annotations: { 'mortise.sh/deadline': '10m' } });
    await scene.pod(node, 'app');
    await scene.delete(node);

    const { message, fix } = await scene.blockedBy(node, 'MalformedAnnotation');
    assert.match(message, /mortise.sh\/deadline is "10m"/);
    assert.ok(await scene.isUntouched('app'));
    await scene.paste({ fix });
    await scene.terminated(node);
  });

  slowIt(
    'gives up on pods under a dead kubelet a minute past their grace, or soon after a deadline, and never deletes one without grace',
    async () => {
      const [running, overdue] = await scene.nodes(2);
      const nodes = { overdue, running };
      for (const [name, node] of Object.entries(nodes))
        await scene.pod(node, name, { terminationGracePeriodSeconds: 1 });
      await scene.sandbox.kubelet.die(running.name);
      await scene.sandbox.kubelet.die(overdue.name);
      await setDeadline(overdue, -600);
      await scene.delete(running, overdue);

      const dueAtMs = {};
      for (const [name, node] of Object.entries(nodes)) {
        await scene.blockedBy(node, 'KubeletDown');
        const { deletion } = await scene.readPod(name);
        assert.equal(deletion.graceMs, 1000);
        dueAtMs[name] = deletion.dueAtMs;
      }
      for (const [name, node] of Object.entries(nodes)) {
        const call = await until(`${name} is terminated`, () => scene.terminateCalls(node)[0], {
          timeoutMs: 480_000,
        });
        assert.ok(call.atMs >= dueAtMs[name] + (node === overdue ? 5000 : 60_000));
        assert.match((await scene.terminated(node)).drain.notDrained.first[0], /stuck terminating/);
      }
    },
  );
});

describe('the timing flags', () => {
  const scene = useScene();

  slowIt('keeps the deadline of --termination-grace-period through a restart without the flag', async () => {
    await scene.startMortise(['run', NO_MINIMUM, '--termination-grace-period=8s']);
    // The hold keeps the node until the restart, however long that takes.
    const node = await scene.node({ annotations: { 'mortise.sh/hold': '' } });
    await scene.guardedPod(node, 'app', { terminationGracePeriodSeconds: 1 });
    await scene.record();
    await scene.delete(node);
    await scene.blockedBy(node, 'Held');
    const { deadline, deletedAtMs } = await scene.read(node);
    assert.equal(deadline.atMs, deletedAtMs + 8000);

    await scene.mortise.kill();
    await scene.startMortise(['run', NO_MINIMUM]);
    await scene.annotate(node, { 'mortise.sh/hold': null });
    await scene.terminated(node);
    assert.ok((await scene.firstChange('app', isLeaving)).atMs >= deadline.atMs - 1000);
  });

  it('waits out the default minimum drain time on an empty node, past its deadline too', async () => {
    await scene.startMortise(['run']);
    const node = await scene.node({ annotations: { 'mortise.sh/deadline': '2020-01-01T00:00:00Z' } });
    const deletedAtMs = Date.now();
    await scene.delete(node);
    await scene.terminated(node);
    assert.ok(scene.terminateCalls(node)[0].atMs >= deletedAtMs + 5000);
  });
});
