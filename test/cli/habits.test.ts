// What people who use kubectl expect of any command.
import assert from 'node:assert/strict';
import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { parse, stringify } from 'yaml';
import { classManifest } from '../../sandbox/manifests.js';
import { install } from '../../src/clients/programs/conda.js';
import { NO_MINIMUM, until, useScene } from '../support/scene.js';
import { slowDescribe } from '../support/size.js';

const SHELLS = { name: 'shells', packages: ['zsh=5', 'fish=4'] };

slowDescribe("kubectl's habits", () => {
  const scene = useScene(['run', NO_MINIMUM, '--max-retiring=unlimited']);

  /** Its current context leads nowhere. */
  function kubeconfigWithTwoContexts() {
    const config = JSON.parse(readFileSync(scene.sandbox.controlPlane.kubeconfig(), 'utf8'));
    config.clusters.push({ name: 'closed', cluster: { server: 'https://127.0.0.1:1' } });
    config.contexts.push({ name: 'closed $(false)', context: { cluster: 'closed', user: 'admin' } });
    const file = join(scene.sandbox.folder, 'two-contexts');
    writeFileSync(file, stringify({ ...config, 'current-context': 'closed $(false)' }));
    return file;
  }

  it('takes --kubeconfig and --context on either side of the command, and repeats them in its fixes', async () => {
    const node = await scene.node();
    await scene.guardedPod(node, 'app');
    const file = kubeconfigWithTwoContexts();

    const { items } = await scene.json(['--kubeconfig', file, 'why', node.name, '--context=sandbox']);
    assert.match(
      items[0].blockers[0].fix,
      RegExp(`^(kubectl|mortise) --kubeconfig ${file} --context sandbox `),
    );
    assert.match(
      (await scene.cli(['status', '--kubeconfig', file])).stderr,
      /Cannot reach Kubernetes at https:\/\/127.0.0.1:1/,
    );
    const typo = await scene.cli(['status', '--context', 'sandbx']);
    assert.deepEqual([typo.code, /sandbx.*sandbox/.test(typo.stderr)], [1, true], typo.stderr);
    assert.equal((await scene.cli(['retire', node.name, '--yes', '--context', ''])).code, 2);
  });

  it('knows a node by a short name, its instance or its address, and refuses a name that fits two', async () => {
    const [one, , twin] = await scene.sandbox.fleet.add([
      'ip-10-0-0-1.ec2.internal',
      'ip-10-0-0-12.ec2.internal',
      'twin.a',
      'twin.b',
    ]);
    await scene.api.patch(`/api/v1/nodes/${one.name}/status`, 'merge', {
      status: { addresses: [{ type: 'InternalIP', address: '10.0.0.1' }] },
    });

    for (const name of ['ip-10-0-0-1', one.instanceId, '10.0.0.1'])
      assert.deepEqual(
        (await scene.json(['why', name])).items.map((item) => item.name),
        [one.name],
      );
    assert.equal((await scene.json(['why', one.name, twin.name])).items.length, 2);
    assert.match((await scene.cli(['hold', one.name, 'twin'])).stderr, /could mean twin.a(,| and) twin.b/);
    assert.equal((await scene.read(one)).hold, undefined);
  });

  it('changes nothing in a dry run, and says which cluster and nodes it would have', async () => {
    const nodes = await scene.nodes(2);
    await scene.annotate(nodes[0], { 'mortise.sh/hold': 'a', 'mortise.sh/deadline': '2040-01-01T00:00:00Z' });
    const proxy = await scene.apiProxy();

    for (const command of ['retire', 'hold', 'force', 'resume', 'cancel', 'release']) {
      const { code, stdout, stderr } = await scene.cli(
        [command, '-l', 'mortise.sh/managed', '--dry-run=client', '-o', 'json'],
        { KUBECONFIG: proxy.kubeconfig },
      );
      assert.equal(code, 0, stderr);
      const { action, dryRun, cluster, items } = JSON.parse(stdout);
      assert.deepEqual([action, dryRun, cluster, items[0].name], [command, true, 'sandbox', nodes[0].name]);
      assert.match(stderr, /Cluster: sandbox at http:/);
    }
    assert.deepEqual(
      proxy.requests.filter(({ method, path }) => method !== 'GET' && !path.includes('selfsubjectreviews')),
      [],
    );
  });

  it('waits until the nodes have gone, and exits with 1 if one is still there at the timeout', async () => {
    const [free, stuck] = await scene.nodes(2);
    await scene.guardedPod(stuck, 'app');

    const done = await scene.cli(['retire', free.name, '--yes', '--wait', '-o', 'yaml']);
    assert.deepEqual(
      [done.code, parse(done.stdout).items[0].outcome, await scene.stateOf(free)],
      [0, 'Gone', 'terminated'],
    );
    const late = await scene.cli(['retire', stuck.name, '--yes', '--wait', '--timeout=2s']);
    assert.deepEqual([late.code, /timed out/.test(late.stdout)], [1, true], late.stdout);
    assert.match(await scene.ok('status', '-o', 'wide'), RegExp(`INSTANCE +MESSAGE\n.*${stuck.instanceId}`));
    assert.equal((await scene.cli(['retire', stuck.name, '--timeout=2s'])).code, 2);
  });

  it('ends a wait with 1 when someone cancels the retirement', async () => {
    const node = await scene.node();
    await scene.guardedPod(node, 'app');
    const waiting = scene.cli(['retire', node.name, '--yes', '--wait']);
    await scene.blockedBy(node, 'BudgetUnsatisfiable');
    await scene.ok('cancel', node.name);
    const { code, stdout } = await waiting;
    assert.deepEqual([code, /so it stays/.test(stdout)], [1, true], stdout);
  });

  it("checks a folder's manifests, and those of its subfolders with -R", async () => {
    const folder = join(scene.sandbox.folder, 'manifests');
    mkdirSync(join(folder, 'nested'), { recursive: true });
    writeFileSync(join(folder, 'good.yaml'), stringify(classManifest('good')));
    writeFileSync(join(folder, 'README.md'), '# Not: a: manifest');
    writeFileSync(
      join(folder, 'nested', 'bad.yml'),
      stringify(classManifest('bad', { amiSelectorTerms: [] })),
    );

    await scene.ok('check', '-f', folder);
    const { code, stdout, stderr } = await scene.cli(['check', '-R', '-f', folder]);
    assert.deepEqual([code, /bad\.yml/.test(stdout + stderr)], [1, true]);
  });

  it('is a kubectl plugin', async () => {
    assert.match(
      await scene.sandbox.shell('kubectl mortise status --context sandbox'),
      /Nothing is terminating/,
    );
  });

  /** Completion offers nothing if it has no answer in 2 s, and a user then presses Tab again. */
  const offered = (line, pressTab) => until(`"${line}" is completed`, async () => (await pressTab()).trim());

  it('completes commands, flags, choices, nodes and contexts', async () => {
    const node = await scene.node();
    for (const [line, word] of Object.entries({
      pref: 'preflight',
      'preflight --no-r': '--no-replacement',
      'preflight -o m': 'markdown',
      [`why ${scene.namespace}-n`]: node.name,
      [`--kubeconfig ${kubeconfigWithTwoContexts()} why --context s`]: 'sandbox',
    }))
      assert.equal(await offered(line, () => scene.ok('__complete', ...line.split(' '))), word);
  });

  it('completes a first word, a flag and the end of a long line in bash, zsh and fish', async () => {
    const bin = await install(SHELLS, { report: console.error });
    // zsh completes only on a terminal, so its function is called as its line editor would call it.
    const shells = {
      bash: {
        command: 'bash',
        load: 'source <(mortise completion bash)',
        tab: (line) =>
          `COMP_WORDS=(${line}); COMP_CWORD=$((\${#COMP_WORDS[@]} - 1)); _mortise; printf '%s\\n' "\${COMPREPLY[@]}"`,
      },
      zsh: {
        command: `${bin}/zsh -f`,
        load: 'compdef() { :; }; compadd() { shift; print -rl -- $@; }; source <(mortise completion zsh)',
        tab: (line) => `words=(${line}); CURRENT=$#words; _mortise`,
      },
      fish: {
        command: `${bin}/fish --no-config`,
        load: 'mortise completion fish | source',
        tab: (line) => `complete -C '${line}'`,
      },
    };
    const EXPECTED = {
      'mortise pref': 'preflight',
      'mortise preflight --no-r': '--no-replacement',
      [`mortise --kubeconfig ${kubeconfigWithTwoContexts()} why --context s`]: 'sandbox',
    };
    const complete = ({ command, load, tab }, lines) =>
      scene.sandbox.shell(command, [load, ...lines.map(tab)].join('\n'));
    for (const [name, shell] of Object.entries(shells))
      await until(
        `${name} completes each line`,
        async () => {
          const words = (await complete(shell, Object.keys(EXPECTED))).trim().split('\n');
          assert.deepEqual(words, Object.values(EXPECTED));
          return true;
        },
        { timeoutMs: 120_000 },
      );

    const odd = `mortise --kubeconfig ${kubeconfigWithTwoContexts()} --context c`;
    assert.equal(await offered(odd, () => complete(shells.bash, [odd])), String.raw`closed\ \$\(false\)`);
  });
});
