// The container images that every guest has. There is no registry to pull from, so they are packed here.
import { execFileSync } from 'node:child_process';
import { createHash } from 'node:crypto';
import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { HOST, REGISTRY_PORT } from './network.js';

export const REGISTRY = `${HOST}:${REGISTRY_PORT}`;

/** All have BusyBox, dnsmasq and Node. A bad image of a node lacks `app`, and cannot pull it. */
export const IMAGES = {
  tools: `${REGISTRY}/tools:1`,
  app: `${REGISTRY}/app:1`,
  pause: `${REGISTRY}/pause:1`,
};

/** Packs `root` as the one layer of each image, in the format of `docker save`. `scratch` is a new folder. */
export function packImages(root: string, scratch: string, archive: string): void {
  mkdirSync(scratch);
  execFileSync('tar', ['-C', root, '--numeric-owner', '-cf', join(scratch, 'layer.tar'), '.']);
  const digest = createHash('sha256')
    .update(readFileSync(join(scratch, 'layer.tar')))
    .digest('hex');
  const manifest = Object.entries(IMAGES).map(([name, tag]) => {
    const image = {
      architecture: 'amd64',
      os: 'linux',
      config: {
        Env: ['PATH=/usr/local/bin:/usr/sbin:/busybox'],
        // The kubelet knows an image by the hash of this, so each has to differ.
        Labels: { name },
        Cmd: name === 'pause' ? ['sleep', '1000000'] : ['sh'],
      },
      rootfs: { type: 'layers', diff_ids: [`sha256:${digest}`] },
    };
    writeFileSync(join(scratch, `${name}.json`), JSON.stringify(image));
    return { Config: `${name}.json`, RepoTags: [tag], Layers: ['layer.tar'] };
  });
  writeFileSync(join(scratch, 'manifest.json'), JSON.stringify(manifest));
  execFileSync('tar', ['-C', scratch, '-cf', archive, '.']);
}
