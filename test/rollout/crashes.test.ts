import assert from 'node:assert/strict';
import { nodePath } from '../../src/clients/kubernetes/nodes.js';
import { useRolloutScene } from '../support/rollout-scene.js';
import { NO_MINIMUM, until } from '../support/scene.js';
import { slowDescribe } from '../support/size.js';
import { endedNodeByNode } from './waits.js';

const RUN = ['run', NO_MINIMUM, '--resync-interval=1s'];
const WORKER = ['worker', NO_MINIMUM];
const SURGES = { 'through Standby': {}, 'by raising its desired capacity': { TargetGroupARNs: ['arn:web'] } };
const isGroupWrite = ({ action }) => /^autoscaling:(?!Describe)/.test(action);

async function outdatedGroup(scene, size, options = {}, image = {}) {
  const group = await scene.group(size, options);
  await scene.app(group);
  await group.publish(image);
  return group;
}

slowDescribe('a rollout whose writes to AWS are cut short', () => {
  const scene = useRolloutScene();
  afterEach(() => (scene.aws.witness = (call, next) => next(call)));

  /**
   * Each write takes effect, and the worker dies before it hears so, unless the write is one of the first `spared`.
   * Resolves to the group once the rollout has ended, having made just the `expected` writes.
   */
  async function killAfterEachWrite({ options, image, spec, expected, spared = 0, phase }) {
    await scene.startMortise(['operator', NO_MINIMUM, '--resync-interval=1s']);
    await scene.startMortise(WORKER);
    const group = await outdatedGroup(scene, 1, options, image);
    const writes = [];
    const seen = new Set();
    let restarted = Promise.resolve();
    scene.aws.witness = async (call, next) => {
      // A write that is safe to repeat is repeated, and would be for ever if that killed the worker too.
      if (!isGroupWrite(call) || seen.has(call.body)) return next(call);
      seen.add(call.body);
      const reply = await next(call);
      if (writes.push(call.action.split(':')[1]) <= spared) return reply;
      await (restarted = restarted.then(async () => {
        await scene.mortise.kill();
        await scene.startMortise(WORKER);
      }));
      return 'lost';
    };

    const rollout = await scene.rollOut(group, spec);
    for (const [index, action] of expected.entries()) {
      await until(`write ${index + 1}, ${action}, is made`, () => writes[index], { timeoutMs: 180_000 });
      assert.equal(writes[index], action, writes.join(' '));
    }
    await scene.ended(rollout, phase);
    assert.deepEqual(writes, expected);
    await scene.assertAsFound(group, { launched: 1 });
    return group;
  }

  /** The writes that bring the new node, and those that follow for a good image and for a bad one. */
  const WRITES = {
    'through Standby': [
      'SuspendProcesses EnterStandby',
      'TerminateInstanceInAutoScalingGroup ResumeProcesses',
      'SetInstanceProtection UpdateAutoScalingGroup ExitStandby TerminateInstanceInAutoScalingGroup UpdateAutoScalingGroup SetInstanceProtection ResumeProcesses',
    ],
    'by raising its desired capacity': [
      'SuspendProcesses SetInstanceProtection UpdateAutoScalingGroup SetDesiredCapacity SetInstanceProtection',
      'TerminateInstanceInAutoScalingGroup UpdateAutoScalingGroup SetInstanceProtection ResumeProcesses',
      'TerminateInstanceInAutoScalingGroup UpdateAutoScalingGroup SetInstanceProtection ResumeProcesses',
    ],
  };

  for (const [how, options] of Object.entries(SURGES)) {
    const [surge, good, bad] = WRITES[how].map((actions) => actions.split(' '));

    it(`completes a group that surges ${how}, with the worker killed after each write to AWS @e2e`, async () => {
      const group = await killAfterEachWrite({ options, expected: [...surge, ...good], phase: 'Complete' });
      assert.deepEqual(scene.versionsOf(group), ['2']);
    });

    it(`rolls back a group that surges ${how}, with the worker killed after each write of the way back @e2e`, async () => {
      const group = await killAfterEachWrite({
        options,
        image: { crashesPodsAfter: '0s' },
        spec: { soak: '1h' },
        expected: [...surge, ...bad],
        // The image makes no difference to these writes, and the test above kills the worker after each of them.
        spared: surge.length,
        phase: 'Halted',
      });
      assert.deepEqual(scene.versionsOf(group), ['1']);
    });

    it(`launches once for each node of a group that surges ${how}, though every reply to a write is lost`, async () => {
      await scene.startMortise(RUN);
      const group = await outdatedGroup(scene, 3, options);
      const seen = new Map();
      scene.aws.faults.inject({
        effect: 'lose-reply',
        when: (call) => isGroupWrite(call) && seen.set(call.body, !seen.get(call.body)).get(call.body),
      });

      await endedNodeByNode(scene, await scene.rollOut(group, { maxSurge: '100%', parallel: 2 }), 'Complete');
      assert.deepEqual(scene.versionsOf(group), ['2', '2', '2']);
      await scene.assertAsFound(group, { launched: 3 });
    });
  }
});

slowDescribe('a rollout that Temporal interrupts', () => {
  const scene = useRolloutScene(RUN);

  it("goes on when Temporal's database is lost in each phase, and keeps what it has proven @e2e", async () => {
    const group = await outdatedGroup(scene, 2);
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
    assert.deepEqual(scene.versionsOf(group), ['2', '2']);
    await scene.assertAsFound(group, { launched: 2 });
  });

  it("finishes rolling back when Temporal's database is lost half way @e2e", async () => {
    const group = await outdatedGroup(scene, 1, {}, { crashesPodsAfter: '0s' });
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
    const group = await outdatedGroup(scene, 2);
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
    await endedNodeByNode(scene, rollout, 'Complete');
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
