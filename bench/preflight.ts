// `mortise preflight` on a large cluster, against listing its pods with kubectl.
import pLimit from 'p-limit';
import { nodeManifest } from '../sandbox/manifests.js';
import { MORTISE_BIN } from '../src/workers/paths.js';
import { addPods, timeCommand, ZONE } from './large-cluster.js';

/** Adds nodes in blocks of 100. */
async function grow(arena, from, to) {
  for (let block = from / 100; block < to / 100; block++) {
    const names = Array.from({ length: 100 }, (_, index) => `node-${100 * block + index}`);
    await pLimit(8).map(names, (name, index) =>
      arena.sandbox.create(nodeManifest(name, undefined, { [ZONE]: 'abc'[index % 3] })),
    );
    await addPods(arena, `team-${block}`, names);
  }
}

export async function preflight(arena) {
  const mortise = (...args) =>
    timeCommand(arena, process.execPath, [MORTISE_BIN, 'preflight', '-o', 'json', ...args]);
  await grow(arena, 0, 100);
  const small = await mortise();
  await grow(arena, 100, 1000);
  const kubectl = await timeCommand(arena, arena.sandbox.kubectl, ['get', 'pods', '-A', '-o', 'json']);
  const large = await mortise();
  return [
    { work: 'preflight on 3,000 pods, s', mortise: small.seconds },
    {
      work: 'preflight on 30,000 pods, against kubectl, s',
      mortise: large.seconds,
      script: kubectl.seconds,
      limit: 2 * kubectl.seconds,
    },
    { work: 'preflight on 30,000 pods, against 3,000', mortise: large.seconds / small.seconds, limit: 12 },
    {
      work: 'preflight on 30,000 pods: peak, MB',
      mortise: large.megabytes,
      script: kubectl.megabytes,
      limit: 600,
    },
  ];
}
