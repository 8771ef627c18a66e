// Finds the load balancers, target groups, security groups and volumes that a cluster's controllers have left.
import { z } from 'zod';
import type { Inventory } from '../../clients/aws/inventory.js';
import type { KubeApi } from '../../clients/kubernetes/api.js';
import { metadata } from '../../clients/kubernetes/schemas.js';
import { SERVICES, VOLUMES } from '../../clients/kubernetes/workloads.js';
import { remembered } from '../../clients/remembered.js';
import { qualifiedName } from '../../domain/kubernetes/objects.js';
import {
  leakedBalancers,
  leakedSecurityGroups,
  leakedTargetGroups,
  leakedVolumes,
  type Users,
} from '../../domain/leaks/controllers.js';
import type { Leak } from '../../domain/leaks/leak.js';
import type { NamedCluster } from '../../domain/leaks/marks.js';
import { messageOf } from '../../domain/primitives/errors.js';
import { oneLine } from '../../domain/primitives/text.js';
import { MINUTE_MS } from '../../domain/primitives/time.js';

/** One kind of resource, as its name in a sentence and the way to find its leaks. */
export type Search = readonly [what: string, find: () => Promise<Leak[]>];

/** The searches are in an order in which their commands work. Without `api`, nothing counts as in use. */
export function controllerSearches(inventory: Inventory, named: NamedCluster, api?: KubeApi): Search[] {
  const balancers = remembered(MINUTE_MS, () => inventory.loadBalancers());
  // Kubernetes is asked only about what would otherwise be listed, and after AWS.
  const judged = async (judge: (users?: Users) => Leak[], ...needed: (keyof Users)[]): Promise<Leak[]> =>
    api && judge().length > 0 ? judge(await readUsers(api, needed)) : judge();

  return [
    [
      'load balancers',
      () =>
        balancers().then((all) =>
          judged((users) => leakedBalancers(all, named, users), 'services', 'ingresses'),
        ),
    ],
    [
      'target groups',
      () =>
        inventory
          .targetGroups()
          .then((all) => judged((users) => leakedTargetGroups(all, named, users), 'services', 'ingresses')),
    ],
    [
      'security groups',
      async () => {
        const all = await inventory.securityGroups();
        const known = await balancers();
        return judged((users) => leakedSecurityGroups(all, known, named, users), 'services', 'ingresses');
      },
    ],
    [
      'volumes',
      () =>
        inventory
          .detachedVolumes()
          .then((all) => judged((users) => leakedVolumes(all, named, users), 'volumeIds')),
    ],
  ];
}

/** Runs them side by side. One that fails is noted in `missing`, and has no list in the answer. */
export async function runSearches(searches: readonly Search[], missing: string[]): Promise<Leak[][]> {
  const outcomes = await Promise.allSettled(searches.map(([, find]) => find()));
  return outcomes.flatMap((outcome, index) => {
    if (outcome.status === 'fulfilled') return [outcome.value];
    missing.push(`${searches[index]?.[0] ?? ''}: ${oneLine(messageOf(outcome.reason))}`);
    return [];
  });
}

const volumeSchema = z.object({
  spec: z.object({
    csi: z.object({ volumeHandle: z.string() }).optional(),
    awsElasticBlockStore: z.object({ volumeID: z.string() }).optional(),
  }),
});

async function readUsers(api: KubeApi, needed: readonly (keyof Users)[]): Promise<Users> {
  const list = async (
    key: keyof Users,
    path: string,
    parse: (raw: unknown) => string,
  ): Promise<Set<string>> => new Set(needed.includes(key) ? (await api.list(path, parse)).items : []);
  const nameOf = (raw: unknown): string => qualifiedName(z.object({ metadata }).parse(raw).metadata);
  const volumeIdOf = (raw: unknown): string => {
    const { csi, awsElasticBlockStore } = volumeSchema.parse(raw).spec;
    // The in-tree driver may write `aws://ZONE/ID`.
    return (csi?.volumeHandle ?? awsElasticBlockStore?.volumeID ?? '').split('/').at(-1) ?? '';
  };
  return {
    services: await list('services', SERVICES.path, nameOf),
    ingresses: await list('ingresses', '/apis/networking.k8s.io/v1/ingresses', nameOf),
    volumeIds: await list('volumeIds', VOLUMES.path, volumeIdOf),
  };
}
