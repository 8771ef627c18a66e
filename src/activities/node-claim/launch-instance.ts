// Each claim gets one instance: a request is recorded before it is sent, and replayed until EC2 has answered it.
import { AwsError } from '../../clients/aws/call.js';
import { isRefusal } from '../../clients/kubernetes/errors.js';
import { NODE_CLASSES } from '../../clients/kubernetes/karpenter.js';
import { providerIdOf } from '../../domain/aws/instance.js';
import type { Finding } from '../../domain/blockers/blocker.js';
import { unknownCondition } from '../../domain/kubernetes/conditions.js';
import { formatAmounts } from '../../domain/kubernetes/quantity.js';
import { withRequiredLabels } from '../../domain/kubernetes/well-known-labels.js';
import { type CapacityType, resourcesOf } from '../../domain/launch/instance-type.js';
import { chooseMachines, describeRequirement, machineLabels } from '../../domain/launch/offers.js';
import { requirementFaults } from '../../domain/launch/requirements.js';
import { recipeOf } from '../../domain/launch/template.js';
import { CLAIM_PROFILE_ANNOTATION, CLASS_HASH, TAGS } from '../../domain/names/names.js';
import {
  clientTokenOf,
  type FleetRequest,
  isAccountLimit,
  isNoCapacity,
  isTemplateMissing,
  launchAnnotation,
  type LaunchRecord,
  type Refusal,
  refusalOf,
  settlesAtMs,
} from '../../domain/node-claim/launch-record.js';
import { sinceMs } from '../../domain/node-claim/node-claim.js';
import { type Cause, type ClaimPlan, giveUp } from '../../domain/node-claim/stage.js';
import { launchInstanceStage } from '../../domain/node-claim/stages/launch-instance.js';
import { type ClassReadiness, readinessOf } from '../../domain/node-class/node-class.js';
import { classHashOf } from '../../domain/node-class/spec.js';
import { isReleased } from '../../domain/ownership/owner.js';
import { hashAnnotations } from '../../domain/primitives/hash.js';
import type { Labels } from '../../domain/primitives/label-selectors.js';
import { formatDuration, SECOND_MS } from '../../domain/primitives/time.js';
import { resolveTemplate } from '../launch-template/index.js';
import { type ClaimWriter, Conflict } from '../shared/writers.js';
import type { ClaimStep } from './reconcile.js';

/** A claim and its class may be in one manifest, in either order. */
const CLASS_ARRIVAL_MS = 5 * SECOND_MS;
/** Quick retries give EC2 time to see what was just created. After these, retries back off. */
const MAX_QUICK_RETRIES = 3;

type ReadyClass = ClassReadiness & { state: 'ready' };

type Barred = ReadonlyMap<CapacityType, Refusal>;

type Attempt =
  | { outcome: 'launched' }
  /** With `barred`, the account cannot have that capacity type at all just now. */
  | { outcome: 'try-other-machines'; refusal: Refusal; barred?: CapacityType }
  /** The template was missing or outdated. */
  | { outcome: 'try-again'; refusal: Refusal; missingId?: string }
  | { outcome: 'refused'; refusal: Refusal }
  | { outcome: 'hopeless'; cause: Cause };

export const launchInstance: ClaimStep<{ type: 'launch' }> = { stage: launchInstanceStage, perform: launch };

/** Resolves to undefined once the instance is on record. Otherwise to a wait, or to giving up. */
async function launch(writer: ClaimWriter): Promise<ClaimPlan | undefined> {
  let missingId: string | undefined;
  const barred = new Map<CapacityType, Refusal>();
  for (let retries = 0; ;) {
    const attempt = await attemptLaunch(writer, missingId, barred).catch((error: unknown): Attempt => {
      if (!(error instanceof AwsError)) throw error;
      return { outcome: 'refused', refusal: refusalOf(error.failure, `nodeclaim/${writer.claim.name}`) };
    });
    if (attempt.outcome === 'launched') return undefined;
    if (attempt.outcome === 'hopeless') return giveUp(attempt.cause);
    if (attempt.outcome === 'try-again') missingId = attempt.missingId;
    if (attempt.outcome === 'try-other-machines' && attempt.barred)
      barred.set(attempt.barred, attempt.refusal);
    const isOverdue = writer.services.clock.now() >= giveUpAtMs(writer);
    if (
      attempt.outcome === 'refused' ||
      (attempt.outcome === 'try-other-machines' && isOverdue) ||
      (attempt.outcome === 'try-again' && ++retries > MAX_QUICK_RETRIES)
    )
      return waitOrGiveUp(writer, attempt.refusal);
  }
}

function giveUpAtMs({ claim, services }: ClaimWriter): number {
  return sinceMs(claim, 'Launched') + services.timeouts.launchMs;
}

