// One instance for each claim: a request is recorded before it is sent, and replayed until EC2 has answered it.
import { AwsError } from '../../clients/aws/call.js';
import { readCustom } from '../../clients/kubernetes/custom.js';
import { NODE_CLASSES } from '../../clients/kubernetes/node-classes.js';
import { TAGS } from '../../domain/kubernetes/names.js';
import { chooseMachines } from '../../domain/launch/offers.js';
import { type ClassReadiness, readinessOf } from '../../domain/launch/readiness.js';
import type { Refusal } from '../../domain/launch/recipe.js';
import {
  clientTokenOf,
  type FleetRequest,
  type LaunchRecord,
  settlesAtMs,
} from '../../domain/launch/record.js';
import { isNoCapacity, isTemplateMissing, refusalOf } from '../../domain/launch/refusals.js';
import { recipeOf } from '../../domain/launch/template.js';
import type { Finding } from '../../domain/lifecycle/blocker.js';
import { awaiting, sinceMs } from '../../domain/node-claim/conditions.js';
import { type Cause, type ClaimPlan, giveUp } from '../../domain/node-claim/stage.js';
import { classHashOf } from '../../domain/node-class/hash.js';
import { formatDuration, SECOND_MS } from '../../domain/primitives/time.js';
import { Conflict } from '../handle.js';
import { resolveTemplate } from '../launch-template.js';
import type { ClaimHandle } from './claim-handle.js';
import { adoptLaunched, recordLaunched } from './launched.js';

/** A claim and its class may be in one manifest, in either order. */
const CLASS_ARRIVAL_MS = 5 * SECOND_MS;
/** Each lets EC2 see a little more of what was just made. After that, retries back off. */
const MAX_QUICK_RETRIES = 3;

type ReadyClass = ClassReadiness & { state: 'ready' };

type Attempt =
  | { outcome: 'launched' }
  | { outcome: 'try-other-machines'; refusal: Refusal }
  /** The template was missing or outdated. */
  | { outcome: 'try-again'; refusal: Refusal; missingId?: string }
  | { outcome: 'refused'; refusal: Refusal }
  | { outcome: 'hopeless'; cause: Cause };

/** Resolves to nothing once the instance is on record. Otherwise to a wait, or to giving up. */
export async function launch(handle: ClaimHandle): Promise<ClaimPlan | undefined> {
  let missingId: string | undefined;
  for (let retries = 0; ;) {
    const attempt = await attemptLaunch(handle, missingId).catch((error: unknown): Attempt => {
      if (!(error instanceof AwsError)) throw error;
      return { outcome: 'refused', refusal: refusalOf(error.failure, `nodeclaim/${handle.claim.name}`) };
    });
    if (attempt.outcome === 'launched') return undefined;
    if (attempt.outcome === 'hopeless') return giveUp(attempt.cause);
    if (attempt.outcome === 'try-again') missingId = attempt.missingId;
    const isOverdue = Date.now() >= giveUpAtMs(handle);
    if (
      attempt.outcome === 'refused' ||
      (attempt.outcome === 'try-other-machines' && isOverdue) ||
      (attempt.outcome === 'try-again' && ++retries > MAX_QUICK_RETRIES)
    )
      return waitOrGiveUp(handle, attempt.refusal);
  }
}

function giveUpAtMs({ claim, services }: ClaimHandle): number {
  return sinceMs(claim, 'Launched') + services.timeouts.launchMs;
}

/** The timeout is checked only after a try, so a claim that outwaited an outage of ours still gets one. */
async function waitOrGiveUp(
  handle: ClaimHandle,
  { reason, message, clearsByItself }: Refusal,
): Promise<ClaimPlan> {
  const { launchMs } = handle.services.timeouts;
  const wakeAtMs = giveUpAtMs(handle);
  if (Date.now() >= wakeAtMs)
    return giveUp({ reason, message: `${message} Gave up after ${formatDuration(launchMs)}.` });

  await handle.setConditions([awaiting('Launched', reason, message)]);
  const kind = reason.startsWith('NodeClass') ? 'NodeClassNotReady' : 'LaunchFailed';
  if (kind === 'LaunchFailed') handle.announce('Warning', reason, message);
  const finding: Finding = { kind, subject: `nodeclaim/${handle.claim.name}`, message, clearsByItself };
  return { findings: [finding], wakeAtMs };
}

