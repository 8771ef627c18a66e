// Reads and writes that are alike for all of Karpenter's kinds.
import { apiVersionOf, type Kind } from '../../domain/api/kinds.js';
import type { Identity } from '../../domain/kubernetes/objects.js';
import { ifUnchanged, type KubeApi, type Query, unlessStatus } from './api.js';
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
  return (await unlessStatus(api.list(path, parse, { signal, query }), 404))?.items ?? [];
}

export async function readCustom<T>(
  api: KubeApi,
  { path, parse }: Resource<T>,
  name: string,
  signal?: AbortSignal,
): Promise<T | undefined> {
  return unlessStatus(api.get(`${path}/${encodeURIComponent(name)}`, { signal }).then(parse), 404);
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

/** Returns undefined on a conflict. The precondition is the resourceVersion, since `/status` ignores a wrong UID. */
export async function patchCustom<T extends Versioned>(
  api: KubeApi,
  { path, parse }: Resource<T>,
  { name, resourceVersion }: T,
  { metadata, status }: CustomPatch,
  signal?: AbortSignal,
): Promise<T | undefined> {
  const body = { metadata: { ...metadata, resourceVersion }, status };
  const target = `${path}/${name}${status ? '/status' : ''}`;
  return ifUnchanged(api.patch(target, 'merge', body, { signal }).then(parse));
}

/** Returns false if the object had gone, or another with the same name has taken its place. */
export async function deleteObject(
  api: KubeApi,
  { path }: { path: string },
  { name, uid }: Identity,
  signal?: AbortSignal,
): Promise<boolean> {
  const deletion = api.delete(`${path}/${encodeURIComponent(name)}`, { preconditions: { uid } }, { signal });
  return (await ifUnchanged(deletion.then(() => true))) ?? false;
}
