// Works out a rollout's plan from the cluster and from AWS. The command shows it, and the worker carries it out.
import type { AwsClients } from '../clients/aws/resources.js';
import {
  listCustom,
  NODE_CLAIMS,
  NODE_CLASSES,
  NODE_POOLS,
  readCustom,
} from '../clients/kubernetes/karpenter.js';
import type { GroupRecord, RolloutStatus } from '../domain/api/node-rollout.js';
import { parseProviderId } from '../domain/aws/instance.js';
import type { Finding } from '../domain/blockers/blocker.js';
import { type Candidate, planSoaks } from '../domain/judge/soaks.js';
import type { Node } from '../domain/kubernetes/objects.js';
import { NODE_POOL_LABEL, TAGS } from '../domain/names/names.js';
import { describeImage } from '../domain/node-class/amis.js';
import { protectionOf, whyDue } from '../domain/node-pool/members.js';
import { isPoolManaged } from '../domain/node-pool/node-pool.js';
import { ownerOf } from '../domain/ownership/owner.js';
import { allFinished } from '../domain/primitives/all-finished.js';
import { matches, parseSelector, type Selector } from '../domain/primitives/label-selectors.js';
import { oneLine, quoted } from '../domain/primitives/text.js';
import { SECOND_MS } from '../domain/primitives/time.js';
import {
  commonestSource,
  type Group,
  type GroupMember,
  groupRefusal,
  isActive,
  isInStandby,
  isOutdated,
  versionOf,
} from '../domain/replacement/group.js';
import type { NodeGroup } from '../domain/replacement/node-group.js';
import { emptyStatus, msOf } from '../domain/replacement/record.js';
import {
  limitsOf,
  refusal,
  type ReplacementSettings,
  versionOfReplacement,
} from '../domain/replacement/replacement.js';
import { managedGroupRefusal, statusRefusal } from '../domain/rollout/node-groups.js';
import {
  describeImagesOf,
  namesOf,
  type OldNode,
  optInRefusal,
  poolVersionOf,
  type RolloutPlan,
  sortOut,
  withKubelet,
} from '../domain/rollout/plan.js';
import type { NodeRollout } from '../domain/rollout/rollout.js';
import { protectedUntilMsOf } from '../domain/rollout/status.js';
import type { ClusterCache } from './cluster-cache.js';
import { checkMove, type NodeGroupSources, readManagedGroup, warnOfSkew } from './node-group-plan.js';

export interface PlanSources extends NodeGroupSources {
  cache: ClusterCache;
  nodeSelector: Selector;
}

type Asked = Pick<NodeRollout, 'spec' | 'createdAtMs' | 'undoes'>;
type Found = Pick<RolloutPlan, 'refusals' | 'leftOut'> & { nodes: Node[] };

type Suppliers = Pick<RolloutPlan, 'groups' | 'refusals' | 'warnings'> & {
  groupOf: (node: Node) => string | undefined;
};

export async function readRolloutPlan(sources: PlanSources, rollout: Asked): Promise<RolloutPlan> {
  const found = await findNodes(sources, rollout);
  const { taken, leftOut } = sortOut(found.nodes);
  const plan = {
    old: taken.map((node) => ({ node })),
    groups: [],
    pools: [],
    refusals: found.refusals,
    leftOut: [...found.leftOut, ...leftOut],
    warnings: [],
  };
  if (rollout.spec.drainOnly || found.refusals.length > 0) return plan;

  const plain = taken.filter((node) => !ownerOf(node).hasNodeClaim);
  const { groupOf, groups, refusals, warnings } =
    rollout.spec.target.into === undefined
      ? await groupsOf(sources, plain)
      : await moveOf(sources, rollout, plain);
  const { pools, karpenterPools } = await poolsOf(sources, taken);
  return {
    ...plan,
    old: taken.map((node) => ({
      node,
      group: groupOf(node),
      pool: pools.find(({ name }) => name === node.labels[NODE_POOL_LABEL])?.name,
    })),
    groups,
    pools,
    karpenterPools,
    warnings,
    refusals: [...refusals, optInRefusal(taken, sources.nodeSelector) ?? []].flat(),
  };
}

