import assert from 'node:assert/strict';
import { CRASH_PODS_AFTER } from '../../sandbox/kubelet.js';
import { listCustom } from '../../src/clients/kubernetes/karpenter.js';
import { NODE_ROLLOUTS } from '../../src/clients/kubernetes/rollouts.js';
import { useRolloutScene } from '../support/rollout-scene.js';
import { NO_MINIMUM, until, useScene } from '../support/scene.js';
import { slowDescribe } from '../support/size.js';

slowDescribe('mortise rollout', () => {
  const scene = useRolloutScene(['run', NO_MINIMUM]);
  const rollouts = () => listCustom(scene.api, NODE_ROLLOUTS);

  async function outdatedGroup(size, image = {}) {
    const group = await scene.group(size);
    await scene.app(group);
    await group.publish(image);
    return group;
  }

  it('start shows the plan, the pre-flight and an estimate, and changes nothing unless the answer is yes', async () => {
    const group = await outdatedGroup(2);
    await scene.budget('web', 'web', { minAvailable: 2 });
    const args = [
      'rollout',
      'start',
      `asg/${group.name}`,
      '--max-surge',
      '100%',
      '--window',
      'Mon-Fri 22:00-05:00 Europe/Berlin',
    ];

    const declined = await scene.cli(args, { input: 'n\n' });
    assert.equal(declined.code, 1);
    for (const expected of [
      /^Cluster: sandbox at https/,
      new RegExp(`Rollout ${group.name}-\\d{8} replaces and terminates 2 nodes of asg/${group.name}`),
      /New before old, by Auto Scaling group \S+, which launches lt-\w+ version 2 with ami-\w+ \(\S+-v2\): i-\w+, i-\w+/,
      /expects 1 soak of 10m to prove every service\. At most 2 nodes are under way, and 1 draining/,
      /terminated only in Mon-Fri 22:00-05:00 Europe\/Berlin/,
      /blocks +t\d+ +Deployment\/web +BudgetUnsatisfiable/,
      /Estimate: about 17m of work/,
    ])
      assert.match(declined.stdout, expected);

    const { dryRun, plan, findings } = await scene.json([...args, '--dry-run']);
    assert.deepEqual(
      [dryRun, plan.nodes.map((node) => node.group), findings[0].verdict],
      [true, [group.name, group.name], 'blocks'],
    );
    assert.deepEqual(await rollouts(), []);
  });

  it('start says how to opt in, with a command that works; --wait then follows it to its end, and a second one finds nothing to do', async () => {
    const group = await scene.group(2, { labels: {} });
    await scene.app(group);
    await group.publish();
    const args = ['rollout', 'start', `asg/${group.name}`, '--name=patch', '--soak=5s', '--yes', '--wait'];
    const { code, stderr } = await scene.cli(args);
    assert.deepEqual([code, await rollouts()], [1, []]);

    await scene.paste({ fix: /run: (kubectl label .*)/.exec(stderr)[1] });
    const output = await scene.ok(...args);

    assert.match(output, /^\S+Z patch Soaking 0\/2; i-\w+ Soaking \(new: i-\w+\)/m);
    assert.match(
      output,
      /Z patch Complete 2\/2\nNodeRollout patch.*\n +Phase: +Complete\n +Progress: +2 of 2 nodes replaced/,
    );
    assert.deepEqual([output.match(/Phase:/g).length, output.includes('Workflow:')], [1, false]);
    assert.match(await scene.ok('rollout', 'status', 'patch', '-o', 'wide'), /Workflow: +\S+noderollout/);
    assert.match(await scene.ok('rollout', 'list'), new RegExp(`patch +asg/${group.name} +Complete +2/2`));
    assert.match(
      await scene.ok('rollout', 'start', `asg/${group.name}`),
      /Nothing to do: .* has no outdated node.*--all/,
    );
    assert.match(await scene.ok('status'), /Nothing is terminating/);
  });

  it('a halt shows in status, why, the metrics and doctor, and the undo that it offers goes back', async () => {
    const group = await outdatedGroup(2);
    const rollout = await scene.rollOut(group, { pauseAfterCanary: true });
    await scene.rolloutWhere(rollout, ({ phase }) => phase === 'Paused');
    const [{ name: canary }] = (await scene.readRollout(rollout)).status.underWay;
    const last = group.old.find(({ name }) => name !== canary);
    await scene.patchNode(last, { metadata: { annotations: { 'mortise.sh/hold': '' } } });
    await scene.editRollout(rollout, { resumedAt: 'now' });
    await scene.rolloutWhere(rollout, ({ replaced }) => replaced === 1);

    // The image turns bad only after its canary has passed.
    const [fresh] = (await group.nodes()).filter((node) => node.rollout.role === 'new');
    await scene.patchNode(fresh, { metadata: { labels: { [CRASH_PODS_AFTER]: '0s' } } });
    const watched = await scene.cli(['rollout', 'status', rollout.name, '--watch']);
    assert.equal(watched.code, 1);
    assert.match(watched.stdout, /RolloutHalted \S+\n +Pod \S+ on i-\w+ has restarted/);

    assert.match(
      await scene.ok('status'),
      new RegExp(`noderollout/${rollout.name} +Mortise +Halted .* RolloutHalted`),
    );
    assert.match(
      await scene.metrics(),
      /mortise_rollouts\{phase="Halted"\} 1\n[^]*mortise_rollout_nodes\{rollout="[^"]+",state="replaced"\} 1/,
    );
    assert.equal(
      (await scene.json(['doctor'])).checks.find(({ name }) => name === 'Rollouts').status,
      'warning',
    );

    assert.equal((await scene.readyPods('web')).length, 2, 'the harmed pod is back on the old node');

    await scene.patchNode(last, { metadata: { annotations: { 'mortise.sh/hold': null } } });
    const { fix } = await scene.explained(`rollout/${rollout.name}`, 'RolloutHalted');
    const output = await scene.paste({ fix: `${fix} --wait` });
    assert.match(output, /is pointed from lt-\w+ version \$Latest back at lt-\w+ version 1/);
    assert.deepEqual(
      [scene.versionsOf(group), group.state.settings.LaunchTemplate.Version],
      [['1', '1'], '1'],
    );
    assert.deepEqual(
      (await rollouts()).map(({ status }) => status.phase),
      ['Aborted', 'Complete'],
    );
    assert.deepEqual(
      scene.awsCalls().filter(({ action }) => /(Create|Modify|Delete)LaunchTemplate/.test(action)),
      [],
    );
    await scene.assertAsFound(group, {});
  });

  it('pause keeps the old machine, why leads to the drain that holds it up, and abort puts it back', async () => {
    const group = await outdatedGroup(2);
    await scene.budget('web', 'web', { maxUnavailable: 0 });
    const rollout = await scene.rollOut(group);
    await scene.rolloutBlocker(rollout, 'BudgetUnsatisfiable');
    const canary = await scene.atStep(rollout, 'Draining');

    const [why] = (await scene.json(['why', rollout.name])).items;
    assert.deepEqual(
      [why.kind, why.awaited[0].name, why.awaited[0].blockers[0].kind],
      ['NodeRollout', canary.name, 'BudgetUnsatisfiable'],
    );
    assert.match((await scene.cli(['cancel', canary.name, '-y'])).stderr, /mortise rollout abort/);
    assert.match((await scene.cli(['uninstall', '-y'])).stderr, /has not ended, so nothing was changed/);
    assert.match(
      (await scene.cli(['rollout', 'start', `asg/${group.name}`, '-y'])).stderr,
      /has to end first/,
    );

    await scene.ok('rollout', 'pause', rollout.name);
    await scene.api.delete(scene.budgetPath('web'));
    await scene.rolloutWhere(rollout, ({ underWay }) => underWay[0].blockers[0]?.kind === 'RolloutPaused');
    assert.equal(await scene.stateOf(canary), 'running');

    assert.match(await scene.ok('rollout', 'abort', rollout.name, '--yes', '--wait'), /Phase: +Aborted/);
    await scene.assertAsFound(group, { launched: 1 });
    assert.deepEqual(scene.versionsOf(group), ['1', '1']);
    assert.match((await scene.cli(['rollout', 'resume', rollout.name])).stderr, /it has been aborted/);
  });

  it('start names what is wrong with its flags or its target, before anything changes', async () => {
    const cases = [
      [[], 2, /Give asg\/NAME, nodegroup\/NAME or nodepool\/NAME/],
      [['kafka'], 2, /"kafka" is not a target/],
      [['asg/a', '--max-surge=0'], 2, /--max-surge.*at least 1/],
      [['asg/a', '--soak=10'], 2, /--soak.*such as 90s/],
      [['asg/a', '--window=Mon-Fry 22:00-05:00'], 2, /--window.*"Fry" is not a day/],
      [['asg/a', '--name=A_b'], 2, /--name.*lower-case/],
      [['asg/absent'], 1, /no Auto Scaling group "absent" in us-west-2/],
      [['nodepool/absent'], 1, /no NodePool "absent"/],
      [['-l', 'no=such'], 1, /No Node matches no=such/],
    ];
    for (const [args, expectedCode, expected] of cases) {
      const { code, stderr } = await scene.cli(['rollout', 'start', ...args, '-y']);
      assert.match(stderr, expected);
      assert.equal(code, expectedCode, stderr);
    }
    assert.deepEqual(await rollouts(), []);
  });

  it('a manifest with a bad window is refused with its field, and one with two targets by the API server', async () => {
    const group = await scene.group(1);
    const { message } = await scene.rolloutBlocker(
      await scene.rollOut(group, { all: true, window: '22:00-05:00 CEST' }),
      'RolloutRefused',
    );
    assert.match(message, /spec\.window.*"CEST" is not a time zone/);
    assert.equal((await group.nodes())[0].rollout, undefined);
    await assert.rejects(scene.rollOut({ autoScalingGroup: 'a', nodePool: 'b' }), /exactly one of/);
  });
});

slowDescribe('mortise rollout on a cluster without the CRD', () => {
  const scene = useScene();
  afterEach(() => scene.sandbox.shell('kubectl delete crd --all'));

  it('start creates it, a running Mortise picks the rollout up, and uninstall removes both', async () => {
    await scene.startMortise(['run', NO_MINIMUM]);
    const node = await scene.node();
    assert.match(await scene.ok('rollout', 'list'), /There are no rollouts/);

    const output = await scene.ok('rollout', 'start', '-l', 'mortise.sh/managed', '-y', '--wait');
    assert.match(output, /In no group, so Mortise launches nothing/);
    assert.equal(await scene.stateOf(node), 'terminated');

    await scene.stopMortises();
    await scene.ok('uninstall', '-y');
    await until('the CRD is gone', async () => !(await scene.sandbox.shell('kubectl get crd -o name')));
  });
});
