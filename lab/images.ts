// The container images that every guest has. There is no registry to pull from, so they are packed here.
import { execFileSync, execSync } from 'node:child_process';
import { createHash } from 'node:crypto';
import { cpSync, mkdirSync, readFileSync, renameSync, symlinkSync, writeFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import { install } from '../src/clients/programs/conda.js';
import { TEMPORAL_TOOLSET } from '../src/workers/dev-server.js';
import { followDockerfile } from './dockerfile.js';
import { HOST, REGISTRY_PORT } from './network.js';

export const REGISTRY = `${HOST}:${REGISTRY_PORT}`;

/** All have BusyBox, dnsmasq and Node. A bad image of a node lacks `app`, and cannot pull it. */
export const IMAGES = {
  tools: `${REGISTRY}/tools:1`,
  app: `${REGISTRY}/app:1`,
  pause: `${REGISTRY}/pause:1`,
  mortise: `${REGISTRY}/mortise:1`,
};

const PATH = 'PATH=/usr/local/bin:/usr/sbin:/busybox';

/** Fills `root` with what the Dockerfile adds to its base image, and with the two programs that it expects there. */
export async function buildMortise(root: string, scratch: string): Promise<void> {
  const app = await followDockerfile(scratch, (command, cwd) => execSync(command, { cwd, stdio: 'ignore' }));
  for (const folder of ['usr/local/bin', 'usr/bin', 'bin'])
    mkdirSync(join(root, folder), { recursive: true });
  renameSync(app, join(root, 'app'));
  const bin = await install(TEMPORAL_TOOLSET, { report: console.error });
  cpSync(join(bin, 'temporal'), join(root, 'usr/local/bin/temporal'));
  symlinkSync('/app/dist/cli/main.js', join(root, 'usr/local/bin/mortise'));
  for (const path of ['usr/bin/env', 'bin/sh']) symlinkSync('/bin/busybox', join(root, path));
}

/** Packs the images in the format of `docker save`. `ofMortise` is a second layer for that one, and `scratch` a new folder. */
export function packImages(root: string, ofMortise: string, scratch: string, archive: string): void {
  mkdirSync(scratch);
  const layers = [root, ofMortise].map((folder) => {
    const file = `${basename(folder)}.tar`;
    execFileSync('tar', ['-C', folder, '--numeric-owner', '-cf', join(scratch, file), '.']);
    return {
      file,
      id: `sha256:${createHash('sha256')
        .update(readFileSync(join(scratch, file)))
        .digest('hex')}`,
    };
  });
  const variables = /^ENV (.*)/m.exec(readFileSync('Dockerfile', 'utf8'))?.[1]?.split(' ') ?? [];
  const configs: Record<string, object> = {
    pause: { Cmd: ['sleep', '1000000'] },
    mortise: { Entrypoint: ['mortise'], Env: [PATH, ...variables], WorkingDir: '/app' },
  };
  const manifest = Object.entries(IMAGES).map(([name, tag]) => {
    const own = layers.slice(0, name === 'mortise' ? 2 : 1);
    const image = {
      architecture: 'amd64',
      os: 'linux',
      // The kubelet knows an image by the hash of this, so each has a label of its own.
      config: { Env: [PATH], Labels: { name }, ...(configs[name] ?? { Cmd: ['sh'] }) },
      rootfs: { type: 'layers', diff_ids: own.map(({ id }) => id) },
    };
    writeFileSync(join(scratch, `${name}.json`), JSON.stringify(image));
    return { Config: `${name}.json`, RepoTags: [tag], Layers: own.map(({ file }) => file) };
  });
  writeFileSync(join(scratch, 'manifest.json'), JSON.stringify(manifest));
  execFileSync('tar', ['-C', scratch, '-cf', archive, '.']);
}
