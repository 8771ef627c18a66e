// The commands `hold` and `resume`, for one node or for all that are under way.
import { annotateIfUnchanged } from '../../clients/kubernetes/overrides.js';
import { commandLine } from '../../domain/blockers/fix.js';
import type { Node } from '../../domain/kubernetes/objects.js';
import { OVERRIDES } from '../../domain/names/names.js';
import { whyDue } from '../../domain/node-pool/members.js';
import { assertHoldable, isHeldWithAll } from '../../domain/overrides/overrides.js';
import { asksForTermination, isLeaving } from '../../domain/ownership/owner.js';
import { allFinished } from '../../domain/primitives/all-finished.js';
import { messageOf, UserError } from '../../domain/primitives/errors.js';
import { counted, quoted, shell } from '../../domain/primitives/text.js';
import { formatTimestamp } from '../../domain/primitives/time.js';
import { deadlineOf, forcing } from '../../domain/termination/deadline.js';
import type { Snapshot } from '../../inspect/snapshot.js';
import { indented, print, table, titled, warn } from '../shared/print.js';
import { lossesBy } from './deadline-preview.js';
import type { Session } from './session.js';

const LIMITS = 'A hold cannot stop EC2, EKS or an autoscaler, nor pods that are exiting already.';

function writeHold(session: Session, seen: Node, all?: true): Promise<Node> {
  return session.change(seen, (node) => {
    assertHoldable(node, session.contextOf(node));
    return annotateIfUnchanged(session.snapshot.api, node, {
      [OVERRIDES.hold]: session.reason,
      ...session.entry(node, 'hold', { all }),
    });
  });
}

function liftHold(session: Session, seen: Node): Promise<Node> {
  return session.change(seen, (node) =>
    annotateIfUnchanged(session.snapshot.api, node, {
      [OVERRIDES.hold]: null,
      ...session.entry(node, 'resume'),
    }),
  );
}

const previewOf = (nodes: readonly Node[]): string[] => [
  `This holds ${counted(nodes.length, 'node')}:`,
  ...indented(nodes.map(({ name }) => name)),
];

export async function hold(session: Session, nodes: Node[]): Promise<void> {
  // One node of a selector that cannot be held must not keep the others going. One that was named is an error.
  if (!session.flags.selector) for (const node of nodes) assertHoldable(node, session.contextOf(node));
  await session.confirm(nodes, previewOf(nodes), { asks: false });
  const write = (node: Node): Promise<Node> => writeHold(session, node);
  const held = await (session.flags.selector ? forEachNode(nodes, write) : allFinished(nodes.map(write)));
  print([
    ...held.map(
      ({ name }) =>
        `Holding ${name}: Mortise evicts and terminates nothing more on it, deadline or not, until you run: ${shell`mortise resume ${name}`}`,
    ),
    LIMITS,
  ]);
  await session.expectWorker(held.at(-1));
}

/** An emergency stop, so it does not ask, and one node that cannot be held does not keep it from the others. */
export async function holdAll(session: Session): Promise<void> {
  const nodes = nodesUnderWay(session.snapshot).filter((node) => node.hold === undefined);
  await session.confirm(nodes, previewOf(nodes), { asks: false });
  const held = await forEachNode(nodes, (node) => writeHold(session, node, true));
  print([
    ...(held.length > 0
      ? [
          `Holding ${counted(held.length, 'node')} until you run: mortise resume --all`,
          ...indented(held.map(({ name }) => name)),
          LIMITS,
        ]
      : ['No node needed a hold.']),
    'A node that is deleted or retired from now on is not held.',
  ]);
  await session.expectWorker(held.at(-1));
}

/** The nodes that are leaving, and all those that a pool or a rollout has yet to replace, or it would go on to the next. */
function nodesUnderWay(snapshot: Snapshot): Node[] {
  const { cache, karpenter } = snapshot;
  const claims = cache.ownsKarpenterNodes ? karpenter.claims.all() : [];
  const rolling = new Set(
    claims.flatMap((claim) => (whyDue({ claim }, snapshot.now()) && claim.pool?.name) ?? []),
  );
  const ofClaims = claims.filter(
    ({ pool, deletedAtMs }) => deletedAtMs !== undefined || (pool && rolling.has(pool.name)),
  );
  return [
    ...new Set([
      ...cache.nodes.all().filter((node) => asksForTermination(node) || node.rollout?.role === 'old'),
      ...ofClaims.flatMap((claim) => cache.nodesOf(claim)),
    ]),
  ];
}

