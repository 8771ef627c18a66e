// Reads and writes that are alike for all of Karpenter's kinds.
import { apiVersionOf, type Kind } from '../../domain/api/kinds.js';
import type { Identity } from '../../domain/kubernetes/objects.js';
import type { KubeApi, Query } from './api.js';
import { hasStatus, isConflict } from './errors.js';
import type { Resource } from './informer.js';

export interface Versioned extends Identity {
  resourceVersion: string;
}

export interface CustomResource<T> extends Resource<T> {
  kind: Kind;
}

export function customResource<T extends Identity>(
  kind: Kind,
  parse: (raw: unknown) => T,
  groupOf?: Resource<T>['groupOf'],
): CustomResource<T> {
  const path = `/apis/${apiVersionOf(kind)}/${kind.plural}`;
  return { kind, path, isCustom: true, parse, keyOf: ({ name }) => name, groupOf };
}

/** Without the CRD there are none. */
export async function listCustom<T>(
  api: KubeApi,
  { path, parse }: Pick<Resource<T>, 'path' | 'parse'>,
  signal?: AbortSignal,
  query?: Query,
): Promise<T[]> {
  try {
    return (await api.list(path, parse, { signal, query })).items;
  } catch (error) {
    if (hasStatus(error, 404)) return [];
    throw error;
  }
}

export async function readCustom<T>(
  api: KubeApi,
  { path, parse }: Resource<T>,
  name: string,
  signal?: AbortSignal,
): Promise<T | undefined> {
  try {
    return parse(await api.get(`${path}/${encodeURIComponent(name)}`, { signal }));
  } catch (error) {
    if (hasStatus(error, 404)) return undefined;
    throw error;
  }
}

/** A merge patch: it keeps what it does not name, and `null` erases. */
export interface CustomPatch {
  metadata?: {
    finalizers?: readonly string[];
    ownerReferences?: null;
    labels?: Record<string, string>;
    annotations?: Record<string, string | null>;
  };
  status?: object;
}

/** The object as written, or nothing if it had changed. The version is the fence: `/status` ignores a wrong UID. */
export async function patchCustom<T extends Versioned>(
  api: KubeApi,
  { path, parse }: Resource<T>,
  { name, resourceVersion }: T,
  { metadata, status }: CustomPatch,
  signal?: AbortSignal,
): Promise<T | undefined> {
  try {
    const body = { metadata: { ...metadata, resourceVersion }, status };
    return parse(await api.patch(`${path}/${name}${status ? '/status' : ''}`, 'merge', body, { signal }));
  } catch (error) {
    if (isConflict(error)) return undefined;
    throw error;
  }
}

/** False if it had gone, or a namesake has taken its place. */
export async function deleteObject(
  api: KubeApi,
  { path }: { path: string },
  { name, uid }: Identity,
  signal?: AbortSignal,
): Promise<boolean> {
  try {
    await api.delete(`${path}/${encodeURIComponent(name)}`, { preconditions: { uid } }, { signal });
    return true;
  } catch (error) {
    if (isConflict(error)) return false;
    throw error;
  }
}
