// A pool's halt, and the proven AMIs that it goes back to meanwhile.
import { familyOf } from '../api/ec2-node-class.js';
import type { Finding } from '../blockers/blocker.js';
import { command } from '../blockers/fix.js';
import { HARMS } from '../judge/healing.js';
import type { Annotations } from '../kubernetes/objects.js';
import { CLASS_HASH, ROLLOUT } from '../names/names.js';
import { driftReasonOf } from '../node-claim/drift.js';
import { type Ami, amiFor } from '../node-class/amis.js';
import { classHashOf } from '../node-class/spec.js';
import { stampedHash } from '../primitives/hash.js';
import type { Labels } from '../primitives/label-selectors.js';
import { oneLine } from '../primitives/text.js';
import { formatTimestamp, MINUTE_MS } from '../primitives/time.js';
import { uniqueById } from '../primitives/unique.js';
import { isServing, type Member, type MemberGroups, type PoolFacts, whyNotReplaced } from './members.js';
import type { Halt, ProvenImages } from './node-pool.js';
import { isCurrent, type RolloutFacts } from './revision.js';

/** These failures may be the image's fault. A shortage, a quota or a denial is not. */
const OF_THE_IMAGE = [
  ...HARMS,
  'RegistrationFailed',
  'InitializationFailed',
  'InstanceTerminated',
  'ReplacementNotReady',
];
const MAX_SUSPECTS = 30;
const ROLLBACK_RETRY_MS = 5 * MINUTE_MS;

export function currentHalt(facts: RolloutFacts): Halt | undefined {
  return isCurrent(facts.pool.halt?.revision, facts) ? facts.pool.halt : undefined;
}

/** Harm comes after the new node was Ready, so another Ready node does not show that it is over. */
export function isHaltedByHarm(facts: RolloutFacts): boolean {
  return HARMS.includes(currentHalt(facts)?.reason ?? '');
}

/** Whether the node is like the one that halted the pool: on its image, or else launched from its template. */
export function isSuspect({ claim }: Member, facts: RolloutFacts): boolean {
  const rollback = rollbackOf(facts);
  if (rollback) return rollback.suspects.includes(claim.status.imageID ?? '');
  return isHaltedByHarm(facts) && driftReasonOf(claim) === undefined;
}

/** Records a failed replacement. The first failure stays, and a pool that is told to try again starts with a canary. */
export function haltAnnotations(
  facts: RolloutFacts,
  { reason, message, claim }: Pick<Halt, 'reason' | 'message' | 'claim'>,
  nowMs: number,
  { isRollback = false }: { isRollback?: boolean } = {},
): Annotations {
  const current = currentHalt(facts);
  if (current && (!isRollback || current.rollbackFailure !== undefined)) return {};
  if (current) {
    const isFinal = OF_THE_IMAGE.includes(reason) || reason.includes('Drift');
    const rollbackRetryAtMs = isFinal ? undefined : nowMs + ROLLBACK_RETRY_MS;
    return {
      [ROLLOUT.halted]: JSON.stringify({
        ...current,
        rollbackFailure: oneLine(message, 600),
        rollbackRetryAtMs,
      }),
    };
  }

  const suspects = OF_THE_IMAGE.includes(reason) ? facts.amis.map(({ id }) => id) : [];
  const images = [...new Set([...(facts.pool.halt?.images ?? []), ...suspects])].slice(-MAX_SUSPECTS);
  const halt: Halt = { reason, message, claim, revision: facts.revision, atMs: nowMs, images };
  return { [ROLLOUT.halted]: JSON.stringify(halt), [ROLLOUT.proven]: null };
}

export interface Rollback {
  /** The proven AMIs that still exist. */
  amis: Ami[];
  deregistered: string[];
  /** Nodes on these are replaced. */
  suspects: string[];
}

/** Returns undefined unless the pool is halted, and its class has moved on from the proven AMIs. */
export function rollbackOf(facts: RolloutFacts): Rollback | undefined {
  const {
    pool: { provenImages: proven, className },
    readiness,
    amis,
  } = facts;
  const { images = [], deregistered = [] } = currentHalt(facts) ?? {};
  if (!currentHalt(facts) || !proven || proven.className !== className || readiness.state !== 'ready')
    return undefined;
  if (
    proven.family !== familyOf(readiness.spec) ||
    proven.amis.every(({ id }) => amis.some((ami) => ami.id === id))
  )
    return undefined;
  return {
    amis: proven.amis.filter(({ id }) => !deregistered.includes(id)),
    deregistered,
    suspects: images.filter((id) => !proven.amis.some((ami) => ami.id === id)),
  };
}

