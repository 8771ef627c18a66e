import assert from 'node:assert/strict';
import { MINUTE_MS, SECOND_MS } from '../../../src/domain/primitives/time.js';
import { NOW } from '../facts.js';
import { SkippedClock } from './clocks.js';
import { WorkflowHost } from './workflow-host.js';

/** Starts a workflow on a clock that the test moves. Each of its activities waits until the test answers it. */
export async function startScripted(type, input) {
  const clock = new SkippedClock(NOW);
  const host = new WorkflowHost(clock, Infinity);
  const asked = [];
  const activityNamed =
    (name) =>
    (...args) =>
      new Promise((resolve, reject) => asked.push({ name, args, resolve, reject }));
  void host.serve(
    new Proxy({}, { get: (_target, name) => activityNamed(name) }),
    new AbortController().signal,
  );
  host.start({ workflowId: type, type, input });
  await clock.skip();

  const handle = host.getHandle(type);
  return {
    ...handle,
    skip: (durationMs) => clock.skip(durationMs),
    status: () => handle.query('status'),
    /** The names of the activities that wait for an answer. */
    asked: () => asked.map(({ name }) => name),

    argumentsOf: (name) => asked.findLast((one) => one.name === name).args,
    /** Ends the activity with this result or error, and resolves to its arguments. */
    async answer(name, result) {
      const index = asked.findLastIndex((one) => one.name === name);
      assert.ok(index >= 0, `${name} is not running, but ${asked.map((one) => one.name)}`);
      const [{ args, resolve, reject }] = asked.splice(index, 1);
      (result instanceof Error ? reject : resolve)(result);
      await clock.skip();
      return args;
    },

    async wake() {
      await handle.signal('lookAgain');
      await clock.skip();
    },
  };
}

export function blockedResult(kind, fields = {}) {
  const blocker = { kind, subject: 'node/a', message: 'No.', sinceMs: NOW, clearsByItself: true };
  const sleepMs = fields.isPolled ? SECOND_MS : 10 * MINUTE_MS;
  return { status: 'waiting', blockers: { first: [blocker], total: 1 }, sleepMs, ...fields };
}
