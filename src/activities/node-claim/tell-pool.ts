import { readCustom } from '../../clients/kubernetes/custom.js';
import { NODE_CLASSES } from '../../clients/kubernetes/node-classes.js';
import { NODE_POOLS } from '../../clients/kubernetes/node-pools.js';
import { pause } from '../../clients/retry.js';
import { LAUNCH_OUTCOMES, ROLLOUT } from '../../domain/kubernetes/names.js';
import type { Cause } from '../../domain/node-claim/stage.js';
import { type Halt, haltAnnotations, revisionOf } from '../../domain/node-pool/node-pool.js';
import { withOutcome } from '../../domain/node-pool/outcomes.js';
import { oneLine } from '../../domain/primitives/text.js';
import { backoffMs } from '../../domain/primitives/time.js';
import { Handle, unlessConflict } from '../handle.js';
import type { ClaimHandle } from './claim-handle.js';

/** Records on its pool how a claim has fared. A claim that fails does so before it goes, so its pool never has to guess. */
export async function tellPool(handle: ClaimHandle, cause?: Cause): Promise<void> {
  // Claims often fail together, and only one write to the pool can win at a time.
  for (let tries = 1; !(await unlessConflict(record(handle, cause))); tries++)
    await pause(backoffMs(tries, 50, Math.random()), handle.signal);
}

async function record({ services, claim, signal }: ClaimHandle, cause: Cause | undefined): Promise<void> {
  const pool =
    claim.pool?.uid === undefined
      ? undefined
      : await readCustom(services.api, NODE_POOLS, claim.pool.name, signal);
  if (!pool || pool.uid !== claim.pool?.uid) return;
  const revision = revisionOf(
    pool,
    await readCustom(services.api, NODE_CLASSES, pool.className ?? '', signal),
  );
  const failure = cause && { reason: cause.reason, message: oneLine(cause.message, 600) };

  const outcomes = withOutcome(pool, revision, { claimUid: claim.uid, atMs: Date.now(), failure });
  // A replacement from before an edit says nothing of what the pool would launch now.
  const halts =
    failure &&
    claim.annotations[ROLLOUT.replaces] &&
    claim.annotations[ROLLOUT.revision] === revision &&
    pool.halt?.revision !== revision;
  const halt: Halt | undefined = halts ? { ...failure, revision, claim: claim.name } : undefined;
  await new Handle(services, NODE_POOLS, pool, signal).annotate({
    ...(outcomes && { [LAUNCH_OUTCOMES]: JSON.stringify(outcomes) }),
    ...(halt && haltAnnotations(halt)),
  });
}
