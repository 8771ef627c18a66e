// The record of each group's and pool's repairs, in Mortise's ConfigMap. It is there because it has to outlive their Nodes.
import * as z from 'zod';
import type { RolloutRef } from '../../domain/kubernetes/objects.js';
import { hashOf } from '../../domain/primitives/hash.js';
import { parseJson } from '../../domain/primitives/json.js';
import {
  formatRecord,
  replacementSetOf,
  type RolloutRecord,
  rolloutRecord,
} from '../../domain/replacement/record.js';
import type { ReplacementSet } from '../../domain/replacement/replacement.js';
import type { KubeApi } from './api.js';
import { ifUnchanged } from './errors.js';
import { CONFIG_MAP_PATH, type OwnConfigMap, parseOwnConfigMap } from './installation.js';
import type { Versioned } from './karpenter.js';

const KEY_PREFIX = 'repair-';

const repairSchema = rolloutRecord.extend({ name: z.string() });

/** `name` is `asg/NAME` or `nodepool/NAME`. The UID is also its key, which may hold fewer characters than a group's name. */
export function repairRef(name: string): RolloutRef {
  return { kind: 'Repair', name, uid: KEY_PREFIX + hashOf(name) };
}

export function repairsIn({ resourceVersion, data }: OwnConfigMap): ReplacementSet[] {
  return Object.entries(data).flatMap(([key, json]) => {
    const record = key.startsWith(KEY_PREFIX) ? repairSchema.safeParse(parseJson(json)).data : undefined;
    return record ? replacementSetOf(repairRef(record.name), resourceVersion, record) : [];
  });
}

/** With no record it erases the repair. Resolves to undefined if the ConfigMap has changed since that version. */
export function writeRepair(
  api: KubeApi,
  { name, uid, resourceVersion }: Versioned,
  record: RolloutRecord | undefined,
  signal?: AbortSignal,
): Promise<OwnConfigMap | undefined> {
  const json = record ? JSON.stringify({ name, ...(parseJson(formatRecord(record)) as object) }) : null;
  const patch = { metadata: { resourceVersion }, data: { [uid]: json } };
  return ifUnchanged(api.patch(CONFIG_MAP_PATH, 'merge', patch, { signal }).then(parseOwnConfigMap));
}
