// Leaves no trace in the cluster. Like `release`, it needs neither Temporal nor a worker, and terminates nothing.
import { isConflict } from '../../clients/kubernetes/errors.js';
import { removeInstallation } from '../../clients/kubernetes/installation.js';
import { patchMetadata, readNode } from '../../clients/kubernetes/nodes.js';
import { eraseEvents, eraseOwnMetadata, listOwnMetadata } from '../../clients/kubernetes/overrides.js';
import { pause } from '../../clients/retry.js';
import { PING, ROLLOUT_MARK } from '../../domain/names/names.js';
import { UserError } from '../../domain/primitives/errors.js';
import { counted, listed, sample, shell } from '../../domain/primitives/text.js';
import { SECOND_MS } from '../../domain/primitives/time.js';
import type { Snapshot } from '../../inspect/snapshot.js';
import { removeRolloutCrds } from '../rollout/objects.js';
import { print } from '../shared/print.js';
import { explainRefusal } from '../shared/refusal.js';
import { releaseAll } from './release.js';
import type { Session } from './session.js';

/** Within this time a running worker answers, and a running operator puts its finalizer back on a Node. */
const ANSWER_MS = 2 * SECOND_MS;

export async function uninstall(session: Session): Promise<void> {
  const { api } = session.snapshot;
  await assertNoRollout(session.snapshot);
  assertNoRepair(session.snapshot);
  // Finding out whether a worker runs takes a write.
  if (!session.flags.dryRun) await assertStopped(session);
  print([
    "After the release below, this erases Mortise's labels, annotations, Events, rollouts, policies and settings.",
  ]);
  await releaseAll(session);

  const objects = await listOwnMetadata(api).catch(explainRefusal);
  await Promise.all(objects.map((object) => eraseOwnMetadata(api, object).catch(unlessConflict)));
  await pause(ANSWER_MS);
  const again = (await listOwnMetadata(api)).map(({ name }) => name);
  if (again.length > 0)
    throw new UserError(
      `Mortise is still running: it has marked ${listed(sample(again, 3))} again. Stop it, and run this again.`,
    );
  await removeRolloutCrds(session.snapshot);
  await eraseEvents(api).catch(explainRefusal);
  // The settings go last, since a second try needs them.
  await removeInstallation(api).catch(explainRefusal);
  print(['', `Erased the marks on ${counted(objects.length, 'object')}, the Events and the settings.`]);
}

/** Only a worker can put back what a rollout has changed in AWS, and only the rollout's status says what that is. */
async function assertNoRollout(snapshot: Snapshot): Promise<void> {
  await snapshot.loadRollouts();
  const unfinished = snapshot.rollouts.all().find(({ finalizers }) => finalizers.includes(ROLLOUT_MARK));
  if (unfinished)
    throw new UserError(
      `Rollout ${unfinished.name} has not ended, so nothing was changed. While Mortise is running, run: ${shell`mortise rollout abort ${unfinished.name} --wait`}`,
    );
}

/** The same holds for a repair that has resized a group. */
function assertNoRepair({ repairs }: Snapshot): void {
  const names = repairs?.records.flatMap(({ status }) =>
    status.underWay.flatMap(({ name, group }) => (group ? name : [])),
  );
  if (names?.length)
    throw new UserError(
      `The repair of ${listed(sample(names, 3))} has not ended, so nothing was changed. Run Mortise without --repair-after until it has put the group back.`,
    );
}

/** A running Mortise would take the fleet back, without the holds and the records that were erased. */
async function assertStopped({ snapshot: { api, cache } }: Session): Promise<void> {
  const node = cache.nodes.all().find((one) => cache.drainsOnDeletion(one));
  if (!node || !(await patchMetadata(api, node, { annotations: { [PING]: 'true' } }).catch(explainRefusal)))
    return;
  await pause(ANSWER_MS);
  const now = await readNode(api, node.name);
  if (now?.uid !== node.uid || !now.isPinged)
    throw new UserError('Mortise is still running, so nothing was changed. Stop it, and run this again.');
  await patchMetadata(api, now, { annotations: { [PING]: null } });
}

function unlessConflict(error: unknown): void {
  if (!isConflict(error)) explainRefusal(error);
}
