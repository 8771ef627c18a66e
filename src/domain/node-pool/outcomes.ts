// What a pool makes of how its last claims fared.
import { holding, type Stated } from '../kubernetes/conditions.js';
import type { Cause } from '../node-claim/stage.js';
import { SECOND_MS } from '../primitives/time.js';
import type { LaunchOutcomes, NodePool } from './node-pool.js';

const REMEMBERED = 4;
const UNHEALTHY_FROM = 2;
/** Like failures this close together are one piece of news. */
const ECHO_MS = 10 * SECOND_MS;

type Outcome = LaunchOutcomes['outcomes'][number];

export function outcomesOf({ launches }: NodePool, revision: string): Outcome[] {
  return launches?.revision === revision ? launches.outcomes : [];
}

/** Nothing where it is no news, so that a thousand good launches cost one write. */
export function withOutcome(pool: NodePool, revision: string, outcome: Outcome): LaunchOutcomes | undefined {
  const before = outcomesOf(pool, revision);
  const isKnown = before.some(
    ({ claimUid, failure }) => claimUid === outcome.claimUid && !failure === !outcome.failure,
  );
  const isRoutine = before.length > 0 && [...before, outcome].every(({ failure }) => !failure);
  const isEcho =
    before.length === REMEMBERED &&
    before.every(
      ({ failure, atMs }) =>
        failure && failure.reason === outcome.failure?.reason && outcome.atMs - atMs < ECHO_MS,
    );
  return isKnown || isRoutine || isEcho
    ? undefined
    : { revision, outcomes: [...before, outcome].slice(-REMEMBERED) };
}

/** The failures since the last success. */
export function failingStreak(outcomes: readonly Outcome[]): (Outcome & { failure: Cause })[] {
  const streak = outcomes.slice(outcomes.findLastIndex(({ failure }) => !failure) + 1);
  return streak.flatMap(({ failure, ...rest }) => (failure ? { ...rest, failure } : []));
}

export function registrationHealth(outcomes: readonly Outcome[]): Stated {
  const type = 'NodeRegistrationHealthy';
  const failures = outcomes.flatMap(({ failure }) => failure ?? []);
  const last = failures.at(-1);
  if (last && failures.length >= UNHEALTHY_FROM) return { type, status: 'False', ...last };
  return outcomes.length > failures.length
    ? holding(type)
    : { type, status: 'Unknown', reason: 'AwaitingReconciliation', message: '' };
}
