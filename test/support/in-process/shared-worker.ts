import { EventEmitter, once, setMaxListeners } from 'node:events';
import { asyncLocalStorage as activityContext, Context } from '@temporalio/activity';
import { ApplicationFailure } from '@temporalio/common';
import { pino } from 'pino';
import { WorkflowClient } from '../../../src/clients/temporal/workflow-client.js';
import { messageOf } from '../../../src/domain/primitives/errors.js';
import { WorkerHost } from '../../../src/workers/worker.js';
import { installQuietRuntime } from '../temporal-runtime.js';

/** No `mortise` process polls this queue, so an end-to-end test loses no task to this worker. */
export const TASK_QUEUE = 'in-process';
/** Retries are only a poll, so tests need not wait out their backoff. */
const MAX_RETRY_DELAY_MS = 500;

const log = pino({ enabled: false });
const bySandbox = new WeakMap();

/**
 * A real Temporal worker on the sandbox's Temporal. Creating one takes a second, so it outlives any one Mortise,
 * and hands each activity to the Mortise that was started last.
 */
export class SharedWorker {
  private readonly mortises = new Set();
  private readonly arrivals = new EventEmitter().setMaxListeners(0);
  private readonly attempts = new Set<{ name: string; stop: AbortController; workerSignal?: AbortSignal }>();
  /** The workflows that have been started, or have run an activity, since `terminateAll`. */
  private readonly workflowIds = new Set<string>();
  private host: WorkerHost | undefined;

  static of(sandbox): SharedWorker {
    if (!bySandbox.has(sandbox)) bySandbox.set(sandbox, new SharedWorker(sandbox));
    return bySandbox.get(sandbox);
  }

  private constructor(private readonly sandbox) {}

  /** What `runRoles` needs of Temporal, for one Mortise. */
  accessFor(signal) {
    const workflows = new WorkflowClient(this.sandbox.temporal, TASK_QUEUE, log);
    for (const method of ['ensureRunning', 'wake', 'update']) {
      const call = workflows[method].bind(workflows);
      workflows[method] = (spec, ...rest) => (this.workflowIds.add(spec.workflowId), call(spec, ...rest));
    }
    const problem = () => this.host?.problem;
    return {
      workflows,
      problem: async () => problem(),
      workerFor: (activities) => ({ run: () => this.serve(activities, signal) }),
    };
  }

  /** Temporal tells an activity that its run has ended only at a heartbeat, so the activities are stopped here. */
  async terminateAll() {
    const ids = [...this.workflowIds];
    this.workflowIds.clear();
    const { workflow } = this.sandbox.temporal;
    if (this.sandbox.isTemporalRunning)
      await Promise.allSettled(ids.map((id) => workflow.getHandle(id).terminate()));
    for (const { stop } of this.attempts) stop.abort();
  }

  /** Those of a killed Mortise are left out, because they reach nothing. */
  runningActivities() {
    return [...this.attempts]
      .filter(({ workerSignal }) => workerSignal?.aborted === false)
      .map(({ name }) => name);
  }

  /** Runs one activity of the last Mortise by itself, as no workflow would. */
  runAlone(name, request) {
    const { activities, signal } = [...this.mortises].at(-1);
    const context = { info: { attempt: 1 }, cancellationSignal: signal, heartbeat: () => undefined };
    return activityContext.run(context, () => activities[name](request));
  }

  private async serve(activities, signal) {
    this.host ??= this.start(Object.keys(activities));
    const mortise = { activities, signal };
    this.mortises.add(mortise);
    this.arrivals.emit('mortise');
    await once(signal, 'abort');
    this.mortises.delete(mortise);
  }

  private start(names) {
    installQuietRuntime();
    const { temporal: client, temporalAddress: address, stopped } = this.sandbox;
    const activities = Object.fromEntries(names.map((name) => [name, (...args) => this.attempt(name, args)]));
    const temporal = { namespace: 'default', connection: { address } };
    const host = new WorkerHost({ temporal, client, taskQueue: TASK_QUEUE, activities, log });
    host.run(stopped).catch((error) => stopped.aborted || Promise.reject(error));
    return host;
  }

  private async attempt(name, args) {
    const context = Context.current();
    this.workflowIds.add(context.info.workflowExecution.workflowId);
    const [stop, ended] = [new AbortController(), new AbortController()];
    const stopOn = (cause) =>
      cause.addEventListener('abort', () => stop.abort(cause.reason), { signal: ended.signal });
    setMaxListeners(0, stop.signal);
    const attempt = { name, stop, workerSignal: undefined };
    this.attempts.add(attempt);
    stopOn(context.cancellationSignal);
    try {
      while (this.mortises.size === 0) await once(this.arrivals, 'mortise', { signal: stop.signal });
      const { activities, signal } = [...this.mortises].at(-1);
      attempt.workerSignal = signal;
      stopOn(signal);
      const own = Object.create(context, { cancellationSignal: { value: stop.signal } });
      const killed = once(signal, 'abort', { signal: ended.signal }).then(() =>
        Promise.reject(signal.reason),
      );
      return await Promise.race([activityContext.run(own, () => activities[name](...args)), killed]);
    } catch (error) {
      context.cancellationSignal.throwIfAborted();
      throw error.nonRetryable ? error : retriedSoon(error);
    } finally {
      ended.abort();
      this.attempts.delete(attempt);
    }
  }
}

function retriedSoon(error) {
  const nextRetryDelay = Math.min(error.nextRetryDelay ?? Infinity, MAX_RETRY_DELAY_MS);
  const { type = error.name, category, details } = error;
  return ApplicationFailure.create({ message: messageOf(error), type, category, details, nextRetryDelay });
}
