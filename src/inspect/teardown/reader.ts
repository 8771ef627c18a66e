// Reads what a teardown decides from. Every list is whole, or the read fails.
import type { Inventory } from '../../clients/aws/inventory.js';
import type { AwsResources } from '../../clients/aws/resources.js';
import type { KubeApi } from '../../clients/kubernetes/api.js';
import { listCustom, NODE_CLAIMS, NODE_CLASSES, NODE_POOLS } from '../../clients/kubernetes/karpenter.js';
import { NODES } from '../../clients/kubernetes/nodes.js';
import { clusterTag, type InstanceDetails } from '../../domain/aws/instance.js';
import { instanceNamedBy } from '../../domain/leaks/interfaces.js';
import { EKS_CLUSTER_TAG } from '../../domain/leaks/leak.js';
import {
  describeClustersOfOneName,
  type Identities,
  mayBeClusterProfile,
  type NamedCluster,
} from '../../domain/leaks/marks.js';
import { UserError } from '../../domain/primitives/errors.js';
import {
  type AwsFacts,
  type KubernetesFacts,
  planTeardown,
  type TeardownPlan,
} from '../../domain/teardown/plan.js';

/** The kinds that can be left out of a read. Instances never are. */
export type OptionalKind = 'templates' | 'profiles' | 'interfaces' | 'securityGroups';
const ALL_KINDS = ['templates', 'profiles', 'interfaces', 'securityGroups'] as const;

export class TeardownReader {
  /** Each read adds to these, so that a second cluster shows even if no single read has both. */
  private identities: Partial<Identities>;

  /** `live` is absent if the cluster is gone. */
  constructor(
    private readonly aws: AwsResources,
    private readonly inventory: Inventory,
    readonly named: NamedCluster,
    readonly live?: { api: KubeApi; clusterUid: string },
  ) {
    this.identities = { clusterUids: live && [live.clusterUid] };
  }

  async plan(
    provenInstanceIds: readonly string[] = [],
    kinds: readonly OptionalKind[] = ALL_KINDS,
  ): Promise<TeardownPlan> {
    const { aws, named } = this;
    const [tagged, templates, profiles, interfaces, securityGroups] = await Promise.all([
      aws.finder.tagged({ [clusterTag(named.cluster)]: '*' }),
      kinds.includes('templates') ? aws.templates.tagged({ [clusterTag(named.cluster)]: 'owned' }) : [],
      kinds.includes('profiles') ? this.readProfiles() : [],
      kinds.includes('interfaces') ? aws.interfaces.detached() : [],
      kinds.includes('securityGroups') && !this.live
        ? this.inventory.securityGroups({ [EKS_CLUSTER_TAG]: named.cluster })
        : [],
    ]);
    const instances = await withInstances(
      aws,
      tagged,
      interfaces.flatMap((one) => instanceNamedBy(one) ?? []),
    );
    const kubernetes = this.live && (await readKubernetes(this.live.api));

    const { identities } = this;
    const plan = planTeardown({
      named,
      instances,
      templates,
      profiles,
      interfaces,
      securityGroups,
      kubernetes,
      provenInstanceIds,
      identities,
    });
    this.identities = plan.identities;
    return plan;
  }

  /** As `plan`, but it throws if the marks show two clusters. Whatever deletes uses this. */
  async checkedPlan(...args: Parameters<TeardownReader['plan']>): Promise<TeardownPlan> {
    const plan = await this.plan(...args);
    const ambiguity = describeClustersOfOneName(plan.identities, this.named);
    if (ambiguity) throw new UserError(ambiguity);
    return plan;
  }

  private async readProfiles(): Promise<AwsFacts['profiles']> {
    const { profiles } = this.aws;
    const reads = (await profiles.list())
      .filter((one) => mayBeClusterProfile(one, this.named))
      .map(async ({ name }) => {
        const profile = await profiles.get(name);
        return profile ? [{ ...profile, users: await profiles.instancesUsing(profile) }] : [];
      });
    return (await Promise.all(reads)).flat();
  }
}

/** Adds the instances with these ids, where EC2 knows them. */
export async function withInstances(
  { finder }: AwsResources,
  known: readonly InstanceDetails[],
  ids: readonly string[],
): Promise<InstanceDetails[]> {
  const knownIds = new Set(known.map(({ id }) => id));
  // An id from a tag could be anything, and a filter would take `*` for a wildcard.
  const others = [...new Set(ids)].filter((id) => !knownIds.has(id) && /^i-[0-9a-f]+$/.test(id));
  return [
    ...known,
    ...(await Promise.all(others.map((id) => finder.withId(id)))).flatMap((found) => found ?? []),
  ];
}

async function readKubernetes(api: KubeApi): Promise<KubernetesFacts> {
  const [pools, claims, classes, { items: nodes }] = await Promise.all([
    listCustom(api, NODE_POOLS),
    listCustom(api, NODE_CLAIMS),
    listCustom(api, NODE_CLASSES),
    api.list(NODES.path, NODES.parse),
  ]);
  return { pools, claims, classes, nodes };
}
