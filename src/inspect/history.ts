// The record of a node's end, from Temporal. A run that has finished needs no worker to be read.
import { isIPv4 } from 'node:net';
import type { Client, WorkflowExecutionInfo } from '@temporalio/client';
import pLimit from 'p-limit';
import * as z from 'zod';
import { GRPC, hasGrpcCode } from '../clients/temporal/client.js';
import type { HookRun } from '../domain/annotations/hook-run.js';
import { ambiguousName } from '../domain/kubernetes/node-names.js';
import { unknownName } from '../domain/primitives/nearest.js';
import { unaccounted } from '../domain/termination/step.js';
import { decoded, joined, readRunState, type RunState } from './run-state.js';

const MAX_RUNS = 1000;
const TERMINATIONS = "WorkflowType = 'terminateNode' AND ExecutionStatus != 'ContinuedAsNew'";
const OURS =
  "WorkflowType IN ('terminateNode', 'manageNodeClaim', 'rollOutNodes') AND ExecutionStatus != 'ContinuedAsNew'";

const KINDS_BY_WORKFLOW: Partial<Record<string, Story['kind']>> = {
  terminateNode: 'Node',
  rollOutNodes: 'NodeRollout',
};

const inputSchema = z.object({ target: z.object({ instance: z.object({ id: z.string() }) }) });

export interface Story {
  kind: 'Node' | 'NodeClaim' | 'NodeRollout';
  name: string;
  workflowId: string;
  runId: string;
  nodeName?: string;
  instanceId?: string;
  /** The run's own, `InProgress`, or `unknown`. */
  outcome: string;
  message?: string;
  trigger: string;
  startedAtMs: number;
  endedAtMs?: number;
  timeline: RunState['timeline'];
  omittedEntries: number;
  pods?: Record<'evicted' | 'deleted' | 'unknown' | 'stayed', string[]>;
  overrides: NonNullable<RunState['record']>['overrides'];
  hooks: HookRun[];
}

/** Oldest first. A name can have several: a retirement that was cancelled, another node of that name, or a claim and its Node. */
export async function storiesOf(client: Client, cluster: string | undefined, name: string): Promise<Story[]> {
  const exact = await findRuns(client, cluster, name);
  const runs = exact.length > 0 ? exact : await findByShortName(client, cluster, name);
  const stories = await storiesOfRuns(client, runs);
  const nodeNames = stories.flatMap(({ kind, nodeName, name: own }) =>
    kind === 'NodeClaim' && own === name && nodeName ? nodeName : [],
  );
  const more = (await Promise.all(nodeNames.map((nodeName) => findRuns(client, cluster, nodeName)))).flat();
  const added = await storiesOfRuns(
    client,
    more.filter(({ runId }) => !runs.some((run) => run.runId === runId)),
  );
  if (stories.length > 0) return [...stories, ...added].sort((a, b) => a.startedAtMs - b.startedAtMs);

  const known = (await list(client, cluster, OURS)).map(({ workflowId }) => partsOf(workflowId).name);
  throw unknownName(
    "node, NodeClaim or rollout in Temporal's records",
    name,
    known,
    'Mortise may not have ended it, or the record has outlived its retention.',
  );
}

/** The latest, oldest first. `isCut` says that there are more. */
export async function latestStories(
  client: Client,
  cluster: string | undefined,
  limit: number,
): Promise<{ stories: Story[]; isCut: boolean }> {
  const runs = (await list(client, cluster, TERMINATIONS)).sort(
    (a, b) => a.startTime.getTime() - b.startTime.getTime(),
  );
  const ids = [...new Set(runs.map(({ workflowId }) => workflowId).reverse())].slice(0, limit);
  const latest = runs.filter(({ workflowId }) => ids.includes(workflowId));
  const stories = (await storiesOfRuns(client, latest)).sort((a, b) => a.startedAtMs - b.startedAtMs);
  return { stories: stories.slice(-limit), isCut: runs.length > latest.length || stories.length > limit };
}

/** A Node that has gone has no addresses left, but EC2 names a node after its IP address. */
async function findByShortName(
  client: Client,
  cluster: string | undefined,
  text: string,
): Promise<WorkflowExecutionInfo[]> {
  const short = isIPv4(text) ? `ip-${text.replaceAll('.', '-')}` : text;
  if (!/^[a-z0-9-]+$/.test(short)) return [];
  const narrowed = cluster
    ? `${TERMINATIONS} AND WorkflowId STARTS_WITH '${cluster}/node/${short}'`
    : TERMINATIONS;
  const runs = (await list(client, undefined, narrowed)).filter(
    ({ workflowId }) => partsOf(workflowId).name.split('.')[0] === short,
  );
  const fullNames = [...new Set(runs.map(({ workflowId }) => partsOf(workflowId).name))];
  if (fullNames.length > 1) throw ambiguousName(text, fullNames);
  return runs;
}

