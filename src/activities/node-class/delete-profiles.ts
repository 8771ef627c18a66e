import { findingOf } from '../../clients/aws/call.js';
import { listCustom } from '../../clients/kubernetes/custom.js';
import { NODE_CLASSES } from '../../clients/kubernetes/node-classes.js';
import { CLAIM_PROFILE_ANNOTATION } from '../../domain/kubernetes/names.js';
import type { Finding } from '../../domain/lifecycle/blocker.js';
import { inUseFinding, orphansFinding, unconfirmedFinding } from '../../domain/node-class/findings.js';
import {
  everHadRole,
  isCreationRecent,
  isOwnProfile,
  mayBeOwnProfile,
  mayStillAppear,
  recordedProfiles,
} from '../../domain/node-class/profiles.js';
import { allFinished } from '../../domain/primitives/all-finished.js';
import type { ClassHandle } from './class-handle.js';

/** Nothing once a read shows that it is gone, or that it is not ours to delete. Otherwise what is in the way. */
export async function deleteProfile(handle: ClassHandle, name: string): Promise<Finding | undefined> {
  const { services, account, nodeClass, signal } = handle;
  const { profiles } = services.aws;
  const subject = `instance-profile/${name}`;
  try {
    const profile = await profiles.get(name);
    if (!profile)
      return mayStillAppear(nodeClass, name, Date.now()) ? unconfirmedFinding(subject) : undefined;
    if (!isOwnProfile(profile, account, nodeClass)) return undefined;
    // Naming it in any class's spec.instanceProfile has made it the user's.
    const classes = await listCustom(services.api, NODE_CLASSES, signal);
    if (classes.some(({ suppliedProfile }) => suppliedProfile === name)) return undefined;

    const instances = await profiles.instancesUsing(profile);
    if (instances.length > 0) return (nodeClass.deleting ? orphansFinding : inUseFinding)(name, instances);
    handle.assertInCharge();
    await profiles.delete(profile);
    if (await profiles.get(name)) return unconfirmedFinding(subject);
    handle.announce('Normal', 'InstanceProfileDeleted', `Deleted instance profile ${name}.`);
    return undefined;
  } catch (error) {
    return findingOf(error, subject);
  }
}

/** Deletes the profiles that a live class has replaced. */
export async function pruneProfiles(handle: ClassHandle): Promise<Finding[]> {
  const { ledger, status } = handle.nodeClass;
  // A launch may be reading the status at this moment, so a profile must have left it first.
  const names = ledger?.retired.filter((name) => name !== status.instanceProfile) ?? [];
  if (!ledger || names.length === 0) return [];

  const claims = await handle.claims();
  const findings = await allFinished(
    names.map(async (name) => {
      // EC2 may not show a new instance yet, and a claim in mid-launch may have read the old status.
      const users = claims.filter(
        (claim) => !claim.status.providerID || claim.annotations[CLAIM_PROFILE_ANNOTATION] === name,
      );
      return users.length > 0
        ? inUseFinding(
            name,
            users.map((claim) => `nodeclaim/${claim.name}`),
          )
        : deleteProfile(handle, name);
    }),
  );
  const gone = names.filter((_name, index) => !findings[index]);
  if (gone.length > 0)
    await handle.setLedger({ ...ledger, retired: ledger.retired.filter((name) => !gone.includes(name)) });
  return findings.filter((finding) => finding !== undefined);
}

/** Deletes every profile of a deleted class: those on record, and those that only a listing finds. */
export async function deleteAllProfiles(handle: ClassHandle): Promise<Finding[]> {
  const { services, account, nodeClass } = handle;
  if (!everHadRole(nodeClass, account)) return [];

  const names = new Set(recordedProfiles(nodeClass));
  const findings: (Finding | undefined)[] = [];
  try {
    for (const listed of await services.aws.profiles.list())
      if (mayBeOwnProfile(listed, account, nodeClass)) names.add(listed.name);
  } catch (error) {
    findings.push(findingOf(error, 'instance-profiles'));
  }
  const deletions = await allFinished([...names].map((name) => deleteProfile(handle, name)));
  // Or the next pass would wait for a profile that this one has deleted.
  if (nodeClass.ledger && isCreationRecent(nodeClass, Date.now()) && !deletions.some(Boolean)) {
    await handle.setLedger({ ...nodeClass.ledger, namedAtMs: undefined });
  }
  findings.push(...deletions);
  return findings.filter((finding) => finding !== undefined);
}
