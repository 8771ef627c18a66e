import { steer } from '../../clients/kubernetes/overrides.js';
import { OVERRIDES } from '../../domain/kubernetes/names.js';
import { qualifiedName } from '../../domain/kubernetes/objects.js';
import { assertManaged } from '../../domain/overrides/checks.js';
import { isLeaving, mortiseMayEnd } from '../../domain/ownership/owner.js';
import { UserError } from '../../domain/primitives/errors.js';
import { shell } from '../../domain/primitives/text.js';
import { formatTimestamp, SECOND_MS } from '../../domain/primitives/time.js';
import type { Facts } from '../../domain/termination/facts.js';
import { forecastPods } from '../../domain/termination/forecast.js';
import { pdbCoverageOf } from '../../domain/termination/pdbs.js';
import { protectionOf } from '../../domain/termination/pods.js';
import { isDrainedForKarpenter } from '../../domain/termination/progress.js';
import { print, table, titled, warn } from '../print.js';
import { Session, type SteeringFlags } from './session.js';

export async function force(name: string, flags: SteeringFlags & { in?: number }): Promise<void> {
  const session = await Session.open(flags);
  const { snapshot } = session;
  const seen = snapshot.node(name);
  assertManaged(seen, session.standing(seen));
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
    return steer(snapshot.api, node, {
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
  const lostData = facts.owner.isDisposable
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
