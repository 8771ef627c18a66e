import assert from 'node:assert/strict';
import { CRASH_PODS_AFTER } from '../../sandbox/kubelet.js';
import { workloadManifest } from '../../sandbox/manifests.js';
import { nodePath } from '../../src/clients/kubernetes/nodes.js';
import { listOwnMetadata } from '../../src/clients/kubernetes/overrides.js';
import { DRAINED_BY } from '../../src/domain/names/names.js';
import { useRolloutScene } from '../support/rollout-scene.js';
import { NO_MINIMUM, until } from '../support/scene.js';
import { slowIt } from '../support/size.js';

describe('a rollout of the nodes that a selector matches', () => {
  const scene = useRolloutScene(['run', NO_MINIMUM, '--max-retiring=1']);
  const MANAGED = { 'mortise.sh/managed': 'true' };
  const cpu = (cores) => ({
    containers: [{ name: 'main', image: 'pause', resources: { requests: { cpu: cores } } }],
  });

  it('replaces each node through its owner', async () => {
    const group = await scene.group(1, { labels: { ...MANAGED, tier: 'a' } });
    const [plain] = await scene.nodes(1, { labels: { ...MANAGED, tier: 'a' } });
    const bystander = await scene.node();

    const status = await scene.ended(await scene.rollOut({ nodeSelector: 'tier=a' }), 'Complete');
    assert.deepEqual(
      [status.replaced, await scene.stateOf(plain), await scene.stateOf(bystander)],
      [2, 'terminated', 'running'],
    );
    await scene.assertAsFound(group, { launched: 1 });
  });

  it('drains a node that nobody replaces only once its pods fit elsewhere', async () => {
    const old = await scene.node({ labels: { ...MANAGED, tier: 'a' } });
    const [pod] = await scene.workload('Deployment', 'large', 1, cpu('12'));
    const rollout = await scene.rollOut({ nodeSelector: 'tier=a' });

    assert.match(
      (await scene.rolloutBlocker(rollout, 'NowhereToGo')).message,
      /Deployment\/large would have nowhere to go/,
    );
    assert.deepEqual(
      [await scene.isUntouched(pod.name), (await scene.read(old)).unschedulable],
      [true, false],
    );
    await scene.event(rollout.name, 'PreflightBlocks');

    await scene.node();
    await scene.ended(rollout, 'Complete');
    assert.equal((await scene.readyPods('large')).length, 1);
  });

  slowIt(
    'drains it at once if an autoscaler will make room, and keeps its machine until that has happened',
    async () => {
      const old = await scene.node({ labels: { ...MANAGED, tier: 'a' } });
      await scene.workload('Deployment', 'large', 1, cpu('12'));
      const nowhere = { nodeSelector: { role: 'none' } };
      await scene.sandbox.create(
        workloadManifest('Deployment', 'cluster-autoscaler', {
          namespace: scene.namespace,
          replicas: 1,
          pod: nowhere,
        }),
      );
      const rollout = await scene.rollOut({ nodeSelector: 'tier=a' });

      assert.match(
        (await scene.rolloutBlocker(rollout, 'WorkloadUnhealthy')).message,
        /large.*cannot be scheduled/,
      );
      assert.equal(await scene.stateOf(old), 'running');
      await scene.node();
      await scene.ended(rollout, 'Complete');
    },
  );

  slowIt('takes pods that only moved to another old node for no proof', async () => {
    const labels = { ...MANAGED, tier: 'a' };
    await scene.nodes(2, { labels });
    await scene.workload('Deployment', 'web', 1);
    const rollout = await scene.rollOut({ nodeSelector: 'tier=a' }, { soak: '1h' });

    await scene.rolloutBlocker(rollout, 'NowhereToGo');
    await scene.node();
    await scene.atStep(rollout, 'Soaking');
  });

  describe('with drainOnly', () => {
    const ofNodeGroup = (name) => ({
      labels: { 'eks.amazonaws.com/nodegroup': name },
      Tags: [{ Key: 'eks:nodegroup-name', Value: name }],
    });
    const BLUE = { nodeSelector: 'eks.amazonaws.com/nodegroup=blue' };

    slowIt(
      'moves the pods off a managed node group that has not opted in, writes nothing to AWS, and leaves its nodes cordoned',
      async () => {
        const blue = await scene.group(2, ofNodeGroup('blue'));
        await scene.app(blue);
        await scene.workload('DaemonSet', 'logs', 2);
        const green = await scene.group(1, ofNodeGroup('green'));
        const rollout = await scene.rollOut(BLUE, { drainOnly: true, parallel: 2 });
        await scene.ended(rollout, 'Complete');

        assert.deepEqual(
          (await scene.readyPods('web')).map(({ nodeName }) => nodeName),
          [green.old[0].name, green.old[0].name],
        );
        assert.equal((await scene.readyPods('logs')).length, 3);
        for (const { name } of blue.old) {
          const { metadata, spec } = await scene.api.get(nodePath(name));
          const ours = Object.keys({ ...metadata.annotations, ...metadata.labels }).filter((key) =>
            /mortise|exclude|autoscaler/.test(key),
          );
          assert.deepEqual([spec.unschedulable, spec.taints, ours], [true, undefined, [DRAINED_BY]]);
        }
        assert.deepEqual(
          scene.awsCalls().filter(({ action }) => !/:(Describe|Get)/.test(action)),
          [],
        );

        const [uncordoned, left] = blue.old;
        const [{ owner, phase, notes }] = (await scene.json(['why', left.name])).items;
        assert.deepEqual([owner, phase], ['Mortise', 'Drained']);
        assert.match(notes.join(' '), new RegExp(`Rollout ${rollout.name} drained it`));
        assert.match((await scene.workflow(left).result()).message, /drained the node and left it cordoned/);

        await scene.patchNode(uncordoned, { spec: { unschedulable: null } });
        await until('only the cordoned Node has anything for uninstall to erase', async () => {
          const marked = (await listOwnMetadata(scene.api)).filter(({ annotations }) =>
            annotations.includes(DRAINED_BY),
          );
          return marked.map(({ name }) => name).join() === left.name;
        });
      },
    );

    slowIt('uncordons the canary if its pods crash on the new group', async () => {
      const blue = await scene.group(2, ofNodeGroup('blue'));
      await scene.app(blue);
      await scene.group(1, { labels: { [CRASH_PODS_AFTER]: '0s' } });

      const { halt, replaced } = await scene.ended(
        await scene.rollOut(BLUE, { drainOnly: true, soak: '1h' }),
        'Halted',
      );
      assert.deepEqual([halt.reason, replaced], ['PodsCrashing', 0]);
      await scene.assertAsFound(blue, { launched: 0 });
    });

    slowIt('does not count another old node as somewhere to go', async () => {
      const blue = await scene.group(2, ofNodeGroup('blue'));
      await scene.app(blue);
      await scene.rolloutBlocker(await scene.rollOut(BLUE, { drainOnly: true }), 'NowhereToGo');
    });
  });
});