/** A Node that has joined since the rollout was created is new, which is what makes "all nodes" finite. */
function wasThere(node: Node, { createdAtMs }: Asked): boolean {
  return node.createdAtMs <= createdAtMs;
}

/** `all` and `olderThan` take a node whatever its version. */
function isTakenAnyway(node: Node, rollout: Asked): boolean {
  const { all, olderThan } = rollout.spec;
  return (all && wasThere(node, rollout)) || (olderThan !== undefined && isOlder(node, olderThan, rollout));
}

function isOlder(node: Node, age: string, { createdAtMs }: Asked): boolean {
  return node.createdAtMs + msOf(age) <= createdAtMs;
}

function refused(subject: string, message: string): Found {
  return { nodes: [], leftOut: [], refusals: [refusal(subject, message)] };
}

async function findNodes(sources: PlanSources, rollout: Asked): Promise<Found> {
  const { autoScalingGroup, nodeGroup, nodePool, nodeSelector = '' } = rollout.spec.target;
  if (autoScalingGroup) return findInGroup(sources, autoScalingGroup, rollout);
  if (nodeGroup) {
    const read = await readManagedGroup(await sources.connectAws(), nodeGroup);
    return 'group' in read
      ? findMembers(sources, read.group, rollout)
      : { nodes: [], leftOut: [], refusals: [read] };
  }
  if (nodePool) return findPoolNodes(sources, nodePool, rollout);

  const selector = parseSelector(nodeSelector);
  const nodes = sources.cache.nodes.all().filter(({ labels }) => matches(selector, labels));
  if (nodes.length === 0) return refused('nodes', `No Node matches ${oneLine(nodeSelector)}.`);
  const { olderThan = '0' } = rollout.spec;
  return { nodes: nodes.filter((node) => isOlder(node, olderThan, rollout)), leftOut: [], refusals: [] };
}

async function findInGroup(sources: PlanSources, name: string, rollout: Asked): Promise<Found> {
  const { aws, groupCapacity } = await sources.connectAws();
  const group = await groupCapacity.read(name);
  if (!group)
    return refused(`asg/${name}`, `There is no Auto Scaling group ${quoted(name)} in ${aws.region}.`);
  if (group.nodeGroup && !rollout.spec.drainOnly)
    return { nodes: [], leftOut: [], refusals: [managedGroupRefusal(group)] };
  return findMembers(sources, group, rollout);
}

