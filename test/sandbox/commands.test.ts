import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { mkdtempSync, readdirSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { isolated } from '../../sandbox/aws/shared/environment.js';
import { listeningAddresses, processesUsing, startCli } from '../support/cli.js';
import { until, useScene } from '../support/scene.js';
import { slowDescribe } from '../support/size.js';

slowDescribe('the demo and the sandbox command', () => {
  // The shared sandbox plays the user's own cluster and account here.
  const scene = useScene();
  let TMPDIR;
  beforeEach(() => (TMPDIR = mkdtempSync(join(tmpdir(), 'mortise-test-'))));
  afterEach(() => rmSync(TMPDIR, { recursive: true }));

  const start = (...args) => startCli(args, { ...scene.sandbox.variables, TMPDIR });
  const untilNothingRuns = () => until('no process is left', () => processesUsing(TMPDIR).length === 0);

  it("tells the whole story, exits 0, and touches nothing of the user's", async () => {
    const [own] = await scene.unclaimedNodes(1);
    const { code, stdout, stderr } = await start('demo').result;
    assert.equal(code, 0, stdout + stderr);
    assert.match(
      stdout,
      /PDB shop\/checkout.*Temporal UI: http.*SIGKILL.*the instance is terminated.*Every check held/s,
    );
    assert.deepEqual(
      [scene.awsCalls(), (await scene.read(own)).finalizers, readdirSync(TMPDIR)],
      [[], [], []],
    );
    await untilNothingRuns();
  });

  // The stories of a rollout and of a patch are told by the installed packages, in `install/package.test.ts`.
  it('tells the story of a policy', async () => {
    const { code, stdout, stderr } = await start('demo', 'fresh').result;
    assert.equal(code, 0, stdout + stderr);
    assert.match(stdout, /that halts.*waits for approval.*resume +admin +CHG-42.*Every check held/s);
    await untilNothingRuns();
  });

  it('prints exports that work, listens on loopback only, and cleans up on Ctrl-C', async () => {
    const { child, output, result } = start('sandbox');
    const isReady = () => output.stdout.includes('Ctrl-C') || assert.fail(output.stderr);
    await until('it is ready', isReady, { timeoutMs: 180_000 });
    const env = isolated({ AWS_PROFILE: 'production', HOME: TMPDIR });
    const run = (line) =>
      execFileSync(
        'sh',
        [
          '-c',
          `${output.stdout}
${line}`,
        ],
        { env, encoding: 'utf8', stdio: 'pipe' },
      );
    const seen = run(`kubectl get nodes -l '!group' -o name; mortise --version; echo "[$AWS_PROFILE]"`);
    assert.match(seen, /^node\/node-1\nnode\/node-2\nnode\/node-3\n[\d.]+\n\[\]\n$/);
    // The tutorial relies on these two.
    assert.match(
      run('mortise rollout start asg/workers --dry-run'),
      /2 nodes of asg\/workers.*Nothing blocks/s,
    );
    assert.match(
      run('mortise teardown --cluster-gone --cluster-name old --dry-run'),
      /instance\/.*network-interface\/.*launch-template\/.*instance-profile\//s,
    );
    const addresses = processesUsing(TMPDIR).flatMap(({ pid }) => listeningAddresses(pid));
    assert.deepEqual([...new Set(addresses)], ['0100007F']);

    child.kill('SIGINT');
    assert.equal((await result).code, 0);
    assert.deepEqual(
      readdirSync(TMPDIR).filter((name) => name.startsWith('mortise')),
      [],
    );
    await untilNothingRuns();
  });

  for (const signal of ['SIGINT', 'SIGKILL']) {
    it(`leaves no process after ${signal} in the middle of starting`, async () => {
      const { child, result } = start('demo');
      await until('servers are starting', () =>
        processesUsing(TMPDIR).some(({ command }) => command.includes('kube-apiserver')),
      );
      child.kill(signal);
      assert.notEqual((await result).code, 0);
      await untilNothingRuns();
    });
  }
});
