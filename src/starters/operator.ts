import {
  type Client,
  ScheduleAlreadyRunning,
  ScheduleNotFoundError,
  type ScheduleOptions,
  ScheduleOverlapPolicy,
} from '@temporalio/client';
import { readNode } from '../clients/kubernetes/nodes.js';
import { restorePod } from '../clients/kubernetes/pods.js';
import { every } from '../clients/retry.js';
import { boundedCall } from '../clients/temporal/client.js';
import { sweepSpec, type WorkflowClient } from '../clients/temporal/workflow-client.js';
import { WorkQueue } from '../clients/work-queue.js';
import type { Node, Pod } from '../domain/kubernetes/objects.js';
import { sweepScheduleIdOf } from '../domain/lifecycle/temporal-names.js';
import { asksForTermination } from '../domain/ownership/owner.js';
import { SECOND_MS } from '../domain/primitives/time.js';
import type { KarpenterCache } from '../inspect/cluster-cache.js';
import type { OperatorContext } from './context.js';
import { FinalizerController } from './termination/finalizers.js';
import { TerminationStarter } from './termination/starter.js';
import { wakeOrphanedRuns, watchClaims, watchClasses, watchPools } from './workflow-starter.js';

const INSTANCE_POLL_MS = 3 * SECOND_MS;
const STANDBY_POLL_MS = 250;

export interface Intervals {
  resyncMs: number;
  sweepMs: number;
}

/** The operator. It holds no state worth keeping and decides nothing final, so two at once are harmless. */
export async function runOperator(
  operator: OperatorContext,
  { resyncMs, sweepMs }: Intervals,
): Promise<void> {
  const { workflows, cache, signal } = operator;
  const finalizers = new FinalizerController(operator);
  const terminations = new TerminationStarter(operator);
  undoSurges(operator);
  wakeOrphanedRuns(operator);
  const own = cache.karpenter && ownMode(operator, cache.karpenter, terminations, sweepMs);

  async function resync(): Promise<void> {
    finalizers.resync();
    workflows.registry.forget();
    await workflows.registry.usable().catch(() => undefined); // The starts that follow report an outage.
    terminations.resync();
    own?.resync();
  }

  await Promise.all([
    every(resyncMs, resync, signal),
    every(INSTANCE_POLL_MS, () => terminations.pollInstances(), signal),
    // A Lease runs out without an event.
    own && every(STANDBY_POLL_MS, own.checkStandby, signal),
  ]);
}

function ownMode(
  operator: OperatorContext,
  karpenter: KarpenterCache,
  terminations: TerminationStarter,
  sweepMs: number,
): Record<'resync' | 'checkStandby', () => void> {
  const { workflows, clusterName } = operator;
  const starters = [
    watchClasses(operator, karpenter),
    watchClaims(operator, karpenter),
    watchPools(operator, karpenter),
  ];
  const schedule = new SweepSchedule(workflows, clusterName, sweepMs);
  const tasks = new WorkQueue<'ensure' | 'adoptTemplates'>(operator, 'set up the sweep', 1, (task) =>
    schedule[task](),
  );
  let wasInCharge = false;

  function resync(): void {
    tasks.add('ensure', 'ensure');
    for (const starter of starters) starter.resync();
  }

  function checkStandby(): void {
    const isInCharge = operator.cache.ownsKarpenterNodes;
    if (isInCharge) {
      for (const starter of starters) starter.catchUp();
      terminations.catchUp();
    }
    if (isInCharge && !wasInCharge) {
      resync();
      tasks.add('adoptTemplates', 'adoptTemplates');
    }
    wasInCharge = isInCharge;
  }

  return { resync, checkStandby };
}

/** Gives a surged pod back to its ReplicaSet if its node turns out to stay. */
export function undoSurges({ api, cache, log, signal }: OperatorContext): void {
  const stays = (node: Node | undefined): boolean =>
    node !== undefined && node.deletedAtMs === undefined && !asksForTermination(node);

  async function handle(pod: Pod): Promise<void> {
    // The watch of Nodes may be behind that of pods, and undoing a surge too soon would cause a second.
    if (stays(await readNode(api, pod.nodeName ?? '', signal))) await restorePod(api, pod, signal);
  }

  const queue = new WorkQueue({ log, signal }, 'undo a surge', 4, handle);
  cache.on('touched', (nodeName) => {
    for (const pod of cache.pods.group('surged/'))
      if (pod.nodeName === nodeName && stays(cache.nodes.get(nodeName))) queue.add(pod.uid, pod);
  });
}

/** The Temporal Schedule that starts the sweep. Pausing it in Temporal is respected. */
class SweepSchedule {
  private readonly id: string;
  private readonly client: Client;

  constructor(
    private readonly workflows: WorkflowClient,
    private readonly cluster: string,
    private readonly intervalMs: number,
  ) {
    this.id = sweepScheduleIdOf(workflows.taskQueue);
    this.client = workflows.client;
  }

  /** Creates it where it is missing, as after the loss of Temporal's database, and follows a changed interval. */
  async ensure(): Promise<void> {
    const options = await this.options();
    await boundedCall(this.client, async () => {
      const handle = this.client.schedule.getHandle(this.id);
      try {
        const { spec } = await handle.describe();
        if (spec.intervals?.[0]?.every !== this.intervalMs)
          await handle.update(({ state }) => ({ ...options, state }));
      } catch (error) {
        if (!(error instanceof ScheduleNotFoundError)) throw error;
        await this.client.schedule.create(options).catch((cause: unknown) => {
          if (!(cause instanceof ScheduleAlreadyRunning)) throw cause;
        });
      }
    });
  }

  adoptTemplates(): Promise<void> {
    return this.workflows.ensureRunning(
      sweepSpec(this.cluster, `${this.id}-at-start`, { onlyTemplates: true }),
    );
  }

  private async options(): Promise<ScheduleOptions> {
    const { type, input, summary, searchAttributes } = sweepSpec(this.cluster, this.id, {});
    const every = this.intervalMs;
    return {
      scheduleId: this.id,
      // The offset puts the first sweep one interval from now, and keeps clusters that share an account apart.
      spec: { intervals: [{ every, offset: (Math.floor(Date.now() / SECOND_MS - 1) * SECOND_MS) % every }] },
      policies: { overlap: ScheduleOverlapPolicy.SKIP, catchupWindow: '10s' },
      action: {
        type: 'startWorkflow',
        workflowType: type,
        workflowId: this.id,
        taskQueue: this.workflows.taskQueue,
        args: [input],
        staticSummary: summary,
        // A sweep that hung would make the Schedule skip every later one.
        workflowExecutionTimeout: '15m',
        typedSearchAttributes: (await this.workflows.registry.usable()) ? searchAttributes : [],
      },
    };
  }
}
