import assert from 'node:assert/strict';
import { readdirSync, readFileSync } from 'node:fs';
import { defaultPayloadConverter } from '@temporalio/common';
import { historyFromJSON } from '@temporalio/common/proto-utils';
import { Worker } from '@temporalio/worker';
import { REVISIONS } from '../src/domain/temporal/names.js';
import { stateInEvents } from '../src/inspect/run-state.js';
import { WORKFLOW_BUNDLE } from '../src/workers/paths.js';
import { useQuietRuntime } from './support/temporal-runtime.js';

const folder = new URL('histories/', import.meta.url);
const options = { workflowBundle: { codePath: WORKFLOW_BUNDLE } };
const historyIn = (file) => JSON.parse(readFileSync(new URL(file, folder), 'utf8'));

/** A file's name has the revision of its workflow, if that had one. */
const recorded = readdirSync(folder).map((file) => {
  const history = historyIn(file);
  const type = history.events[0].workflowExecutionStartedEventAttributes.workflowType.name;
  return {
    workflowId: file,
    history,
    type,
    isCurrent: file.split('.').slice(1, -1)[0] === REVISIONS[type]?.toString(),
  };
});

describe('recorded histories', () => {
  useQuietRuntime();

  it('all replay, unless their workflow has had another revision since', async () => {
    const current = recorded.filter(({ isCurrent }) => isCurrent);
    const errors = {};
    for await (const { workflowId, error } of Worker.runReplayHistories(options, current))
      errors[workflowId] = error?.message;
    assert.deepEqual(errors, Object.fromEntries(current.map(({ workflowId }) => [workflowId, undefined])));
    for (const type of Object.keys(REVISIONS))
      assert.ok(
        current.some((one) => one.type === type),
        `no history has this revision of ${type}`,
      );
  });

  it('would not replay if the steps differed', async () => {
    const altered = JSON.parse(
      JSON.stringify(historyIn('rollout-canary.json')).replace(
        '"name":"drainOldNode"',
        '"name":"removeOldNode"',
      ),
    );
    await assert.rejects(Worker.runReplayHistory(options, altered), { name: 'DeterminismViolationError' });
  });
});

describe('the events of a run of format 1 or 2', () => {
  const outline = ({ timeline, record, cause }) => ({
    timeline: timeline.map(({ phase, blockedBy }) => [phase, ...(blockedBy?.first ?? [])].join(' ')),
    facts: [record?.trigger, record?.evicted ?? [], record?.deleted ?? [], cause],
  });

  for (const { workflowId, history, type, isCurrent } of recorded) {
    const parsed = historyFromJSON(history);
    const [result] = parsed.events.at(-1).workflowExecutionCompletedEventAttributes?.result?.payloads ?? [];
    if (isCurrent || !result || !['terminateNode', 'manageNodeClaim'].includes(type)) continue;
    it(`give the timeline and the pods that the run itself gave, in ${workflowId}`, () =>
      assert.deepEqual(outline(stateInEvents(parsed)), outline(defaultPayloadConverter.fromPayload(result))));
  }
});
