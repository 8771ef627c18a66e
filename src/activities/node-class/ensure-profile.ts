import { randomBytes } from 'node:crypto';
import { findingOf, hasCode } from '../../clients/aws/call.js';
import { NO_SUCH_ENTITY } from '../../clients/aws/instance-profiles.js';
import { readNodeClass } from '../../clients/kubernetes/node-classes.js';
import {
  canServe,
  inheritedProfile,
  isOwnProfile,
  isSameRole,
  profileName,
  profilePath,
  profileTags,
  recordedProfiles,
  roleName,
  withCurrent,
} from '../../domain/node-class/profiles.js';
import type { Lookup } from '../../domain/node-class/status.js';
import { Overtaken, type ClassHandle } from './class-handle.js';
import { deleteProfile } from './delete-profiles.js';
import { attempt } from './lookups.js';

/** The profile that the class's nodes should get. For a role it is made, adopted or repaired. */
export async function ensureProfile(handle: ClassHandle): Promise<Lookup<string>> {
  const { role, suppliedProfile = '', ledger, uid } = handle.nodeClass;
  if (role !== undefined) return attempt('spec.role', () => ensureForRole(handle, roleName(role)));

  const inherited = inheritedProfile(handle.nodeClass, handle.account);
  if (inherited) await handle.setLedger({ classUid: uid, retired: [inherited] });
  else if (ledger?.current) await handle.setLedger(withCurrent(handle.nodeClass, undefined));
  return { outcome: 'found', value: suppliedProfile };
}

async function ensureForRole(handle: ClassHandle, role: string): Promise<Lookup<string>> {
  const { services, account } = handle;
  const { ledger, status } = handle.nodeClass;
  const recorded = ledger?.current && isSameRole(ledger.current.role, role) ? ledger.current.name : undefined;
  const candidate = ledger ? recorded : status.instanceProfile;
  const profile = candidate === undefined ? undefined : await services.aws.profiles.get(candidate);
  const isOurs = profile !== undefined && isOwnProfile(profile, account, handle.nodeClass);

  if (isOurs && !ledger) await handle.setLedger(withCurrent(handle.nodeClass, { name: profile.name, role }));
  if (isOurs && canServe(profile, role)) {
    return profile.roles.length > 0
      ? { outcome: 'found', value: profile.name }
      : build(handle, profile.name, role, false);
  }
  if (recorded && !profile) return build(handle, recorded, role, true);

  // A live profile's role is never swapped, and a name never comes back, so a late delete can hit nothing in use.
  const name = profileName(account, randomBytes(8).readBigUInt64BE());
  await handle.setLedger({ ...withCurrent(handle.nodeClass, { name, role }), namedAtMs: Date.now() });
  return build(handle, name, role, true);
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
    return {
      outcome: 'missing',
      reason: 'InstanceProfileCreationFailed',
      message: findingOf(error, `instance-profile/${name}`).message,
    };
  } finally {
    if (isNew) await undoIfTooLate(handle, name);
  }
}

/** A timed-out attempt goes on beside its successor, whose clean-up may have passed before our create landed. */
async function undoIfTooLate(handle: ClassHandle, name: string): Promise<void> {
  const now = await readNodeClass(handle.services.api, handle.nodeClass.name);
  const isWanted = now?.uid === handle.nodeClass.uid && !now.deleting && recordedProfiles(now).includes(name);
  if (isWanted) return;
  // Even a cancelled attempt has to finish this.
  await deleteProfile(handle.uncancellable(), name);
  throw new Overtaken();
}
