// Creates, adopts and deletes a class's instance profiles.
import { randomBytes } from 'node:crypto';
import { findingOf, hasCode } from '../../clients/aws/call.js';
import { NO_SUCH_ENTITY } from '../../clients/aws/instance-profiles.js';
import { listCustom, NODE_CLASSES, readCustom } from '../../clients/kubernetes/karpenter.js';
import type { Finding } from '../../domain/blockers/blocker.js';
import { CLAIM_PROFILE_ANNOTATION } from '../../domain/names/names.js';
import { inUseFinding, orphansFinding, unconfirmedFinding } from '../../domain/node-class/findings.js';
import {
  canServe,
  everHadRole,
  inheritedProfile,
  isCreationRecent,
  isOwnProfile,
  isSameRole,
  mayBeOwnProfile,
  mayStillAppear,
  profileName,
  profilePath,
  profileTags,
  recordedProfiles,
  roleName,
  unrecordedProfile,
  withCurrent,
} from '../../domain/node-class/node-class.js';
import type { Lookup } from '../../domain/node-class/status.js';
import { allFinished } from '../../domain/primitives/all-finished.js';
import { type ClassWriter, Conflict } from '../shared/writers.js';
import { attempt } from './lookups.js';

/** The profile that the class's nodes should get. For a role it is made, adopted or repaired. */
export async function ensureProfile(writer: ClassWriter): Promise<Lookup<string>> {
  const { role, suppliedProfile = '' } = writer.nodeClass;
  if (role !== undefined) return attempt('spec.role', () => ensureForRole(writer, roleName(role)));

  const inherited = inheritedProfile(writer.nodeClass, writer.account);
  if (inherited ?? writer.nodeClass.ledger?.current) {
    const ledger = withCurrent(writer.nodeClass, undefined);
    await writer.setLedger({
      ...ledger,
      retired: inherited ? [inherited, ...ledger.retired] : ledger.retired,
    });
  }
  return { outcome: 'found', value: suppliedProfile };
}

async function ensureForRole(writer: ClassWriter, role: string): Promise<Lookup<string>> {
  const { services, account } = writer;
  await adoptFromStatus(writer, role);
  const { ledger } = writer.nodeClass;

  if (ledger?.current && isSameRole(ledger.current.role, role)) {
    const { name } = ledger.current;
    const profile = await services.aws.profiles.get(name);
    if (!profile) {
      if (!isCreationRecent(writer.nodeClass, writer.services.clock.now()))
        await writer.setLedger({ ...ledger, namedAtMs: writer.services.clock.now() });
      return build(writer, name, role, true);
    }
    if (isOwnProfile(profile, account, writer.nodeClass) && canServe(profile, role)) {
      return profile.roles.length > 0 ? { outcome: 'found', value: name } : build(writer, name, role, false);
    }
  }

  // A live profile's role is never swapped, and a name never comes back, so a late delete can hit nothing in use.
  const name = profileName(account, randomBytes(8).readBigUInt64BE());
  await writer.setLedger({
    ...withCurrent(writer.nodeClass, { name, role }),
    namedAtMs: writer.services.clock.now(),
  });
  return build(writer, name, role, true);
}

/** Where the status and the ledger disagree the status is newer, since applying a manifest cannot overwrite it. */
async function adoptFromStatus(writer: ClassWriter, role: string): Promise<void> {
  const name = unrecordedProfile(writer.nodeClass);
  const profile = name === undefined ? undefined : await writer.services.aws.profiles.get(name);
  if (!profile || !isOwnProfile(profile, writer.account, writer.nodeClass)) return;
  await writer.setLedger(
    withCurrent(writer.nodeClass, { name: profile.name, role: profile.roles[0] ?? role }),
  );
}

async function build(
  writer: ClassWriter,
  name: string,
  role: string,
  isNew: boolean,
): Promise<Lookup<string>> {
  const { services, account, nodeClass } = writer;
  const { profiles } = services.aws;
  writer.assertInCharge();
  try {
    if (isNew) await profiles.create(name, profilePath(account, nodeClass), profileTags(account, nodeClass));
    await profiles.addRole(name, role);
    writer.event('Normal', 'InstanceProfileCreated', `Instance profile ${name} holds role ${role}.`);
    return { outcome: 'found', value: name };
  } catch (error) {
    // This is how IAM says that the profile has a role already: our read was stale, and the next will tell.
    if (hasCode(error, 'LimitExceededException') && error.failure.action === 'iam:AddRoleToInstanceProfile') {
      return {
        outcome: 'failed',
        message: `IAM does not show the role of instance profile ${name} yet.`,
        passing: true,
      };
    }
    // Only the message tells a missing role from a profile that IAM cannot see yet.
    if (hasCode(error, NO_SUCH_ENTITY) && !error.message.includes(name)) {
      return {
        outcome: 'missing',
        reason: 'RoleNotFound',
        message: `IAM has no role ${role}; create it or correct spec.role.`,
      };
    }
    const { message, clearsByItself } = findingOf(error, `instance-profile/${name}`);
    return clearsByItself
      ? { outcome: 'failed', message, passing: true }
      : { outcome: 'missing', reason: 'InstanceProfileCreationFailed', message };
  } finally {
    if (isNew) await undoIfTooLate(writer, name);
  }
}

