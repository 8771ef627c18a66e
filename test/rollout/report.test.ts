import assert from 'node:assert/strict';
import { parse } from 'csv-parse/sync';
import { NODE_ROLLOUTS } from '../../src/clients/kubernetes/rollouts.js';
import { withNodeRecorded } from '../../src/domain/rollout/ledger.js';
import { useRolloutScene } from '../support/rollout-scene.js';
import { NO_MINIMUM } from '../support/scene.js';
import { slowDescribe } from '../support/size.js';

const HOSTILE = '=HYPERLINK("x") | <b>[a](b)</b>\nnext';
/** With `--context`, a command that Mortise suggests gets that flag too, and this only looks like one. */
const LIKE_A_COMMAND = 'bad kernel, as mortise rollout status showed';

slowDescribe("a rollout's report", () => {
  const scene = useRolloutScene(['run', NO_MINIMUM]);
  const report = (name, ...flags) => scene.ok('rollout', 'report', name, ...flags);
  const start = (group, ...flags) =>
    scene.cli(['rollout', 'start', `asg/${group.name}`, '--name=patch', '--yes', '--wait', ...flags]);

  it("has each node, who did what and each workload, and keeps the user's text as text", async () => {
    const group = await scene.group(2);
    await scene.app(group);
    const imageId = await group.publish();
    assert.equal((await start(group, '--soak=0s', `--reason=${HOSTILE}`)).code, 0);

    const { nodes, actions, workloads } = await scene.json(['rollout', 'report', 'patch'], {
      TEMPORAL_ADDRESS: '127.0.0.1:1',
    });
    assert.deepEqual(nodes.map(({ old }) => old.name).sort(), group.old.map(({ name }) => name).sort());
    assert.deepEqual(
      nodes.map((one) => one.new.instanceId).sort(),
      group.members.map(({ InstanceId }) => InstanceId).sort(),
    );
    for (const one of nodes) {
      assert.ok(
        one.old.imageId && one.old.imageId !== imageId && one.old.kubeletVersion && one.new.kubeletVersion,
        JSON.stringify(one),
      );
      assert.equal(one.new.imageId, imageId);
    }
    assert.deepEqual(
      actions.map(({ action, by, reason }) => [action, by, reason]),
      [['start', 'admin', HOSTILE]],
    );
    assert.deepEqual(
      workloads.map(({ workload, evictions, fewestReady, unavailableMs }) => [
        workload,
        evictions,
        fewestReady,
        unavailableMs,
      ]),
      [['Deployment/web', 2, 1, 0]],
    );

    const rows = parse(await report('patch', '-o', 'csv'), { columns: true });
    assert.match(rows.find(({ Section }) => Section === 'Actions').Reason, /^'=HYPERLINK\("x"\)/);
    assert.match(await report('patch', '-o', 'markdown'), /\\\| \\<b\\>\\\[a\\\].* next \|\n/);
    assert.match(await scene.ok('history', '-n', scene.namespace), /Deployment\/web +patch +2 +1 +0s/);
    const { items } = await scene.api.get(`/api/v1/namespaces/${scene.namespace}/events`);
    assert.ok(
      items.some(
        ({ involvedObject, message }) =>
          involvedObject.kind === 'Pod' && /rollout patch.*HYPERLINK/.test(message),
      ),
    );
  });

  it('has a halt with its evidence, the time with no Ready pod, and who undid it', async () => {
    const group = await scene.group(1);
    await scene.app(group);
    await group.publish({ crashesPodsAfter: '3s' });
    assert.equal((await start(group, '--soak=1h')).code, 1);
    await scene.ok('rollout', 'undo', 'patch', '--yes', `--reason=${LIKE_A_COMMAND}`);

    const { halts, rolledBack, nodes, actions, workloads } = await scene.json([
      'rollout',
      'report',
      'patch',
      '--context=sandbox',
    ]);
    assert.match(halts[0].message, /CrashLoopBackOff/);
    assert.deepEqual([nodes.length, rolledBack.length, workloads[0].fewestReady], [0, 1, 0]);
    assert.ok(workloads[0].unavailableMs > 0);
    assert.deepEqual(
      actions.map(({ action, reason }) => [action, reason]),
      [
        ['start', undefined],
        ['undo', LIKE_A_COMMAND],
      ],
    );
  });

  it('holds 1,000 nodes in well under the limit of an object', async () => {
    const rollout = await scene.rollOut({ autoScalingGroup: 'none' }, { aborted: true });
    let status = await scene.ended(rollout, 'Aborted');
    const machine = (index) => ({
      name: `ip-10-200-${index >> 8}-${index % 256}.ap-southeast-2.compute.internal`,
      instanceId: `i-${String(index).padStart(17, '0')}`,
      imageId: `ami-0123456789abcdef${index % 2}`,
      kubeletVersion: 'v1.34.3-eks-0123456',
    });
    const times = Object.fromEntries(
      ['beganAtMs', 'drainBeganAtMs', 'drainedAtMs', 'endedAtMs'].map((key) => [key, Date.now()]),
    );
    for (let index = 0; index < 2000; index += 2)
      status = withNodeRecorded(status, {
        old: machine(index),
        new: machine(index + 1),
        isReplaced: true,
        ...times,
      });
    const written = await scene.api.patch(`${NODE_ROLLOUTS.path}/${rollout.name}/status`, 'merge', {
      status,
    });

    assert.ok(JSON.stringify(written).length < 250_000);
    const { nodes } = await scene.json(['rollout', 'report', rollout.name]);
    assert.deepEqual([nodes.length, nodes[999].new], [1000, machine(1999)]);
  });
});
