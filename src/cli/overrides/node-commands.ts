// The overrides of one node: `hold` and `resume`, `force`, `retire` and `cancel`.
import { annotateIfUnchanged, undoTermination } from '../../clients/kubernetes/overrides.js';
import { explainNode } from '../../domain/explain/node.js';
import { OVERRIDES, PROGRESS } from '../../domain/kubernetes/names.js';
import { type Node, qualifiedName } from '../../domain/kubernetes/objects.js';
import {
  assertCancellable,
  assertHoldable,
  assertManaged,
  assertRetirable,
} from '../../domain/overrides/overrides.js';
import { isLeaving, mortiseMayEnd } from '../../domain/ownership/owner.js';
import { UserError } from '../../domain/primitives/errors.js';
import { counted, shell } from '../../domain/primitives/text.js';
import { formatTimestamp, SECOND_MS } from '../../domain/primitives/time.js';
import { deadlineOf } from '../../domain/termination/deadline.js';
import type { Facts } from '../../domain/termination/facts.js';
import { forecastPods } from '../../domain/termination/forecast.js';
import { pdbCoverageOf } from '../../domain/termination/pdbs.js';
import { protectionOf } from '../../domain/termination/pods.js';
import { isDrainedForKarpenter } from '../../domain/termination/preconditions.js';
import { indented, print, table, titled, warn } from '../print.js';
import { type OverrideFlags, Session } from './session.js';

export async function hold(name: string, flags: OverrideFlags): Promise<void> {
  const session = await Session.open(flags);
  const { snapshot } = session;
  const written = await session.change(snapshot.node(name), (node) => {
    assertHoldable(node, session.contextOf(node));
    return annotateIfUnchanged(snapshot.api, node, {
      [OVERRIDES.hold]: session.reason,
      ...session.entry(node, 'hold'),
    });
  });
  print([
    `Holding ${written.name}: Mortise evicts and terminates nothing more on it, deadline or not, until you run: ${shell`mortise resume ${written.name}`}`,
    'A hold cannot stop EC2, EKS or an autoscaler, nor pods that are exiting already.',
  ]);
  await session.expectWorker(written);
}

export async function resume(name: string, flags: OverrideFlags): Promise<void> {
  const session = await Session.open(flags);
  const { snapshot } = session;
  const seen = snapshot.node(name);
  if (seen.hold === undefined) {
    print([`${seen.name} is not on hold.`]);
    return;
  }
  const written = await session.change(seen, (node) =>
    annotateIfUnchanged(snapshot.api, node, { [OVERRIDES.hold]: null, ...session.entry(node, 'resume') }),
  );
  print([`Resumed ${written.name}.`]);
  const deadlineMs = deadlineOf(snapshot.factsOf(written)) ?? Infinity;
  if (deadlineMs <= Date.now())
    warn(`Its deadline, ${formatTimestamp(deadlineMs)}, has passed, so its pods are deleted at once.`);
  await session.expectWorker(written);
}

export async function force(name: string, flags: OverrideFlags & { in?: number }): Promise<void> {
  const session = await Session.open(flags);
  const { snapshot } = session;
  const seen = snapshot.node(name);
  assertManaged(seen, session.contextOf(seen));
  await snapshot.loadPods([seen.name]);
  const facts = snapshot.factsOf(seen);
  const { claim, owner } = facts;
  if (!owner.mortiseTerminates && !claim)
    throw new UserError(`Karpenter keeps a deadline on a NodeClaim, and ${seen.name} has none, or several.`);

  const leaving = leavingPods(facts);
  const inMs = flags.in ?? Math.max(0, ...leaving.map(({ graceMs }) => graceMs));
  await session.confirm(previewOf(facts, Date.now() + inMs));
  const deadline = formatTimestamp(Math.ceil((Date.now() + inMs) / SECOND_MS) * SECOND_MS);

  if (claim) await session.setClaimDeadline(claim, deadline);
  const written = await session.change(seen, (node) => {
    // While it retires one of Karpenter's, a worker in observe mode sees only the Node.
    const needsOwn =
      !claim || node.deadline !== undefined || (isLeaving(node) && isDrainedForKarpenter({ node, owner }));
    return annotateIfUnchanged(snapshot.api, node, {
      ...(needsOwn && { [OVERRIDES.deadline]: deadline }),
      ...session.entry(node, 'force', deadline),
    });
  });
  print([`The deadline of ${written.name} is ${deadline}.`]);

  if (mortiseMayEnd(written, owner)) await session.expectWorker(written);
  else if (!snapshot.karpenter.sign)
    warn('No running Karpenter was seen, and only Karpenter acts on this deadline.');
}

