// Reads the groups of a policy's stage. The number of calls to AWS does not grow with the number of nodes.
import { LRUCache } from 'lru-cache';
import { AwsError } from '../clients/aws/call.js';
import type { AwsClients } from '../clients/aws/resources.js';
import type { KubeApi } from '../clients/kubernetes/api.js';
import {
  listCustom,
  NODE_CLAIMS,
  NODE_CLASSES,
  NODE_POOLS,
  readCustom,
} from '../clients/kubernetes/karpenter.js';
import type { PolicySpec, PolicyStage } from '../domain/api/node-rollout-policy.js';
import type { Finding } from '../domain/blockers/blocker.js';
import type { Node } from '../domain/kubernetes/objects.js';
import { NODE_POOL_LABEL } from '../domain/names/names.js';
import { driftReasonOf } from '../domain/node-claim/drift.js';
import type { StageGroup } from '../domain/policy/groups.js';
import { allFinished } from '../domain/primitives/all-finished.js';
import { quoted } from '../domain/primitives/text.js';
import { type Group, isActive, isOutdated, versionOf } from '../domain/replacement/group.js';
import { refusal } from '../domain/replacement/replacement.js';
import { managedGroupRefusal } from '../domain/rollout/node-groups.js';
import { poolVersionOf, sortOut } from '../domain/rollout/plan.js';
import type { ClusterCache } from './cluster-cache.js';
import { readManagedGroup } from './node-group-plan.js';

type Sources = Pick<AwsClients, 'aws' | 'groupCapacity' | 'nodeGroups'> & {
  api: KubeApi;
  cache: ClusterCache;
};

export class StageReader {
  /** An instance's image never changes, so it is asked for once. */
  private readonly imageIds = new LRUCache<string, string>({
    max: 20_000,
    fetchMethod: async (id) => (await this.sources.aws.finder.recently(id))?.imageId,
  });

  constructor(private readonly sources: Sources) {}

  /** Resolves to a refusal if a group is not there. */
  async read(
    spec: PolicySpec,
    { target }: PolicyStage,
    signal: AbortSignal,
  ): Promise<StageGroup[] | Finding> {
    const { autoScalingGroup, nodePool, nodeGroup = '', nodeGroups = [nodeGroup] } = target;
    const read = await allFinished(
      autoScalingGroup
        ? [this.ofGroupNamed(spec, autoScalingGroup)]
        : nodePool
          ? [this.ofPool(spec, nodePool, signal)]
          : nodeGroups.map((name) => this.ofNodeGroup(spec, name)),
    );
    return read.find((one) => 'kind' in one) ?? read.filter((one) => 'version' in one);
  }

  private async ofGroupNamed(spec: PolicySpec, name: string): Promise<StageGroup | Finding> {
    const { aws, groupCapacity } = this.sources;
    const group = await groupCapacity.read(name);
    if (!group)
      return refusal(`asg/${name}`, `There is no Auto Scaling group ${quoted(name)} in ${aws.region}.`);
    return group.nodeGroup
      ? managedGroupRefusal(group)
      : this.ofGroup(spec, group, { autoScalingGroup: name });
  }

  private async ofNodeGroup(spec: PolicySpec, name: string): Promise<StageGroup | Finding> {
    const read = await readManagedGroup(this.sources, name);
    return 'group' in read
      ? { ...(await this.ofGroup(spec, read.group, { nodeGroup: name })), nodeGroup: read }
      : read;
  }

  private async ofGroup(spec: PolicySpec, group: Group, target: StageGroup['target']): Promise<StageGroup> {
    const { cache, groupCapacity } = this.sources;
    const launches = await groupCapacity.launchesOf(group);
    const all = [launches.usual, ...Object.values(launches.overrides)];
    const needsImages = all.some(({ imageId }) => imageId);
    const nodes = group.members.filter(isActive).map(async (member) => {
      const [node] = takenAmong(cache.nodesOn(member.id));
      const imageId = node && needsImages ? await this.imageIds.fetch(member.id) : undefined;
      // EC2 may not list an instance that has only just been launched.
      const isKnown = !needsImages || imageId !== undefined;
      return node
        ? { createdAtMs: node.createdAtMs, isOutdated: isKnown && isOutdated(member, imageId, launches) }
        : [];
    });
    return {
      target,
      recordedAs: group.name,
      version: versionOf(launches),
      image: await this.youngestOf(
        spec,
        all.flatMap(({ amiId }) => amiId ?? []),
      ),
      isEmpty: group.desired === 0 && group.members.length === 0,
      nodes: (await allFinished(nodes)).flat(),
    };
  }

  private async ofPool(spec: PolicySpec, name: string, signal: AbortSignal): Promise<StageGroup | Finding> {
    const { api, cache } = this.sources;
    const pool = await readCustom(api, NODE_POOLS, name, signal);
    if (!pool?.spec) return refusal(`nodepool/${name}`, `There is no valid NodePool ${quoted(name)}.`);
    const nodeClass = await readCustom(api, NODE_CLASSES, pool.className ?? '', signal);
    const claims = await listCustom(api, NODE_CLAIMS, signal, {
      labelSelector: `${NODE_POOL_LABEL}=${name}`,
    });
    const nodes = claims.flatMap((claim) =>
      takenAmong(cache.nodesOf(claim)).map(({ createdAtMs }) => ({
        createdAtMs,
        isOutdated: driftReasonOf(claim) !== undefined,
      })),
    );
    return {
      target: { nodePool: name },
      recordedAs: name,
      version: poolVersionOf(pool.spec, nodeClass),
      image: await this.youngestOf(
        spec,
        (nodeClass?.status.amis ?? []).map(({ id }) => id),
      ),
      isEmpty: claims.length === 0,
      nodes,
    };
  }

  /** Only `minImageAge` rests on the answer, so without it a denial costs no more than the image's name. */
  private async youngestOf(
    { minImageAge }: PolicySpec,
    ids: readonly string[],
  ): Promise<StageGroup['image']> {
    const images = await allFinished(
      ids.map(async (id): Promise<NonNullable<StageGroup['image']>> => {
        const image = await this.sources.aws.images.known(id).catch((error: unknown) => {
          if (minImageAge === undefined && error instanceof AwsError) return undefined;
          throw error;
        });
        return image ?? { id };
      }),
    );
    const dateOf = ({ createdAtMs = Number.MAX_VALUE }: (typeof images)[number]): number => createdAtMs;
    return images.sort((a, b) => dateOf(b) - dateOf(a))[0];
  }
}

function takenAmong(nodes: readonly Node[]): Node[] {
  return sortOut(nodes.slice(0, 1)).taken;
}
