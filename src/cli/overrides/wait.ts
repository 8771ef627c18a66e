// `--wait`: following nodes until they have gone, or will not.
import { once } from 'node:events';
import { pino } from 'pino';
import { Informer } from '../../clients/kubernetes/informer.js';
import { NODES } from '../../clients/kubernetes/nodes.js';
import { pause } from '../../clients/retry.js';
import { blockerKey } from '../../domain/blockers/blocker.js';
import type { Node } from '../../domain/kubernetes/objects.js';
import { isLeaving } from '../../domain/ownership/owner.js';
import { HOUR_MS } from '../../domain/primitives/time.js';
import type { Snapshot } from '../../inspect/snapshot.js';
import { print } from '../shared/print.js';

/** `Gone` is the only success. `Released` means that the Node went and its instance was left running. */
export type WaitOutcome = 'Gone' | 'Released' | 'Stays' | 'TimedOut';

const ENDINGS: Record<WaitOutcome, string> = {
  Gone: 'has gone',
  Released: 'was released, so its instance was left running',
  Stays: 'is not being retired or deleted, so it stays',
  TimedOut: 'is still there, and the wait has timed out',
};

/** Resolves to each node's outcome, by UID, and sets the exit code unless all have gone. Zero is no timeout, as in kubectl. */
export async function waitUntilGone(
  snapshot: Snapshot,
  nodes: readonly Node[],
  timeoutMs = 0,
): Promise<Map<string, WaitOutcome>> {
  const outcomes = new Map<string, WaitOutcome>();
  const awaited = new Map(nodes.map((node) => [node.uid, node]));
  const stop = new AbortController();
  const settle = (node: Node, outcome: WaitOutcome): void => {
    awaited.delete(node.uid);
    outcomes.set(node.uid, outcome);
    print([
      `${node.name} ${ENDINGS[outcome]}.${outcome === 'TimedOut' && node.condition ? ` ${node.condition.message}` : ''}`,
    ]);
    if (outcome !== 'Gone') process.exitCode = 1;
  };

  const informer = new Informer(snapshot.api, NODES);
  const check = (): void => {
    if (informer.problem) return;
    for (const last of [...awaited.values()]) {
      const node = informer.get(last.name);
      if (node?.uid !== last.uid) settle(last, wasEnded(snapshot, last) ? 'Gone' : 'Released');
      else if (!isLeaving(node) && snapshot.factsOf(node).claim?.deletedAtMs === undefined)
        settle(node, 'Stays');
      else awaited.set(node.uid, node);
      const blocker = node?.blocked?.blockers[0];
      if (
        blocker &&
        awaited.has(last.uid) &&
        blockerKey(blocker) !== last.blocked?.blockers.map(blockerKey)[0]
      )
        print([`${last.name} is blocked by ${blockerKey(blocker)}.`]);
    }
    if (awaited.size === 0) stop.abort();
  };
  informer.on('change', check).on('current', check);

  if (timeoutMs > 0) void pause(Math.min(timeoutMs, 20 * 24 * HOUR_MS), stop.signal).then(() => stop.abort());
  if (awaited.size > 0)
    await Promise.race([
      informer.run(pino({ level: 'warn' }, process.stderr), stop.signal),
      once(stop.signal, 'abort'),
    ]);
  for (const node of awaited.values()) settle(node, 'TimedOut');
  return outcomes;
}

/** A release takes the finalizer off a Node whose machine is still up, and that nobody has asked EC2 to end. */
function wasEnded({ cache }: Snapshot, last: Node): boolean {
  const { shutdownAtMs, groupAskedAtMs } = last.progress;
  return (
    (shutdownAtMs ?? groupAskedAtMs) !== undefined || !last.ready || !cache.ownerOf(last).mortiseTerminates
  );
}
