// What happens to Auto Scaling groups. Each story leaves its group empty.
import assert from 'node:assert/strict';
import { UpdateAutoScalingGroupCommand } from '@aws-sdk/client-auto-scaling';
import { POD_BEHAVIOUR } from '../../sandbox/kubelet.js';
import { NodeGroup } from '../../sandbox/node-group.js';
import { POLICIES } from '../../src/clients/kubernetes/policies.js';
import { NODE_ROLLOUTS } from '../../src/clients/kubernetes/rollouts.js';
import { applyPolicy, createRollout } from '../support/rollout-scene.js';
import { SHORT_SOAK } from './stage.js';

/** With two, an uneven group would end a member by itself once a rollout has resumed AZRebalance. */
const ONE_ZONE = { AvailabilityZones: ['us-west-2a'] };

function nodesOf(stage, group) {
  return stage.company.storage.all('Node').filter(({ metadata }) => metadata.labels.group === group.name);
}

/**
 * Runs `story` on a group, and checks that it ends with its sizes as they were. `deploy` resolves to the functions
 * that delete its workloads, and `story` to whether the old members are to stay.
 */
async function withGroup(stage, size, deploy, story) {
  const group = await NodeGroup.create(stage.sandbox, `${stage.namespace}-group`, {
    size,
    ...(size > 1 && ONE_ZONE),
  });
  const settled = () =>
    stage.waitUntil(`${group.name} is as it was`, () => {
      const nodes = nodesOf(stage, group).map(({ metadata }) => metadata);
      const { MaxSize, DesiredCapacity } = group.state.settings;
      assert.deepEqual(
        [nodes.length, group.members.length, MaxSize, DesiredCapacity, [...group.state.suspended]],
        [size, size, size, size, []],
      );
      return (
        nodes.every(({ finalizers, annotations }) => finalizers && !annotations['mortise.sh/rollout']) &&
        nodes
      );
    });
  const old = await settled();
  const removals = await deploy(stage, { group: group.name });

  const areToStay = await story(group, old);
  const last = await settled();
  assert.equal(last.filter(({ uid }) => old.some((one) => one.uid === uid)).length, areToStay ? size : 0);
  for (const remove of removals) await remove();
  await group.client.send(
    new UpdateAutoScalingGroupCommand({ AutoScalingGroupName: group.name, MinSize: 0, DesiredCapacity: 0 }),
  );
  for (const node of last) await stage.gone('Node', node);
}

const onePod = async (stage, nodeSelector) => [await stage.app(nodeSelector, 1)];
const oneService = async (stage, nodeSelector) => [await stage.service('web', nodeSelector)];
/** No node runs both, so a canary that has only the sturdy one proves nothing about the other. */
const twoServices = async (stage, nodeSelector) => [
  await stage.service('sturdy', nodeSelector, { [POD_BEHAVIOUR.sturdy]: 'true' }),
  await stage.service('fragile', nodeSelector),
];

/** Each node gets the time of one step. A resumed rollout has to end after the halt `earlier` did. */
async function ended(stage, rollout, phase, earlier) {
  const statusNow = () => stage.stored('NodeRollout', rollout).status;
  const hasEnded = () => statusNow().endedAtMs > (earlier?.endedAtMs ?? 0);
  for (let replaced = 0; ; replaced++) {
    await stage.waitUntil(
      `${rollout.name} has ended, or replaced more than ${replaced}`,
      () => hasEnded() || statusNow().replaced > replaced,
    );
    if (hasEnded()) break;
  }
  assert.equal(statusNow().phase, phase);
  return statusNow();
}

async function rollOut(stage, group, phase, afterwards) {
  const rollout = await createRollout(stage, group, { soak: SHORT_SOAK });
  const status = await ended(stage, rollout, phase);
  await afterwards?.(rollout, status);
  await stage.api.delete(`${NODE_ROLLOUTS.path}/${rollout.name}`);
}

export const GROUP_STORIES = {
  groupRolledOut: (stage) =>
    withGroup(stage, 2, oneService, async (group) => {
      await group.publish();
      await rollOut(stage, group, 'Complete');
      return false;
    }),

  groupKeptFresh: (stage) =>
    withGroup(stage, 1, onePod, async (group) => {
      await group.publish();
      const stages = [{ name: 'all', target: { autoScalingGroup: group.name } }];
      const { name } = await applyPolicy(stage, { template: { soak: SHORT_SOAK }, stages });
      const own = () =>
        stage.company.storage
          .all('NodeRollout')
          .filter(({ metadata }) => metadata.labels?.['mortise.sh/policy'] === name);
      const { metadata } = await stage.waitUntil(`${name} has started a rollout`, () =>
        own().find(({ status }) => status),
      );
      await ended(stage, metadata, 'Complete');
      assert.equal(own().length, 1);
      await stage.api.delete(`${POLICIES.path}/${name}`);
      await stage.gone('NodeRollout', metadata);
      return false;
    }),

  groupHalted: (stage) =>
    withGroup(stage, 2, oneService, async (group) => {
      await group.publish({ crashesPodsAfter: '0s' });
      await rollOut(stage, group, 'Halted');
      return true;
    }),

  groupHaltedByOneService: (stage) =>
    withGroup(stage, 4, twoServices, async (group) => {
      await group.publish({ crashesPodsAfter: '0s' });
      await rollOut(stage, group, 'Halted', async (rollout, halted) => {
        for (const name of ['sturdy', 'fragile']) await stage.whole(name, 2);
        await group.publish();
        const spec = { resumedAt: new Date().toISOString() };
        await stage.api.patch(`${NODE_ROLLOUTS.path}/${rollout.name}`, 'merge', { spec });
        await ended(stage, rollout, 'Complete', halted);
      });
      return false;
    }),

  groupRepaired: (stage) =>
    withGroup(stage, 1, onePod, async (_group, [old]) => {
      await stage.sandbox.kubelet.report(old.name, { type: 'StorageReady', status: 'False' });
      await stage.gone('Node', old);
      return false;
    }),
};
