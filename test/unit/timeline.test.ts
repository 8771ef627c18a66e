import assert from 'node:assert/strict';
import { sample } from '../../src/domain/primitives/text.js';
import { noted, openJournal } from '../../src/domain/temporal/journal.js';
import { summaryOf } from '../../src/workflows/engine/details.js';
import { termination } from '../../src/workflows/termination-state.js';
import { factsOf, NOW } from '../support/facts.js';

describe("a termination's state", () => {
  const longName = (index) => `${'n'.repeat(63)}/${String(index).padEnd(253, 'p')}`;
  const blockedAt = (turn) => {
    const names = Array.from({ length: 110 }, (_, index) => longName(turn * 1000 + index));
    const blocker = (name) => ({
      kind: 'DoNotDisrupt',
      subject: `pod/${name}`,
      message: name.repeat(2),
      fix: name,
      sinceMs: NOW,
    });
    return {
      status: 'waiting',
      blockers: sample(names.map(blocker)),
      drain: { queued: sample(names), notDrained: sample(names, 20) },
    };
  };
  const advance = (before, result, nowMs) =>
    noted(termination.withReport(before, result), before.phase, nowMs, result.blockers);
  let state = openJournal('Draining', NOW);
  for (let turn = 1; turn <= 500; turn++) state = advance(state, blockedAt(turn), NOW + turn);

  it('keeps the start and the end of a long timeline', () => {
    assert.deepEqual([state.timeline[0].atMs, state.timeline.at(-1).atMs], [NOW, NOW + 500]);
    assert.equal(state.timeline.length + state.omittedEntries, 501);
  });

  it('adds no entry for the same blockers again', () => {
    assert.deepEqual(advance(state, blockedAt(500), NOW + 501).timeline, state.timeline);
  });

  it("stays within Temporal's limits with the longest names", () => {
    assert.ok(Buffer.byteLength(JSON.stringify(state)) < 128 * 1024);
    assert.ok(Buffer.byteLength(summaryOf(state, termination.phases)) < 400);
    assert.ok(Buffer.byteLength(termination.display(factsOf().target, state).details) < 128 * 1024);
  });
});
