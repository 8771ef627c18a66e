import assert from 'node:assert/strict';
import { join } from 'node:path';
import { isolated } from '../../sandbox/aws/shared/environment.js';
import { NODE_ROLLOUTS } from '../../src/clients/kubernetes/rollouts.js';
import { Program } from '../../src/clients/programs/program.js';
import { selftestNames } from '../../src/domain/selftest/workload.js';
import { MORTISE_BIN } from '../../src/workers/paths.js';
import { useRolloutScene } from '../support/rollout-scene.js';
import { NO_MINIMUM, until } from '../support/scene.js';
import { slowDescribe } from '../support/size.js';

slowDescribe('mortise selftest', () => {
  const scene = useRolloutScene(['run', NO_MINIMUM]);
  const selftest = ({ name }, ...flags) => scene.cli(['selftest', `asg/${name}`, '--soak=0s', ...flags]);
  const writes = () => scene.awsCalls().filter(({ action }) => !/:(Describe|Get|List)/.test(action));
  const leftovers = async () => [
    ...(await scene.api.get(NODE_ROLLOUTS.path)).items,
    ...(await scene.api.get('/apis/apps/v1/deployments', { query: { labelSelector: 'mortise.sh/selftest' } }))
      .items,
  ];

  it('rolls the group, sees a halt, and leaves nothing', async () => {
    const [group, other] = [await scene.group(2), await scene.group(1)];
    const { code, stdout, stderr } = await selftest(group, '--yes');
    assert.equal(code, 0, stdout + stderr);
    assert.match(
      stdout,
      /launches 3 instances[^]*ok +A rollout halted[^]*Which zone wins a tie\? \d of 2[^]*11 passed, 0 failed/,
    );
    assert.doesNotMatch(stdout, /123456789012/);
    await scene.assertAsFound(group, {});
    await scene.assertAsFound(other, { launched: 0 });
    assert.deepEqual(await leftovers(), []);
  });

  it("refuses a group with anybody's workload, and changes nothing unless it is told to", async () => {
    const group = await scene.group(1);
    assert.match((await selftest(group)).stderr, /Nothing was changed/);
    assert.match((await selftest({ name: 'none' }, '--yes')).stderr, /no Auto Scaling group "none"/);
    await scene.app(group);
    const { code, stderr } = await selftest(group, '--yes');
    assert.deepEqual([code, writes(), await leftovers()], [1, [], []]);
    assert.match(stderr, /runs t\d+\/web-/);
  });

  it("fails at once on a permission that the worker's role lacks", async () => {
    const group = await scene.group(1);
    scene.aws.faults.inject({ action: 'autoscaling:EnterStandby', effect: 'deny' });
    const { code, stdout } = await selftest(group, '--yes', '--timeout=2m');
    assert.equal(code, 1);
    assert.match(stdout, /FAILED .*autoscaling:EnterStandby/);
    await scene.assertAsFound(group, { launched: 0 });
  });

  for (const signal of ['SIGINT', 'SIGKILL'])
    it(`puts the group back after ${signal}`, async () => {
      const group = await scene.group(1);
      const command = new Program({
        command: process.execPath,
        args: [MORTISE_BIN, 'selftest', `asg/${group.name}`, '--soak=1h', '--yes'],
        env: isolated(scene.sandbox.variables),
        logFile: join(scene.sandbox.folder, 'selftest.log'),
      });
      await until('its rollout exists', () => scene.readRollout({ name: selftestNames(group.name).good }));
      await scene.rolloutWhere({ name: selftestNames(group.name).good }, ({ phase }) => phase === 'Soaking');
      process.kill(command.pid, signal);
      await command.exited;
      if (signal === 'SIGKILL') {
        assert.match((await selftest(group, '--yes')).stderr, /--clean-up removes/);
        assert.equal((await selftest(group, '--clean-up', '--yes')).code, 0);
      }
      assert.deepEqual(await leftovers(), []);
      await scene.assertAsFound(group, { launched: 1 });
    });
});
