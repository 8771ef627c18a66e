import assert from 'node:assert/strict';
import { readdirSync, readFileSync } from 'node:fs';
import { Worker } from '@temporalio/worker';
import { WORKFLOW_BUNDLE } from '../src/workers/worker.js';
import { useQuietRuntime } from './support/temporal-runtime.js';

const folder = new URL('histories/', import.meta.url);
const options = { workflowBundle: { codePath: WORKFLOW_BUNDLE } };
const historyIn = (file) => JSON.parse(readFileSync(new URL(file, folder), 'utf8'));

describe('recorded histories', () => {
  useQuietRuntime();

  it('all replay', async () => {
    const histories = readdirSync(folder).map((file) => ({ workflowId: file, history: historyIn(file) }));
    const errors = {};
    for await (const { workflowId, error } of Worker.runReplayHistories(options, histories))
      errors[workflowId] = error?.message;
    assert.deepEqual(errors, Object.fromEntries(histories.map(({ workflowId }) => [workflowId, undefined])));
  });

  it('would not replay if the steps differed', async () => {
    const altered = JSON.parse(
      JSON.stringify(historyIn('unblocked.json')).replace('"name":"drain"', '"name":"cordon"'),
    );
    await assert.rejects(Worker.runReplayHistory(options, altered), { name: 'DeterminismViolationError' });
  });
});