/** What a new claim needs so as to launch from the proven AMIs. */
export function imageAnnotations(facts: RolloutFacts): Labels {
  const { amis = [] } = rollbackOf(facts) ?? {};
  return amis.length > 0 ? { [ROLLOUT.images]: JSON.stringify(amis) } : {};
}

/** Why nothing can be launched: the new image is suspect, and the old one is gone. */
export function noImageFinding(facts: RolloutFacts): Finding | undefined {
  const rollback = rollbackOf(facts);
  return rollback?.amis.length === 0 && rollback.suspects.length > 0 ? haltFinding(facts) : undefined;
}

export function haltFinding(facts: RolloutFacts): Finding | undefined {
  const halt = currentHalt(facts);
  if (!halt) return undefined;
  const { claim, reason, message, atMs } = halt;
  const outlook = 'The old nodes stay until the template, the class or what the class resolves to changes.';
  return {
    kind: 'RolloutHalted',
    subject: `nodeclaim/${claim}`,
    message: [
      `Replacement ${claim} failed (${reason}): ${message}`,
      ...(halt.unhealed === undefined ? [] : [`Not every pod could be moved back: ${halt.unhealed}`]),
      ...describeRollback(rollbackOf(facts), halt),
      outlook,
    ].join(' '),
    sinceMs: atMs,
    clearsByItself: false,
    fix: {
      effect: 'The fix tries the same again, with a canary.',
      run: [command`kubectl annotate nodepool ${facts.pool.name} ${`${ROLLOUT.halted}-`}`],
    },
  };
}

function describeRollback(
  rollback: Rollback | undefined,
  { rollbackFailure, rollbackRetryAtMs }: Halt,
): string[] {
  if (!rollback) return ['There is no earlier AMI to go back to, so a scale-up launches the same.'];
  const { amis, deregistered, suspects } = rollback;
  return [
    deregistered.length > 0 && `The proven ${deregistered.join(', ')} has been deregistered.`,
    amis.length > 0 && `Meanwhile the pool launches from the proven ${amis.map(({ id }) => id).join(', ')}.`,
    amis.length === 0 &&
      suspects.length > 0 &&
      'So the pool launches nothing; point its class at a good image.',
    rollbackFailure !== undefined &&
      `Going back has failed too, so no more nodes are replaced${rollbackRetryAtMs === undefined ? '' : ` until ${formatTimestamp(rollbackRetryAtMs)}`}: ${rollbackFailure}`,
  ].filter((sentence) => sentence !== false);
}

/** A pool's AMIs are proven once it is at rest on them. Until then, those of its older nodes are. */
export function provenImagesOf(
  facts: PoolFacts,
  { counted }: MemberGroups,
  nowMs: number,
): ProvenImages | undefined {
  const { pool, readiness, amis } = facts;
  if (readiness.state !== 'ready') return pool.provenImages;
  const isOnClassImage = ({ claim }: Member): boolean => amis.some(({ id }) => id === claim.status.imageID);
  const older = counted.filter((member) => member.claim.status.imageID && !isOnClassImage(member));
  const inUse = amis.filter(({ id }) =>
    counted.some((member) => isServing(member) && member.claim.status.imageID === id),
  );
  const of = (list: readonly Ami[]): ProvenImages => ({
    className: readiness.nodeClass.name,
    family: familyOf(readiness.spec),
    amis: list.map(({ id, requirements }) => ({ id, requirements })),
  });

  // A node that is protected may stay on an old image for good.
  const hasPassed = isCurrent(pool.annotations[ROLLOUT.proven], facts);
  const isAtRest =
    !currentHalt(facts) &&
    !pool.record?.status.underWay.length &&
    older.every((member) => hasPassed && whyNotReplaced(member, facts, nowMs));
  if (isAtRest && inUse.length > 0) return of(inUse);
  if (pool.provenImages) return pool.provenImages;

  // An image is of no use with the user data of another class.
  const hash = classHashOf(readiness.spec);
  const earlier = older
    .filter((member) => isServing(member) && stampedHash(member.claim.annotations, CLASS_HASH) === hash)
    .sort((a, b) => b.claim.createdAtMs - a.claim.createdAtMs)
    .flatMap(({ claim: { labels, status } }) => {
      const successor = amiFor(amis, labels);
      return successor ? { ...successor, id: status.imageID ?? '' } : [];
    });
  return earlier.length > 0 ? of(uniqueById(earlier)) : undefined;
}
