import {
  type Client,
  WithStartWorkflowOperation,
  WorkflowNotFoundError,
  type WorkflowStartOptions,
} from '@temporalio/client';
import type { Workflow } from '@temporalio/common';
import { WAKE_UP_SIGNAL } from '../../domain/lifecycle/temporal-names.js';
import { markdownText } from '../../domain/primitives/text.js';
import { MINUTE_MS } from '../../domain/primitives/time.js';
import type { Log } from '../log.js';
import { boundedCall, GRPC, hasGrpcCode } from './client.js';
import { SearchAttributeRegistry } from './search-attributes.js';
import type { WorkflowSpec } from './workflow-specs.js';

const ANSWER_TIMEOUT_MS = MINUTE_MS;

/** The ways of reaching a workflow. */
export class WorkflowClient {
  readonly registry: SearchAttributeRegistry;

  constructor(
    readonly client: Client,
    readonly taskQueue: string,
    log: Log,
  ) {
    this.registry = new SearchAttributeRegistry(client, log);
  }

  /** Costs an open run nothing. */
  async ensureRunning(spec: WorkflowSpec): Promise<void> {
    await this.open(spec, (options) => this.client.workflow.start(spec.type, options));
  }

  async wake(spec: WorkflowSpec): Promise<void> {
    await this.open(spec, (options) =>
      this.client.workflow.signalWithStart(spec.type, { ...options, signal: WAKE_UP_SIGNAL }),
    );
  }

  /** Resolves to the workflow's answer, which takes a worker and perhaps a call to AWS. */
  update<Answer>(spec: WorkflowSpec, name: string, ...args: unknown[]): Promise<Answer> {
    const call = (options: WorkflowStartOptions): Promise<Answer> =>
      this.client.workflow.executeUpdateWithStart<Workflow, Answer, unknown[]>(name, {
        args,
        startWorkflowOperation: new WithStartWorkflowOperation(spec.type, {
          ...options,
          workflowIdConflictPolicy: 'USE_EXISTING',
        }),
      });
    return this.open(spec, call, ANSWER_TIMEOUT_MS);
  }

  /** For an object that has gone, which a new run could do nothing for. */
  async wakeIfRunning(workflowId: string): Promise<void> {
    try {
      await boundedCall(this.client, () => this.client.workflow.getHandle(workflowId).signal(WAKE_UP_SIGNAL));
    } catch (error) {
      if (!(error instanceof WorkflowNotFoundError)) throw error;
    }
  }

  /** From Temporal's search index, which may lag. */
  runningIds(prefix: string): Promise<string[]> {
    const query = `ExecutionStatus = 'Running' AND TaskQueue = '${this.taskQueue}' AND WorkflowId STARTS_WITH '${prefix}'`;
    return boundedCall(this.client, async () => {
      const ids = [];
      for await (const { workflowId } of this.client.workflow.list({ query })) ids.push(workflowId);
      return ids;
    });
  }

  private async open<T>(
    spec: WorkflowSpec,
    call: (options: WorkflowStartOptions) => Promise<T>,
    timeoutMs?: number,
  ): Promise<T> {
    const options: WorkflowStartOptions = {
      workflowId: spec.workflowId,
      taskQueue: this.taskQueue,
      args: [spec.input],
      workflowIdConflictPolicy: 'USE_EXISTING',
      priority: spec.priority,
      staticSummary: markdownText(spec.summary),
      typedSearchAttributes: (await this.registry.usable()) ? spec.searchAttributes : [],
    };
    try {
      return await boundedCall(this.client, () => call(options), timeoutMs);
    } catch (error) {
      if (hasGrpcCode(error, GRPC.invalidArgument)) this.registry.forget();
      throw error;
    }
  }
}
