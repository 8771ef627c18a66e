import { findingOf } from '../../clients/aws/call.js';
import { readCustom } from '../../clients/kubernetes/custom.js';
import { NODE_CLASSES } from '../../clients/kubernetes/karpenter.js';
import type { NodeClassSpec } from '../../domain/api/ec2-node-class.js';
import type { Condition } from '../../domain/api/rules.js';
import {
  BLOCKED,
  CLASS_HASH,
  NODE_CLASS_FINALIZER,
  NODE_CLASS_LABEL,
  TAGS,
} from '../../domain/kubernetes/names.js';
import { isClusterResource, type ListedTemplate } from '../../domain/launch/template.js';
import { dated, type Finding } from '../../domain/lifecycle/blocker.js';
import { isStillManaged } from '../../domain/node-class/node-class.js';
import { classHashOf } from '../../domain/node-class/spec.js';
import {
  CLASS_STAGES,
  type ClassOperations,
  type ClassStepInput,
  type ClassStepResult,
  unconfirmedFinding,
} from '../../domain/node-class/stages.js';
import {
  AMIS_DEPRECATED,
  LOOKUP_FAILED,
  type Lookups,
  refreshedStatus,
  teardownStatus,
} from '../../domain/node-class/status.js';
import { NOT_OWN_MODE } from '../../domain/ownership/standby.js';
import { allFinished } from '../../domain/primitives/all-finished.js';
import { hashAnnotations } from '../../domain/primitives/hash.js';
import { sample } from '../../domain/primitives/text.js';
import { backoffMs, SECOND_MS } from '../../domain/primitives/time.js';
import { retryOnConflict } from '../handle.js';
import type { OwnServices } from '../services.js';
import { blockedOn, stageActivities } from '../temporal.js';
import { ClassHandle } from './class-handle.js';
import { type AmiLookup, lookUpAmis, lookUpList } from './lookups.js';
import { deleteAllProfiles, ensureProfile, pruneProfiles } from './profiles.js';

/** Without `services`, in observe mode, each activity ends a run that an earlier own mode left open. */
export function nodeClassActivities(services: OwnServices | undefined): object {
  return stageActivities(
    CLASS_STAGES,
    async (stage, input: ClassStepInput, signal): Promise<ClassStepResult> => {
      if (!services) return { status: 'ended', finalizerIsOff: false, message: NOT_OWN_MODE };
      const { nodeClass: target } = input.target;
      return retryOnConflict(`ec2nodeclass/${target.name}`, input.shown, async () => {
        const nodeClass = await readCustom(services.api, NODE_CLASSES, target.name, signal);
        if (!isStillManaged(nodeClass, target)) {
          const message = 'The class went, or lost its finalizer, without a teardown by this run.';
          return { status: 'ended', finalizerIsOff: true, message };
        }
        const handle = new ClassHandle(services, nodeClass, signal);
        handle.assertInCharge();
        return stage.run(classOperations(handle, input));
      });
    },
  );
}

function classOperations(handle: ClassHandle, input: ClassStepInput): ClassOperations {
  return {
    event: (type, reason, message) => handle.announce(type, reason, message),
    refresh: () => refresh(handle, input),
    listClaims: () => handle.claims(),
    deleteTemplates: () => deleteTemplates(handle),
    deleteProfiles: () => deleteAllProfiles(handle),
    removeFinalizer: () =>
      handle.setFinalizers(handle.nodeClass.finalizers.filter((name) => name !== NODE_CLASS_FINALIZER)),

    async reportBlocked(findings) {
      await handle.setStatus(teardownStatus(handle.nodeClass, findings, Date.now()));
      const blockers = dated(findings, [...handle.nodeClass.blockers, ...input.shown], Date.now());
      await handle.annotate({ [BLOCKED]: JSON.stringify(sample(blockers).first) });
      return blockedOn(blockers, input.shown);
    },
  };
}

/** Each template's own workflow deletes it. The last word is a list's. */
async function deleteTemplates(handle: ClassHandle): Promise<Finding[]> {
  const { aws, templateWorkflows, account } = handle.services;
  const list = async (): Promise<ListedTemplate[]> =>
    (
      await aws.templates.tagged({
        [TAGS.cluster]: account.cluster,
        [NODE_CLASS_LABEL]: handle.nodeClass.name,
      })
    ).filter(({ tags }) => isClusterResource(tags, account));
  try {
    const templates = await list();
    if (templates.length === 0) return [];
    handle.assertInCharge();
    const answers = await allFinished(templates.map(({ name }) => templateWorkflows.retire(name)));
    const findings = answers.filter((finding) => finding !== undefined);
    return findings.length > 0
      ? findings
      : (await list()).map(({ id }) => unconfirmedFinding(`launch-template/${id}`));
  } catch (error) {
    return [findingOf(error, 'launch-templates')];
  }
}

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
