import { isRefusal } from '../../clients/kubernetes/errors.js';
import { NODE_CLASSES, NODE_POOLS, readCustom } from '../../clients/kubernetes/karpenter.js';
import { NODE_POOL } from '../../domain/api/kinds.js';
import { dated, distinct, type Finding, kubernetesFinding } from '../../domain/blockers/blocker.js';
import { POOL_HASH } from '../../domain/names/names.js';
import { hasPoolWorkflow } from '../../domain/node-pool/deletion.js';
import { isInitialized, isServing, type Member } from '../../domain/node-pool/members.js';
import { rolloutFactsOf } from '../../domain/node-pool/revision.js';
import { poolStatus } from '../../domain/node-pool/status.js';
import type {
  PoolCounts,
  PoolPhase,
  PoolStepResult,
  PoolSteps,
  PoolTarget,
} from '../../domain/node-pool/step.js';
import { allFinished } from '../../domain/primitives/all-finished.js';
import { hashAnnotations } from '../../domain/primitives/hash.js';
import { sample } from '../../domain/primitives/text.js';
import { SECOND_MS } from '../../domain/primitives/time.js';
import type { StepRequest } from '../../domain/temporal/step.js';
import { desiredStateOf, noteDrift } from '../shared/drift.js';
import { CacheBehind } from '../shared/failures.js';
import type { OwnServices } from '../shared/services.js';
import { heartbeating } from '../shared/temporal.js';
import { ClaimWriter, Conflict, retryOnConflict, unlessConflict } from '../shared/writers.js';
import { deleteClaims } from './delete.js';
import { manage, type PoolOutcome, PoolWriter } from './manage.js';

const IDLE: PoolOutcome = { hasActed: false, due: 0, scaling: [], rollout: [] };
/** The operator signals whatever a watch can see. This is for what only EC2 knows, and for timed protections. */
const QUIET_REFRESHES = 5;
const RETRY_MS = 10 * SECOND_MS;

/** Without `services`, in observe mode, it ends a run that an earlier own mode left open. */
export function nodePoolActivities(services: OwnServices | undefined): PoolSteps {
  return {
    reconcileNodePool: (request) =>
      heartbeating(async (signal): Promise<PoolStepResult> => {
        if (!services) return { status: 'stopped' };
        const subject = { kind: NODE_POOL, object: request.target.pool, shown: request.shown, signal };
        return retryOnConflict(services, subject, () =>
          reconcile(services, request, signal).catch(reportConflict),
        );
      }),
  };
}

/** The workflow tries again after a conflict, so that it can take signals and continue as new in a busy pool. */
function reportConflict(error: unknown): PoolStepResult {
  if (error instanceof Conflict) return { status: 'undone' };
  throw error;
}

/** The order of the reads matters: names are fixed on the pool before their claims exist, and a class is newer than its claims. */
async function reconcile(
  services: OwnServices,
  { target, shown }: StepRequest<PoolTarget>,
  signal: AbortSignal,
): Promise<PoolStepResult> {
  const { api, cache } = services;
  const pool = await readCustom(api, NODE_POOLS, target.pool.name, signal);
  if (!hasPoolWorkflow(pool, target.pool)) return { status: 'done' };
  const writer = new PoolWriter(services, pool, signal);
  writer.assertInCharge();
  if (pool.deleting) return deleteClaims(writer);

  const { spec, className = '' } = pool;
  const listed = await writer.listClaims();
  const nodeClass = await readCustom(api, NODE_CLASSES, className, signal);

  const desired = desiredStateOf(nodeClass, spec);
  const claimWriters = listed.map((claim) => new ClaimWriter(services, claim, signal));
  // A write that RBAC or a webhook refuses belongs in the pool's status, and must not hold up the rest.
  const refusals: Finding[] = [];
  const orRefusal =
    <T>(fallback: T) =>
    (error: unknown): T => {
      if (!isRefusal(error)) throw error;
      refusals[0] = kubernetesFinding(error.message, `nodepool/${pool.name}`);
      return fallback;
    };
  await writer.addFinalizer().catch(orRefusal(undefined));
  const noted = await allFinished(
    claimWriters.map((claimWriter) => unlessConflict(noteDrift(claimWriter, desired)).catch(orRefusal(true))),
  );
  // Acting on some verdicts and not the others would take the wrong nodes first.
  if (!noted.every(Boolean)) throw new Conflict();
  if (desired.pool) await writer.annotate(hashAnnotations(POOL_HASH, desired.pool.hash));

  if (cache.problem) throw new CacheBehind(cache.problem);
  const members = claimWriters.map(({ claim }) => cache.memberOf(claim));
  const known = rolloutFactsOf(writer.pool, nodeClass);
  const replicas = spec?.replicas;

  const facts = spec && replicas !== undefined && { ...known, spec: { ...spec, replicas }, members };
  const managed = facts ? await manage(writer, facts).catch(orRefusal(IDLE)) : IDLE;
  const outcome = { ...managed, scaling: [...refusals, ...managed.scaling] };
  const observed = { ...known, pool: writer.pool, ...outcome, claims: members.map(({ claim }) => claim) };
  if (!outcome.hasActed) await writer.setStatus(poolStatus(observed, services.clock.now()));

  // A halt may block both.
  const findings = distinct([...outcome.scaling, ...outcome.rollout]);
  writer.warnOfLasting(sample(findings).first, 'DisruptionBlocked');
  const counts = countsOf(members, replicas, outcome.due);
  const quietMs =
    refusals.length > 0 ? RETRY_MS : services.refreshMs * (findings.length > 0 ? 1 : QUIET_REFRESHES);
  return {
    status: 'waiting',
    sleepSummary: 'Until a node expires, a budget changes or the next reconcile',
    phase: phaseOf(counts),
    counts,
    replacing: sample(writer.pool.record?.status.underWay.map(({ name, uid }) => ({ name, uid })) ?? [])
      .first,
    blockers: sample(dated(findings, shown, services.clock.now())),
    sleepMs: outcome.hasActed ? 0 : Math.min(quietMs, (outcome.wakeAtMs ?? Infinity) - services.clock.now()),
  };
}

function countsOf(members: readonly Member[], replicas: number | undefined, toReplace: number): PoolCounts {
  const live = members.filter(({ claim }) => claim.deletedAtMs === undefined);
  const starting = live.filter((member) => !isInitialized(member)).length;
  const leaving = members.length - live.length;
  return { replicas, ready: live.filter(isServing).length, starting, leaving, toReplace };
}

function phaseOf({ replicas, ready, starting, leaving, toReplace }: PoolCounts): PoolPhase {
  if (replicas === undefined) return 'NotManaged';
  if (toReplace > 0) return 'Replacing';
  return ready === replicas && starting + leaving === 0 ? 'Steady' : 'Scaling';
}
