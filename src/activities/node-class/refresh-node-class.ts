import type { NodeClassSpec } from '../../domain/api/ec2-node-class.js';
import type { Condition } from '../../domain/kubernetes/conditions.js';
import { CLASS_HASH, NODE_CLASS_FINALIZER, WAITING_AMIS } from '../../domain/names/names.js';
import { classHashOf } from '../../domain/node-class/spec.js';
import {
  AMIS_DEPRECATED,
  LOOKUP_FAILED,
  type Lookups,
  refreshedStatus,
} from '../../domain/node-class/status.js';
import type { ClassRequest, ClassStepResult } from '../../domain/node-class/step.js';
import { allFinished } from '../../domain/primitives/all-finished.js';
import { hashAnnotations } from '../../domain/primitives/hash.js';
import { sample } from '../../domain/primitives/text.js';
import { backoffMs, SECOND_MS } from '../../domain/primitives/time.js';
import { ClassWriter } from '../shared/writers.js';
import { type AmiLookup, lookUpAmis, lookUpList } from './lookups.js';
import { ensureProfile, pruneProfiles } from './profiles.js';

/** Brings a live class's profile and status up to date, and says when to do so again. It is done once the class is deleted. */
export async function refreshNodeClass(
  writer: ClassWriter,
  { failures }: ClassRequest,
): Promise<ClassStepResult> {
  const { deleting, finalizers, spec, status: before } = writer.nodeClass;
  if (deleting) return { status: 'done' };
  // The finalizer goes on before anything is created, so that no deletion can skip the teardown.
  if (!finalizers.includes(NODE_CLASS_FINALIZER))
    await writer.setFinalizers([...finalizers, NODE_CLASS_FINALIZER]);

  // The hash's version tells a Karpenter that comes back to give the claims hashes of its own.
  if (spec) await writer.annotate(hashAnnotations(CLASS_HASH, classHashOf(spec)));

  const lookups = spec && (await lookUp(writer, spec));
  const cleanup = await pruneProfiles(writer);
  const waitingAmis =
    lookups?.amis.outcome === 'failed' ? writer.nodeClass.waitingAmis : lookups?.amis.waiting;
  const status = refreshedStatus(
    { ...writer.nodeClass, waitingAmis },
    lookups,
    cleanup,
    writer.services.clock.now(),
  );
  const { conditions = [] } = status;
  recordWarnings(writer, conditions);
  await writer.setStatus(status);
  // This comes second, since it vouches for the AMIs in the status.
  await writer.annotate({ [WAITING_AMIS]: waitingAmis ? JSON.stringify(waitingAmis) : null });

  const failed =
    cleanup.some(({ kind }) => kind !== 'ProfileInUse') ||
    lookups?.instanceProfile.outcome === 'missing' ||
    conditions.some(({ reason }) => reason === LOOKUP_FAILED);
  const canPruneNow =
    before.instanceProfile !== undefined && status.instanceProfile !== before.instanceProfile;
  const sleepMs = Math.min(
    canPruneNow ? 0 : writer.services.refreshMs,
    failed ? backoffMs(failures + 1, SECOND_MS, Math.random()) : Infinity,
    (lookups?.amis.changesAtMs ?? Infinity) - writer.services.clock.now(),
  );
  const ready = conditions.some(({ type, status }) => type === 'Ready' && status === 'True');
  const notes = conditions.flatMap(({ type, message }) =>
    message && type !== 'Ready' ? `${type}: ${message}` : [],
  );
  const [phase, sleepSummary] = [ready ? 'Ready' : 'NotReady', 'Until the next refresh'];
  return { status: 'waiting', phase, blockers: sample([]), sleepMs, sleepSummary, notes, hasFailed: failed };
}

async function lookUp(writer: ClassWriter, spec: NodeClassSpec): Promise<Lookups & { amis: AmiLookup }> {
  const { network } = writer.services.aws;
  const [instanceProfile, amis, subnets, securityGroups] = await allFinished([
    ensureProfile(writer),
    lookUpAmis(writer, spec.amiSelectorTerms),
    lookUpList('subnetSelectorTerms', 'SubnetsNotFound', () => network.subnets(spec.subnetSelectorTerms)),
    lookUpList('securityGroupSelectorTerms', 'SecurityGroupsNotFound', () =>
      network.securityGroups(spec.securityGroupSelectorTerms),
    ),
  ]);
  return { instanceProfile, amis, subnets, securityGroups };
}

/** An Event is recorded only when a warning begins, however long it lasts. */
function recordWarnings(writer: ClassWriter, conditions: readonly Condition[]): void {
  const before = writer.nodeClass.status.conditions ?? [];
  for (const { type, reason = type, message = '' } of conditions) {
    const isNew = !before.some((condition) => condition.type === type && condition.message === message);
    if (isNew && [AMIS_DEPRECATED, LOOKUP_FAILED].includes(reason)) writer.event('Warning', reason, message);
  }
}