function leavingPods(facts: Facts): Facts['pods'] {
  const staying = new Set(
    forecastPods(facts, Date.now()).flatMap(({ pod, fate }) => (fate === 'stay' ? pod : [])),
  );
  return facts.pods.filter((pod) => !staying.has(qualifiedName(pod)));
}

function previewOf(facts: Facts, deadlineMs: number): string[] {
  const { node, claim, pdbs, localVolumes } = facts;
  const rows = leavingPods(facts).flatMap((pod) => {
    const coverage = pdbCoverageOf(pod, pdbs);
    const covering =
      coverage.state === 'none' ? [] : coverage.state === 'overlap' ? coverage.pdbs : [coverage.pdb];
    const protections = [
      ...covering.map(({ name }) => `PDB ${name}`),
      ...(['indefinite', 'timed'].includes(protectionOf(pod).kind) ? ['do-not-disrupt'] : []),
    ];
    const atMs = Math.max(Date.now(), deadlineMs - pod.graceMs);
    const isCut = pod.graceMs - (deadlineMs - atMs) > SECOND_MS;
    const leftSeconds = Math.max(1, Math.round((deadlineMs - atMs) / SECOND_MS));
    const grace = `all but ${leftSeconds}s of its ${pod.graceMs / SECOND_MS}s grace`;
    const loses = isCut ? [...protections, grace] : protections;
    return loses.length > 0 ? [[qualifiedName(pod), loses.join(', '), formatTimestamp(atMs)]] : [];
  });
  const lostData = facts.owner.isDisposable
    ? []
    : localVolumes.flatMap((volume) =>
        volume.claim ? `${volume.name}, bound to ${qualifiedName(volume.claim)}` : [],
      );
  const onHold = `It is on hold, which outranks a deadline until you run: ${shell`mortise resume ${node.name}`}`;
  const notLeaving =
    'It is not being terminated. The deadline stays on it, and applies whenever it is deleted or retired.';
  return [
    `This sets the deadline of ${node.name} to about ${formatTimestamp(deadlineMs)}.`,
    ...(rows.length > 0
      ? titled('Pods that lose their protection', table([['POD', 'LOSES', 'DELETED FROM'], ...rows]))
      : ['No pod on it is protected.']),
    ...titled('Local volumes whose data is given up at once', lostData),
    ...(node.hold === undefined ? [] : ['', onHold]),
    ...(isLeaving(node) || claim?.deletedAtMs !== undefined ? [] : ['', notLeaving]),
    '',
  ];
}

export async function retire(names: string[], flags: OverrideFlags): Promise<void> {
  const session = await Session.open(flags);
  const { snapshot } = session;
  const nodes = session.nodes(names);
  for (const node of nodes) assertRetirable(node, session.contextOf(node));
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
      assertRetirable(node, session.contextOf(node));
      const requestedAt = new Date(node.progress.retireRequestedAtMs ?? Date.now()).toISOString();
      return annotateIfUnchanged(snapshot.api, node, {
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
export async function cancel(names: string[], flags: OverrideFlags): Promise<void> {
  const session = await Session.open(flags);
  const { snapshot } = session;
  const assertOk = (node: Node): void => assertCancellable(node, session.contextOf(node));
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
