// The commands `retire` and `cancel`.
import { annotateIfUnchanged, undoTermination } from '../../clients/kubernetes/overrides.js';
import { explainNode, unsafeToEvictWarnings } from '../../domain/explain/node.js';
import type { Node } from '../../domain/kubernetes/objects.js';
import { OVERRIDES, PROGRESS } from '../../domain/names/names.js';
import { assertCancellable, assertRetirable, retirementIn } from '../../domain/overrides/overrides.js';
import { isLeaving } from '../../domain/ownership/owner.js';
import { nowhereFinding } from '../../domain/placement/drains.js';
import { counted, shell } from '../../domain/primitives/text.js';
import { formatTimestamp } from '../../domain/primitives/time.js';
import { deadlineOf } from '../../domain/termination/deadline.js';
import { movesOf, willBeReplaced } from '../../inspect/preflight.js';
import { indented, print, table, titled } from '../shared/print.js';
import { withProgress } from '../shared/progress.js';
import type { Session } from './session.js';

const MAX_STRANDED_SHOWN = 10;

export async function retire(session: Session, nodes: Node[]): Promise<void> {
  const { snapshot } = session;
  for (const node of nodes) assertRetirable(node, session.contextOf(node));
  await snapshot.loadPods(nodes.map(({ name }) => name));
  const moves = await withProgress(snapshot, () =>
    movesOf(snapshot, nodes, (node) => willBeReplaced(snapshot.factsOf(node))),
  );
  const stranded = moves.flatMap((move) => nowhereFinding(move)?.message ?? []);
  const rows = nodes.map((node) => {
    const facts = snapshot.factsOf(node);
    // An earlier drain kept the machine, and so says nothing of what would block its termination.
    const undrained = { ...facts, node: { ...node, drainedBy: undefined } };
    const { instanceId = '', pods = [], blockers } = explainNode(undrained, snapshot.now());
    const waitsFor = unsafeToEvictWarnings(facts).length > 0 ? 'DoNotDisrupt' : '<none>';
    return [
      node.name,
      instanceId,
      String(pods.filter(({ fate }) => fate !== 'stay').length),
      blockers.map(({ kind }) => kind)[0] ?? waitsFor,
    ];
  });
  const deadlines = nodes.flatMap((node) => {
    const deadlineMs = deadlineOf(snapshot.factsOf(node));
    return deadlineMs === undefined ? [] : [[node.name, formatTimestamp(deadlineMs)]];
  });
  await session.confirm(nodes, [
    `This drains ${counted(nodes.length, 'node')} and then terminates ${nodes.length === 1 ? 'its instance' : 'their instances'}:`,
    ...indented(table([['NODE', 'INSTANCE', 'PODS', 'WOULD BLOCK'], ...rows])),
    ...titled(
      'These have a deadline, which overrides PDBs, do-not-disrupt and --max-retiring',
      table(deadlines),
    ),
    ...titled(
      'Warnings',
      nodes.flatMap((node) => unsafeToEvictWarnings(snapshot.factsOf(node))),
    ),
    ...titled('Unless a node is added', stranded.slice(0, MAX_STRANDED_SHOWN)),
    '',
  ]);

  let last: Node | undefined;
  for (const seen of nodes) {
    last = await session.change(seen, (node) => {
      assertRetirable(node, session.contextOf(node));
      const requestedAt = new Date(node.progress.retireRequestedAtMs ?? snapshot.now()).toISOString();
      return annotateIfUnchanged(snapshot.api, node, {
        // A reason such as "no" would be read as not retiring it.
        [OVERRIDES.retire]: retirementIn(session.reason) ?? `Reason: ${session.reason}`,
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
export async function cancel(session: Session, nodes: Node[]): Promise<void> {
  const { snapshot } = session;
  const assertOk = (node: Node): void => assertCancellable(node, session.contextOf(node));
  // A selector stands for a group of nodes, of which only some may have anything to cancel.
  const chosen = session.flags.selector
    ? nodes.filter(
        (node) =>
          !node.rollout?.isDraining && (node.retire !== undefined || session.contextOf(node).hasDeadline),
      )
    : nodes;
  chosen.forEach(assertOk);
  if (chosen.length === 0) {
    print(['None of those nodes is being retired or has a deadline.']);
    return;
  }
  await session.confirm(
    chosen,
    ['This cancels the retirement and the deadline of:', ...indented(chosen.map(({ name }) => name))],
    { asks: false },
  );

  let last: Node | undefined;
  for (const seen of chosen) {
    last = await session.change(seen, (node) => {
      assertOk(node);
      const annotations = {
        [OVERRIDES.retire]: null,
        // A deadline must not lie in wait for a later deletion.
        [OVERRIDES.deadline]: null,
        ...session.entry(node, 'cancel'),
      };
      return undoTermination(snapshot.api, node, { annotations });
    });
    const { claim } = snapshot.factsOf(seen);
    if (claim?.deadline) await session.setClaimDeadline(claim, null);
    await session.undoSurges(last);
    print([
      ...(isLeaving(seen)
        ? [`Cancelled the retirement of ${last.name}. Pods that were evicted do not come back by themselves.`]
        : []),
      ...(session.contextOf(seen).hasDeadline ? [`Removed the deadline of ${last.name}.`] : []),
      ...(isLeaving(seen) && last.unschedulable ? ['It was cordoned before, and stays so.'] : []),
      ...(last.hold === undefined ? [] : ['It is still on hold.']),
    ]);
  }
  await session.expectWorker(last);
}
