// The between-nodes hooks. They run just before a node's drain, so that what they have seen is fresh, and not before the first.
import {
  type HookAnswer,
  type HookRun,
  type HookWorkflow,
  withAnswer,
} from '../../domain/annotations/hook-run.js';
import { hookWorkflowOf } from '../../domain/hooks/payload.js';
import { awaitsCancellation, configuredFor, hasChanged, sequenceHooks } from '../../domain/hooks/sequence.js';
import { turnFinding } from '../../domain/judge/drains.js';
import type { ClusterView } from '../../domain/judge/workload.js';
import type { Node } from '../../domain/kubernetes/objects.js';
import { parseTimestamp, SECOND_MS } from '../../domain/primitives/time.js';
import {
  awaitsTurn,
  hasBegunToDrain,
  isStopping,
  type ReplacementSet,
  withReplacement,
} from '../../domain/replacement/replacement.js';
import { askHook, hookEvents } from '../hooks/ask.js';
import { DONE, notYet, type ReplacementScope, type StepState } from './shared/scope.js';

export async function passHooks(
  scope: ReplacementScope,
  cluster: ClusterView,
  old: Node,
): Promise<StepState> {
  const { services, target, signal } = scope;
  const { hooks: configured = [] } = services.policy;
  const { status } = scope.rollout;
  const { hooks: before } = scope.replacement;
  const isFirst = !status.hasDrained && status.replaced === 0 && !status.underWay.some(hasBegunToDrain);
  if (before === undefined && (isFirst || configuredFor(old, 'between-nodes', configured).length === 0))
    return DONE;

  // The hooks have to judge the cluster as it is without the last old node.
  const leaving =
    before === undefined ? status.underWay.find(({ provenAtMs }) => provenAtMs !== undefined) : undefined;
  if (leaving)
    return notYet({
      kind: 'WaitingForTurn',
      subject: 'parallel',
      message: `The between-nodes hooks run once ${leaving.name} has been ended.`,
      clearsByItself: true,
    });

  const facts = {
    node: old,
    at: 'between-nodes' as const,
    configured,
    pods: [],
    runs: before ?? [],
    cutoffMs: old.deadline?.atMs,
    resumedAtMs: parseTimestamp(scope.rollout.settings.resumedAt ?? ''),
  };
  const { runs, current, findings, wakeAtMs = Infinity } = sequenceHooks(facts, scope.nowMs);
  if (hasChanged(facts.runs, runs)) {
    await changeHooks(scope, (now, rollout) =>
      hasChanged(now, facts.runs) || (before === undefined && turnFinding(cluster, rollout, old))
        ? undefined
        : runs,
    );
    return notYet();
  }
  if (!current) return findings.length > 0 ? notYet(...findings) : DONE;
  if (current.hook.kind === 'workflow' || awaitsCancellation(old, current.run)) return notYet(...findings);

  const answer = await askHook(services, target.cluster, old, current.run, { untilMs: wakeAtMs, signal });
  await recordBetweenNodes(scope, current.run, answer);
  if (answer.status === 'done') return notYet();
  const gapMs = Math.min(
    Math.max((scope.nowMs - current.run.startedAtMs) / 4, SECOND_MS),
    10 * SECOND_MS,
    wakeAtMs - scope.nowMs,
  );
  return {
    ...notYet(...sequenceHooks({ ...facts, runs: scope.replacement.hooks ?? [] }, scope.nowMs).findings),
    gapMs,
  };
}

/** The user's workflow that the replacement waits for, if it does. */
export function betweenNodesWorkflow({
  services,
  target,
  rollout,
}: ReplacementScope): HookWorkflow | undefined {
  const { cluster, node } = target;
  const own = rollout.status.underWay.find(({ uid }) => uid === node.uid);
  const old = services.cache.nodes.get(node.name);
  return own && awaitsTurn(own) && old?.uid === node.uid
    ? hookWorkflowOf(cluster, old, own.hooks, services.policy.hooks)
    : undefined;
}

export function recordBetweenNodes(scope: ReplacementScope, run: HookRun, answer: HookAnswer): Promise<void> {
  return changeHooks(scope, (runs) =>
    runs.length > 0 ? withAnswer(runs, run, answer, scope.nowMs) : undefined,
  );
}

/** `change` answers with undefined to leave them as they are. */
async function changeHooks(
  scope: ReplacementScope,
  change: (runs: HookRun[], rollout: ReplacementSet) => HookRun[] | undefined,
): Promise<void> {
  const before = scope.replacement.hooks;
  await scope.update((rollout) => {
    const own = scope.replacementIn(rollout);
    const runs = awaitsTurn(own) && !isStopping(rollout) ? change(own.hooks ?? [], rollout) : undefined;
    return runs ? withReplacement(rollout.status, own.uid, { hooks: runs }) : rollout.status;
  });
  hookEvents(before, scope.replacement.hooks ?? [], (type, reason, message) =>
    scope.event(type, reason, `Before ${scope.target.node.name}: ${message}`),
  );
}