function partsOf(workflowId: string): { cluster: string; name: string } {
  const [cluster = '', , name = ''] = workflowId.split('/');
  return { cluster, name };
}

async function list(
  client: Client,
  cluster: string | undefined,
  query: string,
): Promise<WorkflowExecutionInfo[]> {
  const runs = [];
  for await (const run of client.workflow.list({
    query: cluster ? `${query} AND WorkflowId STARTS_WITH '${cluster}/'` : query,
  })) {
    if (runs.push(run) >= MAX_RUNS) break;
  }
  return runs;
}

async function findRuns(
  client: Client,
  cluster: string | undefined,
  name: string,
): Promise<WorkflowExecutionInfo[]> {
  // Only what can be a name goes into a query.
  if (!/^[a-z0-9][a-z0-9.-]*$/.test(name)) return [];
  const byId = ['node', 'nodeclaim', 'noderollout'].map(
    (kind) => `WorkflowId STARTS_WITH '${cluster ?? ''}/${kind}/${name}/'`,
  );
  const named = cluster ? await list(client, undefined, `${OURS} AND (${byId.join(' OR ')})`) : [];
  const indexed = await list(
    client,
    cluster,
    `${OURS} AND (MortiseNode = '${name}' OR MortiseInstance = '${name}')`,
  ).catch((error: unknown) => {
    if (hasGrpcCode(error, GRPC.invalidArgument)) return undefined; // The search attributes are not registered.
    throw error;
  });
  const found = [...named, ...(indexed ?? [])];
  if (found.length === 0 && (!indexed || !cluster)) {
    for (const run of await list(client, cluster, OURS))
      if (
        partsOf(run.workflowId).name === name ||
        (!indexed && name.startsWith('i-') && (await instanceOf(client, run)) === name)
      )
        found.push(run);
  }
  return [...new Map(found.map((run) => [run.runId, run])).values()];
}

async function instanceOf(
  client: Client,
  { workflowId, runId }: WorkflowExecutionInfo,
): Promise<string | undefined> {
  const { history } = await client.workflowService.getWorkflowExecutionHistory({
    namespace: client.options.namespace,
    execution: { workflowId, runId },
    maximumPageSize: 1,
  });
  return decoded(inputSchema, history?.events?.[0]?.workflowExecutionStartedEventAttributes?.input)?.target
    .instance.id;
}

/** A run that was cut short, as by an upgrade, is told together with the one that took its place. */
async function storiesOfRuns(client: Client, runs: readonly WorkflowExecutionInfo[]): Promise<Story[]> {
  const endOf = ({ closeTime }: WorkflowExecutionInfo): number => closeTime?.getTime() ?? Number.MAX_VALUE;
  const read = await pLimit(20).map(
    runs.toSorted((a, b) => endOf(a) - endOf(b)),
    async (run) => ({
      run,
      state: await readRunState(client, run).catch(() => undefined),
    }),
  );

  const told: typeof read = [];
  for (const { run, state } of read) {
    const index = told.findIndex(
      (one) => one.run.workflowId === run.workflowId && one.state && !one.state.outcome,
    );
    const earlier = index < 0 ? undefined : told.splice(index, 1)[0]?.state;
    told.push({ run, state: earlier && state ? joined(earlier, state) : (state ?? earlier) });
  }
  return pLimit(20).map(told, ({ run, state }) => storyOf(client, run, state));
}

async function storyOf(
  client: Client,
  run: WorkflowExecutionInfo,
  state: RunState | undefined,
): Promise<Story> {
  const { workflowId, runId, type, status, startTime, closeTime } = run;
  const { record, drain } = state ?? {};
  const isOpen = status.name === 'RUNNING';
  const unread = isOpen
    ? 'No worker answered, so only its start is known.'
    : `The run ended as ${status.name.toLowerCase()}, and no other has taken its place.`;
  return {
    kind: KINDS_BY_WORKFLOW[type] ?? 'NodeClaim',
    name: partsOf(workflowId).name,
    workflowId,
    runId,
    nodeName: state?.nodeName,
    instanceId: state?.instanceId ?? (await instanceOf(client, run)),
    outcome: state?.outcome ?? (isOpen ? 'InProgress' : 'unknown'),
    message: state?.message ?? (state && isOpen ? undefined : unread),
    trigger: record?.trigger ?? state?.cause ?? 'unknown',
    startedAtMs: state?.timeline[0]?.atMs ?? startTime.getTime(),
    endedAtMs: closeTime?.getTime(),
    timeline: state?.timeline ?? [],
    omittedEntries: state?.omittedEntries ?? 0,
    pods: record && {
      evicted: record.evicted,
      deleted: record.deleted,
      unknown: isOpen ? [] : unaccounted(record),
      stayed: drain?.notDrained.first ?? [],
    },
    overrides: record?.overrides ?? [],
    hooks: record?.hooks ?? [],
  };
}
