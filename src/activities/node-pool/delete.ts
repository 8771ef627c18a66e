// One reconcile of a deleted pool.
import { withoutPoolFinalizer } from '../../clients/kubernetes/karpenter.js';
import { planDeletion } from '../../domain/node-pool/deletion.js';
import type { PoolStepResult } from '../../domain/node-pool/step.js';
import { allFinished } from '../../domain/primitives/all-finished.js';
import { sample } from '../../domain/primitives/text.js';
import { CacheBehind } from '../shared/failures.js';
import { ClaimWriter } from '../shared/writers.js';
import type { PoolWriter } from './manage.js';

const CAUSE = { reason: 'NodePoolDeleted', message: 'Its NodePool was deleted.' };

export async function deleteClaims(writer: PoolWriter): Promise<PoolStepResult> {
  const { services, signal, pool } = writer;
  const claims = await writer.listClaims();
  if (services.cache.problem) throw new CacheBehind(services.cache.problem);
  const members = claims.map((claim) => services.cache.memberOf(claim));
  const { remaining, next, waiting } = planDeletion(pool, members, writer.services.clock.now());
  // A claim goes only after a read has shown its instance to be terminated.
  if (remaining.length === 0) {
    await writer.patch(withoutPoolFinalizer(pool));
    return { status: 'done' };
  }

  await allFinished(
    next.map(({ claim }) => new ClaimWriter(services, claim, signal).delete('Normal', CAUSE)),
  );
  await writer.setStatus({ ...pool.status, nodes: waiting });
  return {
    status: 'waiting',
    phase: 'Deleting',
    counts: { replicas: 0, ready: waiting, starting: 0, leaving: remaining.length - waiting, toReplace: 0 },
    blockers: sample([]),
    // The operator signals when a claim goes. The timer is for a budget's schedule.
    sleepMs: next.length > 0 ? 0 : services.refreshMs,
  };
}
