import assert from 'node:assert/strict';
import { createHash } from 'node:crypto';
import { once } from 'node:events';
import { existsSync, mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { install } from '../../src/clients/programs/conda.js';

// Stands in for an installer: it notes its name and arguments, and makes the prefix.
const INSTALLER =
  '#!/bin/sh\necho "${0##*/} $*" >> "$XDG_CACHE_HOME/calls"\n/bin/mkdir -p "$4/bin"\nexit ${FAIL:-0}\n';
const toolset = { name: 'tools', packages: ['tool=1.2.3'] };

describe('installing programs', () => {
  let folder, options, server;
  const calls = () => readFileSync(join(folder, 'calls'), 'utf8').trimEnd().split('\n');
  const putOnPath = (name) => writeFileSync(join(folder, 'path', name), INSTALLER, { mode: 0o755 });

  beforeEach(async () => {
    folder = mkdtempSync(join(tmpdir(), 'mortise-test-'));
    mkdirSync(join(folder, 'path'));
    server = createServer((_request, response) => response.end(INSTALLER));
    await once(server.listen(0, '127.0.0.1'), 'listening');
    options = {
      report: () => {},
      platform: 'linux-x64',
      env: { XDG_CACHE_HOME: folder, PATH: join(folder, 'path') },
      micromamba: {
        url: `http://127.0.0.1:${server.address().port}/`,
        sha256: createHash('sha256').update(INSTALLER).digest('hex'),
      },
    };
  });
  afterEach(() => {
    server.close();
    rmSync(folder, { recursive: true });
  });

  for (const name of ['micromamba', 'mamba', 'conda']) {
    it(`uses ${name} with conda-forge alone, once`, async () => {
      putOnPath(name);
      const bin = await install(toolset, options);
      assert.equal(await install(toolset, options), bin);
      assert.deepEqual(calls(), [
        `${name} create --yes --prefix ${join(bin, '..')} --override-channels --channel conda-forge tool=1.2.3`,
      ]);
    });
  }

  it('installs once when asked twice at the same time', async () => {
    putOnPath('conda');
    await Promise.all([install(toolset, options), install(toolset, options)]);
    assert.equal(calls().length, 1);
  });

  it('does not take a failed install for a whole one', async () => {
    putOnPath('conda');
    await assert.rejects(
      install(toolset, { ...options, env: { ...options.env, FAIL: '1' } }),
      /could not install tool=1.2.3; see .*\.log/,
    );
    await install(toolset, options);
    assert.equal(calls().length, 2);
  });

  it('fetches micromamba where there is no installer', async () => {
    await install(toolset, options);
    assert.match(calls()[0], /^micromamba create/);
  });

  it('neither runs nor keeps a download with the wrong checksum', async () => {
    await assert.rejects(
      install(toolset, { ...options, micromamba: { ...options.micromamba, sha256: '0' } }),
      /wrong checksum/,
    );
    assert.ok(!existsSync(join(folder, 'calls')) && !existsSync(join(folder, 'mortise', 'micromamba')));
  });

  it('names an unsupported platform', async () => {
    await assert.rejects(
      install(toolset, { ...options, platform: 'darwin-arm64' }),
      /Linux on x86-64 only.*darwin-arm64/,
    );
  });
});