async function attemptLaunch(handle: ClaimHandle, missingId: string | undefined): Promise<Attempt> {
  const { services, signal } = handle;
  if (await adoptLaunched(handle)) return { outcome: 'launched' };

  const { className = '', createdAtMs, launch: record, uid } = handle.claim;
  const ready = readinessOf(className, await readCustom(services.api, NODE_CLASSES, className, signal));
  if (ready.state !== 'ready') {
    const { state, reason, message } = ready;
    const mayArrive = reason === 'NodeClassNotFound' && Date.now() < createdAtMs + CLASS_ARRIVAL_MS;
    return state === 'unknown' || mayArrive
      ? { outcome: 'refused', refusal: { reason, message, clearsByItself: true } }
      : { outcome: 'hopeless', cause: { reason, message } };
  }

  // A request that was never carried out binds us to nothing.
  const pending = record?.unansweredAtMs === undefined ? undefined : record.request;
  const request = pending ?? (await prepareRequest(handle, ready));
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
    const now = await readCustom(services.api, NODE_CLASSES, className, signal);
    if (now?.uid !== ready.nodeClass.uid || now.deleting) throw new Conflict();
    return send(handle, { ...next, request }, template.outcome === 'ready' ? template.id : undefined);
  });
}

async function prepareRequest(
  handle: ClaimHandle,
  { nodeClass, spec }: ReadyClass,
): Promise<FleetRequest | Attempt> {
  const { claim, services } = handle;
  const { aws } = services;
  const { amis = [], subnets: known = [] } = nodeClass.status;
  const [types, subnets] = await Promise.all([aws.instanceTypes(), aws.network.byRoom(known)]);
  const choice = chooseMachines(claim, {
    region: aws.region,
    types,
    spec,
    amis,
    subnets,
    isSoldOut: aws.fleets.isSoldOut,
  });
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
  handle: ClaimHandle,
  record: LaunchRecord & { request: FleetRequest },
  templateId: string | undefined,
): Promise<Attempt> {
  // Fenced by the claim's version: a claim that has been deleted, or that another attempt has taken up, sends nothing.
  const sentAtMs = Date.now();
  await handle.setLaunch({ ...record, unansweredAtMs: sentAtMs });
  const answer = await handle.services.aws.fleets.launch(record.request, clientTokenOf(record));
  if (answer.outcome === 'launched') {
    await recordLaunched(handle, record.request, answer);
    return { outcome: 'launched' };
  }

  const { failure } = answer;
  const refusal = refusalOf(failure, `nodeclaim/${handle.claim.name}`);
  if (answer.outcome === 'failed' && failure.kind === 'unavailable') return { outcome: 'refused', refusal };

  // A call that was turned away tells nothing of an earlier one that went unanswered.
  const isDefinite =
    answer.outcome === 'refused' ||
    (failure.kind !== 'throttled' && Date.now() >= settlesAtMs(record)) ||
    record.unansweredAtMs === undefined;
  await handle.insist(async () => {
    if (handle.claim.launch?.unansweredAtMs === sentAtMs)
      await handle.setLaunch(isDefinite ? { claimUid: record.claimUid, attempt: record.attempt } : record);
  });
  if (handle.claim.deletedAtMs !== undefined || handle.claim.launch?.launched) throw new Conflict();

  if (isTemplateMissing(failure)) return { outcome: 'try-again', refusal, missingId: templateId };
  if (!isNoCapacity(failure) || !isDefinite) return { outcome: 'refused', refusal };
  handle.announce('Warning', 'InsufficientCapacityError', refusal.message);
  return { outcome: 'try-other-machines', refusal };
}
