// Shows what a teardown would delete, asks, runs it, and says what is left.
import { findingOfFailure } from '../../activities/shared/failures.js';
import type { Leak } from '../../domain/leaks/leak.js';
import { messageOf, UserError } from '../../domain/primitives/errors.js';
import { oneLine } from '../../domain/primitives/text.js';
import { deletionsIn } from '../../domain/teardown/plan.js';
import { MAX_PROVEN_INSTANCES } from '../../domain/teardown/step.js';
import { connectTeardown, type TeardownConnections } from '../../inspect/teardown/connect.js';
import { controllerSearches, runSearches } from '../../inspect/teardown/controller-leaks.js';
import { confirmByName } from '../shared/confirm.js';
import {
  commandLines,
  isStructured,
  missingLines,
  print,
  printAs,
  sendTextToStderr,
  table,
  titled,
} from '../shared/print.js';
import type { TeardownFlags } from './flags.js';
import { runTeardown } from './run.js';

interface Survey {
  /** What the teardown deletes, or has failed to. */
  deletions: Leak[];
  left: Leak[];
  missing: string[];
}

export async function tearDown(flags: TeardownFlags): Promise<void> {
  if (isStructured(flags.output)) sendTextToStderr();
  const connections = await connectTeardown(flags);
  const { reader, inventory } = connections;
  const { cluster, region } = reader.named;

  const refuse = (error: unknown): never => {
    const cause = error instanceof UserError ? error : findingOfFailure(error, `cluster ${cluster}`);
    throw new UserError(`Nothing was changed. ${cause.message}`);
  };
  await connections.assertAllowed().catch(refuse);
  const accountId = await inventory.accountId().catch(refuse);
  const before = await survey(connections, []).catch(refuse);
  const report = (ok: boolean, found: Survey, refusals: string[] = []): void =>
    printAs(flags.output, { ok, cluster, account: accountId, region, ...found, refusals }, () => []);

  print([
    `Cluster: ${cluster}, ${reader.live ? `at ${reader.live.api.server}` : 'which is gone'}`,
    `Account: ${accountId}`,
    `Region:  ${region}`,
  ]);
  print(
    before.deletions.length > 0
      ? titled('To be deleted', leakTable(before.deletions))
      : ['', 'Nothing was found to delete.'],
  );
  print([...leftLines('Not deleted', before), ...cautions(before, !reader.live), '']);
  if (flags.dryRun) {
    print(['Dry run: nothing was changed.']);
    report(before.missing.length === 0, before);
    if (before.missing.length > 0) process.exitCode = 1;
    return;
  }
  if (!flags.yes) await confirmByName(cluster);

  const instanceIds = before.deletions
    .flatMap(({ kind, id }) => (kind === 'instance' ? id : []))
    .slice(0, MAX_PROVEN_INSTANCES);
  const target = {
    cluster,
    region,
    accountId,
    clusterUid: reader.live?.clusterUid,
    instanceIds,
    passIntervalMs: flags.passInterval,
  };
  const { refusals } = await runTeardown(target, connections, flags);

  const after = await survey(connections, instanceIds).catch((error: unknown): Survey => ({
    deletions: [],
    left: before.left,
    missing: [`AWS at the end, so this list is the one from the start: ${oneLine(messageOf(error))}`],
  }));
  const ok = refusals.length + after.deletions.length + after.missing.length === 0;
  print([
    ...titled('Not deleted, though it should have been', leakTable(after.deletions)),
    ...titled('Why', refusals),
    ...leftLines('Left for you', after),
    '',
    ok
      ? `Two passes found nothing that Karpenter or Mortise made for ${cluster}${after.left.length > 0 ? ', apart from what is listed' : ''}.`
      : 'The teardown is not complete. Run it again to carry on.',
  ]);
  report(ok, after, refusals);
  if (!ok) process.exitCode = 1;
}

async function survey(
  { reader, inventory }: TeardownConnections,
  instanceIds: readonly string[],
): Promise<Survey> {
  const plan = await reader.checkedPlan(instanceIds);
  const missing: string[] = [];
  const ofControllers = await runSearches(controllerSearches(inventory, reader.named), missing);
  return {
    deletions: deletionsIn(plan, reader.named),
    left: [...plan.left, ...ofControllers.flat()],
    missing,
  };
}

function cautions({ left }: Survey, isGone: boolean): string[] {
  const has = (wanted: Leak['kind']): boolean => left.some(({ kind }) => kind === wanted);
  return [
    isGone &&
      has('instance') &&
      "Warning: other instances still have this cluster's tag. Make sure that it is really gone.",
    has('network-interface') &&
      'If this carries on with an interrupted teardown, it also deletes the interfaces of the instances which that one listed.',
  ].flatMap((line) => (line ? ['', line] : []));
}

function leakTable(leaks: readonly Leak[]): string[] {
  return leaks.length > 0
    ? table([['RESOURCE', 'WHY'], ...leaks.map(({ kind, id, reason }) => [`${kind}/${id}`, reason])])
    : [];
}

function leftLines(title: string, { left, missing }: Survey): string[] {
  return [...titled(title, leakTable(left)), ...commandLines(left), ...missingLines(missing)];
}
