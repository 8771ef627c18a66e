// Which of a node's hooks at one point are open, and what becomes of each as time passes.
import type { ConfiguredHook, HookAnnotation, HookPoint, HookRun } from '../annotations/hook-run.js';
import type { Finding } from '../blockers/blocker.js';
import { command, type Fix } from '../blockers/fix.js';
import { isFinished, type Node, type Pod, qualifiedName } from '../kubernetes/objects.js';
import { HOOK_PREFIXES } from '../names/names.js';
import { matches, parseSelector } from '../primitives/label-selectors.js';
import { oneLine, quoted } from '../primitives/text.js';
import { earliest, formatTimestamp } from '../primitives/time.js';

export interface HookFacts {
  node: Node;
  at: HookPoint;
  /** All those of the config file, in its order. */
  configured: readonly ConfiguredHook[];
  /** The pods whose annotations count. */
  pods: readonly Pod[];
  /** Of every point. */
  runs: readonly HookRun[];
  /** When a deadline leaves the hooks no more time. */
  cutoffMs?: number;
  /** When a hold or a pause was last lifted. Nothing is asked during one, so a timeout starts over then. */
  resumedAtMs?: number;
}

export interface HookSequence {
  /** How `runs` should stand now. If that differs, it has to be recorded before anything is asked. */
  runs: HookRun[];
  /** The configured hook whose turn it is. */
  current?: { hook: ConfiguredHook; run: HookRun };
  findings: Finding[];
  wakeAtMs?: number;
}

interface Declaration extends HookAnnotation {
  /** Absent if it is on the Node. */
  pod?: Pod;
}

export function configuredFor(
  { labels }: Node,
  at: HookPoint,
  configured: readonly ConfiguredHook[] = [],
): ConfiguredHook[] {
  return configured.filter(
    (hook) =>
      hook.at === at &&
      (hook.nodeSelector === undefined || matches(parseSelector(hook.nodeSelector), labels)),
  );
}

/** A pod that has ended, or is ending, can no longer take its annotation off. */
export function declaredOn(node: Node, pods: readonly Pod[], at: HookPoint): Declaration[] {
  const ofPods = pods.flatMap((pod) =>
    pod.hooks && !isFinished(pod) && !pod.deletion ? pod.hooks.map((hook) => ({ ...hook, pod })) : [],
  );
  return [...(node.hooks?.declared ?? []), ...ofPods].filter((hook) => hook.at === at);
}

/** Annotations are all waited for at once, and the configured hooks one after another beside them. */
export function sequenceHooks(facts: HookFacts, nowMs: number): HookSequence {
  const { node, at, pods, cutoffMs = Infinity } = facts;
  const declared = declaredOn(node, pods, at);
  const isBegun = ({ name }: ConfiguredHook): boolean =>
    facts.runs.some((run) => run.at === at && run.name === name && run.kind !== 'annotation');
  const selected = configuredFor(node, at, facts.configured);
  // A label that changes does not call off a hook that has begun.
  const configured = facts.configured.filter(
    (hook) => selected.includes(hook) || (hook.at === at && isBegun(hook)),
  );
  const runs = facts.runs.map((run) => ({ ...run }));
  const runOf = (name: string, kind: HookRun['kind']): HookRun => {
    const found = runs.find(
      (run) => run.at === at && run.name === name && (run.kind === 'annotation') === (kind === 'annotation'),
    );
    const podUid = kind === 'annotation' ? declared.find((hook) => hook.name === name)?.pod?.uid : undefined;
    const run = found ?? { name, at, kind, startedAtMs: nowMs, podUid };
    if (!found) runs.push(run);
    return run;
  };
  const end = (run: HookRun, outcome: HookRun['outcome']): void => {
    if (outcome && !run.outcome) Object.assign(run, { outcome, endedAtMs: nowMs });
  };
  const overrideOf = (name: string): HookRun['outcome'] =>
    node.hooks?.skipped.includes(name) ? 'skipped' : nowMs >= cutoffMs ? 'overruled' : undefined;

  for (const run of runs.filter((one) => one.at === at && one.kind === 'annotation')) {
    const hasLostPod =
      run.podUid !== undefined &&
      !pods.some((pod) => pod.uid === run.podUid && !isFinished(pod) && !pod.deletion);
    if (!declared.some(({ name }) => name === run.name)) end(run, hasLostPod ? 'abandoned' : 'done');
    else if (run.outcome === 'done' || run.outcome === 'abandoned')
      Object.assign(run, { outcome: undefined, endedAtMs: undefined });
  }
  const findings = declared.flatMap((declaration) => {
    const run = runOf(declaration.name, 'annotation');
    end(run, overrideOf(run.name));
    return run.outcome ? [] : annotationFinding(node, declaration, run);
  });

  // While an install is being upgraded, this worker's file may be older than that of the one that began the hook.
  const unknown = runs.filter(
    (run) => run.at === at && run.kind !== 'annotation' && !configured.some(({ name }) => name === run.name),
  );
  for (const run of unknown) end(run, overrideOf(run.name));
  const open = unknown.find(({ outcome }) => !outcome);
  if (open)
    return { runs, findings: [...findings, unknownHookFinding(node, open)], wakeAtMs: facts.cutoffMs };

  for (const hook of configured) {
    const run = runOf(hook.name, hook.kind);
    const dueAtMs = Math.max(run.startedAtMs, facts.resumedAtMs ?? 0) + hook.timeoutMs;
    const wasTried = hook.kind === 'workflow' || run.answer !== undefined;
    const isTimedOut = hook.onTimeout === 'continue' && nowMs >= dueAtMs && wasTried;
    end(run, overrideOf(hook.name) ?? (isTimedOut ? 'timed-out' : undefined));
    if (run.outcome) continue;
    const wakeAtMs = earliest(facts.cutoffMs, nowMs < dueAtMs ? dueAtMs : undefined);
    return {
      runs,
      current: { hook, run },
      findings: [...findings, configuredFinding(node, hook, run, { dueAtMs, nowMs })],
      wakeAtMs,
    };
  }
  return { runs, findings, wakeAtMs: facts.cutoffMs };
}

