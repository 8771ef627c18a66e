// Takes a pod out of its ReplicaSet, and puts it back. Each is one write, fenced by the pod's UID.
import { SURGED, TEMPLATE_HASH_LABEL } from '../../domain/kubernetes/names.js';
import type { Identity, Pod } from '../../domain/kubernetes/objects.js';
import type { Surger } from '../../domain/termination/stage.js';
import type { KubeApi } from './api.js';
import { isConflict } from './errors.js';
import { listPodsOn, podPath, type Removal, removalOf } from './pods.js';

function ownerOf(kind: string, { name, uid }: Identity, controller?: true): object {
  return { apiVersion: 'apps/v1', kind, name, uid, controller };
}

export function surgePod(api: KubeApi, { pod, deployment }: Surger, signal: AbortSignal): Promise<Removal> {
  const record = {
    atMs: Date.now(),
    templateHash: pod.labels[TEMPLATE_HASH_LABEL],
    replicaSet: pod.replicaSet,
  };
  const metadata = {
    uid: pod.uid,
    labels: { [TEMPLATE_HASH_LABEL]: null },
    annotations: { [SURGED]: JSON.stringify(record) },
    // With an owner it goes when the Deployment does, and a GitOps controller does not prune it as a stray.
    ownerReferences: [ownerOf('Deployment', deployment)],
  };
  return removalOf(api.patch(podPath(pod), 'merge', { metadata }, { signal }));
}

function restoration({ surge, replicaSet }: Pod): object | undefined {
  return (
    surge &&
    replicaSet && {
      labels: { [TEMPLATE_HASH_LABEL]: surge.templateHash },
      ownerReferences: [ownerOf('ReplicaSet', replicaSet, true)],
    }
  );
}

/** The annotation stays, so that it is not surged a second time. */
export function abandonSurge(api: KubeApi, pod: Pod, signal: AbortSignal): Promise<Removal> {
  return removalOf(
    api.patch(podPath(pod), 'merge', { metadata: { uid: pod.uid, ...restoration(pod) } }, { signal }),
  );
}

/** The ReplicaSet then has one too many, and removes the one that has been Ready for less long. */
export async function restorePod(api: KubeApi, pod: Pod, signal?: AbortSignal): Promise<void> {
  if (!(pod.surge ?? pod.surgeFailed) || pod.deletion) return;
  const metadata = { uid: pod.uid, ...restoration(pod), annotations: { [SURGED]: null } };
  await api.patch(podPath(pod), 'merge', { metadata }, { signal }).catch((error: unknown) => {
    if (!isConflict(error)) throw error;
  });
}

export async function restorePodsOn(api: KubeApi, nodeName: string): Promise<void> {
  await Promise.all((await listPodsOn(api, nodeName)).map((pod) => restorePod(api, pod)));
}
