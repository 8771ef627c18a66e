// What a teardown deletes, and what it leaves for a person.
import { evidenceOf } from '../aws/evidence.js';
import { type InstanceDetails, parseProviderId } from '../aws/instance.js';
import type { Identity, Node } from '../kubernetes/objects.js';
import type { ListedTemplate } from '../launch/template.js';
import {
  commandToDeleteInterface,
  describeForgotten,
  instanceNamedBy,
  type NetworkInterface,
  VPC_CNI_TAGS,
} from '../leaks/interfaces.js';
import { type Described, EKS_CLUSTER_TAG, type Leak, leakOf } from '../leaks/leak.js';
import { isProfileNamed } from '../leaks/leaks.js';
import {
  hasClusterMark,
  hasExactProfileMarks,
  type Identities,
  identitiesOf,
  mayBeClusterProfile,
  type NamedCluster,
} from '../leaks/marks.js';
import { NODE_CLASS_LABEL, TAGS } from '../names/names.js';
import type { NodeClaim } from '../node-claim/node-claim.js';
import type { NodeClass, Profile } from '../node-class/node-class.js';
import { belongsTo, type NodePool } from '../node-pool/node-pool.js';
import { isReleased } from '../ownership/owner.js';
import { listed, sample, shell } from '../primitives/text.js';

export interface AwsFacts {
  /** The instances with the cluster's tag, and those that an interface names. Terminated ones are included. */
  instances: readonly InstanceDetails[];
  templates: readonly ListedTemplate[];
  /** `users` are the ids of the instances that use it. */
  profiles: readonly (Profile & { users: readonly string[] })[];
  /** All of the region's that are detached. */
  interfaces: readonly NetworkInterface[];
  securityGroups: readonly Described[];
}

/** These are read after AWS, so that a resource's owner is never the newer of the two. */
export interface KubernetesFacts {
  nodes: readonly Node[];
  pools: readonly NodePool[];
  claims: readonly NodeClaim[];
  classes: readonly NodeClass[];
}

export interface TeardownFacts extends AwsFacts {
  named: NamedCluster;
  /** These facts are absent if the cluster is gone. */
  kubernetes?: KubernetesFacts;
  /** The instances that an earlier read proved to be the cluster's. EC2 forgets one an hour after it ends. */
  provenInstanceIds: readonly string[];
  /** What the user has confirmed, or a live cluster says of itself. */
  identities: Partial<Identities>;
}

export interface TeardownPlan extends Omit<KubernetesFacts, 'nodes'>, AwsFacts {
  /** The `instances` that no NodeClaim stands for, so that they are terminated with no drain. */
  strays: readonly InstanceDetails[];
  left: Leak[];
  identities: Identities;
}

/** A resource with no verdict has nothing to do with this cluster. */
type Verdict = { action: 'delete' } | { action: 'leave'; reason: string; fix?: string } | undefined;
const DELETE = { action: 'delete' } as const;
const leave = (reason: string, fix?: string): Verdict => ({ action: 'leave', reason, fix });
const UNPROVEN = 'its tags do not prove that Karpenter or Mortise made it for this cluster';