/** A timed-out attempt goes on beside its successor, whose clean-up may have passed before our create landed. */
async function undoIfTooLate(writer: ClassWriter, name: string): Promise<void> {
  const now = await readCustom(writer.services.api, NODE_CLASSES, writer.nodeClass.name);
  const isWanted = now?.uid === writer.nodeClass.uid && !now.deleting && recordedProfiles(now).includes(name);
  if (isWanted) return;
  // Even a cancelled attempt has to finish this.
  await deleteProfile(writer.uncancellable(), name);
  throw new Conflict();
}

/** Returns undefined once a read shows that it is gone, or that it is not ours to delete. Otherwise what is in the way. */
async function deleteProfile(writer: ClassWriter, name: string): Promise<Finding | undefined> {
  const { services, account, nodeClass, signal } = writer;
  const { profiles } = services.aws;
  const subject = `instance-profile/${name}`;
  try {
    const profile = await profiles.get(name);
    if (!profile)
      return mayStillAppear(nodeClass, name, writer.services.clock.now())
        ? unconfirmedFinding(subject)
        : undefined;
    if (!isOwnProfile(profile, account, nodeClass)) return undefined;
    // A profile that any class names in spec.instanceProfile has become the user's.
    const classes = await listCustom(services.api, NODE_CLASSES, signal);
    if (classes.some(({ suppliedProfile }) => suppliedProfile === name)) return undefined;

    const instances = await profiles.instancesUsing(profile);
    if (instances.length > 0) return (nodeClass.deleting ? orphansFinding : inUseFinding)(name, instances);
    writer.assertInCharge();
    await profiles.delete(profile);
    if (await profiles.get(name)) return unconfirmedFinding(subject);
    writer.event('Normal', 'InstanceProfileDeleted', `Deleted instance profile ${name}.`);
    return undefined;
  } catch (error) {
    return findingOf(error, subject);
  }
}

/** Deletes the profiles that a live class has replaced. */
export async function pruneProfiles(writer: ClassWriter): Promise<Finding[]> {
  const { ledger, status } = writer.nodeClass;
  // A launch may be reading the status at this moment, so a profile must have left it first.
  const names = ledger?.retired.filter((name) => name !== status.instanceProfile) ?? [];
  if (!ledger || names.length === 0) return [];

  const claims = await writer.claims();
  const findings = await allFinished(
    names.map(async (name) => {
      // EC2 may not show a new instance yet, and a claim in mid-launch may have read the old status.
      const users = claims.filter(
        (claim) => !claim.status.providerID || claim.annotations[CLAIM_PROFILE_ANNOTATION] === name,
      );
      const subjects = users.map((claim) => `nodeclaim/${claim.name}`);
      return users.length > 0 ? inUseFinding(name, subjects) : deleteProfile(writer, name);
    }),
  );
  const gone = names.filter((_name, index) => !findings[index]);
  if (gone.length > 0)
    await writer.setLedger({ ...ledger, retired: ledger.retired.filter((name) => !gone.includes(name)) });
  return findings.filter((finding) => finding !== undefined);
}

/** Deletes every profile of a deleted class: those on record, and those that only a listing finds. */
export async function deleteAllProfiles(writer: ClassWriter): Promise<Finding[]> {
  const { services, account, nodeClass } = writer;
  if (!everHadRole(nodeClass, account)) return [];

  const names = new Set(recordedProfiles(nodeClass));
  const findings: (Finding | undefined)[] = [];
  try {
    for (const listed of await services.aws.profiles.list())
      if (mayBeOwnProfile(listed, account, nodeClass)) names.add(listed.name);
  } catch (error) {
    findings.push(findingOf(error, 'instance-profiles'));
  }
  const deletions = await allFinished([...names].map((name) => deleteProfile(writer, name)));
  // Otherwise the next reconcile would wait for a profile that this one has deleted.
  if (
    nodeClass.ledger &&
    isCreationRecent(nodeClass, writer.services.clock.now()) &&
    !deletions.some(Boolean)
  ) {
    await writer.setLedger({ ...nodeClass.ledger, namedAtMs: undefined });
  }
  findings.push(...deletions);
  return findings.filter((finding) => finding !== undefined);
}
