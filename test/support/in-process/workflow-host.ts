import assert from 'node:assert/strict';
import { EventEmitter, once } from 'node:events';
import { WAKE_UP_SIGNAL } from '../../../src/domain/temporal/names.js';
import { realClock } from './clocks.js';
import { WorkflowRun } from './workflow-run.js';
import { ContinuedAsNew, loadWorkflows } from './workflow-sdk.js';

/** Takes the place of Temporal and of our `WorkflowClient`: it keeps the runs, and outlives any one Mortise. */
export class WorkflowHost {
  readonly taskQueue = 'in-process';
  readonly registry = { usable: async () => true, refresh: async () => undefined };
  /** No Schedule fires here. A test runs each sweep itself. */
  readonly client = {
    withDeadline: (_deadline, call) => call(),
    schedule: { getHandle: () => ({ describe: async () => ({ spec: {} }), update: () => undefined }) },
  };
  readonly workflows;
  private readonly attempts = new Set<{ name: string; workerSignal: AbortSignal }>();
  private readonly runs = new Map<string, WorkflowRun>();
  private readonly workers = new Set();
  private readonly arrivals = new EventEmitter().setMaxListeners(0);

  /** Retries are only a poll, so tests need not wait out their backoff. */
  constructor(
    readonly clock = realClock,
    readonly maxRetryDelayMs = 500,
  ) {
    this.workflows = loadWorkflows(clock);
  }

  async serve(activities, signal) {
    const worker = { activities, signal };
    this.workers.add(worker);
    this.arrivals.emit('worker');
    await once(signal, 'abort');
    this.workers.delete(worker);
  }

  async nextWorker() {
    while (this.workers.size === 0) await once(this.arrivals, 'worker');
    return [...this.workers].at(-1);
  }

  start({ workflowId, type, input }, info = {}) {
    const run = new WorkflowRun(this, type, input, info);
    this.runs.set(workflowId, run);
    run.result.catch(
      (error) => error instanceof ContinuedAsNew && this.start({ workflowId, type, input: error.input }),
    );
    return run;
  }

  async ensureRunning(spec) {
    return this.running(spec.workflowId) ?? this.start(spec);
  }

  async wake(spec) {
    (await this.ensureRunning(spec)).signal(WAKE_UP_SIGNAL);
  }

  async update(spec, name, ...args) {
    return (await this.ensureRunning(spec)).update(name, args);
  }

  async wakeIfRunning(workflowId) {
    this.running(workflowId)?.signal(WAKE_UP_SIGNAL);
  }

  async runningIds(prefix) {
    return [...this.runs.keys()].filter((id) => id.startsWith(prefix) && this.running(id));
  }

  track(name, result, workerSignal) {
    const attempt = { name, workerSignal };
    this.attempts.add(attempt);
    void Promise.allSettled([result]).then(() => this.attempts.delete(attempt));
  }

  /** An activity can outlive its run. Those of a killed worker are left out, because they reach nothing. */
  runningActivities() {
    return [...this.attempts].filter(({ workerSignal }) => !workerSignal.aborted).map(({ name }) => name);
  }

  terminateAll() {
    for (const run of this.runs.values()) run.close('TERMINATED');
    this.runs.clear();
  }

  /** What tests use of a Temporal `WorkflowHandle`. One that reads a real history has to be tagged `@e2e`. */
  getHandle(workflowId) {
    const latest = () => this.runs.get(workflowId) ?? assert.fail(`${workflowId} has not been started`);
    const result = async () =>
      latest().result.catch((error) => (error instanceof ContinuedAsNew ? result() : Promise.reject(error)));
    return {
      workflowId,
      result,
      latest,
      query: async (name) =>
        name === '__temporal_workflow_metadata' ? { currentDetails: latest().details } : latest().query(name),
      signal: async (name) => latest().signal(name),
      terminate: async () => latest().close('TERMINATED'),
      describe: async () => ({ runId: latest().runId, status: { name: latest().status } }),
    };
  }

  private running(workflowId) {
    const run = this.runs.get(workflowId);
    return run?.status === 'RUNNING' ? run : undefined;
  }
}
