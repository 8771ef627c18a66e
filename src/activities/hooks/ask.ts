import { targetOf } from '../../clients/config-file.js';
import { REQUEST_TIMEOUT_MS } from '../../clients/endpoint.js';
import type { EventType } from '../../clients/kubernetes/events.js';
import { metrics } from '../../clients/metrics.js';
import { describeRun, type HookAnswer, type HookRun, isSameRun } from '../../domain/annotations/hook-run.js';
import { answerOfHttp, answerOfQuery } from '../../domain/hooks/answers.js';
import { idempotencyKeyOf, payloadOf } from '../../domain/hooks/payload.js';
import type { Node } from '../../domain/kubernetes/objects.js';
import type { Services } from '../shared/services.js';

/** Sends one request. The caller has recorded the run, so that every try has the same key. */
export async function askHook(
  { config, hookRequests }: Services,
  cluster: string,
  node: Node,
  run: HookRun,
  { untilMs = Infinity, signal }: { untilMs?: number; signal: AbortSignal },
): Promise<HookAnswer> {
  const { endpoint, query } = targetOf(config, run) ?? {};
  if (!endpoint) return { status: 'refused', text: "this worker's config file has no such endpoint" };

  const options = { timeoutMs: Math.min(REQUEST_TIMEOUT_MS, untilMs - Date.now()), signal };
  const key = idempotencyKeyOf(node, run);
  return hookRequests.share(key, async () => {
    const answer =
      query === undefined
        ? answerOfHttp(await endpoint.postJson(payloadOf(cluster, node, run), key, options))
        : answerOfQuery(await endpoint.query(query, Date.now() - run.startedAtMs, options));
    metrics.hookRequests.inc({ hook: run.name, result: answer.status.replace('-', '_') });
    return answer;
  });
}

/** Tells of each run that has begun or ended. */
export function hookEvents(
  before: readonly HookRun[] = [],
  after: readonly HookRun[],
  event: (type: EventType, reason: string, message: string) => void,
): void {
  for (const run of after) {
    const earlier = before.find((other) => isSameRun(other, run));
    if (!earlier && !run.outcome) event('Normal', 'HookStarted', describeRun(run));
    if (run.outcome === 'done' && !earlier?.outcome) event('Normal', 'HookDone', describeRun(run));
    else if (run.outcome && !earlier?.outcome) event('Warning', 'HookGivenUp', describeRun(run));
    else if (run.isRefused && !earlier?.isRefused) event('Warning', 'HookFailing', describeRun(run));
  }
}