export function planTeardown(facts: TeardownFacts): TeardownPlan {
  const { named, kubernetes = { nodes: [], pools: [], claims: [], classes: [] } } = facts;
  const left: Leak[] = [];
  function toDelete<T>(
    kind: Leak['kind'],
    all: readonly T[],
    judge: (one: T) => Verdict,
    describe: (one: T) => Described,
  ): T[] {
    return all.filter((one) => {
      const verdict = judge(one);
      if (verdict?.action === 'leave')
        left.push({ ...leakOf(kind, describe(one), verdict.reason, named), fix: verdict.fix });
      return verdict?.action === 'delete';
    });
  }

  const isOfEc2 = ({ className }: { className?: string }): boolean => className !== undefined;
  const ifReleased = (object: Pick<NodeClaim, 'annotations'>): Verdict =>
    isReleased(object) ? leave('it was released') : undefined;
  const pools = toDelete(
    'nodepool',
    kubernetes.pools.filter(isOfEc2),
    (pool) => ifReleased(pool) ?? DELETE,
    byName,
  );
  const releasedPools = kubernetes.pools.filter(isReleased);
  const claims = toDelete(
    'nodeclaim',
    kubernetes.claims.filter(isOfEc2),
    (claim) =>
      ifReleased(claim) ??
      (releasedPools.some((pool) => belongsTo(claim, pool)) ? leave('its NodePool was released') : DELETE),
    byName,
  );

  const owners = ownersIn(kubernetes);
  const instances = toDelete(
    'instance',
    facts.instances,
    (instance) => judgeInstance(instance, facts, owners(instance), claims),
    describeInstance,
  );
  const ending = new Set(instances.map(({ id }) => id));

  // A class cannot go while anything uses it or its instance profile.
  const neededClasses = new Set([
    ...[...releasedPools, ...kubernetes.claims.filter((claim) => !claims.includes(claim))].map(
      ({ className }) => className,
    ),
    ...facts.instances.flatMap(({ id, state, tags }) =>
      state === 'terminated' || ending.has(id) || !evidenceOf(tags, named).isOwned
        ? []
        : tags.get(NODE_CLASS_LABEL),
    ),
  ]);
  const classes = toDelete(
    'ec2nodeclass',
    kubernetes.classes,
    (one) =>
      ifReleased(one) ?? (neededClasses.has(one.name) ? leave('something that stays uses it') : DELETE),
    byName,
  );
  const keptClasses = kubernetes.classes.filter((one) => !classes.includes(one));

  // With the credentials of the wrong account, what a cluster of the same name is using there would look like leaks.
  const isAccountProven =
    !facts.kubernetes ||
    facts.instances.some((instance) => {
      const { node, claim } = owners(instance);
      return (node ?? claim) !== undefined || instance.tags.has(TAGS.clusterUid);
    });
  const ifProven = (verdict: Verdict, { tags }: Pick<Described, 'tags'>): Verdict =>
    verdict?.action === 'delete' && !isAccountProven && !tags.has(TAGS.clusterUid)
      ? leave("no instance shows that this AWS account is the cluster's")
      : verdict;

  const templates = toDelete(
    'launch-template',
    facts.templates,
    (one) => ifProven(judgeTemplate(one, named, keptClasses), one),
    (one) => one,
  );
  const profiles = toDelete(
    'instance-profile',
    facts.profiles,
    (one) => {
      const verdict = judgeProfile(one, named, ending, keptClasses);
      return isProfileNamed(one.name, classes) ? verdict : ifProven(verdict, one);
    },
    describeProfile,
  );
  const instancesById = new Map(facts.instances.map((instance) => [instance.id, instance]));
  const interfaces = toDelete(
    'network-interface',
    facts.interfaces,
    (one) => ifProven(judgeInterface(one, instancesById.get(instanceNamedBy(one) ?? ''), ending, facts), one),
    (one) => one,
  );

  const securityGroups = facts.securityGroups.filter(
    ({ tags }) => !facts.kubernetes && tags.get(EKS_CLUSTER_TAG) === named.cluster,
  );

  const strays = instances.filter((instance) => !owners(instance).claim);
  // An instance that stays is as good a sign of a second cluster as one that goes, unless this cluster has its Node.
  const living = facts.instances.filter(
    (one) =>
      one.state !== 'terminated' &&
      evidenceOf(one.tags, named).isOwned &&
      (ending.has(one.id) || !owners(one).node),
  );
  const identities = identitiesOf([...living, ...templates, ...profiles, ...interfaces], facts.identities);
  return {
    pools,
    claims,
    classes,
    instances,
    strays,
    templates,
    profiles,
    interfaces,
    securityGroups,
    left,
    identities,
  };
}

/** All that the plan deletes, in that order. */
export function deletionsIn(plan: TeardownPlan, named: NamedCluster): Leak[] {
  const each = (kind: Leak['kind'], all: readonly Described[], reason: string): Leak[] =>
    all.map((one) => leakOf(kind, one, reason, named));
  const strays = new Set(plan.strays);
  return [
    ...each('nodepool', plan.pools.map(byName), "its nodes are drained at its budget's pace"),
    ...each('nodeclaim', plan.claims.map(byName), 'its node is drained'),
    ...each(
      'instance',
      plan.instances.filter((one) => !strays.has(one)).map(describeInstance),
      'it goes with its NodeClaim',
    ),
    ...each('instance', plan.strays.map(describeInstance), 'no NodeClaim, so it is terminated with no drain'),
    ...each('ec2nodeclass', plan.classes.map(byName), 'it goes after its NodeClaims'),
    ...each('network-interface', plan.interfaces, 'attached to nothing'),
    ...each('security-group', plan.securityGroups, 'EKS made it for the cluster, and has left it behind'),
    ...each('launch-template', plan.templates, 'made for an EC2NodeClass'),
    ...each('instance-profile', plan.profiles.map(describeProfile), 'made for an EC2NodeClass'),
  ];
}

function byName({ name }: Identity): Described {
  return { id: name, tags: new Map() };
}

function describeInstance({ id, tags, launchedAtMs }: InstanceDetails): Described {
  return { id, tags, createdAtMs: launchedAtMs };
}

function describeProfile({ name, path, tags }: Profile): Described {
  return { id: name, path, tags };
}

