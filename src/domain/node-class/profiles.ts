// Which instance profiles are a class's own, and what they are called.
import { clusterTag } from '../aws/instance.js';
import { NODE_CLASS_LABEL, TAGS } from '../kubernetes/names.js';
import type { Identity } from '../kubernetes/objects.js';
import { SECOND_MS } from '../primitives/time.js';
import type { NodeClass, ProfileLedger } from './node-class.js';

/** Longer than a request may take, with some time over for IAM to show the result. */
const CREATION_SETTLES_MS = 20 * SECOND_MS;

/** A condition that says where the profile in status came from. Unlike the ledger, no `kubectl replace` erases it. */
export const PROFILE_SOURCE = 'InstanceProfileSource';
export const REGION_TAG = 'topology.kubernetes.io/region';

export interface Account {
  cluster: string;
  /** The UID of kube-system, which tells apart two clusters of one name. */
  clusterUid: string;
  region: string;
}

export interface Profile {
  name: string;
  path: string;
  arn: string;
  roles: string[];
  tags: ReadonlyMap<string, string>;
}

/** The ledger with another current profile, or with none. The one before is retired. */
export function withCurrent({ uid, ledger }: NodeClass, current: ProfileLedger['current']): ProfileLedger {
  const { current: replaced, retired = [], namedAtMs } = ledger ?? {};
  return { classUid: uid, current, retired: replaced ? [...retired, replaced.name] : retired, namedAtMs };
}

/** The names that the class itself gives to profiles that may be its own. */
export function recordedProfiles(nodeClass: NodeClass): string[] {
  const { ledger, suppliedProfile } = nodeClass;
  const names = [ledger?.current?.name, ...(ledger?.retired ?? []), unrecordedProfile(nodeClass)];
  return names.filter((name): name is string => name !== undefined && name !== suppliedProfile);
}

/** The profile in status, if the ledger lacks it: Karpenter made it, or someone put back an older annotation. */
export function unrecordedProfile({ ledger, status, suppliedProfile }: NodeClass): string | undefined {
  const known = [ledger?.current?.name, ...(ledger?.retired ?? []), suppliedProfile];
  return known.includes(status.instanceProfile) ? undefined : status.instanceProfile;
}

export function isCreationRecent({ ledger }: NodeClass, nowMs: number): boolean {
  return nowMs < (ledger?.namedAtMs ?? 0) + CREATION_SETTLES_MS;
}

/** Whether a profile that IAM does not show could be one whose creation is still landing. */
export function mayStillAppear(nodeClass: NodeClass, name: string, nowMs: number): boolean {
  const newest = nodeClass.ledger?.current?.name ?? nodeClass.ledger?.retired.at(-1);
  return name === newest && isCreationRecent(nodeClass, nowMs);
}

/** IAM attaches a role by its bare name, whatever its path. */
export function roleName(role: string): string {
  return role.slice(role.lastIndexOf('/') + 1);
}

export function isSameRole(left: string, right: string): boolean {
  return left.toLowerCase() === right.toLowerCase();
}

/** A profile with no role is half made, and can still be given this one. */
export function canServe({ roles }: Profile, role: string): boolean {
  return roles.every((held) => isSameRole(held, role));
}

export function profileName({ cluster }: Account, random: bigint): string {
  return `${cluster}_${random.toString()}`;
}

export function looksGenerated({ cluster }: Account, name: string): boolean {
  return name.startsWith(`${cluster}_`) && /^\d+$/.test(name.slice(cluster.length + 1));
}

export function profilePath({ cluster, region }: Account, { uid }: Pick<Identity, 'uid'>): string {
  return `/karpenter/${region}/${cluster}/${uid}/`;
}

export function profileTags(
  { cluster, clusterUid, region }: Account,
  { name, spec }: NodeClass,
): Record<string, string> {
  return {
    ...spec?.tags,
    [clusterTag(cluster)]: 'owned',
    [TAGS.cluster]: cluster,
    [TAGS.clusterUid]: clusterUid,
    [NODE_CLASS_LABEL]: name,
    [REGION_TAG]: region,
  };
}

/** A listing has no tags, so this says only which profiles are worth reading. Before v1.7 Karpenter set no path. */
export function mayBeOwnProfile(
  { name, path }: Pick<Profile, 'name' | 'path'>,
  account: Account,
  nodeClass: Identity,
): boolean {
  return path === profilePath(account, nodeClass) || (path === '/' && looksGenerated(account, name));
}

export function isOwnProfile({ name, path, tags }: Profile, account: Account, nodeClass: NodeClass): boolean {
  const isTagged =
    tags.get(clusterTag(account.cluster)) === 'owned' && tags.get(NODE_CLASS_LABEL) === nodeClass.name;
  if (path === profilePath(account, nodeClass)) return isTagged || recordedProfiles(nodeClass).includes(name);
  // IAM is global, so a cluster of the same name in another region must be told apart.
  return path === '/' && isTagged && (tags.get(REGION_TAG) ?? account.region) === account.region;
}

function sourceOf({ status }: NodeClass): string | undefined {
  return status.conditions?.find(({ type }) => type === PROFILE_SOURCE)?.reason;
}

/** An unrecorded profile that was made for a role, as far as can be told without asking IAM. */
export function inheritedProfile(nodeClass: NodeClass, account: Account): string | undefined {
  const name = unrecordedProfile(nodeClass);
  const source = sourceOf(nodeClass);
  return name && (source ? source === 'Role' : looksGenerated(account, name)) ? name : undefined;
}

/** For any other class IAM is never called, so it needs neither permissions nor a route to IAM. */
export function everHadRole(nodeClass: NodeClass, account: Account): boolean {
  return hasRoleOnRecord(nodeClass) || inheritedProfile(nodeClass, account) !== undefined;
}

function hasRoleOnRecord(nodeClass: NodeClass): boolean {
  return (
    (nodeClass.role ?? nodeClass.ledger) !== undefined || (sourceOf(nodeClass) ?? 'Supplied') !== 'Supplied'
  );
}

/** The reason of `PROFILE_SOURCE`, which changes only when the profile in status may have. */
export function profileSource(nodeClass: NodeClass, isResolved: boolean): string | undefined {
  if (!isResolved) return sourceOf(nodeClass);
  if (nodeClass.role !== undefined) return 'Role';
  return hasRoleOnRecord(nodeClass) ? 'SuppliedAfterRole' : 'Supplied';
}
