// What a run has recorded of itself: from its result, from a worker, or from its events.
import {
  type Client,
  type WorkflowExecutionInfo,
  WorkflowFailedError,
  type WorkflowHandle,
} from '@temporalio/client';
import { ApplicationFailure, defaultPayloadConverter, type Payload } from '@temporalio/common';
import * as z from 'zod';
import { within } from '../clients/retry.js';
import { hookRunSchema } from '../domain/annotations/hook-schemas.js';
import { overrideSchema } from '../domain/annotations/override-log.js';
import { lenientList } from '../domain/primitives/lenient-list.js';
import { SECOND_MS } from '../domain/primitives/time.js';
import { HALTED, STATUS_QUERY } from '../domain/temporal/names.js';
import { merged } from '../domain/termination/step.js';

const QUERY_TIMEOUT_MS = 3 * SECOND_MS;

const FIRST_PHASES: Partial<Record<string, string>> = {
  terminateNode: 'Cordoning',
  manageNodeClaim: 'Launching',
  rollOutNodes: 'Planning',
};

const names = z.array(z.string()).default([]);
const sampled = z.object({ first: names, total: z.number() });
const stateSchema = z.object({
  outcome: z.string().optional(),
  message: z.string().optional(),
  cause: z.string().optional(),
  nodeName: z.string().optional(),
  instanceId: z.string().optional(),
  timeline: z.array(z.object({ atMs: z.number(), phase: z.string(), blockedBy: sampled.optional() })),
  omittedEntries: z.number().default(0),
  drain: z.object({ notDrained: sampled }).optional(),
  record: z
    .object({
      trigger: z.string().optional(),
      found: names,
      evicted: names,
      deleted: names,
      overrides: z.array(overrideSchema).default([]),
      hooks: lenientList(hookRunSchema).default([]),
    })
    .optional(),
});
const startSchema = z.object({ carried: stateSchema.optional() });
const requestSchema = z.object({ phase: z.string() });
/** In formats 1 and 2, a result names the next `phase`, and lists under `entered` those that its activity went through. */
const resultSchema = stateSchema
  .pick({ cause: true, nodeName: true, instanceId: true, drain: true, record: true })
  .extend({
    status: z.string(),
    phase: z.string().optional(),
    entered: z.array(z.object({ phase: z.string(), atMs: z.number() })).default([]),
    blockers: z
      .object({ first: z.array(z.object({ kind: z.string(), subject: z.string() })), total: z.number() })
      .optional(),
  });

export type RunState = z.output<typeof stateSchema>;
type Entry = RunState['timeline'][number];
type History = Awaited<ReturnType<WorkflowHandle['fetchHistory']>>;

/** Resolves to undefined for an open run that no worker answers for. Only a run that came to its own end has an `outcome`. */
export async function readRunState(
  client: Client,
  { workflowId, runId, status }: WorkflowExecutionInfo,
): Promise<RunState | undefined> {
  const handle = client.workflow.getHandle(workflowId, runId);
  const parsed = (state: unknown): RunState | undefined => stateSchema.safeParse(state).data;
  if (status.name === 'RUNNING')
    return within(QUERY_TIMEOUT_MS, handle.query(STATUS_QUERY)).then(parsed, () => undefined);
  if (status.name === 'COMPLETED') return parsed(await handle.result());
  if (status.name === 'FAILED') {
    // A halted rollout fails with its result in the details.
    const error: unknown = await handle.result().catch((error: unknown) => error);
    const cause = error instanceof WorkflowFailedError ? error.cause : undefined;
    if (cause instanceof ApplicationFailure && cause.type === HALTED) return parsed(cause.details?.[0]);
  }
  return stateInEvents(await handle.fetchHistory());
}

/** This needs none of the run's code, so it reads a run of any release. It leaves out the steps that ran as local activities. */
export function stateInEvents({ events }: History): RunState {
  let state: RunState = { timeline: [], omittedEntries: 0 };
  const enter = (entry: Entry): void => void (state.timeline = withEntries(state.timeline, [entry]));

  for (const event of events ?? []) {
    const atMs =
      Number(event.eventTime?.seconds) * SECOND_MS + Math.floor((event.eventTime?.nanos ?? 0) / 1e6);
    const last = (): Entry | undefined => state.timeline.at(-1);
    const started = event.workflowExecutionStartedEventAttributes;
    if (started) {
      const phase = FIRST_PHASES[started.workflowType?.name ?? ''] ?? 'unknown';
      state = decoded(startSchema, started.input)?.carried ?? { ...state, timeline: [{ atMs, phase }] };
    }
    const request = decoded(requestSchema, event.activityTaskScheduledEventAttributes?.input);
    if (request && request.phase !== last()?.phase) enter({ atMs, phase: request.phase });

    const result = decoded(resultSchema, event.activityTaskCompletedEventAttributes?.result);
    if (!result) continue;
    state = withFacts(state, result);
    // These times are by a worker's clock, which need not agree with Temporal's.
    for (const entry of result.entered)
      enter({ ...entry, atMs: Math.min(Math.max(entry.atMs, last()?.atMs ?? 0), atMs) });
    const { phase, blockers: { first = [], total = 0 } = {} } = result;
    const blockedBy = { first: first.slice(0, 3).map(({ kind, subject }) => `${kind} ${subject}`), total };
    if (phase ?? result.blockers)
      enter({ atMs, phase: phase ?? last()?.phase ?? 'unknown', ...(total > 0 && { blockedBy }) });
  }
  return state;
}

/** One state for a run that was cut short and the run that took its place. */
export function joined(earlier: RunState, later: RunState): RunState {
  const sinceMs = earlier.timeline.at(-1)?.atMs ?? 0;
  // A run that was reset starts with what the earlier one was given. Any other starts with a guess at its phase.
  const entries = later.timeline.slice(1).filter(({ atMs }) => atMs > sinceMs);
  return {
    ...later,
    ...withFacts(earlier, later),
    timeline: withEntries(earlier.timeline, entries),
    omittedEntries: Math.max(earlier.omittedEntries, later.omittedEntries),
  };
}

function withFacts(before: RunState, added: Omit<RunState, 'timeline' | 'omittedEntries'>): RunState {
  const record = (before.record ?? added.record) && merged(before.record, added.record);
  return {
    ...before,
    cause: before.cause ?? added.cause,
    nodeName: added.nodeName ?? before.nodeName,
    instanceId: added.instanceId ?? before.instanceId,
    drain: added.drain?.notDrained.total ? added.drain : (before.drain ?? added.drain),
    record: stateSchema.shape.record.parse(record),
  };
}

/** An entry that only repeats the one before it is left out. */
function withEntries(timeline: readonly Entry[], entries: readonly Entry[]): Entry[] {
  const keyOf = (entry: Entry | undefined): string => JSON.stringify([entry?.phase, entry?.blockedBy?.first]);
  return [...timeline, ...entries].filter(
    (entry, index, all) => index < timeline.length || keyOf(entry) !== keyOf(all[index - 1]),
  );
}

/** The first of an event's payloads, if it has this shape. */
export function decoded<Schema extends z.ZodType>(
  schema: Schema,
  data: { payloads?: Payload[] | null } | null | undefined,
): z.output<Schema> | undefined {
  const [payload] = data?.payloads ?? [];
  return payload && schema.safeParse(defaultPayloadConverter.fromPayload(payload)).data;
}
