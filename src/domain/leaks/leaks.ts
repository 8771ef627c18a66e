// What has leaked, whether the sweep may remove it, and how `mortise audit` lists it.
import { evidenceOf } from '../aws/evidence.js';
import { type Instance, type InstanceDetails, isDying, parseProviderId } from '../aws/instance.js';
import { holds } from '../kubernetes/conditions.js';
import type { Node } from '../kubernetes/objects.js';
import type { ListedTemplate } from '../launch/template.js';
import { FINALIZER, NODE_CLASS_LABEL, TAGS } from '../names/names.js';
import type { NodeClaim } from '../node-claim/node-claim.js';
import {
  type Account,
  type NodeClass,
  type Profile,
  profilePath,
  recordedProfiles,
} from '../node-class/node-class.js';
import { asksForTermination, isReleased, neverManaged } from '../ownership/owner.js';
import { listed, sample } from '../primitives/text.js';
import { HOUR_MS, MINUTE_MS } from '../primitives/time.js';
import {
  commandToDeleteInterface,
  describeForgotten,
  instanceNamedBy,
  type NetworkInterface,
  VPC_CNI_TAGS,
} from './interfaces.js';
import { type Leak, leakOf } from './leak.js';

const MIN_ORPHAN_AGE_MS = 10 * MINUTE_MS;
/** A mistake of ours, or a cluster that has lost its claims, costs this many machines before someone is told. */
export const MAX_TERMINATIONS = 5;

export interface Inventory {
  account: Account;
  /** These are listed before the claims, so that an instance's claim is never the newer of the two. */
  instances: readonly InstanceDetails[];
  claims: readonly NodeClaim[];
  nodes: readonly Node[];
}

type InstanceVerdict = { instance: InstanceDetails } & (
  | { action: 'end' }
  /** A `suspect` is checked again by the next sweep. An instance that gets `report` is never ended. */
  | { action: 'suspect' | 'report'; reason: string }
  /** The instance was launched for this claim, which has another instance. */
  | { action: 'tell-owner'; claim: NodeClaim }
);

/** `suspects` are the ids that the sweep before found ownerless. */
export function judgeInstances(
  { account, instances, claims, nodes }: Inventory,
  suspects: readonly string[],
  nowMs: number,
): InstanceVerdict[] {
  const claimed = new Set(claims.map(({ status }) => parseProviderId(status.providerID)?.id));
  const claimsByUid = new Map(claims.map((claim) => [claim.uid, claim]));
  const nodesById = new Map(nodes.map((node) => [parseProviderId(node.providerId)?.id, node]));

  return instances.flatMap((instance): InstanceVerdict | [] => {
    const { id, tags, launchedAtMs } = instance;
    const node = nodesById.get(id);
    if (isDying(instance) || claimed.has(id) || (node && asksForTermination(node))) return [];
    const claim = claimsByUid.get(tags.get(TAGS.claimUid) ?? '');
    if (claim?.status.providerID) return { instance, action: 'tell-owner', claim };
    if (claim)
      return isReleased(claim) ? { instance, action: 'report', reason: 'it was released in mid-launch' } : [];
    if (nowMs < launchedAtMs + MIN_ORPHAN_AGE_MS) return [];

    const reason = whyNotOurs(instance, node, account);
    if (reason) return { instance, action: 'report', reason };
    if (!suspects.includes(id))
      return { instance, action: 'suspect', reason: 'the next sweep ends it if that still holds' };
    return { instance, action: 'end' };
  });
}

function whyNotOurs({ tags }: InstanceDetails, node: Node | undefined, account: Account): string | undefined {
  if (!evidenceOf(tags, account).wasLaunchedByUs) return 'Mortise did not launch it for this cluster';
  if (node?.released || tags.has(TAGS.released)) return 'it was released';
  if (node?.deletedAtMs !== undefined) return "its Node is being deleted, under another's finalizer";
  if (node && (node.finalizers.includes(FINALIZER) || neverManaged(node)))
    return "its Node is not a NodeClaim's";
  return undefined;
}