async function findMembers({ cache, connectAws }: PlanSources, group: Group, rollout: Asked): Promise<Found> {
  const { aws, groupCapacity } = await connectAws();
  const { name } = group;
  const nodeOf = ({ id }: GroupMember): Node | undefined => cache.nodesOn(id)[0];
  if (group.members.length > 0 && !group.members.some(nodeOf))
    return refused(
      `asg/${name}`,
      `No instance of Auto Scaling group ${oneLine(name)} is a Node of this cluster.`,
    );

  const launches = await groupCapacity.launchesOf(group);
  const needsImages = [launches.usual, ...Object.values(launches.overrides)].some(({ imageId }) => imageId);
  const instances = needsImages
    ? await allFinished(group.members.map(({ id }) => aws.finder.recently(id)))
    : [];
  const wanted = group.members.filter((member, index) => {
    const node = nodeOf(member);
    return (
      rollout.spec.target.into !== undefined ||
      (node && isTakenAnyway(node, rollout)) ||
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
      .filter((node) => isTakenAnyway(node, rollout) || whyDue({ claim }, Date.now())),
  );
  return { nodes, leftOut: [], refusals: [] };
}

async function groupsOf(sources: PlanSources, nodes: readonly Node[]): Promise<Suppliers> {
  const groupByNode = new Map<Node, string>();
  const found: Suppliers = {
    groupOf: (node) => groupByNode.get(node),
    groups: [],
    refusals: [],
    warnings: [],
  };
  if (nodes.length === 0) return found;

  const { aws, groupCapacity, nodeGroups } = await sources.connectAws();
  const byInstance = new Map(nodes.map((node) => [parseProviderId(node.providerId)?.id ?? '', node]));
  const instances = await allFinished([...byInstance.keys()].map((id) => aws.finder.recently(id)));
  for (const name of new Set(instances.flatMap((instance) => instance?.tags.get(TAGS.group) ?? []))) {
    const group = await groupCapacity.read(name, SECOND_MS);
    if (!group) continue;

    const members = group.members.filter((member) => isActive(member) && byInstance.has(member.id));
    for (const node of members.flatMap(({ id }) => byInstance.get(id) ?? [])) groupByNode.set(node, name);
    const nodeGroup = group.nodeGroup === undefined ? undefined : await nodeGroups.read(group.nodeGroup);
    const { record, refusals } = await recordOf({ aws, groupCapacity }, group, nodeGroup);
    // EKS marks a node group as degraded if anyone else changes what it launches, so `undo` has nothing to point back.
    found.groups.push({ ...record, previous: group.nodeGroup ? undefined : commonestSource(members) });
    found.refusals.push(...refusals, ...[(nodeGroup && statusRefusal(nodeGroup)) ?? []].flat());
    if (nodeGroup) found.warnings.push(...(await warnOfSkew(sources, nodeGroup)));
  }
  return found;
}

async function moveOf(
  sources: PlanSources,
  { spec, undoes }: Asked,
  nodes: readonly Node[],
): Promise<Suppliers> {
  const { nodeGroup = '', into = '' } = spec.target;
  const aws = await sources.connectAws();
  const { pair, refusals, warnings } = await checkMove(
    sources,
    { from: nodeGroup, into, isUndo: undoes !== undefined },
    nodes,
  );
  if (!pair) return { groupOf: () => undefined, groups: [], refusals, warnings };

  const [old, fresh] = await allFinished([
    recordOf(aws, pair.old.group, pair.old),
    recordOf(aws, pair.fresh.group, pair.fresh),
  ]);
  return {
    groupOf: () => fresh.record.name,
    groups: [
      { ...fresh.record, from: old.record.name },
      { ...old.record, into: fresh.record.name },
    ],
    refusals: [...refusals, ...old.refusals, ...fresh.refusals],
    warnings,
  };
}

async function recordOf(
  { aws, groupCapacity }: Pick<AwsClients, 'aws' | 'groupCapacity'>,
  group: Group,
  managed: NodeGroup | undefined,
): Promise<{ record: GroupRecord; refusals: Finding[] }> {
  const { name, nodeGroup } = group;
  const [launches, isRefreshing] = await allFinished([
    groupCapacity.launchesOf(group),
    groupCapacity.isRefreshing(name),
  ]);
  const { amiId: id } = launches.usual;
  // The image's name is only for people to read, so a denial stops nothing.
  const image = id && describeImage((await aws.images.known(id).catch(() => undefined)) ?? { id });
  return {
    record: {
      name,
      nodeGroup,
      image: image && withKubelet(image, managed),
      version: versionOf(launches),
      bystanders: [],
      suspendedRebalancing: false,
    },
    refusals: [groupRefusal(group, isRefreshing) ?? []].flat(),
  };
}

/**
 * The pools that can add a node first. Mortise's own have `replicas`. Karpenter's must not, because it deletes any claim
 * beyond that number at once.
 */
async function poolsOf(
  { api, cache, signal }: PlanSources,
  nodes: readonly Node[],
): Promise<Pick<RolloutPlan, 'pools' | 'karpenterPools'>> {
  const { karpenter, ownsKarpenterNodes } = cache;
  const names = new Set(nodes.flatMap(({ labels }) => labels[NODE_POOL_LABEL] ?? []));
  const pools: RolloutPlan['pools'] = [];
  const karpenterPools: string[] = [];
  for (const name of names) {
    const pool = ownsKarpenterNodes
      ? karpenter?.pools.get(name)
      : await readCustom(api, NODE_POOLS, name, signal);
    if (!pool?.spec || !isPoolManaged(pool, pool)) continue;
    if (!ownsKarpenterNodes) karpenterPools.push(name);
    if ((pool.spec.replicas !== undefined) !== ownsKarpenterNodes) continue;
    const { className = '' } = pool;
    const nodeClass = ownsKarpenterNodes
      ? karpenter?.classes.get(className)
      : await readCustom(api, NODE_CLASSES, className, signal);
    pools.push({ name, version: poolVersionOf(pool.spec, nodeClass), image: describeImagesOf(nodeClass) });
  }
  return { pools, karpenterPools: karpenterPools.length > 0 ? karpenterPools : undefined };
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
