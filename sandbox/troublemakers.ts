import { parsePod, podPath } from '../src/clients/kubernetes/pods.js';
import { HOSTNAME_LABEL } from '../src/domain/names/names.js';
import { workloadManifest } from './manifests.js';
import type { Sandbox } from './sandbox.js';
import { until } from './until.js';

const namespace = 'data';

/** Workloads for which `mortise preflight` has something to say. The shop's PDB already blocks. */
export async function addTroublemakers(sandbox: Sandbox, signal: AbortSignal): Promise<void> {
  const onNode = (name: string): object => ({ nodeSelector: { [HOSTNAME_LABEL]: name } });
  await sandbox.api.patch('/api/v1/namespaces/shop', 'merge', {
    metadata: { labels: { team: 'storefront' } },
  });
  await sandbox.create(
    { apiVersion: 'v1', kind: 'Namespace', metadata: { name: namespace, labels: { team: 'data' } } },
    workloadManifest('Deployment', 'reports', { namespace, replicas: 1 }),
    workloadManifest('StatefulSet', 'postgres', { namespace, replicas: 1, pod: onNode('node-3') }),
    // No such scheduler runs here, so its pod is placed by hand.
    workloadManifest('StatefulSet', 'trainer', { namespace, replicas: 2, pod: { schedulerName: 'volcano' } }),
  );
  for (const [index, node] of ['node-2', 'node-3'].entries()) {
    const pod = { namespace, name: `trainer-${index}` };
    const binding = { apiVersion: 'v1', kind: 'Binding', metadata: pod, target: { name: node } };
    await until(`${pod.name} is placed`, () => sandbox.api.create(`${podPath(pod)}/binding`, binding), {
      signal,
    });
  }
  const isReady = async (): Promise<boolean> =>
    (await sandbox.api.list(`/api/v1/namespaces/${namespace}/pods`, parsePod)).items.filter(
      ({ ready }) => ready,
    ).length === 4;
  await until('the other sample workloads are Ready', isReady, { signal });
}
