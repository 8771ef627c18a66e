// The requests of the network probe.
import * as z from 'zod';
import type { Pod } from '../../domain/kubernetes/objects.js';
import { type Probe, probeManifest, type ProbeSettings } from '../../domain/probe/manifest.js';
import type { KubeApi } from './api.js';
import { hasStatus, ifUnchanged, isRefusal, unlessStatus } from './errors.js';
import { podPath } from './pods.js';
import { conditions, isReady, parseObject } from './schemas.js';

const MAX_PEERS = 3;

const dnsPod = z.object({
  spec: z.object({ nodeName: z.string().optional() }),
  status: z.object({ podIP: z.string().optional(), conditions }),
});

/** The addresses of a few Ready DNS pods. Those on this node count only if there is no other. */
export async function findPeers(api: KubeApi, nodeName: string, signal: AbortSignal): Promise<string[]> {
  const { items } = await api.list(
    '/api/v1/namespaces/kube-system/pods',
    (raw) => parseObject('pod', dnsPod, raw),
    { query: { labelSelector: 'k8s-app=kube-dns', resourceVersion: '0' }, signal },
  );
  const ready = items.filter(({ status }) => isReady(status.conditions));
  const elsewhere = ready.filter(({ spec }) => spec.nodeName !== nodeName);
  return (elsewhere.length > 0 ? elsewhere : ready)
    .flatMap(({ status }) => status.podIP ?? [])
    .slice(0, MAX_PEERS);
}

/** Resolves to the API server's reason if it refuses the pod, as RBAC, a quota or an admission policy may. */
export async function createProbe(
  api: KubeApi,
  settings: ProbeSettings,
  probe: Probe,
  signal: AbortSignal,
): Promise<string | undefined> {
  const path = `/api/v1/namespaces/${settings.namespace}/pods`;
  try {
    await unlessStatus(api.create(path, probeManifest(settings, probe), { signal }), 409);
    return undefined;
  } catch (error) {
    if (isRefusal(error) || hasStatus(error, 404)) return error.message;
    throw error;
  }
}

/** A probe has no state, so its object goes at once, even from a node that is down. */
export async function deleteProbe(api: KubeApi, pod: Pod, signal: AbortSignal): Promise<void> {
  const options = { gracePeriodSeconds: 0, preconditions: { uid: pod.uid } };
  await ifUnchanged(api.delete(podPath(pod), options, { signal }));
}
