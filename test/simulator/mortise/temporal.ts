// Runs the real workflows in virtual time, with no server and no history. Each run has its own copy of the workflow
// bundle and of the SDK, and one run is resumed at a time, so no AsyncLocalStorage is needed, which would slow every promise.
import { setImmediate as drainMicrotasks } from 'node:timers/promises';
import { buildSync } from 'esbuild';

class Cancelled extends Error {}

class ContinuedAsNew extends Error {
  constructor(readonly input) {
    super();
  }
}

let instantiate;

function loadWorkflows(sdk) {
  instantiate ??= new Function(
    'require',
    'module',
    buildSync({
      stdin: {
        contents: ['roll-out-nodes', 'replace-node', 'keep-nodes-fresh']
          .map((name) => `export * from './${name}.js';`)
          .join(''),
        resolveDir: 'src/workflows',
      },
      bundle: true,
      format: 'cjs',
      external: ['@temporalio/workflow'],
      write: false,
    }).outputFiles[0].text,
  );
  const module = { exports: {} };
  instantiate(() => sdk, module);
  return module.exports;
}

export class Temporal {
  readonly runs = new Map();
  /** The timers, conditions, activities and children that the runs await. */
  readonly waits = new Set();
  private hasStarted = false;

  constructor(readonly world) {}

  /** The activities that have yet to answer. Whoever runs one sets its `outcome`. */
  get activities() {
    return [...this.waits].filter(({ activity, outcome }) => activity && !outcome);
  }

  get nextTimerAtMs() {
    let atMs = Infinity;
    for (const { untilMs = Infinity } of this.waits) atMs = Math.min(atMs, untilMs);
    return atMs;
  }

  ensureRunning({ workflowId, type, input }, onEnd = undefined) {
    if (this.runs.has(workflowId)) return;
    const run = { workflowId, scope: undefined, onSignal: undefined, details: '' };
    this.runs.set(workflowId, run);
    this.hasStarted = true;
    const end = (outcome) => {
      this.close(run);
      if (outcome.error instanceof ContinuedAsNew)
        return this.ensureRunning({ workflowId, type, input: outcome.error.input }, onEnd);
      // The SDK fails only the task for any other error, so the run would be stuck for good.
      if (outcome.error && !outcome.error.isApplicationFailure) this.world.announce('error', outcome.error);
      return onEnd?.(outcome);
    };
    const workflow = loadWorkflows(sdkOf(this, run))[type];
    workflow(input).then(
      (value) => end({ value }),
      (error) => end({ error }),
    );
  }

  signal(workflowId) {
    this.runs.get(workflowId)?.onSignal?.();
  }

  /** As when Temporal's database is lost. */
  forgetAll() {
    this.runs.clear();
    this.waits.clear();
  }

  /** Resumes each run that can go on, until none can. Resolves to whether any did. */
  async resume() {
    for (let count = 0; ; count++) {
      if (this.hasStarted) {
        this.hasStarted = false;
        await drainMicrotasks();
      }
      const wait = this.nextToResume();
      if (!wait) return count > 0;
      this.waits.delete(wait);
      wait.run.scope = wait.scope;
      if (wait.outcome.error) wait.reject(wait.outcome.error);
      else wait.resolve(wait.outcome.value);
      await drainMicrotasks();
    }
  }

  private nextToResume() {
    for (const wait of this.waits) {
      if (wait.predicate?.()) wait.outcome ??= { value: true };
      if (this.world.nowMs >= wait.untilMs) wait.outcome ??= { value: false };
      if (wait.outcome) return wait;
    }
    return undefined;
  }

  /** A parent that closes takes its children along. */
  private close(run) {
    if (this.runs.get(run.workflowId) === run) this.runs.delete(run.workflowId);
    for (const wait of this.waits) {
      if (wait.run !== run) continue;
      this.waits.delete(wait);
      if (wait.childId && this.runs.has(wait.childId)) this.close(this.runs.get(wait.childId));
    }
  }
}

function sdkOf(temporal, run) {
  const { world, waits } = temporal;
  const waitFor = (what, begin = undefined) =>
    new Promise((resolve, reject) => {
      if (run.scope?.consideredCancelled) return reject(new Cancelled());
      const wait = { run, scope: run.scope, resolve, reject, untilMs: Infinity, outcome: undefined, ...what };
      waits.add(wait);
      return begin?.(wait);
    });
  const condition = (predicate, timeoutMs = Infinity) =>
    waitFor({ predicate, untilMs: world.nowMs + timeoutMs });

  class CancellationScope {
    consideredCancelled = false;
    static current = () => run.scope ?? new CancellationScope();
    static nonCancellable = (work) => new CancellationScope().run(work);

    run(work) {
      const outer = run.scope;
      run.scope = this;
      const result = work();
      run.scope = outer;
      return result.finally(() => (run.scope = outer));
    }

    cancel() {
      this.consideredCancelled = true;
      for (const wait of waits) if (wait.scope === this) wait.outcome = { error: new Cancelled() };
    }
  }

  const activityNamed = (activity) =>
    Object.defineProperties((...args) => waitFor({ activity, args, turn: 0 }), {
      name: { value: activity },
      executeWithOptions: { value: (_options, args) => waitFor({ activity, args, turn: 0 }) },
    });
  const failure = (message) => Object.assign(new Error(message), { isApplicationFailure: true });

  return {
    ApplicationFailure: { create: ({ message }) => failure(message), nonRetryable: failure },
    CancellationScope,
    condition,
    sleep: (timeoutMs) => condition(undefined, timeoutMs),
    proxyActivities: () => new Proxy({}, { get: (_target, name) => activityNamed(name) }),
    executeChild: ({ name: type }, { workflowId, args: [input] }) =>
      waitFor({ childId: workflowId }, (wait) =>
        temporal.ensureRunning({ workflowId, type, input }, (outcome) => (wait.outcome = outcome)),
      ),
    continueAsNew: (input) => Promise.reject(new ContinuedAsNew(input)),
    isCancellation: (error) => error instanceof Cancelled,
    defineQuery: () => 'query',
    defineSignal: () => 'signal',
    setHandler: (kind, handler) => kind === 'signal' && (run.onSignal = handler),
    setCurrentDetails: (details) => (run.details = details),
    workflowInfo: () => INFO,
  };
}

const INFO = { namespace: 'default', historyLength: 0, typedSearchAttributes: new Map() };
