// What has leaked, and whether the sweep may remove it.
import {
  clusterTag,
  type Instance,
  type InstanceDetails,
  isDying,
  parseProviderId,
} from '../aws/instance.js';
import { holds } from '../kubernetes/conditions.js';
import { FINALIZER, TAGS } from '../kubernetes/names.js';
import type { Node } from '../kubernetes/objects.js';
import { isReleased, type NodeClaim } from '../node-claim/node-claim.js';
import type { NodeClass } from '../node-class/node-class.js';
import { type Account, type Profile, profilePath, recordedProfiles } from '../node-class/profiles.js';
import { asksForTermination, neverManaged } from '../ownership/owner.js';
import { MINUTE_MS } from '../primitives/time.js';

export const MIN_ORPHAN_AGE_MS = 10 * MINUTE_MS;
/** A mistake of ours, or a cluster that has lost its claims, costs this many machines before someone is told. */
export const MAX_TERMINATIONS = 5;

export interface Inventory {
  account: Account;
  /** Listed before the claims, so that an instance's claim is never the newer of the two. */
  instances: readonly InstanceDetails[];
  claims: readonly NodeClaim[];
  nodes: readonly Node[];
}

export type InstanceVerdict = { instance: InstanceDetails } & (
  | { action: 'end' }
  /** A `suspect` is checked again by the next sweep. An instance that gets `report` is never ended. */
  | { action: 'suspect' | 'report'; reason: string }
  /** It was launched for this claim, which has another. */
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

function whyNotOurs(
  { tags }: InstanceDetails,
  node: Node | undefined,
  { clusterUid }: Account,
): string | undefined {
  if (tags.get(TAGS.clusterUid) !== clusterUid || !tags.has(TAGS.claimUid))
    return 'Mortise did not launch it for this cluster';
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

export function isClusterProfile({ tags }: Profile, { cluster, clusterUid }: Account): boolean {
  return (
    tags.get(clusterTag(cluster)) === 'owned' && (tags.get(TAGS.clusterUid) ?? clusterUid) === clusterUid
  );
}
