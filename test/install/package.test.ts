import assert from 'node:assert/strict';
import { exec } from 'node:child_process';
import { cpSync, existsSync, mkdirSync, readFileSync, symlinkSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { promisify } from 'node:util';
import { followDockerfile } from '../../lab/dockerfile.js';
import { isolated } from '../../sandbox/aws/shared/environment.js';
import { install } from '../../src/clients/programs/conda.js';
import { expectOk, Program } from '../../src/clients/programs/program.js';
import { freePort } from '../../src/workers/ports.js';
import { NO_MINIMUM, useScene } from '../support/scene.js';
import { slowDescribe } from '../support/size.js';

const OLDEST = '20.19';
const LTS = /FROM node:(\d+)/.exec(readFileSync('Dockerfile', 'utf8'))[1];
const MAX_IMAGE_MODULES_MB = 200;

const readJson = (file) => JSON.parse(readFileSync(file, 'utf8'));

slowDescribe('installed outside the checkout @e2e', function () {
  this.timeout(1_500_000);
  const scene = useScene();
  const inFolder = (name) => join(scene.sandbox.folder, scene.namespace, name);

  async function assertTerminates(command, PATH) {
    const port = await freePort();
    const mortise = new Program({
      command,
      args: ['run', NO_MINIMUM, '--metrics-port=0', `--health-port=${port}`],
      env: isolated({ ...scene.sandbox.variables, PATH }),
      logFile: inFolder('mortise.log'),
    });
    try {
      await mortise.ready(() => expectOk(`http://127.0.0.1:${port}/readyz`));
      const node = await scene.node();
      await scene.pod(node, 'app');
      await scene.delete(node);
      await scene.terminated(node);
    } finally {
      await mortise.kill();
    }
  }

  /** With the user's own npm settings, and that version of Node first on PATH. */
  async function shellOn(version) {
    const bin = await install({ name: 'nodejs', packages: [`nodejs=${version}`] }, { report: console.error });
    const PATH = `${bin}:${process.env.PATH}`;
    const inherited = Object.entries(process.env).filter(
      ([name]) => !/^npm_(package|lifecycle|config_(local_)?prefix)/.test(name),
    );
    const env = {
      ...Object.fromEntries(inherited),
      PATH,
      npm_config_audit: 'false',
      npm_config_prefer_offline: 'true',
    };
    const shell = async (command, cwd) =>
      (await promisify(exec)(command, { cwd, env, maxBuffer: 2 ** 24 })).stdout;
    assert.match(await shell('node --version'), RegExp(`^v${version}\\.`));
    return { shell, PATH };
  }

  /** A repository of the files as they are now. Packing builds, which must not happen under the other tests. */
  async function snapshot(shell) {
    const source = inFolder('source');
    const files = (await shell('git ls-files --cached --others --exclude-standard')).trim().split('\n');
    for (const file of files.filter((path) => existsSync(path))) cpSync(file, join(source, file));
    await shell(
      'git init -q && git add -A && git -c user.name=test -c user.email=test@example.com commit -qm test',
      source,
    );
    return source;
  }

  // Each builds and installs from scratch, which takes minutes.
  it(`works from npm pack, on Node ${OLDEST}, and tells the story of a rollout`, async () => {
    const node = await shellOn(OLDEST);
    const source = await snapshot(node.shell);
    symlinkSync(resolve('node_modules'), join(source, 'node_modules'));
    await node.shell(
      `npm pack && npm install --global --prefix ${inFolder('prefix')} ./mortise-*.tgz`,
      source,
    );
    assert.ok(existsSync(inFolder('prefix/lib/node_modules/mortise/deploy/chart/values.schema.json')));
    assert.match(
      await node.shell('bin/mortise demo rollout', inFolder('prefix')),
      /deprecated.*Every check held/s,
    );
  });

  it(`works from a git URL, on Node ${LTS}, and tells the story of a patch`, async () => {
    const node = await shellOn(LTS);
    const source = await snapshot(node.shell);
    mkdirSync(inFolder('prefix'));
    await node.shell(`npm init --yes && npm install git+file://${source}`, inFolder('prefix'));
    assert.match(
      await node.shell('node_modules/.bin/mortise demo patch', inFolder('prefix')),
      /first canary has no db pod.*CrashLoopBackOff.*never had fewer than 1 of its 2.*Every check held/s,
    );
  });

  it("works from the Dockerfile's steps, run in scratch folders, with only what it needs", async () => {
    const { shell, PATH } = await shellOn(LTS);
    await followDockerfile(inFolder(''), shell);

    const { dependencies } = readJson('package.json');
    const isKept = (name) => existsSync(inFolder(`base/node_modules/${name}`));
    // Temporal's envconfig needs smol-toml for itself.
    assert.deepEqual(
      Object.keys(dependencies).filter(isKept),
      Object.keys(dependencies).filter((name) => name.startsWith('@temporalio/') || name === 'smol-toml'),
    );
    assert.ok(!isKept('mocha'));
    const locked = readJson('package-lock.json').packages;
    const { packages } = readJson(inFolder('base/node_modules/.package-lock.json'));
    for (const [path, { version }] of Object.entries(packages))
      assert.equal(version, locked[path]?.version, `${path} is as the lockfile has it`);
    const megabytes = parseInt(await shell('du -sm node_modules', inFolder('base')));
    assert.ok(megabytes < MAX_IMAGE_MODULES_MB, `node_modules takes ${megabytes} MB`);
    await assertTerminates(inFolder('base/dist/cli/main.js'), PATH);
  });
});
