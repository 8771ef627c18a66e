// Finds and erases whatever carries Mortise's name.
import * as z from 'zod';
import type { Identity } from '../../domain/kubernetes/objects.js';
import type { KubeApi } from './api.js';
import { deleteObject, listCustom } from './custom.js';
import { NODE_CLAIMS } from './node-claims.js';
import { NODE_CLASSES } from './node-classes.js';
import { NODE_POOLS } from './node-pools.js';
import { NODES } from './nodes.js';
import { metadata } from './schemas.js';

const objectSchema = z.object({ metadata });

export interface Marked extends Identity {
  path: string;
  labels: string[];
  annotations: string[];
}

function ours(marks: Record<string, string>): string[] {
  return Object.keys(marks).filter((key) => key.startsWith('mortise.sh/'));
}

export async function listMarked(api: KubeApi): Promise<Marked[]> {
  const lists = [NODES, NODE_CLAIMS, NODE_POOLS, NODE_CLASSES].map(({ path }) => {
    const parse = (raw: unknown): Marked => {
      const { name, uid, labels, annotations } = objectSchema.parse(raw).metadata;
      return { path, name, uid, labels: ours(labels), annotations: ours(annotations) };
    };
    return listCustom(api, { path, parse });
  });
  return (await Promise.all(lists))
    .flat()
    .filter(({ labels, annotations }) => labels.length + annotations.length > 0);
}

export async function eraseMarks(
  api: KubeApi,
  { path, name, uid, labels, annotations }: Marked,
): Promise<void> {
  const erased = (keys: string[]): object => Object.fromEntries(keys.map((key) => [key, null]));
  await api.patch(`${path}/${name}`, 'merge', {
    metadata: { uid, labels: erased(labels), annotations: erased(annotations) },
  });
}

export async function eraseEvents(api: KubeApi): Promise<void> {
  const query = { fieldSelector: 'source=mortise' };
  const { items } = await api.list('/api/v1/events', (raw) => objectSchema.parse(raw).metadata, { query });
  await Promise.all(
    items.map((event) => deleteObject(api, { path: `/api/v1/namespaces/${event.namespace}/events` }, event)),
  );
}
