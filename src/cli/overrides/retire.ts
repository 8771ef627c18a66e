import { steer, undoTermination } from '../../clients/kubernetes/overrides.js';
import { explainNode } from '../../domain/explain/node.js';
import { OVERRIDES, PROGRESS } from '../../domain/kubernetes/names.js';
import type { Node } from '../../domain/kubernetes/objects.js';
import { assertCancellable, assertRetirable } from '../../domain/overrides/checks.js';
import { counted, shell } from '../../domain/primitives/text.js';
import { formatTimestamp } from '../../domain/primitives/time.js';
import { deadlineOf } from '../../domain/termination/deadline.js';
import { indented, print, table, titled } from '../print.js';
import { Session, type SteeringFlags } from './session.js';

export async function retire(names: string[], flags: SteeringFlags): Promise<void> {
  const session = await Session.open(flags);
  const { snapshot } = session;
  const nodes = session.nodes(names);
  for (const node of nodes) assertRetirable(node, session.standing(node));
  await snapshot.loadPods(nodes.map(({ name }) => name));
  const rows = nodes.map((node) => {
    const { instanceId = '', pods = [], blockers } = explainNode(snapshot.factsOf(node), Date.now());
    return [
      node.name,
      instanceId,
      String(pods.filter(({ fate }) => fate !== 'stay').length),
      blockers.map(({ kind }) => kind)[0] ?? '<none>',
    ];
  });
  const deadlines = nodes.flatMap((node) => {
    const deadlineMs = deadlineOf(snapshot.factsOf(node));
    return deadlineMs === undefined ? [] : [[node.name, formatTimestamp(deadlineMs)]];
  });
  await session.confirm([
    `This drains ${counted(nodes.length, 'node')} and then terminates ${nodes.length === 1 ? 'its instance' : 'their instances'}:`,
    ...indented(table([['NODE', 'INSTANCE', 'PODS', 'WOULD BLOCK'], ...rows])),
    ...titled(
      'These have a deadline, which overrides PDBs, do-not-disrupt and --max-retiring',
      table(deadlines),
    ),
    '',
  ]);

  let last: Node | undefined;
  for (const seen of nodes) {
    last = await session.change(seen, (node) => {
      assertRetirable(node, session.standing(node));
      const requestedAt = new Date(node.progress.retireRequestedAtMs ?? Date.now()).toISOString();
      return steer(snapshot.api, node, {
        [OVERRIDES.retire]: session.reason,
        [PROGRESS.retireRequestedAtMs]: requestedAt,
        ...session.entry(node, 'retire'),
      });
    });
    print([
      `Retiring ${last.name}. Until it is drained, this undoes it: ${shell`mortise cancel ${last.name}`}`,
    ]);
  }
  await session.expectWorker(last);
}

/** Needs no worker: the one write both withdraws the request and takes the cordon off. */
export async function cancel(names: string[], flags: SteeringFlags): Promise<void> {
  const session = await Session.open(flags);
  const { snapshot } = session;
  const assertOk = (node: Node): void => assertCancellable(node, session.standing(node));
  const nodes = session.nodes(names);
  nodes.forEach(assertOk);

  let last: Node | undefined;
  for (const seen of nodes) {
    // A deadline that was forced on this retirement must not lie in wait for a later deletion.
    const forced = seen.overrides.findLast(
      ({ action, atMs = 0 }) => action === 'force' && atMs >= (seen.progress.retireRequestedAtMs ?? 0),
    )?.deadline;
    last = await session.change(seen, (node) => {
      assertOk(node);
      const annotations = {
        [OVERRIDES.retire]: null,
        ...(forced && node.deadline?.text === forced && { [OVERRIDES.deadline]: null }),
        ...session.entry(node, 'cancel'),
      };
      return undoTermination(snapshot.api, node, { annotations });
    });
    await session.liftClaimDeadline(last, forced);
    await session.undoSurges(last);
    print([
      `Cancelled the retirement of ${last.name}. Pods that were evicted do not come back by themselves.`,
      ...(last.unschedulable ? ['It was cordoned before, and stays so.'] : []),
      ...(last.hold === undefined ? [] : ['It is still on hold.']),
    ]);
  }
  await session.expectWorker(last);
}
