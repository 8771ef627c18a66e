// Who loses what by a deadline. Every command that lets one take effect shows this first.
import { isBlockedBy, qualifiedName, selects } from '../../domain/kubernetes/objects.js';
import { isOnlyDrained } from '../../domain/ownership/owner.js';
import { formatTimestamp, SECOND_MS } from '../../domain/primitives/time.js';
import { forecastPods } from '../../domain/termination/assessment/forecast.js';
import type { Facts } from '../../domain/termination/facts.js';
import { hooksAhead } from '../../domain/termination/hook-time.js';
import { protectionOf } from '../../domain/termination/pods.js';
import { volumesWithData } from '../../domain/termination/volumes.js';
import { table, titled } from '../shared/print.js';

export function leavingPods(facts: Facts, nowMs: number): Facts['pods'] {
  const staying = new Set(
    forecastPods(facts, nowMs).flatMap(({ pod, fate, reason }) =>
      fate === 'stay' && reason !== 'owns a pre-terminate hook' ? pod : [],
    ),
  );
  return facts.pods.filter((pod) => !staying.has(qualifiedName(pod)));
}

/** `lines` is empty if nothing is lost. `isImmediate` says that the first loss would come at once. */
export function lossesBy(
  deadlineMs: number,
  facts: Facts,
  nowMs: number,
): { lines: string[]; isImmediate: boolean } {
  const { node, pdbs } = facts;
  const losers = leavingPods(facts, nowMs).flatMap((pod) => {
    const atMs = Math.max(nowMs, deadlineMs - pod.graceMs);
    const leftSeconds = Math.max(1, Math.round((deadlineMs - atMs) / SECOND_MS));
    const loses = [
      ...pdbs.filter((pdb) => selects(pdb, pod) && pod.phase !== 'Pending').map(({ name }) => `PDB ${name}`),
      ...(['indefinite', 'timed'].includes(protectionOf(pod).kind) ? ['do-not-disrupt'] : []),
      ...(pod.isUnsafeToEvict && !pod.isDaemon ? ['safe-to-evict=false'] : []),
      ...(pod.graceMs - (deadlineMs - atMs) > SECOND_MS
        ? [`all but ${leftSeconds}s of its ${pod.graceMs / SECOND_MS}s grace`]
        : []),
    ];
    return loses.length > 0
      ? { atMs, row: [qualifiedName(pod), loses.join(', '), formatTimestamp(atMs)] }
      : [];
  });
  const volumes = volumesWithData(facts).map(
    ({ name, claim }) => `${name}, bound to ${qualifiedName(claim)}`,
  );
  const hooks = hooksAhead(facts).map(({ description }) => description.replace(/,$/, ''));
  const rows =
    losers.length > 0 ? table([['POD', 'LOSES', 'DELETED FROM'], ...losers.map(({ row }) => row)]) : [];
  return {
    lines: [
      ...titled('Pods that lose their protection', rows),
      ...titled(
        isOnlyDrained(facts)
          ? 'Local volumes whose data stays behind on the machine'
          : 'Local volumes whose data is given up at once',
        volumes,
      ),
      ...titled('Hooks that are cut short if they are not done in time', hooks),
      ...(isBlockedBy(node, 'AwaitingRecovery')
        ? ['', 'It goes at once, although the last retirement has not been recovered from.']
        : []),
    ],
    isImmediate:
      volumes.length > 0 ||
      losers.some(({ atMs }) => atMs <= nowMs) ||
      (hooks.length > 0 &&
        deadlineMs - Math.max(0, ...leavingPods(facts, nowMs).map(({ graceMs }) => graceMs)) <= nowMs),
  };
}
