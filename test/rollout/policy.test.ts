import assert from 'node:assert/strict';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { CLUSTER_NAME } from '../../sandbox/aws/shared/environment.js';
import { listCustom } from '../../src/clients/kubernetes/karpenter.js';
import { POLICIES } from '../../src/clients/kubernetes/policies.js';
import { NODE_ROLLOUTS } from '../../src/clients/kubernetes/rollouts.js';
import { workflowIdOf } from '../../src/domain/temporal/names.js';
import { configFlag, Receiver } from '../support/receiver.js';
import { applyPolicy, closedWindow, policyWhere, useRolloutScene } from '../support/rollout-scene.js';
import { NO_MINIMUM, until } from '../support/scene.js';
import { slowDescribe } from '../support/size.js';
import { holdBoots } from './waits.js';

slowDescribe('a NodeRolloutPolicy', () => {
  const scene = useRolloutScene();
  const run = (flags = [], variables = {}) =>
    scene.startMortise(['run', NO_MINIMUM, '--refresh-interval=1s', ...flags], variables);
  const stageOf = (name, group, more = {}) => ({ name, target: { autoScalingGroup: group.name }, ...more });
  const reaches = (wanted) => policyWhere(scene, ({ phase }) => phase === wanted);
  const rollouts = () => listCustom(scene.api, NODE_ROLLOUTS);
  const workflowOf = (policy) => scene.handle(workflowIdOf(CLUSTER_NAME, 'noderolloutpolicy', policy));

  /** A sync from Git changes neither the policy nor its rollouts. */
  async function syncChangesNothing(spec) {
    const generations = async () => (await rollouts()).map(({ name, generation }) => [name, generation]);
    const before = await generations();
    assert.equal((await applyPolicy(scene, spec)).generation, 1);
    const reads = () => scene.awsCalls('autoscaling:DescribeAutoScalingGroups').length;
    const soFar = reads();
    await until('it has reconciled again', () => reads() >= soFar + 2 * spec.stages.length);
    assert.deepEqual(await generations(), before);
  }

  it('goes through a halt, a mended image and an approval, with a sync in each phase', async () => {
    const slack = await Receiver.start(scene);
    const events = ['rollout-started', 'approval-needed', 'rollout-halted'];
    await run([configFlag(scene, { notifications: [{ name: 'slack', url: slack.url, events }] })]);
    const [system, db] = [await scene.group(1), await scene.group(1)];
    await scene.app(system, 'web', { nodeSelector: { group: system.name } });
    const spec = {
      stages: [
        stageOf('system', system, { template: { soak: '1s' } }),
        stageOf('db', db, { approval: true }),
      ],
    };
    const policy = await applyPolicy(scene, spec);
    await reaches('Fresh');
    await syncChangesNothing(spec);

    const boot = holdBoots(scene);
    await system.publish({ crashesPodsAfter: '0s' });
    await db.publish();
    await reaches('Rolling');
    await syncChangesNothing(spec);
    boot();
    const { conditions } = await reaches('Halted');
    assert.deepEqual(conditions.map(({ type, status }) => `${type}=${status}`).sort(), [
      'Fresh=False',
      'Halted=True',
    ]);
    await slack.got(({ event }) => event === 'rollout-halted');
    await scene.ended((await rollouts())[0], 'Halted');
    await workflowOf(policy).terminate();
    await syncChangesNothing(spec);
    assert.match(
      (await scene.cli(['why', `noderolloutpolicy/${policy.name}`])).stdout,
      /CrashLoopBackOff[^]*Stage system has halted/,
    );
    assert.match((await scene.cli(['status'])).stdout, /noderolloutpolicy\/t\d+ .*Halted/);
    assert.match(await scene.metrics(), /mortise_policy_outdated_ratio\{[^}]*stage="db"[^}]*\} 1/);
    assert.deepEqual(scene.versionsOf(db), ['1']);

    await system.publish();
    await reaches('AwaitingApproval');
    assert.deepEqual(scene.versionsOf(system), ['3']);
    await syncChangesNothing(spec);
    const { message } = (await slack.got(({ event }) => event === 'approval-needed')).body;
    assert.match(message, new RegExp(`waits for approval to replace 1 node .*${db.name}-v2`));
    await scene.ok(.../mortise (.*)$/.exec(message)[1].split(' '), '--reason=CHG-7');
    await reaches('Fresh');
    assert.deepEqual(scene.versionsOf(db), ['2']);

    const { actions } = await scene.json(['rollout', 'report', `${policy.name}-db-1`]);
    assert.deepEqual(
      actions.map(({ action, by }) => `${action} ${by}`),
      [`start noderolloutpolicy/${policy.name}`, 'resume admin'],
    );
    await slack.got(({ event, message }) => event === 'rollout-started' && message.includes('-db-1'));
  });

  it('costs no history and no call for each node while it is idle @e2e', async () => {
    await run();
    const group = await scene.group(8);
    const policy = await applyPolicy(scene, { maxNodeAge: '720h', stages: [stageOf('all', group)] });
    await reaches('Fresh');
    const reconciles = () => scene.awsCalls('autoscaling:DescribeAutoScalingGroups').length;
    const measureAfter = async (count) => {
      const soFar = reconciles();
      await until('it has reconciled', () => reconciles() >= soFar + count);
      const { resourceVersion } = (await listCustom(scene.api, POLICIES))[0];
      return {
        atMs: Date.now(),
        calls: scene.awsCalls().length,
        at: [(await workflowOf(policy).describe()).historyLength, resourceVersion],
      };
    };
    const [before, after] = [await measureAfter(2), await measureAfter(3)];
    assert.deepEqual(after.at, before.at);
    const [calls, intervals] = [
      after.calls - before.calls,
      Math.max(3, Math.round((after.atMs - before.atMs) / 1000)),
    ];
    assert.ok(calls <= 4 * intervals, `${calls} calls in ${intervals} intervals`);
  });

  it('replaces a node for its age alone', async () => {
    await run();
    const group = await scene.group(1);
    await applyPolicy(scene, { maxNodeAge: '16s', stages: [stageOf('all', group)] });
    const [rollout] = await until('a rollout begins', async () => (await rollouts())[0] && rollouts());
    await applyPolicy(scene, { suspend: true, stages: [stageOf('all', group)] });
    await scene.ended(rollout, 'Complete');
    await reaches('Suspended');
    await scene.assertAsFound(group, { launched: 1 });
  });

  it('aborts its rollout when it is deleted, and the group is as it was found', async () => {
    await run();
    const group = await scene.group(1);
    await scene.app(group);
    await group.publish();
    const { name } = await applyPolicy(scene, { template: { soak: '1h' }, stages: [stageOf('all', group)] });
    await policyWhere(scene, ({ stages }) => stages[0]?.rollout);
    await scene.atStep({ name: `${name}-all-1` }, 'Soaking');
    await scene.api.delete(`${POLICIES.path}/${name}`);
    await until('its rollout has gone', async () => (await rollouts()).length === 0);
    await scene.assertAsFound(group, { launched: 1 });
    assert.deepEqual(scene.versionsOf(group), ['1']);
  });

  it("follows EKS's releases from one node group to the other", async () => {
    await run(['--refresh-interval=200ms'], { FOLLOWS_LATEST: 'true' });
    const [blue, green] = [await scene.nodeGroup('blue', 1), await scene.nodeGroup('green', 0)];
    await scene.app(blue);
    await scene.aws.nodeGroups.addRelease();
    await applyPolicy(scene, {
      stages: [{ name: 'all', target: { nodeGroups: [blue.name, green.name] }, followLatest: true }],
    });
    const isIn = async ({ name }) => (await scene.nodesIn(name)).length;
    await policyWhere(scene, ({ stages }) => stages[0]?.rollout);
    await reaches('Fresh');
    assert.deepEqual([await isIn(blue), await isIn(green)], [0, 1]);

    await scene.aws.nodeGroups.addRelease();
    await policyWhere(scene, ({ stages }) => stages[0].rollout?.endsWith('-2'));
    await reaches('Fresh');
    assert.deepEqual([await isIn(blue), await isIn(green)], [1, 0]);
  });

  it('tells an application team when its pods move, and names a group that is not there', async () => {
    await run();
    const group = await scene.group(1);
    await scene.app(group);
    await group.publish();
    const stages = [stageOf('all', group), stageOf('typo', { name: 'wrokers' })];
    const { name } = await applyPolicy(scene, { template: { window: closedWindow() }, stages });
    await until('the team is told', async () => {
      assert.match(
        await scene.ok('status', '-n', scene.namespace),
        /web-\S+ +i-\S+ +rollout \S+-all-1 +in the window, from 20/,
      );
      return true;
    });
    assert.match(
      (await scene.cli(['why', `noderolloutpolicy/${name}`])).stdout,
      /no Auto Scaling group "wrokers"/,
    );
    assert.match((await scene.cli(['doctor'])).stdout, /wrokers/);
  });

  it('is refused by `check -f` and by the API server alike', async () => {
    const file = join(scene.sandbox.folder, 'policy.yaml');
    for (const [stages, expected] of [
      ['[{name: a, target: {nodeGroups: [x, x]}}]', /nodeGroups must differ/],
      ['[{name: a, target: {nodePool: x}}, {name: a, target: {nodePool: z}}]', /a name of its own/],
      ['[{name: a, target: {nodePool: x}, followLatest: true}]', /followLatest needs/],
      ['[{name: a, target: {nodePool: x}, template: {sok: 1h}}]', /sok/],
    ]) {
      writeFileSync(
        file,
        `apiVersion: mortise.sh/v1alpha1\nkind: NodeRolloutPolicy\nmetadata: {name: bad}\nspec: {stages: ${stages}}\n`,
      );
      const { code, stdout, stderr } = await scene.cli(['check', '-f', file]);
      assert.equal(code, 1);
      assert.match(stdout + stderr, expected);
      await assert.rejects(scene.sandbox.shell(`kubectl apply -f ${file}`), expected);
    }
  });
});
