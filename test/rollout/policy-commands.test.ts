import assert from 'node:assert/strict';
import { listCustom } from '../../src/clients/kubernetes/karpenter.js';
import { POLICIES } from '../../src/clients/kubernetes/policies.js';
import { NODE_ROLLOUTS } from '../../src/clients/kubernetes/rollouts.js';
import { applyPolicy, closedWindow, policyWhere, useRolloutScene } from '../support/rollout-scene.js';
import { NO_MINIMUM, until } from '../support/scene.js';
import { slowDescribe } from '../support/size.js';

slowDescribe('a cluster whose policy starts nothing', () => {
  const scene = useRolloutScene();
  // The next suite would otherwise take the CRDs to be there still.
  after(() => scene.useCrds(undefined));

  async function syncChangesNothing(spec, wanted) {
    await applyPolicy(scene, spec);
    await policyWhere(scene, ({ phase }) => phase === wanted);
    const state = () => Promise.all([POLICIES, NODE_ROLLOUTS].map((kind) => listCustom(scene.api, kind)));
    const [[before], rollouts] = await state();
    await applyPolicy(scene, spec);
    const reads = () => scene.awsCalls('autoscaling:DescribeAutoScalingGroups').length;
    const soFar = reads();
    await until('it has reconciled again', () => reads() >= soFar + 2 * spec.stages.length);
    const [[after], rolloutsAfter] = await state();
    assert.deepEqual(
      [after.generation, after.status, rollouts, rolloutsAfter],
      [before.generation, before.status, [], []],
    );
  }

  it('ignores a sync, takes nodes by --older-than, records who pauses and aborts, and uninstalls', async () => {
    await scene.startMortise(['run', NO_MINIMUM, '--refresh-interval=500ms']);
    const group = await scene.group(1);
    const start = ['rollout', 'start', `asg/${group.name}`, '--yes', `--window=${closedWindow()}`];
    assert.match(await scene.ok(...start, '--older-than=1h'), /Nothing to do/);

    // The missing group keeps the outdated one waiting.
    const outdated = await scene.group(1);
    await outdated.publish();
    const stages = ['absent', outdated.name].map((name, index) => ({
      name: `stage-${index}`,
      target: { autoScalingGroup: name },
    }));
    await syncChangesNothing({ stages }, 'Waiting');
    await syncChangesNothing({ stages: stages.slice(1), suspend: true }, 'Suspended');

    await scene.ok(...start, '--older-than=1s', '--name=aged');
    const { total } = await scene.rolloutWhere({ name: 'aged' }, ({ plannedAtMs }) => plannedAtMs);
    assert.equal(total, 1);
    await scene.ok('rollout', 'pause', 'aged', '--reason=incident 7');
    await scene.ok('rollout', 'abort', 'aged', '--reason=next week', '--yes');
    await scene.ended({ name: 'aged' }, 'Aborted');
    const { actions } = await scene.json(['rollout', 'report', 'aged']);
    assert.deepEqual(
      actions.slice(1).map(({ action, by, reason }) => [action, by, reason]),
      [
        ['pause', 'admin', 'incident 7'],
        ['abort', 'admin', 'next week'],
      ],
    );

    await scene.stopMortises();
    await scene.ok('uninstall', '--yes');
    await until(
      'the policy has gone with its CRD',
      async () => !(await scene.sandbox.shell('kubectl get crd -o name')).includes('mortise.sh'),
    );
  });
});