/** An unregistered claim is left to its timeouts, and a Ready Node proves that its instance is running. */
export function mayHaveLostInstance(
  { className, deletedAtMs, status, annotations }: NodeClaim,
  nodes: readonly Node[],
): boolean {
  return (
    className !== undefined &&
    !isReleased({ annotations }) &&
    deletedAtMs === undefined &&
    holds(status, 'Registered') &&
    !nodes.some(({ ready }) => ready)
  );
}

/** A single not-found may be a stale read, so it counts only if the previous sweep saw it too. */
export function isInstanceGone(instance: Instance, wasMissing: boolean): boolean {
  return isDying(instance) || (instance.state === 'not-found' && wasMissing);
}

/** Whether it is under this cluster's path, its class is gone and no other names it. A listing has no tags to check. */
export function isOrphanedProfile(
  { name, path }: Pick<Profile, 'name' | 'path'>,
  account: Account,
  classes: readonly NodeClass[],
): boolean {
  const uid = path.split('/').at(-2) ?? '';
  return (
    path === profilePath(account, { uid }) &&
    !classes.some((nodeClass) => nodeClass.uid === uid) &&
    !isProfileNamed(name, classes)
  );
}

export function isProfileNamed(name: string, classes: readonly NodeClass[]): boolean {
  return classes.some((nodeClass) =>
    [nodeClass.suppliedProfile, nodeClass.status.instanceProfile, ...recordedProfiles(nodeClass)].includes(
      name,
    ),
  );
}

/** Karpenter drops an idle template within two minutes, and Mortise within ten by default. */
const SUSPICIOUS_TEMPLATE_AGE_MS = HOUR_MS;

export interface GroupMembers {
  name: string;
  tags: ReadonlyMap<string, string>;
  /** The instances of a warm pool are not among these. */
  members: { id: string; lifecycle: string }[];
}

/** The members of the cluster's groups. An instance need not have its group's tags, and a group need not have the cluster's. */
export function memberIdsOf(
  groups: readonly GroupMembers[],
  nodes: readonly Node[],
  { cluster }: Account,
): string[] {
  const joined = new Set(nodes.map(({ providerId }) => parseProviderId(providerId)?.id));
  return groups
    .filter(
      ({ tags, members }) =>
        evidenceOf(tags, { cluster }).isInCluster || members.some(({ id }) => joined.has(id)),
    )
    .flatMap(({ members }) => members.map(({ id }) => id));
}

/** `joining` are the ids of the instances that have no Node, but may still get one. */
export function leakedInstances(
  inventory: Inventory,
  groups: readonly GroupMembers[],
  nowMs: number,
): { leaks: Leak[]; joining: string[] } {
  const { account, instances, nodes } = inventory;
  const leak = ({ id, tags, launchedAtMs }: InstanceDetails, reason: string, sweepable: boolean): Leak => ({
    ...leakOf('instance', { id, tags, createdAtMs: launchedAtMs }, reason, account),
    sweepable,
  });
  const ofClaims = judgeInstances(
    { ...inventory, instances: instances.filter(({ tags }) => tags.has(NODE_CLASS_LABEL)) },
    [],
    nowMs,
  ).map((verdict) => {
    if (verdict.action === 'tell-owner')
      return leak(verdict.instance, `NodeClaim ${verdict.claim.name} has another instance`, true);
    return verdict.action === 'report'
      ? leak(verdict.instance, `no NodeClaim, and ${verdict.reason}`, false)
      : leak(verdict.instance, 'no NodeClaim', true);
  });

  const joined = new Set(nodes.map(({ providerId }) => parseProviderId(providerId)?.id));
  const plain = instances.filter(
    (instance) =>
      !instance.tags.has(NODE_CLASS_LABEL) &&
      !isDying(instance) &&
      !joined.has(instance.id) &&
      !isOutOfService(instance, groups),
  );
  const isLate = ({ launchedAtMs }: InstanceDetails): boolean => nowMs >= launchedAtMs + MIN_ORPHAN_AGE_MS;
  const late = plain.filter(isLate).map((instance) => {
    const group = instance.tags.get(TAGS.group);
    return leak(
      instance,
      `${instance.state}, with no Node${group ? `, though it is a member of the Auto Scaling group ${group}` : ''}`,
      false,
    );
  });
  return {
    leaks: [...ofClaims, ...late],
    joining: plain.filter((instance) => !isLate(instance)).map(({ id }) => id),
  };
}