/** The timeout is checked only after an attempt, so a claim that waited through an outage of ours still gets one. */
async function waitOrGiveUp(
  writer: ClaimWriter,
  { reason, message, clearsByItself }: Refusal,
): Promise<ClaimPlan> {
  const { launchMs } = writer.services.timeouts;
  const wakeAtMs = giveUpAtMs(writer);
  if (writer.services.clock.now() >= wakeAtMs)
    return giveUp({ reason, message: `${message} Gave up after ${formatDuration(launchMs)}.` });

  await writer.setConditions([unknownCondition('Launched', reason, message)]);
  const kind = reason.startsWith('NodeClass') ? 'NodeClassNotReady' : 'LaunchFailed';
  if (kind === 'LaunchFailed') writer.event('Warning', reason, message);
  const finding: Finding = { kind, subject: `nodeclaim/${writer.claim.name}`, message, clearsByItself };
  return { findings: [finding], wakeAtMs };
}

async function attemptLaunch(
  writer: ClaimWriter,
  missingId: string | undefined,
  barred: Barred,
): Promise<Attempt> {
  const { services } = writer;
  if (await adoptLaunched(writer)) return { outcome: 'launched' };

  const { className = '', createdAtMs, launch: record, uid } = writer.claim;
  const ready = readinessOf(className, await writer.read(NODE_CLASSES, className));
  if (ready.state !== 'ready') {
    const { state, reason, message } = ready;
    const mayArrive =
      reason === 'NodeClassNotFound' && writer.services.clock.now() < createdAtMs + CLASS_ARRIVAL_MS;
    return state === 'unknown' || mayArrive
      ? { outcome: 'refused', refusal: { reason, message, clearsByItself: true } }
      : { outcome: 'hopeless', cause: { reason, message } };
  }

  // Only a request that went unanswered has to be replayed.
  const pending = record?.unansweredAtMs === undefined ? undefined : record.request;
  const request = pending ?? (await prepareRequest(writer, ready, barred));
  if ('outcome' in request) return request;

  const template = await services.templateWorkflows.use(request.templateName, request.recipe, missingId);
  if (!pending && template.outcome === 'refused') return { outcome: 'refused', refusal: template };
  if (!pending && template.outcome === 'outdated') {
    const message = "The class, or the workers' flags, changed while its launch template was being made.";
    return {
      outcome: 'try-again',
      refusal: { reason: 'LaunchTemplateNotFound', message, clearsByItself: true },
    };
  }
  const next = record && pending ? record : { claimUid: uid, attempt: (record?.attempt ?? 0) + 1 };
  return services.aws.fleets.inTurn(async () => {
    // All of the above may have taken a while.
    const now = await writer.read(NODE_CLASSES, className);
    if (now?.uid !== ready.nodeClass.uid || now.deleting) throw new Conflict();
    return send(writer, { ...next, request }, template.outcome === 'ready' ? template.id : undefined);
  });
}

async function prepareRequest(
  writer: ClaimWriter,
  { nodeClass, spec }: ReadyClass,
  barred: Barred,
): Promise<FleetRequest | Attempt> {
  const { claim, services } = writer;
  const { aws } = services;
  const fault = requirementFaults(claim.requirements, claim.labels).find(({ isFatal }) => isFatal);
  if (fault)
    return {
      outcome: 'hopeless',
      cause: {
        reason: 'InvalidRequirements',
        message: `The requirement ${describeRequirement(fault.requirement)} ${fault.message}.`,
      },
    };

  const { amis: resolved = [], subnets: known = [] } = nodeClass.status;
  const amis = claim.amis ?? resolved;
  const [types, subnets] = await Promise.all([
    aws.instanceTypes(services.reservedEnis),
    aws.network.byRoom(known),
  ]);
  const market = {
    region: aws.region,
    types,
    spec,
    amis,
    subnets,
    isSoldOut: aws.fleets.isSoldOut,
    barred: [...barred.keys()],
    wasInterrupted: services.interruptions.has,
  };
  const choice = chooseMachines(claim, market);
  const limit = [...barred.values()].at(-1);
  if ('lack' in choice && limit) return { outcome: 'refused', refusal: limit };
  if ('lack' in choice)
    return { outcome: 'hopeless', cause: { reason: 'InsufficientCapacityError', message: choice.lack } };

  const recipe = recipeOf(claim, nodeClass, choice);
  const template = await resolveTemplate(services, recipe, spec);
  if ('reason' in template) return { outcome: 'refused', refusal: template };
  return {
    templateName: template.name,
    recipe,
    typesBySubnet: choice.typesBySubnet,
    tags: { ...template.tags, [TAGS.claim]: claim.name, [TAGS.claimUid]: claim.uid },
    classHash: classHashOf(spec),
  };
}

