import {
  type Client,
  ScheduleAlreadyRunning,
  ScheduleNotFoundError,
  type ScheduleOptions,
  ScheduleOverlapPolicy,
} from '@temporalio/client';
import { boundedCall } from '../clients/temporal/client.js';
import { sweepSpec, type WorkflowClient } from '../clients/temporal/workflow-client.js';
import { SECOND_MS } from '../domain/primitives/time.js';
import { sweepScheduleIdOf } from '../domain/temporal/names.js';

/** The Temporal Schedule that starts the sweep. Pausing it in Temporal is respected. */
export class SweepSchedule {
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
