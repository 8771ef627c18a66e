import { parsePod, PODS } from '../src/clients/kubernetes/pods.js';
import { PDBS } from '../src/clients/kubernetes/workloads.js';
import type { Pod } from '../src/domain/kubernetes/objects.js';
import type { Machine } from './fleet.js';
import { pdbManifest, workloadManifest } from './manifests.js';
import type { Sandbox } from './sandbox.js';
import { until } from './until.js';

const namespace = 'shop';
const SHOP_POD_COUNT = 9;

export async function shopPods({ api }: Sandbox): Promise<Pod[]> {
  return (await api.list(PODS.path, parsePod)).items.filter((pod) => pod.namespace === namespace);
}

/** A small cluster to play with: three nodes, two Deployments, a DaemonSet, and a PDB that allows no eviction. */
export async function openShop(sandbox: Sandbox, signal: AbortSignal): Promise<Machine[]> {
  const machines = await sandbox.fleet.add(['node-1', 'node-2', 'node-3']);
  const spread = (app: string): object => ({
    // The pods stay off the nodes of Auto Scaling groups, where checkout's PDB would block the tutorial's rollout.
    affinity: {
      nodeAffinity: {
        requiredDuringSchedulingIgnoredDuringExecution: {
          nodeSelectorTerms: [{ matchExpressions: [{ key: 'group', operator: 'DoesNotExist' }] }],
        },
      },
    },
    topologySpreadConstraints: [
      {
        maxSkew: 1,
        topologyKey: 'kubernetes.io/hostname',
        whenUnsatisfiable: 'DoNotSchedule',
        nodeTaintsPolicy: 'Honor',
        labelSelector: { matchLabels: { app } },
      },
    ],
  });
  await sandbox.create(
    { apiVersion: 'v1', kind: 'Namespace', metadata: { name: namespace } },
    workloadManifest('Deployment', 'web', { namespace, replicas: 3, pod: spread('web') }),
    workloadManifest('Deployment', 'checkout', { namespace, replicas: 3, pod: spread('checkout') }),
    workloadManifest('DaemonSet', 'log-agent', { namespace }),
    pdbManifest('checkout', namespace, 'checkout', { minAvailable: 3 }),
  );
  const isOpen = async (): Promise<boolean> => {
    const [pdb] = (await sandbox.api.list(PDBS.path, PDBS.parse)).items;
    return (
      pdb?.currentHealthy === 3 &&
      (await shopPods(sandbox)).filter(({ ready }) => ready).length === SHOP_POD_COUNT
    );
  };
  await until('the sample workloads are Ready', isOpen, { signal });
  return machines;
}
