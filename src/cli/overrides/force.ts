import { annotateIfUnchanged } from '../../clients/kubernetes/overrides.js';
import type { Node } from '../../domain/kubernetes/objects.js';
import { OVERRIDES } from '../../domain/names/names.js';
import { assertManaged } from '../../domain/overrides/overrides.js';
import { isLeaving, mortiseMayEnd } from '../../domain/ownership/owner.js';
import { UserError } from '../../domain/primitives/errors.js';
import { shell } from '../../domain/primitives/text.js';
import { formatTimestamp, SECOND_MS } from '../../domain/primitives/time.js';
import type { Facts } from '../../domain/termination/facts.js';
import { isDrainedForKarpenter } from '../../domain/termination/preconditions.js';
import { print, warn } from '../shared/print.js';
import { leavingPods, lossesBy } from './deadline-preview.js';
import type { Session } from './session.js';

export async function force(session: Session, nodes: Node[]): Promise<void> {
  const { snapshot, flags } = session;
  for (const node of nodes) if (!node.rollout) assertManaged(node, session.contextOf(node));
  await snapshot.loadPods(nodes.map(({ name }) => name));

  const plans = nodes.map((node) => {
    const facts = snapshot.factsOf(node);
    if (!facts.owner.mortiseTerminates && !facts.claim)
      throw new UserError(
        `Karpenter keeps a deadline on a NodeClaim, and ${node.name} has none, or several.`,
      );
    return {
      facts,
      inMs: flags.in ?? Math.max(0, ...leavingPods(facts, snapshot.now()).map(({ graceMs }) => graceMs)),
    };
  });
  await session.confirm(
    nodes,
    plans.flatMap(({ facts, inMs }) => previewOf(facts, snapshot.now() + inMs, snapshot.now())),
  );

  const written = [];
  for (const { facts, inMs } of plans) written.push(await setDeadline(session, facts, snapshot.now() + inMs));
  const ours = written.filter((node) => mortiseMayEnd(node, snapshot.cache.ownerOf(node)));
  if (ours.length < written.length && !snapshot.karpenter.sign)
    warn('No running Karpenter was seen, and only Karpenter acts on this deadline.');
  await session.expectWorker(ours.at(-1));
}

async function setDeadline(
  session: Session,
  { node: seen, claim, owner }: Facts,
  atMs: number,
): Promise<Node> {
  const deadline = formatTimestamp(Math.ceil(atMs / SECOND_MS) * SECOND_MS);
  if (claim) await session.setClaimDeadline(claim, deadline);
  const written = await session.change(seen, (node) => {
    // While it retires one of Karpenter's, a worker in observe mode sees only the Node.
    const needsOwn =
      !claim || node.deadline !== undefined || (isLeaving(node) && isDrainedForKarpenter({ node, owner }));
    return annotateIfUnchanged(session.snapshot.api, node, {
      ...(needsOwn && { [OVERRIDES.deadline]: deadline }),
      ...session.entry(node, 'force', { deadline }),
    });
  });
  print([`The deadline of ${written.name} is ${deadline}.`]);
  return written;
}

function previewOf(facts: Facts, deadlineMs: number, nowMs: number): string[] {
  const { node, claim } = facts;
  const { lines } = lossesBy(deadlineMs, facts, nowMs);
  const onHold = `It is on hold, which outranks a deadline until you run: ${shell`mortise resume ${node.name}`}`;
  const notLeaving = `It is not being terminated. The deadline stays on it, and applies whenever it is deleted or retired, unless you run: ${shell`mortise cancel ${node.name}`}`;
  return [
    `This sets the deadline of ${node.name} to about ${formatTimestamp(deadlineMs)}.`,
    ...(lines.length > 0 ? lines : ['No pod on it is protected.']),
    ...(node.hold === undefined ? [] : ['', onHold]),
    ...(isLeaving(node) || claim?.deletedAtMs !== undefined ? [] : ['', notLeaving]),
    '',
  ];
}
