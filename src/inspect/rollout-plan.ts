// Works out a rollout's plan from the cluster and from AWS. The command shows it, and the worker carries it out.
import type { AwsClients } from '../clients/aws/resources.js';
import type { KubeApi } from '../clients/kubernetes/api.js';
import { listCustom, NODE_CLAIMS, NODE_POOLS, readCustom } from '../clients/kubernetes/karpenter.js';
import type { GroupRecord, RolloutStatus } from '../domain/api/node-rollout.js';
import { parseProviderId } from '../domain/aws/instance.js';
import type { Finding } from '../domain/blockers/blocker.js';
import { type Candidate, planSoaks } from '../domain/judge/soaks.js';
import type { Node } from '../domain/kubernetes/objects.js';
import { NODE_POOL_LABEL, TAGS } from '../domain/names/names.js';
import { protectionOf, whyDue } from '../domain/node-pool/members.js';
import { isPoolManaged } from '../domain/node-pool/node-pool.js';
import { ownerOf } from '../domain/ownership/owner.js';
import { allFinished } from '../domain/primitives/all-finished.js';
import { matches, parseSelector, type Selector } from '../domain/primitives/label-selectors.js';
import { oneLine, quoted } from '../domain/primitives/text.js';
import { SECOND_MS } from '../domain/primitives/time.js';
import {
  commonestSource,
  type GroupMember,
  groupRefusal,
  isActive,
  isInStandby,
  isOutdated,
  versionOf,
} from '../domain/replacement/group.js';
import { emptyStatus } from '../domain/replacement/record.js';
import {
  limitsOf,
  refusal,
  type ReplacementSettings,
  versionOfReplacement,
} from '../domain/replacement/replacement.js';
import {
  managedGroupRefusal,
  namesOf,
  type OldNode,
  optInRefusal,
  poolVersionOf,
  type RolloutPlan,
  sortOut,
} from '../domain/rollout/plan.js';
import type { NodeRollout } from '../domain/rollout/rollout.js';
import { protectedUntilMsOf } from '../domain/rollout/status.js';
import type { ClusterCache } from './cluster-cache.js';

export interface PlanSources {
  api: KubeApi;
  cache: ClusterCache;
  nodeSelector: Selector;
  /** This is called only if the target needs AWS. */
  connectAws: () => Promise<Pick<AwsClients, 'aws' | 'groupCapacity'>>;
  signal?: AbortSignal;
}

type Asked = Pick<NodeRollout, 'spec' | 'createdAtMs'>;
type Found = Pick<RolloutPlan, 'refusals' | 'leftOut'> & { nodes: Node[] };

export async function readRolloutPlan(sources: PlanSources, rollout: Asked): Promise<RolloutPlan> {
  const found = await findNodes(sources, rollout);
  const { taken, leftOut } = sortOut(found.nodes);
  const plan = {
    old: taken.map((node) => ({ node })),
    groups: [],
    pools: [],
    refusals: found.refusals,
    leftOut: [...found.leftOut, ...leftOut],
  };
  if (rollout.spec.drainOnly) return plan;

  const ofGroups = await groupsOf(
    sources,
    taken.filter((node) => !ownerOf(node).hasNodeClaim),
  );
  const pools = poolsOf(sources.cache, taken);
  return {
    ...plan,
    old: taken.map((node) => ({
      node,
      group: ofGroups.groupByNode.get(node),
      pool: pools.find(({ name }) => name === node.labels[NODE_POOL_LABEL])?.name,
    })),
    groups: ofGroups.records,
    pools,
    refusals: [
      ...found.refusals,
      ...ofGroups.refusals,
      optInRefusal(taken, sources.nodeSelector) ?? [],
    ].flat(),
  };
}

/** A Node that has joined since the rollout was created is new, which is what makes "all nodes" finite. */
function wasThere(node: Node, { createdAtMs }: Asked): boolean {
  return node.createdAtMs <= createdAtMs;
}

function refused(subject: string, message: string): Found {
  return { nodes: [], leftOut: [], refusals: [refusal(subject, message)] };
}

async function findNodes(sources: PlanSources, rollout: Asked): Promise<Found> {
  const { autoScalingGroup, nodePool, nodeSelector = '' } = rollout.spec.target;
  if (autoScalingGroup) return findMembers(sources, autoScalingGroup, rollout);
  if (nodePool) return findPoolNodes(sources, nodePool, rollout);

  const selector = parseSelector(nodeSelector);
  const nodes = sources.cache.nodes.all().filter(({ labels }) => matches(selector, labels));
  if (nodes.length === 0) return refused('nodes', `No Node matches ${oneLine(nodeSelector)}.`);
  return { nodes: nodes.filter((node) => wasThere(node, rollout)), leftOut: [], refusals: [] };
}

