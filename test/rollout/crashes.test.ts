import assert from 'node:assert/strict';
import { nodePath } from '../../src/clients/kubernetes/nodes.js';
import { useRolloutScene } from '../support/rollout-scene.js';
import { NO_MINIMUM, until } from '../support/scene.js';
import { slowDescribe } from '../support/size.js';

const WORKER = ['worker', NO_MINIMUM];
const SURGES = { 'through Standby': {}, 'by raising its desired capacity': { TargetGroupARNs: ['arn:web'] } };
const isGroupWrite = ({ action }) => /^autoscaling:(?!Describe)/.test(action);

slowDescribe('a rollout that is interrupted', () => {
  const scene = useRolloutScene();
  afterEach(() => (scene.aws.witness = (call, next) => next(call)));

  async function outdatedGroup(size, options, image = {}) {
    await scene.startMortise(['operator', NO_MINIMUM, '--resync-interval=1s']);
    await scene.startMortise(WORKER);
    const group = await scene.group(size, options);
    await scene.app(group);
    await group.publish(image);
    return group;
  }

  /** Each write takes effect, and the worker dies before it hears so. Returns the list that the writes are added to. */
  function killAfterEachWrite() {
    const writes = [];
    const seen = new Set();
    let restarted = Promise.resolve();
    scene.aws.witness = async (call, next) => {
      // A write that is safe to repeat is repeated, and would be for ever if that killed the worker too.
      if (!isGroupWrite(call) || seen.has(call.body)) return next(call);
      seen.add(call.body);
      await next(call);
      writes.push(call.action.split(':')[1]);
      await (restarted = restarted.then(async () => {
        await scene.mortise.kill();
        await scene.startMortise(WORKER);
      }));
      return 'lost';
    };
    return writes;
  }

  const WRITES = {
    'through Standby': {
      good: 'SuspendProcesses EnterStandby TerminateInstanceInAutoScalingGroup ResumeProcesses',
      bad: 'SuspendProcesses EnterStandby SetInstanceProtection UpdateAutoScalingGroup ExitStandby TerminateInstanceInAutoScalingGroup UpdateAutoScalingGroup SetInstanceProtection ResumeProcesses',
    },
    'by raising its desired capacity': {
      good: 'SuspendProcesses SetInstanceProtection UpdateAutoScalingGroup SetDesiredCapacity SetInstanceProtection TerminateInstanceInAutoScalingGroup UpdateAutoScalingGroup SetInstanceProtection ResumeProcesses',
      bad: 'SuspendProcesses SetInstanceProtection UpdateAutoScalingGroup SetDesiredCapacity SetInstanceProtection TerminateInstanceInAutoScalingGroup UpdateAutoScalingGroup SetInstanceProtection ResumeProcesses',
    },
  };

  for (const [how, options] of Object.entries(SURGES)) {
    it(`completes a group that surges ${how}, with the worker killed after each write to AWS @e2e`, async () => {
      const group = await outdatedGroup(1, options);
      const writes = killAfterEachWrite();
      await scene.ended(await scene.rollOut(group), 'Complete');

      assert.deepEqual([writes.join(' '), scene.versionsOf(group)], [WRITES[how].good, ['2']]);
      await scene.assertAsFound(group, { launched: 1 });
    });

    it(`rolls back a group that surges ${how}, with the worker killed after each write to AWS @e2e`, async () => {
      const group = await outdatedGroup(1, options, { crashesPodsAfter: '0s' });
      const writes = killAfterEachWrite();
      await scene.ended(await scene.rollOut(group, { soak: '1h' }), 'Halted');

      assert.deepEqual([writes.join(' '), scene.versionsOf(group)], [WRITES[how].bad, ['1']]);
      await scene.assertAsFound(group, { launched: 1 });
    });

    it(`launches once for each node of a group that surges ${how}, though every reply to a write is lost`, async () => {
      const group = await outdatedGroup(3, options);
      const seen = new Map();
      scene.aws.faults.inject({
        effect: 'lose-reply',
        when: (call) => isGroupWrite(call) && seen.set(call.body, !seen.get(call.body)).get(call.body),
      });

      await scene.ended(await scene.rollOut(group, { maxSurge: 2, parallel: 2 }), 'Complete');
      await scene.assertAsFound(group, { launched: 3 });
    });
  }

  it("goes on when Temporal's database is lost in each phase, and keeps what it has proven @e2e", async () => {
    const group = await outdatedGroup(3, {});
    const { kubelet } = scene.sandbox;
    const loseDatabase = async () => {
      await scene.sandbox.killTemporal({ loseDatabase: true });
      await scene.sandbox.startTemporal();
    };
    /** Holds the rollout up at one point, for as long as it takes to lose the database there. */
    const loseDuring = async (action, isThere) => {
      const lift = scene.aws.faults.inject({ action, effect: 'throttle' });
      return async () => {
        await isThere();
        await loseDatabase();
        lift();
      };
    };
    const isAsked = (action) => () =>
      until(`${action} is tried`, () =>
        scene.awsCalls(action).some(({ outcome }) => outcome.startsWith('Thrott')),
      );
    const phases = [];
    for (const action of [
      'DescribeInstanceRefreshes',
      'EnterStandby',
      'TerminateInstanceInAutoScalingGroup',
      'ResumeProcesses',
    ])
      phases.push(await loseDuring(`autoscaling:${action}`, isAsked(`autoscaling:${action}`)));
    const [planning, launching, terminating, finishing] = phases;

    await scene.budget('web', 'web', { maxUnavailable: 0 });
    kubelet.bootOutcome = () => 'not-ready';
    const rollout = await scene.rollOut(group, { soak: '1h', maxSurge: 2 });
    await planning();
    await launching();

    await scene.rolloutBlocker(rollout, 'NodeNotInitialized');
    await loseDatabase();
    kubelet.bootOutcome = () => 'ready';
    const conditions = [{ type: 'Ready', status: 'True' }];
    await scene.api.patch(
      `${nodePath((await scene.atStep(rollout, 'Joining')).newInstanceId)}/status`,
      'strategic',
      { status: { conditions } },
    );

    await scene.rolloutBlocker(rollout, 'BudgetUnsatisfiable');
    await loseDatabase();
    await scene.api.delete(scene.budgetPath('web'));

    await scene.atStep(rollout, 'Soaking');
    await loseDatabase();
    await scene.editRollout(rollout, { soak: '0s' });
    const { canaryPassed } = await scene.rolloutWhere(rollout, (status) => status.canaryPassed);
    await terminating();
    await finishing();

    assert.deepEqual((await scene.ended(rollout, 'Complete')).canaryPassed, canaryPassed);
    assert.deepEqual(scene.versionsOf(group), ['2', '2', '2']);
    await scene.assertAsFound(group, { launched: 3 });
  });

  it("finishes rolling back when Temporal's database is lost half way @e2e", async () => {
    const group = await outdatedGroup(1, {}, { crashesPodsAfter: '0s' });
    const lift = scene.aws.faults.inject({ action: 'autoscaling:ExitStandby', effect: 'throttle' });
    const rollout = await scene.rollOut(group, { soak: '1h' });
    await scene.atStep(rollout, 'RollingBack');
    await scene.sandbox.killTemporal({ loseDatabase: true });
    await scene.sandbox.startTemporal();
    lift();

    await scene.ended(rollout, 'Halted');
    await scene.assertAsFound(group, { launched: 1 });
  });

  it('leads from the rollout to its child and to the drain, outlives a child that is terminated by hand, and has a history @e2e', async () => {
    const group = await outdatedGroup(2, {});
    await scene.budget('web', 'web', { maxUnavailable: 0 });
    const rollout = await scene.rollOut(group, { soak: '1s' });
    const canary = await scene.atStep(rollout, 'Draining');

    const linked = async (handle, title) => {
      const { currentDetails } = await handle.query('__temporal_workflow_metadata');
      return scene.handle(
        decodeURIComponent(
          new RegExp(`${title}[^]*?\\(/namespaces/default/workflows/([^)]+)\\)`).exec(currentDetails)[1],
        ),
      );
    };
    const child = await linked(scene.rolloutWorkflow(rollout), 'Under way');
    const drain = await until('the child links to the drain', () => linked(child, 'Drain:'));
    assert.equal(drain.workflowId, scene.workflow(canary).workflowId);
    await until(
      'the child shows what holds it up',
      async () => (await child.query('status')).blockers.first[0].kind === 'BudgetUnsatisfiable',
    );

    await child.terminate();
    await scene.api.delete(scene.budgetPath('web'));
    await scene.ended(rollout, 'Complete');
    await scene.assertAsFound(group, { launched: 2 });

    assert.equal((await scene.rolloutWorkflow(rollout).result()).outcome, 'Complete');
    await scene.keepHistory(scene.rolloutWorkflow(rollout), 'rollout');
    await scene.keepHistory(child, 'rollout-canary');
    await scene.keepHistory(drain, 'rollout-drain');
    const story = await until('it is in the history', async () =>
      (await scene.json(['history', rollout.name])).items.find(({ outcome }) => outcome === 'Complete'),
    );
    assert.deepEqual(
      story.timeline.map(({ phase }) => phase).filter((phase, index, all) => all.indexOf(phase) === index),
      ['Planning', 'Canary', 'Replacing', 'Finishing', 'Complete'],
    );
  });
});
