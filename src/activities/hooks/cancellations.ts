import { Context } from '@temporalio/activity';
import { targetOf } from '../../clients/config-file.js';
import { annotationsOfCancelled } from '../../clients/kubernetes/hooks.js';
import { readNode } from '../../clients/kubernetes/nodes.js';
import { annotateIfUnchanged } from '../../clients/kubernetes/overrides.js';
import type { HookRun } from '../../domain/annotations/hook-run.js';
import { answerOfDelivery } from '../../domain/hooks/answers.js';
import { idempotencyKeyOf, payloadOf } from '../../domain/hooks/payload.js';
import type { Node } from '../../domain/kubernetes/objects.js';
import { HOUR_MS } from '../../domain/primitives/time.js';
import type { Target } from '../../domain/termination/facts.js';
import type { Services } from '../shared/services.js';
import { stillBlocked } from '../shared/temporal.js';

/** A receiver that has been down for this long is not told. */
const GIVE_UP_AFTER_MS = 24 * HOUR_MS;

/** Tells the HTTP hooks that had begun that their node stays, the last one first. It throws until each has been told. */
export async function tellCancelledHooks(
  services: Services,
  { cluster, node: seen }: Pick<Target, 'cluster' | 'node'>,
  signal: AbortSignal,
): Promise<void> {
  const { api } = services;
  /** By idempotency key: why a hook has yet to be told, or undefined once it needs no further try. */
  const tried = new Map<string, string | undefined>();
  for (;;) {
    const node = await readNode(api, seen.name, signal);
    if (node?.uid !== seen.uid) return;
    const all = node.hooks?.cancelled ?? [];
    const keyOf = (run: HookRun): string => idempotencyKeyOf(node, run);
    const left = all.filter((run) => !tried.has(keyOf(run)) || tried.get(keyOf(run)) !== undefined);
    const next = left.findLast((run) => !tried.has(keyOf(run)));

    if (left.length < all.length) await annotateIfUnchanged(api, node, annotationsOfCancelled(left), signal);
    else if (next) tried.set(keyOf(next), await tell(services, cluster, node, next, signal));
    else if (left.length === 0) return;
    else throw stillBlocked(left.map((run) => tried.get(keyOf(run))).join('\n'), Infinity);
  }
}

/** Resolves to the reason if it has to be tried again. */
async function tell(
  { config, events }: Services,
  cluster: string,
  node: Node,
  run: HookRun,
  signal: AbortSignal,
): Promise<string | undefined> {
  const { endpoint } = targetOf(config, run) ?? {};
  if (!endpoint) return undefined;
  const body = { event: 'cancelled', ...payloadOf(cluster, node, run) };
  const { status, text } = answerOfDelivery(
    await endpoint.postJson(body, `${idempotencyKeyOf(node, run)}:cancelled`, { signal }),
  );
  const isTold = status === 'done';
  if (!isTold && Date.now() < Context.current().info.scheduledTimestampMs + GIVE_UP_AFTER_MS)
    return `Hook ${run.name} has not been told: ${text}`;

  const message = `The ${run.at} hook ${run.name} ${isTold ? 'was told' : 'could not be told'} that the node stays (${text}).`;
  events.recordAndLog({ kind: 'Node', ...node }, isTold ? 'Normal' : 'Warning', 'HookCancelled', message, {
    node: node.name,
  });
  return undefined;
}
