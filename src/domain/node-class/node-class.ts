// An EC2NodeClass as Mortise reads it, and which instance profiles are its own.
import * as z from 'zod';
import type { NodeClassSpec, NodeClassStatus } from '../api/ec2-node-class.js';
import type { Problem } from '../api/rules.js';
import { evidenceOf } from '../aws/evidence.js';
import { clusterTag } from '../aws/instance.js';
import type { Blocker } from '../blockers/blocker.js';
import { conditionOf } from '../kubernetes/conditions.js';
import type { Identity } from '../kubernetes/objects.js';
import { NODE_CLASS_FINALIZER, NODE_CLASS_LABEL, TAGS } from '../names/names.js';
import { isReleased } from '../ownership/owner.js';
import type { Labels } from '../primitives/label-selectors.js';
import { SECOND_MS } from '../primitives/time.js';
import type { WaitingAmis } from './min-age.js';

export const profileLedger = z.object({
  /** A manifest that was copied from another class brings that class's ledger along. */
  classUid: z.string(),
  current: z.object({ name: z.string(), role: z.string() }).optional(),
  /** Profiles that were replaced, and have not been seen to be gone yet. */
  retired: z.array(z.string()),
  /** When a create was last about to be sent. */
  namedAtMs: z.number().optional(),
});

/** Every profile that may exist for a class, kept on the class. A name enters it before IAM hears of it. */
export type ProfileLedger = z.output<typeof profileLedger>;

export interface NodeClass extends Identity {
  resourceVersion: string;
  generation: number;
  finalizers: readonly string[];
  annotations: Labels;
  deleting: boolean;
  deletedAtMs?: number;
  /** Absent if it is malformed. Teardown never depends on it. */
  spec?: NodeClassSpec;
  problems: Problem[];
  /** This is read even from a malformed spec. */
  role?: string;
  suppliedProfile?: string;
  status: NodeClassStatus;
  ledger?: ProfileLedger;
  waitingAmis?: WaitingAmis;
  /** What keeps its teardown from ending. */
  blockers: readonly Blocker[];
}

/** Whether the object that was read is still this class, is not released, and is live or still has its finalizer. */
export function isStillManaged(read: NodeClass | undefined, { uid }: Identity): read is NodeClass {
  return (
    read?.uid === uid &&
    !isReleased(read) &&
    (!read.deleting || read.finalizers.includes(NODE_CLASS_FINALIZER))
  );
}

export type ClassReadiness =
  | { state: 'ready'; nodeClass: NodeClass; spec: NodeClassSpec }
  /** `unknown` clears by itself: the class is new, was just edited, or AWS is slow. */
  | { state: 'unknown' | 'unusable'; reason: string; message: string };

/** Whether a launch may start from this class. */
export function readinessOf(name: string, nodeClass: NodeClass | undefined): ClassReadiness {
  const subject = `EC2NodeClass ${name}`;
  if (!nodeClass)
    return { state: 'unusable', reason: 'NodeClassNotFound', message: `${subject} does not exist.` };
  if (nodeClass.deleting)
    return { state: 'unusable', reason: 'NodeClassTerminating', message: `${subject} is being deleted.` };

  const found = conditionOf(nodeClass.status, 'Ready');
  const ready = found?.observedGeneration === nodeClass.generation ? found : undefined;
  // Karpenter may have called a class Ready that has fields which we would ignore.
  if (ready?.status === 'True' && nodeClass.spec && nodeClass.problems.length === 0)
    return { state: 'ready', nodeClass, spec: nodeClass.spec };
  const detail = ready?.message ? `: ${ready.message}` : '.';
  return ready?.status === 'False'
    ? { state: 'unusable', reason: 'NodeClassNotReady', message: `${subject} is not Ready${detail}` }
    : {
        state: 'unknown',
        reason: 'NodeClassReadinessUnknown',
        message: `${subject} is not resolved yet${detail}`,
      };
}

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

export function looksGenerated({ cluster }: Pick<Account, 'cluster'>, name: string): boolean {
  return name.startsWith(`${cluster}_`) && /^\d+$/.test(name.slice(cluster.length + 1));
}

export function profilePath(
  { cluster, region }: Pick<Account, 'cluster' | 'region'>,
  { uid }: Pick<Identity, 'uid'>,
): string {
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
  const isTagged = evidenceOf(tags, account).isOwned && tags.get(NODE_CLASS_LABEL) === nodeClass.name;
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

/** IAM is never called for a class that never had a role, so it needs neither permissions nor a route to IAM. */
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