/** Resolves to the Nodes that were written. It warns of the others, and sets the exit code if Kubernetes failed. */
async function forEachNode(nodes: readonly Node[], write: (node: Node) => Promise<Node>): Promise<Node[]> {
  const writes = nodes.map((node) =>
    write(node).catch((error: unknown) => {
      warn(error instanceof UserError ? error.message : `Cannot write to ${node.name}: ${messageOf(error)}`);
      if (!(error instanceof UserError) || error.cause) process.exitCode = 1;
      return [];
    }),
  );
  return (await Promise.all(writes)).flat();
}

/** What the node's deadline will do once the hold is off. */
function lossesOnResuming({ snapshot }: Session, node: Node): { lines: string[]; isImmediate: boolean } {
  const facts = snapshot.factsOf(node);
  const deadlineMs = isLeaving(node) ? deadlineOf(facts) : undefined;
  if (deadlineMs === undefined) return { lines: [], isImmediate: false };
  const { lines, isImmediate } = lossesBy(deadlineMs, facts, snapshot.now());
  const tense = deadlineMs <= snapshot.now() ? 'has passed' : 'applies again';
  return {
    lines:
      lines.length > 0
        ? [`The deadline of ${node.name}, ${formatTimestamp(deadlineMs)}, ${tense}.`, ...lines, '']
        : [],
    isImmediate,
  };
}

export async function resume(session: Session, chosen: Node[]): Promise<void> {
  const { snapshot, flags } = session;
  const nodes = chosen.filter((node) => node.hold !== undefined);
  if (!flags.selector)
    print(chosen.filter((node) => !nodes.includes(node)).map(({ name }) => `${name} is not on hold.`));
  else if (nodes.length === 0) print(['None of those nodes is on hold.']);
  if (nodes.length === 0) return;

  await snapshot.loadPods(nodes.map(({ name }) => name));
  const losses = nodes.map((node) => ({ node, ...lossesOnResuming(session, node) }));
  const lines = losses.flatMap(({ node, lines: own, isImmediate }) =>
    isImmediate ? [...own, `To give it more time first, run: ${commandLine(forcing(node).run)}`] : own,
  );
  // A loss that is still ahead can be stopped again, so a script that resumes one node by name is not asked about it.
  const asks = flags.selector !== undefined || losses.some(({ isImmediate }) => isImmediate);
  await session.confirm(nodes, [...heldLines(nodes), ...lines], { asks });
  if (!asks) print(lines);

  const resumed = await allFinished(nodes.map((node) => liftHold(session, node)));
  print(resumed.map(({ name }) => `Resumed ${name}.`));
  await session.expectWorker(resumed.at(-1));
}

function heldLines(nodes: readonly Node[]): string[] {
  const rows = nodes.map(({ name, hold: reason }) => [name, reason ? quoted(reason) : '']);
  return [`This lifts the hold on ${counted(nodes.length, 'node')}:`, ...indented(table(rows))];
}

export async function resumeAll(session: Session): Promise<void> {
  const { snapshot } = session;
  const held = snapshot.cache.nodes.all().filter((node) => node.hold !== undefined);
  const nodes = held.filter(isHeldWithAll);
  const staying = titled(
    'These were held one by one, and stay so until you resume them by name',
    table(
      held
        .filter((node) => !nodes.includes(node))
        .map(({ name, hold: reason = '' }) => [name, quoted(reason)]),
    ),
  );
  if (nodes.length === 0) {
    print(['No node is held by "mortise hold --all".', ...staying]);
    return;
  }

  await snapshot.loadPods(nodes.map(({ name }) => name));
  await session.confirm(nodes, [
    ...heldLines(nodes),
    ...staying,
    '',
    ...nodes.flatMap((node) => lossesOnResuming(session, node).lines),
  ]);
  const resumed = await forEachNode(nodes, (node) => liftHold(session, node));
  print([`Resumed ${counted(resumed.length, 'node')}.`]);
  await session.expectWorker(resumed.at(-1));
}