async function send(
  writer: ClaimWriter,
  record: LaunchRecord & { request: FleetRequest },
  templateId: string | undefined,
): Promise<Attempt> {
  // This write is the precondition: if the claim was deleted, or another attempt has taken it up, nothing is sent.
  const sentAtMs = writer.services.clock.now();
  await writer.setLaunch({ ...record, unansweredAtMs: sentAtMs });
  const answer = await writer.services.aws.fleets.launch(record.request, clientTokenOf(record));
  if (answer.outcome === 'launched') {
    await recordLaunched(writer, record.request, answer);
    return { outcome: 'launched' };
  }

  const { failure } = answer;
  const refusal = refusalOf(failure, `nodeclaim/${writer.claim.name}`);
  if (answer.outcome === 'failed' && failure.kind === 'unavailable') return { outcome: 'refused', refusal };

  // A call that was turned away tells nothing of an earlier one that went unanswered.
  const isDefinite =
    answer.outcome === 'refused' ||
    (failure.kind !== 'throttled' && writer.services.clock.now() >= settlesAtMs(record)) ||
    record.unansweredAtMs === undefined;
  await writer.retryOnFreshRead(async () => {
    if (writer.claim.launch?.unansweredAtMs === sentAtMs)
      await writer.setLaunch(isDefinite ? { claimUid: record.claimUid, attempt: record.attempt } : record);
  });
  if (writer.claim.deletedAtMs !== undefined || writer.claim.launch?.launched) throw new Conflict();

  if (isTemplateMissing(failure)) return { outcome: 'try-again', refusal, missingId: templateId };
  if (isAccountLimit(failure) && isDefinite) {
    writer.event('Warning', refusal.reason, refusal.message);
    return { outcome: 'try-other-machines', refusal, barred: record.request.recipe.capacityType };
  }
  if (!isNoCapacity(failure) || !isDefinite) return { outcome: 'refused', refusal };
  writer.event('Warning', 'InsufficientCapacityError', refusal.message);
  return { outcome: 'try-other-machines', refusal };
}

interface Launched {
  id: string;
  type: string;
  subnetId?: string;
  zone?: string;
}

/** Whether an unanswered request turns out to have launched an instance, which is then recorded. */
export async function adoptLaunched(writer: ClaimWriter): Promise<boolean> {
  const { launch, uid } = writer.claim;
  if (!launch?.request || launch.unansweredAtMs === undefined) return false;
  const [instance] = await writer.services.aws.finder.launchedFor(uid);
  if (instance) await recordLaunched(writer, launch.request, instance);
  return instance !== undefined;
}

/** The first instance to be recorded is the claim's for good. */
async function recordLaunched(
  writer: ClaimWriter,
  { recipe, classHash }: FleetRequest,
  instance: Launched,
): Promise<void> {
  const { aws } = writer.services;
  const nodeClass = await writer.read(NODE_CLASSES, recipe.nodeClass.name);
  const types =
    writer.claim.deletedAtMs === undefined ? await aws.instanceTypes(writer.services.reservedEnis) : [];
  const type = types.find(({ name }) => name === instance.type);
  const subnet = nodeClass?.status.subnets?.find(({ id }) => id === instance.subnetId);
  const zone = instance.zone ?? subnet?.zone ?? (await aws.finder.withId(instance.id))?.zone;
  if (zone === undefined) throw new Error(`EC2 does not show instance ${instance.id} yet.`);

  // A class that has gone or broken meanwhile costs the claim its description, never its instance.
  const { spec } = nodeClass ?? {};
  const described =
    type && spec && machineLabels(type, { region: aws.region, spec }, { ...subnet, zone }, recipe);
  const { capacity = {}, allocatable = {} } = type && spec ? resourcesOf(type, spec) : {};
  const launched = {
    providerID: providerIdOf({ id: instance.id, zone }),
    imageID: recipe.imageId,
    capacity: formatAmounts(capacity),
    allocatable: formatAmounts(allocatable),
  };

  await writer.retryOnFreshRead(async () => {
    const { uid, launch, labels, requirements } = writer.claim;
    if (launch?.launched) return;
    const annotationsWith = (refusedLabels?: Labels): Labels => ({
      ...hashAnnotations(CLASS_HASH, classHash),
      [CLAIM_PROFILE_ANNOTATION]: recipe.profile,
      ...launchAnnotation({ claimUid: uid, attempt: launch?.attempt ?? 1, launched, refusedLabels }),
    });
    const wanted = { ...described, ...withRequiredLabels(labels, requirements) };
    // If admission refuses a label, the instance must be recorded all the same, or nothing would ever end it.
    await writer
      .patch({ metadata: { labels: wanted, annotations: annotationsWith() } })
      .catch((error: unknown) => {
        if (!isRefusal(error)) throw error;
        writer.event('Warning', 'LabelsRefused', error.message);
        const refused = Object.entries(wanted).filter(([key]) => !Object.hasOwn(labels, key));
        return writer.patch({ metadata: { annotations: annotationsWith(Object.fromEntries(refused)) } });
      });
    writer.event(
      'Normal',
      'Launched',
      `Launched ${recipe.capacityType} ${instance.type} instance ${instance.id} in ${zone}.`,
    );
  });
  // A claim that was released in mid-launch had no instance to tag at the time.
  if (isReleased(writer.claim)) await writer.spareInstance();
}

/** Tries again to write the labels that admission refused at the launch. Another refusal is a blocker, which is polled. */
export async function writeRefusedLabels(writer: ClaimWriter): Promise<void> {
  const { launch, labels } = writer.claim;
  if (!launch?.refusedLabels) return;
  const annotations = launchAnnotation({ ...launch, refusedLabels: undefined });
  await writer.patch({ metadata: { labels, annotations } });
}
