// Keeps a pool's annotations true to what its replacements have found, and to what it would launch now.
import type { Replacement, RolloutStatus } from '../api/node-rollout.js';
import type { Annotations } from '../kubernetes/objects.js';
import { ROLLOUT, ROLLOUT_MARK } from '../names/names.js';
import { uncuredDrift } from '../node-claim/drift.js';
import type { NodeClaim } from '../node-claim/node-claim.js';
import type { Timeouts } from '../node-claim/stage.js';
import { emptyStatus, formatRecord, msOf, recordSpecOf } from '../replacement/record.js';
import { currentHalt, haltAnnotations, isHaltedByHarm, provenImagesOf, rollbackOf } from './halt.js';
import { isServing, type MemberGroups, type PoolFacts, whyDue } from './members.js';
import { soakMsOf } from './node-pool.js';
import { causeOf, replacementOfMember } from './replacing.js';
import { isCurrent } from './revision.js';

/** The replacements that have drifted in the very way that they were to cure, though nothing has changed since. */
export function claimsDriftedAgain(facts: PoolFacts, { counted }: MemberGroups): NodeClaim[] {
  return counted.flatMap(({ claim }) => {
    const drift = uncuredDrift(claim);
    const { [ROLLOUT.replacedFor]: replacedFor, [ROLLOUT.revision]: revision } = claim.annotations;
    return drift && drift === replacedFor && isCurrent(revision, facts) ? claim : [];
  });
}

/** The annotations of a halt that has just come to light, or that has to be written in today's form. */
function pendingHalt(facts: PoolFacts, groups: MemberGroups, nowMs: number): Annotations {
  const { pool, revision } = facts;
  const current = currentHalt(facts);
  if (current && current.revision !== revision)
    return haltAnnotations({ ...facts, pool: { ...pool, halt: undefined } }, current, nowMs);

  const { halt } = pool.record?.status ?? {};
  if (halt && isCurrent(halt.revision, facts) && !halt.isRecorded) {
    return haltAnnotations(facts, { ...halt, claim: halt.claim ?? halt.node }, nowMs, halt);
  }
  const [unhealed] = pool.record?.status.healing?.blockers ?? [];
  if (current && unhealed && current.unhealed === undefined)
    return { [ROLLOUT.halted]: JSON.stringify({ ...current, unhealed: unhealed.message }) };
  if (current && nowMs >= (current.rollbackRetryAtMs ?? Infinity))
    return {
      [ROLLOUT.halted]: JSON.stringify({
        ...current,
        rollbackFailure: undefined,
        rollbackRetryAtMs: undefined,
      }),
    };

  const [failedAgain] = claimsDriftedAgain(facts, groups);
  if (!failedAgain) return {};
  const message = `It replaced a node for ${uncuredDrift(failedAgain) ?? ''}, and has drifted in the same way. Find what changes the instances once they are up.`;
  return haltAnnotations(facts, { reason: 'DriftNotCured', message, claim: failedAgain.name }, nowMs);
}