async function findMembers({ cache, connectAws }: PlanSources, name: string, rollout: Asked): Promise<Found> {
  const { aws, groupCapacity } = await connectAws();
  const subject = `asg/${name}`;
  const group = await groupCapacity.read(name);
  if (!group) return refused(subject, `There is no Auto Scaling group ${quoted(name)} in ${aws.region}.`);
  if (group.nodeGroup && !rollout.spec.drainOnly)
    return { nodes: [], leftOut: [], refusals: [managedGroupRefusal(group)] };

  const nodeOf = ({ id }: GroupMember): Node | undefined => cache.nodesOn(id)[0];
  if (group.members.length > 0 && !group.members.some(nodeOf))
    return refused(subject, `No instance of Auto Scaling group ${oneLine(name)} is a Node of this cluster.`);

  const launches = await groupCapacity.launchesOf(group);
  const needsImages = [launches.usual, ...Object.values(launches.overrides)].some(({ imageId }) => imageId);
  const instances = needsImages
    ? await allFinished(group.members.map(({ id }) => aws.finder.recently(id)))
    : [];
  const wanted = group.members.filter((member, index) => {
    const node = nodeOf(member);
    return (
      (rollout.spec.all && node && wasThere(node, rollout)) ||
      isOutdated(member, instances[index]?.imageId, launches)
    );
  });

  const unusable = {
    'it is in Standby': wanted.filter(isInStandby),
    'it is not a Node of this cluster': wanted.filter((member) => isActive(member) && !nodeOf(member)),
  };
  return {
    nodes: wanted.filter(isActive).flatMap((member) => nodeOf(member) ?? []),
    leftOut: Object.entries(unusable).flatMap(([reason, members]) =>
      members.length > 0
        ? `Left out, since ${reason}: ${namesOf(members.map(({ id }) => ({ name: id })))}.`
        : [],
    ),
    refusals: [],
  };
}

async function findPoolNodes(
  { api, cache, signal }: PlanSources,
  name: string,
  rollout: Asked,
): Promise<Found> {
  if (!(await readCustom(api, NODE_POOLS, name, signal)))
    return refused(`nodepool/${name}`, `There is no NodePool ${quoted(name)}.`);

  const claims = await listCustom(api, NODE_CLAIMS, signal, { labelSelector: `${NODE_POOL_LABEL}=${name}` });
  const nodes = claims.flatMap((claim) =>
    cache
      .nodesOf(claim)
      .slice(0, 1)
      .filter((node) => (rollout.spec.all && wasThere(node, rollout)) || whyDue({ claim }, Date.now())),
  );
  return { nodes, leftOut: [], refusals: [] };
}

/** Mortise never resizes the group of an EKS managed node group, so that cannot add a node first. */
async function groupsOf(
  { connectAws }: PlanSources,
  nodes: readonly Node[],
): Promise<{ groupByNode: Map<Node, string>; records: GroupRecord[]; refusals: Finding[] }> {
  const found = {
    groupByNode: new Map<Node, string>(),
    records: [] as GroupRecord[],
    refusals: [] as Finding[],
  };
  if (nodes.length === 0) return found;

  const { aws, groupCapacity } = await connectAws();
  const byInstance = new Map(nodes.map((node) => [parseProviderId(node.providerId)?.id ?? '', node]));
  const instances = await allFinished([...byInstance.keys()].map((id) => aws.finder.recently(id)));
  for (const name of new Set(instances.flatMap((instance) => instance?.tags.get(TAGS.group) ?? []))) {
    const group = await groupCapacity.read(name, SECOND_MS);
    if (!group || group.nodeGroup) continue;

    const members = group.members.filter((member) => isActive(member) && byInstance.has(member.id));
    for (const node of members.flatMap(({ id }) => byInstance.get(id) ?? []))
      found.groupByNode.set(node, name);
    const [launches, isRefreshing] = await allFinished([
      groupCapacity.launchesOf(group),
      groupCapacity.isRefreshing(name),
    ]);
    found.records.push({
      name,
      version: versionOf(launches),
      previous: commonestSource(members),
      bystanders: [],
      suspendedRebalancing: false,
    });
    found.refusals.push(...[groupRefusal(group, isRefreshing) ?? []].flat());
  }
  return found;
}

/** Only a pool that Mortise holds at its `replicas` can add a node first. */
function poolsOf(
  { karpenter, ownsKarpenterNodes }: ClusterCache,
  nodes: readonly Node[],
): RolloutPlan['pools'] {
  const names = new Set(nodes.map(({ labels }) => labels[NODE_POOL_LABEL]));
  return (karpenter && ownsKarpenterNodes ? karpenter.pools.all() : []).flatMap((pool) => {
    const { name, spec, className = '' } = pool;
    const isStatic = names.has(name) && spec?.replicas !== undefined && isPoolManaged(pool, pool);
    return isStatic ? { name, version: poolVersionOf(spec, karpenter?.classes.get(className)) } : [];
  });
}

export function candidateOf(
  cache: ClusterCache,
  node: Node,
  supplier: Pick<OldNode, 'group' | 'pool'>,
  nowMs: number,
): Candidate {
  const facts = cache.factsOf(node);
  const isProtected =
    protectionOf({ facts: { ...facts, node: { ...node, rollout: undefined } } }, nowMs) !== undefined;
  const wouldBlock = isProtected || facts.localVolumes.length > 0;
  return { node, pods: facts.pods, version: versionOfReplacement(supplier), wouldBlock };
}

/** How many soaks the plan needs, and the longest wait that it is known to meet. */
export function outlookOf(
  cache: ClusterCache,
  { old }: RolloutPlan,
  settings: ReplacementSettings,
  nowMs: number,
): Required<Pick<RolloutStatus, 'soaks'>> & Pick<RolloutStatus, 'protectedUntilMs'> {
  const candidates = old.map((one) => candidateOf(cache, one.node, one, nowMs));
  return {
    soaks: planSoaks(candidates, emptyStatus(), [], limitsOf(settings, old.length).underWay).soaks,
    protectedUntilMs: protectedUntilMsOf(
      candidates.flatMap(({ pods }) => pods),
      nowMs,
    ),
  };
}