interface Owners {
  node?: Node;
  claim?: NodeClaim;
}

function ownersIn({ nodes, claims }: KubernetesFacts): (instance: InstanceDetails) => Owners {
  const nodesById = new Map(nodes.map((node) => [parseProviderId(node.providerId)?.id, node]));
  const claimsById = new Map(claims.map((claim) => [parseProviderId(claim.status.providerID)?.id, claim]));
  const claimsByUid = new Map(claims.map((claim) => [claim.uid, claim]));
  return ({ id, tags }) => ({
    node: nodesById.get(id),
    claim: claimsById.get(id) ?? claimsByUid.get(tags.get(TAGS.claimUid) ?? ''),
  });
}

function judgeInstance(
  { state, tags }: InstanceDetails,
  { named, kubernetes }: TeardownFacts,
  { node, claim }: Owners,
  deleted: readonly NodeClaim[],
): Verdict {
  if (state === 'terminated' || !evidenceOf(tags, named).isOwned) return undefined;
  if (tags.has(TAGS.released) || node?.released) return leave('it was released');
  // The group would launch another.
  if (tags.has(TAGS.group)) return leave(`a member of the Auto Scaling group ${tags.get(TAGS.group) ?? ''}`);
  if (!evidenceOf(tags, named).hasExactTags) return leave(UNPROVEN);
  if (claim) return deleted.includes(claim) ? DELETE : leave('its NodeClaim stays');
  if (node) return leave('it has a Node, and no NodeClaim', shell`kubectl delete node ${node.name}`);
  // With the credentials of the wrong account, every instance of a live cluster of this name would look like a stray.
  return kubernetes && !tags.has(TAGS.clusterUid)
    ? leave('it has no NodeClaim, and Mortise did not launch it')
    : DELETE;
}

function judgeTemplate(
  { tags }: ListedTemplate,
  named: NamedCluster,
  keptClasses: readonly NodeClass[],
): Verdict {
  const { isOwned, isOfKarpenter, hasExactTags } = evidenceOf(tags, named);
  if (!isOwned || !isOfKarpenter) return undefined;
  if (!hasExactTags) return leave(UNPROVEN);
  return keptClasses.some(({ name }) => name === tags.get(NODE_CLASS_LABEL))
    ? leave('its class stays')
    : DELETE;
}

function judgeProfile(
  profile: AwsFacts['profiles'][number],
  named: NamedCluster,
  ending: ReadonlySet<string>,
  keptClasses: readonly NodeClass[],
): Verdict {
  if (!hasExactProfileMarks(profile, named))
    return profile.path !== '/' && mayBeClusterProfile(profile, named) ? leave(UNPROVEN) : undefined;
  const staying = profile.users.filter((id) => !ending.has(id));
  if (staying.length > 0) return leave(`it is used by ${listed(sample(staying, 3))}`);
  return isProfileNamed(profile.name, keptClasses) ? leave('its class stays') : DELETE;
}

/** `instance` is the one that it names, if EC2 still knows that. */
function judgeInterface(
  networkInterface: NetworkInterface,
  instance: InstanceDetails | undefined,
  ending: ReadonlySet<string>,
  { named, kubernetes, provenInstanceIds }: TeardownFacts,
): Verdict {
  const { id, isDetached, tags } = networkInterface;
  const instanceId = instanceNamedBy(networkInterface);
  const isMarked = hasClusterMark(networkInterface, named);
  const namesOtherCluster = (tags.get(VPC_CNI_TAGS.cluster) ?? named.cluster) !== named.cluster;
  if (!isDetached || namesOtherCluster) return undefined;
  const forAPerson = (reason: string): Verdict => leave(reason, commandToDeleteInterface(id, named.region));

  if (instance && instance.state !== 'terminated') {
    // On a node that still runs, the CNI may be about to attach it.
    if (ending.has(instance.id)) return kubernetes ? undefined : DELETE;
    return isMarked && !kubernetes ? leave(`its instance, ${instance.id}, stays`) : undefined;
  }
  const isOfOwnInstance = instance
    ? evidenceOf(instance.tags, named).hasExactTags &&
      !instance.tags.has(TAGS.group) &&
      !instance.tags.has(TAGS.released)
    : provenInstanceIds.includes(instanceId ?? '');
  // In a live cluster, one that names no instance may be a pod's that is being set up.
  if (isOfOwnInstance || (isMarked && (instanceId !== undefined || !kubernetes))) return DELETE;
  if (instance)
    return evidenceOf(instance.tags, named).isOwned
      ? forAPerson(
          `its instance, ${instance.id}, is terminated, but neither Karpenter nor Mortise launched that`,
        )
      : undefined;
  return instanceId === undefined ? undefined : forAPerson(describeForgotten(instanceId));
}
