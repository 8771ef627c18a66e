// What is recorded of a hook. Nodes, NodeRollouts and histories store it, so it holds no URL.
import { formatDuration, formatTimestamp } from '../primitives/time.js';

export const HOOK_POINTS = ['pre-drain', 'pre-terminate', 'between-nodes'] as const;
export type HookPoint = (typeof HOOK_POINTS)[number];

/** A hook of the config file, as far as anyone may see it. */
export interface ConfiguredHook {
  name: string;
  at: HookPoint;
  kind: 'http' | 'promql' | 'workflow';
  nodeSelector?: string;
  timeoutMs: number;
  onTimeout: 'block' | 'continue';
  workflow?: { type: string; taskQueue: string };
}

export interface HookAnnotation {
  name: string;
  at: HookPoint;
  /** The annotation's value. */
  owner: string;
}

/** `overruled` means that a deadline or a spot reclaim left it no more time, and `abandoned` that its pod went. */
export const HOOK_OUTCOMES = ['done', 'timed-out', 'skipped', 'overruled', 'abandoned'] as const;

/** One hook's turn on one node. */
export interface HookRun {
  name: string;
  at: HookPoint;
  kind: ConfiguredHook['kind'] | 'annotation';
  startedAtMs: number;
  endedAtMs?: number;
  /** The pod that had the annotation when its turn began. */
  podUid?: string;
  outcome?: (typeof HOOK_OUTCOMES)[number];
  answer?: string;
  /** The last answer was neither "done" nor "ask again". */
  isRefused?: boolean;
}

export interface HookAnswer {
  status: 'done' | 'not-yet' | 'refused';
  text: string;
}

/** What a hook is sent, and a hook's workflow is given. */
export interface HookPayload {
  hook: string;
  at: HookPoint;
  cluster: string;
  node: { name: string; uid: string; instanceId: string; labels: Readonly<Record<string, string>> };
  /** The NodeRollout that drains the node, if one does. */
  rollout?: string;
}

/** The child workflow that a hook is waiting for. */
export interface HookWorkflow {
  type: string;
  taskQueue: string;
  workflowId: string;
  run: HookRun;
  input: HookPayload & { idempotencyKey: string };
}

export function isSameRun(a: HookRun, b: HookRun): boolean {
  return a.name === b.name && a.at === b.at && a.kind === b.kind && a.startedAtMs === b.startedAtMs;
}

/** A late answer does not reopen a hook that has ended. */
export function withAnswer(
  runs: readonly HookRun[],
  asked: HookRun,
  { status, text }: HookAnswer,
  nowMs: number,
): HookRun[] {
  const ending = status === 'done' && { outcome: status, endedAtMs: nowMs };
  return runs.map((run) =>
    isSameRun(run, asked) && !run.outcome
      ? { ...run, answer: text, isRefused: status === 'refused' || undefined, ...ending }
      : run,
  );
}

const OUTCOMES: Record<NonNullable<HookRun['outcome']>, string> = {
  done: 'was done',
  'timed-out': 'timed out',
  skipped: 'was skipped',
  overruled: 'was cut short for the deadline',
  abandoned: 'lost its pod, and so may be unfinished,',
};

export function describeRun({ name, at, startedAtMs, endedAtMs, outcome, answer }: HookRun): string {
  const state = outcome
    ? `${OUTCOMES[outcome]} after ${formatDuration((endedAtMs ?? startedAtMs) - startedAtMs)}`
    : `began at ${formatTimestamp(startedAtMs)}`;
  return `The ${at} hook ${name} ${state}.${answer && outcome !== 'done' ? ` Its last answer: ${answer}` : ''}`;
}