export function hasChanged(before: readonly HookRun[], after: readonly HookRun[]): boolean {
  return JSON.stringify(before) !== JSON.stringify(after);
}

export function describeDeclaration({ name, at, owner, pod }: Declaration): string {
  return `The ${at} hook ${name}${owner ? ` of ${quoted(owner)}` : ''}, an annotation on ${pod ? `pod ${qualifiedName(pod)}` : 'the Node'},`;
}

export function describeConfigured({ name, at, kind, workflow }: ConfiguredHook): string {
  const owners = {
    http: 'an HTTP endpoint',
    promql: 'a PromQL query',
    workflow: `workflow ${oneLine(workflow?.type ?? '')} on task queue ${oneLine(workflow?.taskQueue ?? '')}`,
  };
  return `The ${at} hook ${name}, ${owners[kind]} in Mortise's config file,`;
}

const SKIPPING = 'With the fix the node goes on now, and the work of every hook of that name stays undone.';

export function skipFix(node: Pick<Node, 'name'>, name: string, effect?: string): Fix {
  return {
    effect,
    run: [command`kubectl annotate node ${node.name} ${`${HOOK_PREFIXES.skip}${name}=true`}`],
  };
}

function annotationFinding(node: Node, declaration: Declaration, { startedAtMs }: HookRun): Finding {
  const { name, owner, pod } = declaration;
  return {
    kind: 'AwaitingHook',
    subject: pod ? `hook/${name}/${qualifiedName(pod)}` : `hook/${name}/${node.name}`,
    owner: oneLine(owner, 100) || undefined,
    message: `${describeDeclaration(declaration)} is waited for until its owner takes it off.`,
    sinceMs: startedAtMs,
    clearsByItself: true,
    fix: skipFix(
      node,
      name,
      'Ask the owner first: with the fix the node goes on, and the work of every hook of that name stays undone.',
    ),
  };
}

function unknownHookFinding(node: Node, { name, at, startedAtMs }: HookRun): Finding {
  return {
    kind: 'AwaitingHook',
    subject: `hook/${name}`,
    message: `The ${at} hook ${name} has begun, and this worker's config file does not have it. Put it back.`,
    sinceMs: startedAtMs,
    clearsByItself: false,
    fix: skipFix(node, name, SKIPPING),
  };
}

/** If the news of an earlier cancellation arrived after a new request, it would undo that. */
export function awaitsCancellation({ hooks }: Node, hook: { name: string }): boolean {
  return hooks?.cancelled.some(({ name }) => name === hook.name) ?? false;
}

function configuredFinding(
  node: Node,
  hook: ConfiguredHook,
  { startedAtMs, answer, isRefused }: HookRun,
  { dueAtMs, nowMs }: { dueAtMs: number; nowMs: number },
): Finding {
  const isOverdue = nowMs >= dueAtMs;
  const ending =
    hook.onTimeout === 'continue'
      ? 'The node goes on regardless at'
      : isOverdue
        ? 'It is still waited for, though it timed out at'
        : 'It times out at';
  const untried = awaitsCancellation(node, hook)
    ? 'none, since it has yet to be told that an earlier call was cancelled'
    : 'none yet';
  const last =
    answer ?? (hook.kind === 'workflow' ? 'none; check that a worker polls its task queue' : untried);
  return {
    kind: 'AwaitingHook',
    subject: `hook/${hook.name}`,
    message: `${describeConfigured(hook)} is not done. Its last answer: ${last.replace(/\.$/, '')}. ${ending} ${formatTimestamp(dueAtMs)}.`,
    owner: hook.workflow ? `TaskQueue/${oneLine(hook.workflow.taskQueue, 100)}` : undefined,
    sinceMs: startedAtMs,
    clearsByItself: hook.onTimeout === 'continue' || !(isOverdue || isRefused),
    fix: skipFix(node, hook.name, SKIPPING),
  };
}

/** The hooks that have to be told if the node stays after all. */
export function begunHttpHooks(runs: readonly HookRun[] = []): HookRun[] {
  // One that was given up in the moment that it began was never asked.
  return runs.filter(
    ({ kind, startedAtMs, endedAtMs, outcome }) =>
      kind === 'http' && (outcome === 'done' || endedAtMs !== startedAtMs),
  );
}
