import { randomBytes } from 'node:crypto';
import { findingOf, hasCode } from '../../clients/aws/call.js';
import { NO_SUCH_ENTITY } from '../../clients/aws/instance-profiles.js';
import { readCustom } from '../../clients/kubernetes/custom.js';
import { NODE_CLASSES } from '../../clients/kubernetes/node-classes.js';
import {
  canServe,
  inheritedProfile,
  isCreationRecent,
  isOwnProfile,
  isSameRole,
  profileName,
  profilePath,
  profileTags,
  recordedProfiles,
  roleName,
  unrecordedProfile,
  withCurrent,
} from '../../domain/node-class/profiles.js';
import type { Lookup } from '../../domain/node-class/status.js';
import { Conflict } from '../handle.js';
import type { ClassHandle } from './class-handle.js';
import { deleteProfile } from './delete-profiles.js';
import { attempt } from './lookups.js';

/** The profile that the class's nodes should get. For a role it is made, adopted or repaired. */
export async function ensureProfile(handle: ClassHandle): Promise<Lookup<string>> {
  const { role, suppliedProfile = '' } = handle.nodeClass;
  if (role !== undefined) return attempt('spec.role', () => ensureForRole(handle, roleName(role)));

  const inherited = inheritedProfile(handle.nodeClass, handle.account);
  if (inherited ?? handle.nodeClass.ledger?.current) {
    const ledger = withCurrent(handle.nodeClass, undefined);
    await handle.setLedger({
      ...ledger,
      retired: inherited ? [inherited, ...ledger.retired] : ledger.retired,
    });
  }
  return { outcome: 'found', value: suppliedProfile };
}

async function ensureForRole(handle: ClassHandle, role: string): Promise<Lookup<string>> {
  const { services, account } = handle;
  await adoptFromStatus(handle, role);
  const { ledger } = handle.nodeClass;

  if (ledger?.current && isSameRole(ledger.current.role, role)) {
    const { name } = ledger.current;
    const profile = await services.aws.profiles.get(name);
    if (!profile) {
      if (!isCreationRecent(handle.nodeClass, Date.now()))
        await handle.setLedger({ ...ledger, namedAtMs: Date.now() });
      return build(handle, name, role, true);
    }
    if (isOwnProfile(profile, account, handle.nodeClass) && canServe(profile, role)) {
      return profile.roles.length > 0 ? { outcome: 'found', value: name } : build(handle, name, role, false);
    }
  }

  // A live profile's role is never swapped, and a name never comes back, so a late delete can hit nothing in use.
  const name = profileName(account, randomBytes(8).readBigUInt64BE());
  await handle.setLedger({ ...withCurrent(handle.nodeClass, { name, role }), namedAtMs: Date.now() });
  return build(handle, name, role, true);
}

/** Where status and ledger disagree, status is the later word: no manifest can overwrite it. */
async function adoptFromStatus(handle: ClassHandle, role: string): Promise<void> {
  const name = unrecordedProfile(handle.nodeClass);
  const profile = name === undefined ? undefined : await handle.services.aws.profiles.get(name);
  if (!profile || !isOwnProfile(profile, handle.account, handle.nodeClass)) return;
  await handle.setLedger(
    withCurrent(handle.nodeClass, { name: profile.name, role: profile.roles[0] ?? role }),
  );
}

async function build(
  handle: ClassHandle,
  name: string,
  role: string,
  isNew: boolean,
): Promise<Lookup<string>> {
  const { services, account, nodeClass } = handle;
  const { profiles } = services.aws;
  handle.assertInCharge();
  try {
    if (isNew) await profiles.create(name, profilePath(account, nodeClass), profileTags(account, nodeClass));
    await profiles.addRole(name, role);
    handle.announce('Normal', 'InstanceProfileCreated', `Instance profile ${name} holds role ${role}.`);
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
    if (isNew) await undoIfTooLate(handle, name);
  }
}

/** A timed-out attempt goes on beside its successor, whose clean-up may have passed before our create landed. */
async function undoIfTooLate(handle: ClassHandle, name: string): Promise<void> {
  const now = await readCustom(handle.services.api, NODE_CLASSES, handle.nodeClass.name);
  const isWanted = now?.uid === handle.nodeClass.uid && !now.deleting && recordedProfiles(now).includes(name);
  if (isWanted) return;
  // Even a cancelled attempt has to finish this.
  await deleteProfile(handle.uncancellable(), name);
  throw new Conflict();
}
