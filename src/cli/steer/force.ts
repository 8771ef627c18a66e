import { steer } from '../../clients/kubernetes/steering.js';
import { UserError } from '../../domain/errors.js';
import { STEERING } from '../../domain/names.js';
import { qualifiedName } from '../../domain/objects.js';
import { isKarpenters, isLeaving } from '../../domain/ownership.js';
import { assertManaged } from '../../domain/steerable.js';
import { guardOf } from '../../domain/termination/budgets.js';
import type { Facts } from '../../domain/termination/facts.js';
import { forecastPods } from '../../domain/termination/forecast.js';
import { protectionOf } from '../../domain/termination/pods.js';
import { shell } from '../../domain/text.js';
import { formatTimestamp, SECOND_MS } from '../../domain/time.js';
import { print, table, titled, warn } from '../print.js';
import { Session, type SteeringFlags } from './session.js';

export async function force(name: string, flags: SteeringFlags & { in?: number }): Promise<void> {
  const session = await Session.open(flags);
  const { snapshot } = session;
  const seen = snapshot.node(name);
  assertManaged(seen, session.standing(seen));
  await snapshot.loadPods([seen.name]);
  const facts = snapshot.factsOf(seen);
  const { claim, karpenterFinishes } = facts;
  if (karpenterFinishes && !claim)
    throw new UserError(`Karpenter keeps a deadline on a NodeClaim, and ${seen.name} has none, or several.`);

  const leaving = leavingPods(facts);
  const inMs = flags.in ?? Math.max(0, ...leaving.map(({ graceMs }) => graceMs));
  await session.confirm(previewOf(facts, Date.now() + inMs));
  const deadline = formatTimestamp(Math.ceil((Date.now() + inMs) / SECOND_MS) * SECOND_MS);

  if (claim) await session.setClaimDeadline(claim, deadline);
  const written = await session.change(seen, (node) => {
    // While it retires one of Karpenter's, a worker in observe mode sees only the Node.
    const needsOwn =
      !claim ||
      node.deadline !== undefined ||
      (karpenterFinishes && isLeaving(node) && node.deletedAtMs === undefined);
    return steer(snapshot.api, node, {
      ...(needsOwn && { [STEERING.deadline]: deadline }),
      ...session.entry(node, 'force', deadline),
    });
  });
  print([`The deadline of ${written.name} is ${deadline}.`]);

  if (!karpenterFinishes || (isLeaving(written) && written.deletedAtMs === undefined))
    await session.expectWorker(written);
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
  const { node, claim, budgets, localVolumes } = facts;
  const rows = leavingPods(facts).flatMap((pod) => {
    const guard = guardOf(pod, budgets);
    const pdbs =
      guard.state === 'unguarded' ? [] : guard.state === 'overlap' ? guard.budgets : [guard.budget];
    const protections = [
      ...pdbs.map(({ name }) => `PDB ${name}`),
      ...(['indefinite', 'timed'].includes(protectionOf(pod).kind) ? ['do-not-disrupt'] : []),
    ];
    const atMs = Math.max(Date.now(), deadlineMs - pod.graceMs);
    const isCut = pod.graceMs - (deadlineMs - atMs) > SECOND_MS;
    const loses = [
      ...protections,
      ...(isCut
        ? [
            `all but ${Math.max(1, Math.round((deadlineMs - atMs) / SECOND_MS))}s of its ${pod.graceMs / SECOND_MS}s grace`,
          ]
        : []),
    ];
    return loses.length > 0 ? [[qualifiedName(pod), loses.join(', '), formatTimestamp(atMs)]] : [];
  });
  const lostData = isKarpenters(node)
    ? []
    : localVolumes.flatMap((volume) =>
        volume.claim ? `${volume.name}, bound to ${qualifiedName(volume.claim)}` : [],
      );
  return [
    `This sets the deadline of ${node.name} to about ${formatTimestamp(deadlineMs)}.`,
    ...(rows.length > 0
      ? titled('Pods that lose their protection', table([['POD', 'LOSES', 'DELETED FROM'], ...rows]))
      : ['No pod on it is protected.']),
    ...titled('Local volumes whose data is given up at once', lostData),
    ...(node.hold === undefined
      ? []
      : [
          '',
          `It is on hold, which outranks a deadline until you run: ${shell`mortise resume ${node.name}`}`,
        ]),
    ...(isLeaving(node) || claim?.deletedAtMs !== undefined
      ? []
      : [
          '',
          'It is not being terminated. The deadline stays on it, and applies whenever it is deleted or retired.',
        ]),
    '',
  ];
}