/** All the annotations as they should be, before any new replacement starts. */
export function updatedRecords(
  facts: PoolFacts,
  groups: MemberGroups,
  timeouts: Timeouts,
  nowMs: number,
): Annotations {
  const { pool, revision, readiness } = facts;
  const halting = pendingHalt(facts, groups, nowMs);
  const isHalting = Object.keys(halting).length > 0;
  const before = pool.record?.status ?? emptyStatus();
  const rollback = rollbackOf(facts);
  const underWay = [...before.underWay, ...unrecordedPairs(facts, groups, nowMs)];
  const isHalted = isHalting || currentHalt(facts) !== undefined;

  const isOver =
    readiness.state === 'ready' &&
    underWay.length === 0 &&
    !groups.counted.some((member) => causeOf(member, rollback, nowMs));
  // Scaling lifts no halt. Only a failed launch is shown to be over by a pool whose nodes are all new and serve.
  const liftsHalt =
    isOver &&
    !isHalting &&
    (!currentHalt(facts) || (!isHaltedByHarm(facts) && groups.counted.some(isServing)));

  // The proven AMIs need no canary, and the next rollout starts with one of its own.
  const stamp = before.canaryPassed?.revision ?? (pool.record ? undefined : pool.annotations[ROLLOUT.proven]);
  const hasPassed = !isOver && !isHalted && isCurrent(stamp, facts);
  const passed = {
    atMs: before.canaryPassed?.atMs ?? nowMs,
    resumedAt: '',
    revision: hasPassed ? revision : undefined,
  };
  // What was proven holds for one revision, and a halt that has been put back ends that too.
  const tried = isRollingBack(facts, underWay) ? PROVEN_IMAGES : revision;
  const isStale =
    (before.revision ?? tried) !== tried || (before.halt !== undefined && underWay.length === 0);
  const status: RolloutStatus = {
    ...before,
    ...(isStale && { services: undefined, trials: undefined, breaks: undefined, passedOver: undefined }),
    revision: tried,
    plannedAtMs: (isStale ? undefined : before.plannedAtMs) ?? nowMs,
    healing: underWay.length > 0 ? before.healing : undefined,
    underWay,
    canaryPassed: hasPassed || (rollback && !before.halt) ? passed : undefined,
    // The record's halt stays until every replacement has been put back, and is copied to the pool's own halt only once.
    halt: before.halt && underWay.length > 0 ? { ...before.halt, isRecorded: true } : undefined,
    givenBack: before.givenBack?.filter(({ untilMs }) => nowMs < untilMs),
  };
  const proven = (isHalting ? pool.provenImages : undefined) ?? provenImagesOf(facts, groups, nowMs);
  const isWorthKeeping =
    !isOver && (pool.record !== undefined || underWay.length > 0 || hasPassed || rollback !== undefined);
  return {
    [ROLLOUT.record]: isWorthKeeping ? recordOf(facts, status, timeouts) : null,
    [ROLLOUT.proven]: hasPassed ? revision : null,
    [ROLLOUT.provenImages]: proven ? JSON.stringify(proven) : null,
    ...(liftsHalt ? { [ROLLOUT.halted]: null } : halting),
  };
}

/** This value stands for the revision in a record whose new nodes are on the pool's proven AMIs. */
const PROVEN_IMAGES = 'proven-images';

function isRollingBack(facts: PoolFacts, underWay: readonly Replacement[]): boolean {
  return rollbackOf(facts) !== undefined && underWay.every(({ cause }) => cause?.reason === 'RolledBack');
}

export function recordOf(facts: PoolFacts, status: RolloutStatus, timeouts: Timeouts): string {
  const { pool } = facts;
  // The proven AMIs need no soak. One that is under way keeps its length while the annotation is malformed.
  const soakMs =
    (isRollingBack(facts, status.underWay) ? 0 : soakMsOf(pool)) ?? msOf(pool.record?.spec.soak ?? '0');
  return formatRecord({ spec: recordSpecOf(timeouts, { hasClaims: true, soakMs }), status });
}

/** The replacements that nobody is seeing through: those that format 1 began, or that a rollout has left behind. */
function unrecordedPairs(facts: PoolFacts, { pairs }: MemberGroups, nowMs: number): Replacement[] {
  const { underWay = [], givenBack = [] } = facts.pool.record?.status ?? {};
  const known = new Set(
    [...underWay, ...givenBack.filter(({ untilMs, isForPdb }) => !isForPdb && nowMs < untilMs)].map(
      ({ uid }) => uid,
    ),
  );
  return pairs.flatMap(({ old, fresh }) => {
    const replacement = replacementOfMember(old, facts, whyDue(old, nowMs));
    if (!replacement || known.has(replacement.uid) || ROLLOUT_MARK in fresh.claim.annotations) return [];
    const stamp = fresh.claim.annotations[ROLLOUT.revision];
    return {
      ...replacement,
      claimName: fresh.claim.name,
      revision: isCurrent(stamp, facts) ? facts.revision : stamp,
    };
  });
}
