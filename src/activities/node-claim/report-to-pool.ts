import { NODE_CLASSES, NODE_POOLS } from '../../clients/kubernetes/karpenter.js';
import { pause } from '../../clients/retry.js';
import { LAUNCH_OUTCOMES, ROLLOUT } from '../../domain/names/names.js';
import type { Cause } from '../../domain/node-claim/stage.js';
import { currentHalt, haltAnnotations } from '../../domain/node-pool/halt.js';
import { isCurrent, rolloutFactsOf } from '../../domain/node-pool/revision.js';
import { withOutcome } from '../../domain/node-pool/status.js';
import { oneLine } from '../../domain/primitives/text.js';
import { backoffMs } from '../../domain/primitives/time.js';
import { type ClaimWriter, ObjectWriter, unlessConflict } from '../shared/writers.js';

/** Records a claim's outcome on its pool. A failed claim does so before it goes, so the pool never has to guess. */
export async function reportToPool(writer: ClaimWriter, cause?: Cause): Promise<void> {
  // Claims often fail together, and only one write to the pool can win at a time.
  for (let tries = 1; !(await unlessConflict(record(writer, cause))); tries++)
    await pause(backoffMs(tries, 50, Math.random()), writer.signal);
}

async function record(writer: ClaimWriter, cause: Cause | undefined): Promise<void> {
  const { services, claim, signal } = writer;
  const pool = claim.pool?.uid === undefined ? undefined : await writer.read(NODE_POOLS, claim.pool.name);
  if (!pool || pool.uid !== claim.pool?.uid) return;
  const facts = rolloutFactsOf(pool, await writer.read(NODE_CLASSES, pool.className ?? ''));
  const failure = cause && { reason: cause.reason, message: oneLine(cause.message, 600) };
  const outcomes = withOutcome(pool, facts.specRevision, {
    claimUid: claim.uid,
    atMs: services.clock.now(),
    failure,
  });
  // A replacement from before an edit says nothing of what the pool would launch now.
  const halts =
    failure && ROLLOUT.replaces in claim.annotations && isCurrent(claim.annotations[ROLLOUT.revision], facts);
  const isRollback = ROLLOUT.images in claim.annotations;
  // Nor does one on the proven AMIs, if the halt has been lifted meanwhile.
  const halt =
    halts &&
    (!isRollback || currentHalt(facts)) &&
    haltAnnotations(facts, { ...failure, claim: claim.name }, writer.services.clock.now(), { isRollback });
  await new ObjectWriter(services, NODE_POOLS, pool, signal).annotate({
    ...(outcomes && { [LAUNCH_OUTCOMES]: JSON.stringify(outcomes) }),
    ...halt,
  });
}
