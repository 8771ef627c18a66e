// The part of `@temporalio/workflow` that our workflows use, with no server and no history behind it. It lets a test
// run the real workflow code in its own process. Replay and durability are left to the end-to-end tests.
import { AsyncLocalStorage } from 'node:async_hooks';
import { ApplicationFailure } from '@temporalio/common';
import { buildSync } from 'esbuild';

export class Cancelled extends Error {}

export class ContinuedAsNew extends Error {
  constructor(readonly input) {
    super();
  }
}

/** Holds the run whose code is executing, and the signal of its innermost cancellation scope. */
export const executing = new AsyncLocalStorage();
const run = () => executing.getStore().run;

class CancellationScope {
  private controller = new AbortController();
  static current = () => ({ consideredCancelled: executing.getStore().signal.aborted });
  static nonCancellable = (work) => new CancellationScope().run(work);

  run = (work) => executing.run({ run: run(), signal: this.controller.signal }, work);
  cancel = () => this.controller.abort(new Cancelled());
}

function proxyActivities(defaults) {
  const activityNamed = (name) => {
    const executeWithOptions = (options, args) =>
      run().execute(name, args, { ...defaults, ...options }, executing.getStore().signal);
    return Object.assign((...args) => executeWithOptions({}, args), { executeWithOptions });
  };
  return new Proxy({}, { get: (_target, name) => activityNamed(name) });
}

const sdk = {
  ApplicationFailure,
  CancellationScope,
  proxyActivities,
  proxyLocalActivities: (defaults) => proxyActivities({ ...defaults, isLocal: true }),
  upsertMemo: () => undefined,
  defineQuery: (name) => name,
  defineSignal: (name) => name,
  defineUpdate: (name) => name,
  setHandler: (name, handler) => run().setHandler(name, handler),
  allHandlersFinished: () => run().openUpdates === 0,
  condition: (predicate, timeoutMs, options) => run().condition(predicate, timeoutMs, options?.summary),
  sleep: (timeoutMs, options) => run().condition(() => false, timeoutMs, options?.summary),
  executeChild: (workflow, { workflowId, args }) => run().executeChild(workflow.name, workflowId, args[0]),
  continueAsNew: (input) => Promise.reject(new ContinuedAsNew(input)),
  isCancellation: (error) => error instanceof Cancelled,
  setCurrentDetails: (details) => (run().details = details),
  workflowInfo: () => ({
    namespace: 'default',
    ...run().info,
    historyLength: run().historyLength,
    typedSearchAttributes: new Map(),
  }),
};

let bundle;

/** The workflows by name. They read the time from `clock`. */
export function loadWorkflows(clock) {
  bundle ??= buildSync({
    entryPoints: ['src/workflows/index.ts'],
    bundle: true,
    format: 'cjs',
    external: ['@temporalio/workflow'],
    write: false,
  }).outputFiles[0].text;
  const module = { exports: {} };
  const ClockDate = class extends Date {
    static now = () => clock.now();
  };
  new Function('require', 'module', 'Date', bundle)(() => sdk, module, ClockDate);
  return module.exports;
}