/** Whether its group keeps it in a warm pool, or is ending it. Where the group cannot be read, a stopped one is taken to be warm. */
function isOutOfService({ id, state, tags }: InstanceDetails, groups: readonly GroupMembers[]): boolean {
  if (!tags.has(TAGS.group)) return false;
  const group = groups.find(({ name }) => name === tags.get(TAGS.group));
  if (!group) return state === 'stopped' || state === 'stopping';
  return /^(Warmed|Terminat)/.test(group.members.find((member) => member.id === id)?.lifecycle ?? 'Warmed');
}

/** `isOwned` says whether a workflow has it, where Temporal could be asked. */
export function leakedTemplates(
  templates: readonly ListedTemplate[],
  {
    account,
    classes,
    isOwned,
  }: { account: Account; classes: readonly NodeClass[]; isOwned: (name: string) => boolean },
  nowMs: number,
): Leak[] {
  return templates.flatMap(({ id, name, tags, createdAtMs = nowMs }): Leak | [] => {
    const className = tags.get(NODE_CLASS_LABEL);
    if (tags.get(TAGS.cluster) !== account.cluster || className === undefined || isOwned(name)) return [];
    const sweepable = evidenceOf(tags, account).isOfOurClass;
    const reasons = [
      !sweepable && 'it was made for another cluster of this name',
      !classes.some((nodeClass) => nodeClass.name === className) && 'its class is gone',
      nowMs >= createdAtMs + SUSPICIOUS_TEMPLATE_AGE_MS &&
        'it is over an hour old, and no workflow is known to have it',
    ];
    const reason = reasons.find(Boolean);
    if (!reason) return [];
    return {
      ...leakOf('launch-template', { id, createdAtMs, tags }, `${name}: ${reason}`, account),
      sweepable,
    };
  });
}

/** Judges a profile that no class uses. Karpenter's oldest profiles have no path, and name their class in a tag. */
export function leakedProfile(
  profile: Profile,
  users: readonly string[],
  account: Account,
  classes: readonly NodeClass[],
): Leak[] {
  const { name, path, tags } = profile;
  const isLegacy = path === '/';
  const className = tags.get(NODE_CLASS_LABEL);
  const isOurs = evidenceOf(tags, account).isOwnedByThisCluster;
  if (
    isLegacy &&
    (!isOurs || className === undefined || classes.some((nodeClass) => nodeClass.name === className))
  )
    return [];
  const reason = `its class is gone${users.length > 0 ? `, but it is used by ${listed(sample(users, 3))}` : ''}`;

  const sweepable = isOurs && !isLegacy && users.length === 0;
  return [{ ...leakOf('instance-profile', { id: name, path, tags }, reason, account), sweepable }];
}

/** Judges a detached interface. `instance` is the one that it names, if EC2 still knows that. */
export function leakedInterface(
  networkInterface: NetworkInterface,
  instance: InstanceDetails | undefined,
  account: Account,
): Leak[] {
  const { id, tags } = networkInterface;
  const cniCluster = tags.get(VPC_CNI_TAGS.cluster);
  const instanceId = instanceNamedBy(networkInterface);
  const reason = [
    (cniCluster === account.cluster || evidenceOf(tags, account).isInCluster) && 'attached to nothing',
    instance?.state === 'terminated' &&
      evidenceOf(instance.tags, account).isInCluster &&
      `its instance, ${instance.id}, is terminated`,
    !instance && cniCluster === undefined && instanceId !== undefined && describeForgotten(instanceId),
  ].find(Boolean);
  return reason
    ? [
        {
          ...leakOf('network-interface', networkInterface, reason, account),
          fix: commandToDeleteInterface(id, account.region),
        },
      ]
    : [];
}
