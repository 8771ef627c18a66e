import * as z from 'zod';
import { type Installation, installationSchema } from '../../domain/install/installation.js';
import { parseJson } from '../../domain/primitives/json.js';
import type { KubeApi } from './api.js';
import { hasStatus } from './errors.js';
import { stringMap } from './schemas.js';

const PATH = '/api/v1/namespaces/kube-system/configmaps/mortise';

/** An apply, because RBAC can limit that to one name, as it cannot a create. */
export async function publishInstallation(
  api: KubeApi,
  installation: Installation,
  signal: AbortSignal,
): Promise<void> {
  const configMap = {
    apiVersion: 'v1',
    kind: 'ConfigMap',
    metadata: { name: 'mortise' },
    data: { settings: JSON.stringify(installation) },
  };
  await api.patch(PATH, 'apply', configMap, { query: { fieldManager: 'mortise', force: 'true' }, signal });
}

/** Nothing if no worker has ever run here, or if the reader may not see it. */
export async function readInstallation(api: KubeApi, signal: AbortSignal): Promise<Installation | undefined> {
  try {
    const { data } = z.object({ data: stringMap }).parse(await api.get(PATH, { signal }));
    return installationSchema.safeParse(parseJson(data.settings)).data;
  } catch (error) {
    if (hasStatus(error, 403, 404)) return undefined;
    throw error;
  }
}

export async function removeInstallation(api: KubeApi): Promise<void> {
  await api.delete(PATH).catch((error: unknown) => {
    if (!hasStatus(error, 404)) throw error;
  });
}
