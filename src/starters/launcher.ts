import { WorkflowNotFoundError, type Client, type WorkflowStartOptions } from '@temporalio/client';
import type { SearchAttributePair } from '@temporalio/common';
import type { Log } from '../clients/log.js';
import { boundedCall, GRPC, hasGrpcCode } from '../clients/temporal/client.js';
import { lookAgainSignal } from '../workflows/messages.js';
import { SearchAttributeRegistry } from './search-attributes.js';

/** Everything needed to open the workflow of one object. */
export interface WorkflowSpec {
  type: string;
  workflowId: string;
  input: object;
  summary: string;
  searchAttributes: SearchAttributePair[];
}

/** The shim's three ways of reaching a workflow. */
export class Launcher {
  readonly registry: SearchAttributeRegistry;

  constructor(
    private readonly client: Client,
    private readonly taskQueue: string,
    log: Log,
  ) {
    this.registry = new SearchAttributeRegistry(client, log);
  }

  /** Costs an open run nothing. */
  ensureRunning(spec: WorkflowSpec): Promise<void> {
    return this.open(spec, (options) => this.client.workflow.start(spec.type, options));
  }

  wake(spec: WorkflowSpec): Promise<void> {
    return this.open(spec, (options) =>
      this.client.workflow.signalWithStart(spec.type, { ...options, signal: lookAgainSignal }),
    );
  }

  /** For an object that has gone, which a new run could do nothing for. */
  async wakeIfRunning(workflowId: string): Promise<void> {
    try {
      await boundedCall(this.client, () =>
        this.client.workflow.getHandle(workflowId).signal(lookAgainSignal),
      );
    } catch (error) {
      if (!(error instanceof WorkflowNotFoundError)) throw error;
    }
  }

  private async open(
    spec: WorkflowSpec,
    call: (options: WorkflowStartOptions) => Promise<unknown>,
  ): Promise<void> {
    const options: WorkflowStartOptions = {
      workflowId: spec.workflowId,
      taskQueue: this.taskQueue,
      args: [spec.input],
      workflowIdConflictPolicy: 'USE_EXISTING',
      staticSummary: spec.summary,
      typedSearchAttributes: (await this.registry.usable()) ? spec.searchAttributes : [],
    };
    try {
      await boundedCall(this.client, () => call(options));
    } catch (error) {
      if (hasGrpcCode(error, GRPC.invalidArgument)) this.registry.forget();
      throw error;
    }
  }
}
