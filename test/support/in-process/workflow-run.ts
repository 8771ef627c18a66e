import { randomUUID } from 'node:crypto';
import { setMaxListeners } from 'node:events';
import { asyncLocalStorage as activityContext } from '@temporalio/activity';
import { Cancelled, ContinuedAsNew, executing } from './workflow-sdk.js';

/** As Temporal would store it and hand it back. */
const serialized = (value) => (value === undefined ? undefined : JSON.parse(JSON.stringify(value)));

/** Roughly what each adds to a real history, which decides when a run continues as new. */
const EVENTS = { activity: 6, marker: 1, timer: 5, signal: 4, update: 5, child: 9 };

/** One run of a workflow, in this process. */
export class WorkflowRun {
  readonly runId = randomUUID();
  status = 'RUNNING';
  details = '';
  openUpdates = 0;
  /** Its activities, timers, signals and updates, in order. */
  readonly events = [];
  readonly result;
  private readonly handlers = new Map();
  private readonly waiters = new Set();
  private readonly closing = new AbortController();

  constructor(
    private readonly host,
    readonly type,
    input,
    readonly info = {},
  ) {
    const { signal } = this.closing;
    setMaxListeners(0, signal);
    const terminated = new Promise((_resolve, reject) =>
      signal.addEventListener('abort', () => reject(signal.reason)),
    );
    const returned = executing.run({ run: this, signal }, () => host.workflows[type](serialized(input)));
    this.result = Promise.race([returned, terminated]).then(serialized);
    this.result.then(
      () => this.close('COMPLETED'),
      (error) => this.close(error instanceof ContinuedAsNew ? 'CONTINUED_AS_NEW' : 'FAILED'),
    );
  }

  get historyLength() {
    return this.events.reduce((length, { kind }) => length + EVENTS[kind], 0);
  }

  close(status) {
    if (this.status === 'RUNNING') this.status = status;
    this.closing.abort(new Error(`The run ended as ${status}.`));
  }

  setHandler(name, handler) {
    this.handlers.set(name, handler);
  }

  query(name) {
    return serialized(this.handlers.get(name)());
  }

  signal(name) {
    this.note('signal', { name });
    this.handlers.get(name)();
    this.checkConditions();
  }

  async update(name, args) {
    this.note('update', { name });
    this.openUpdates++;
    this.checkConditions();
    try {
      const ended = this.result.then(() => Promise.reject(new Error('The run ended before it answered.')));
      return serialized(await Promise.race([this.handlers.get(name)(...serialized(args)), ended]));
    } finally {
      this.openUpdates--;
      this.checkConditions();
    }
  }

  condition(predicate, timeoutMs, summary) {
    return new Promise((resolve) => {
      const met = new AbortController();
      const waiter = {
        check: executing.getStore(),
        predicate,
        done: (isMet) => (met.abort(), resolve(isMet)),
      };
      this.waiters.add(waiter);
      this.checkConditions();
      if (timeoutMs === undefined) return;
      this.note('timer', { timeoutMs, summary });
      this.host.clock.after(timeoutMs, met.signal, () => {
        if (this.waiters.delete(waiter) && this.status === 'RUNNING') resolve(false);
        this.checkConditions();
      });
    });
  }

  /** As by Temporal's default, the child is terminated when this run closes. */
  executeChild(type, workflowId, input) {
    this.note('child', { type, workflowId });
    this.host.start({ workflowId, type, input });
    const child = this.host.getHandle(workflowId);
    const ended = new AbortController();
    this.closing.signal.addEventListener('abort', () => child.terminate(), { signal: ended.signal });
    return new Promise((resolve, reject) => {
      const unlessClosed = (settle) => (value) => this.status === 'RUNNING' && settle(value);
      child
        .result()
        .finally(() => ended.abort())
        .then(unlessClosed(resolve), unlessClosed(reject));
    }).finally(() => this.checkConditions());
  }

  /** Retries until the activity succeeds, as our retry policy has Temporal do. */
  execute(name, args, options, scopeSignal) {
    this.note(options.isLocal ? 'marker' : 'activity', { name, args: serialized(args), ...options });
    const isWanted = () => !scopeSignal.aborted && !this.closing.signal.aborted;
    return new Promise((resolve, reject) => {
      scopeSignal.addEventListener(
        'abort',
        () => scopeSignal.reason instanceof Cancelled && reject(scopeSignal.reason),
      );
      const attempt = async (number) => {
        const worker = await this.host.nextWorker();
        if (!isWanted()) return;
        try {
          resolve(serialized(await this.runOn(worker, name, serialized(args), number, options.isLocal)));
        } catch (error) {
          if (error.nonRetryable || options.isLocal) return reject(error);
          const delayMs = Math.min(
            error.nextRetryDelay ?? 500 * 2 ** (number - 1),
            this.host.maxRetryDelayMs,
          );
          this.host.clock.after(delayMs, scopeSignal, () => attempt(number + 1));
        }
      };
      void attempt(1);
    }).finally(() => this.checkConditions());
  }

  /** An attempt that the workflow has cancelled runs on, as a real one does until its next heartbeat. */
  private async runOn({ activities, signal }, name, args, attempt, isLocal = false) {
    const [cancellation, ended] = [new AbortController(), new AbortController()];
    const died = new Promise((_resolve, reject) => {
      for (const cause of [signal, this.closing.signal])
        cause.addEventListener('abort', () => (cancellation.abort(), reject(cause.reason)), {
          signal: ended.signal,
        });
    });
    const context = {
      info: { attempt, isLocal, scheduledTimestampMs: Date.now() },
      cancellationSignal: cancellation.signal,
      heartbeat: () => undefined,
    };
    const result = activityContext.run(context, async () => activities[name](...args));
    this.host.track(name, result, signal);
    return Promise.race([result, died]).finally(() => ended.abort());
  }

  private note(kind, fields) {
    this.events.push({ kind, atMs: this.host.clock.now(), ...fields });
  }

  /** Like the SDK, it waits until the workflow's promises have settled, and starts over after each that is met. */
  private checkConditions() {
    setImmediate(() => {
      const met = [...this.waiters].find(({ check, predicate }) => executing.run(check, predicate));
      if (!met || this.status !== 'RUNNING') return;
      this.waiters.delete(met);
      met.done(true);
      this.checkConditions();
    });
  }
}
