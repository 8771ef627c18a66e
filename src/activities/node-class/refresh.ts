import type { NodeClassSpec } from '../../domain/api/ec2-node-class.js';
import type { Condition } from '../../domain/api/rules.js';
import { CLASS_HASH, NODE_CLASS_FINALIZER } from '../../domain/kubernetes/names.js';
import { classHashOf } from '../../domain/node-class/hash.js';
import {
  AMIS_DEPRECATED,
  LOOKUP_FAILED,
  type Lookups,
  refreshedStatus,
} from '../../domain/node-class/status.js';
import type { ClassStepInput, ClassStepResult } from '../../domain/node-class/step.js';
import { allFinished } from '../../domain/primitives/all-finished.js';
import { hashAnnotations } from '../../domain/primitives/hash.js';
import { backoffMs, SECOND_MS } from '../../domain/primitives/time.js';
import type { ClassHandle } from './class-handle.js';
import { pruneProfiles } from './delete-profiles.js';
import { ensureProfile } from './ensure-profile.js';
import { type AmiLookup, lookUpAmis, lookUpList } from './lookups.js';

/** Brings a live class's profile and status up to date, and says when to do so again. */
export async function refresh(handle: ClassHandle, { failures }: ClassStepInput): Promise<ClassStepResult> {
  const { deleting, finalizers, spec, status: before } = handle.nodeClass;
  if (deleting) return { status: 'done' };
  // Before anything is created, so that a deletion has to come through teardown.
  if (!finalizers.includes(NODE_CLASS_FINALIZER))
    await handle.setFinalizers([...finalizers, NODE_CLASS_FINALIZER]);

  // Its version tells a Karpenter that comes back to stamp the claims with hashes of its own.
  if (spec) await handle.annotate(hashAnnotations(CLASS_HASH, classHashOf(spec)));

  const lookups = spec && (await lookUp(handle, spec));
  const cleanup = await pruneProfiles(handle);
  const status = refreshedStatus(handle.nodeClass, lookups, cleanup, Date.now());
  const { conditions = [] } = status;
  announceWarnings(handle, conditions);
  await handle.setStatus(status);

  const failed =
    cleanup.some(({ kind }) => kind !== 'ProfileInUse') ||
    lookups?.instanceProfile.outcome === 'missing' ||
    conditions.some(({ reason }) => reason === LOOKUP_FAILED);
  const canPruneNow =
    before.instanceProfile !== undefined && status.instanceProfile !== before.instanceProfile;
  const sleepMs = Math.min(
    canPruneNow ? 0 : handle.services.refreshMs,
    failed ? backoffMs(failures + 1, SECOND_MS, Math.random()) : Infinity,
    (lookups?.amis.changesAtMs ?? Infinity) - Date.now(),
  );
  const ready = conditions.some(({ type, status }) => type === 'Ready' && status === 'True');
  const notes = conditions.flatMap(({ type, message }) =>
    message && type !== 'Ready' ? `${type}: ${message}` : [],
  );
  return { status: 'refreshed', ready, notes, failed, sleepMs };
}

async function lookUp(handle: ClassHandle, spec: NodeClassSpec): Promise<Lookups & { amis: AmiLookup }> {
  const { network } = handle.services.aws;
  const [instanceProfile, amis, subnets, securityGroups] = await allFinished([
    ensureProfile(handle),
    lookUpAmis(handle, spec.amiSelectorTerms),
    lookUpList('subnetSelectorTerms', 'SubnetsNotFound', () => network.subnets(spec.subnetSelectorTerms)),
    lookUpList('securityGroupSelectorTerms', 'SecurityGroupsNotFound', () =>
      network.securityGroups(spec.securityGroupSelectorTerms),
    ),
  ]);
  return { instanceProfile, amis, subnets, securityGroups };
}

/** Only as a warning begins, so that it is said once however long it lasts. */
function announceWarnings(handle: ClassHandle, conditions: readonly Condition[]): void {
  const before = handle.nodeClass.status.conditions ?? [];
  for (const { type, reason = type, message = '' } of conditions) {
    const isNew = !before.some((condition) => condition.type === type && condition.message === message);
    if (isNew && [AMIS_DEPRECATED, LOOKUP_FAILED].includes(reason))
      handle.announce('Warning', reason, message);
  }
}
