import assert from 'node:assert/strict';
import { Lab, PATIENCE, PROBE_NAMESPACE } from '../../lab/lab.js';
import { until } from '../../sandbox/until.js';

const { LAB_DISK } = process.env;

(LAB_DISK ? describe : describe.skip)('a rollout of real nodes', () => {
  let lab, group, url;
  before(async () => {
    lab = await Lab.start(LAB_DISK);
    await lab.startMortise();
    group = await lab.addGroup('workers', 1);
    [url] = await lab.deploy(group, [{ name: 'web', replicas: 1 }]);
  });
  after(() => lab?.stop());

  const podNames = async () => (await lab.podsIn('workers')).map(({ name }) => name);
  const nodeNames = async () => (await group.nodes()).map(({ name }) => name);

  /** Resolves to the status of a rollout that has ended, once the service answers and no probe is left. */
  async function rollOut(fault = undefined) {
    const name = fault ?? 'good';
    await lab.publish(group, fault);
    const command = `mortise rollout start asg/workers --name=${name} --soak=30s --health-timeout=5m --yes --wait -o json`;
    const { rollout } = JSON.parse(await lab.sandbox.shell(command).catch(({ stdout }) => stdout));
    const seconds = ((rollout.halt?.atMs ?? rollout.endedAtMs) - rollout.createdAtMs) / 1000;
    console.error(`${rollout.phase} after ${Math.round(seconds)} s. ${rollout.halt?.message ?? ''}`);
    await until('the service answers', async () => (await fetch(url)).ok, PATIENCE);
    assert.deepEqual(await lab.podsIn(PROBE_NAMESPACE), []);
    await lab.sandbox.shell(`kubectl delete noderollout ${name}`);
    return { ...rollout, seconds };
  }

  it('completes with a good image, whose network it has checked', async () => {
    const before = await nodeNames();
    const { phase, networkNotChecked } = await rollOut();
    assert.deepEqual([phase, networkNotChecked], ['Complete', undefined]);
    assert.notDeepEqual(await nodeNames(), before);
  });

  for (const [fault, cause] of Object.entries({
    'no-kube-proxy': /cannot reach the Service at 10\.100\.0\.1/,
    'no-routes': /cannot reach a DNS pod at 10\.244\./,
    'no-cni': /cni plugin not initialized/,
    'broken-cni': /failed to find plugin \\"bridge-v2\\"/,
  }))
    it(`halts with no pod evicted, and quotes the cause: ${fault}`, async () => {
      const before = [await podNames(), await nodeNames()];
      const { halt, seconds } = await rollOut(fault);
      assert.match(halt.message, cause);
      assert.deepEqual([await podNames(), await nodeNames()], before);
      assert.ok(seconds < 300, 'it waited out a timeout');
    });

  for (const [fault, cause] of Object.entries({
    'few-files': /exit code 78: "too few file descriptors: 1024"/,
    'no-pull': /403 Forbidden/,
  }))
    it(`puts the pod back on the old node, and quotes the cause: ${fault}`, async () => {
      const before = await nodeNames();
      const { halt, seconds } = await rollOut(fault);
      assert.match(halt.message, cause);
      assert.deepEqual(
        (await lab.podsIn('workers')).map(({ nodeName, ready }) => [nodeName, ready]),
        [[...before, true]],
      );
      assert.deepEqual(await nodeNames(), before);
      // A crash may pass once a dependency is up, so a crash loop is meant to be given five minutes.
      assert.equal(seconds < 300, fault === 'no-pull', `it halted after ${seconds} s`);
    });

  it('passes `mortise selftest`, whose own pods then crash for real', async function () {
    this.timeout(30 * 60_000);
    await lab.addGroup('aside', 1);
    const output = await lab.sandbox.shell('mortise selftest asg/aside --soak=10s --yes');
    console.error(output);
    assert.match(output, /\d+ passed, 0 failed/);
  });
});
