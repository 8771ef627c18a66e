import assert from 'node:assert/strict';
import { ShutdownTimes } from '../../src/clients/aws/shutdown-times.js';

describe('the polls of a shutdown', () => {
  /** Polls each second where that is worth it, and gives the seconds at which it did. */
  function pollsOf(times, seconds) {
    const polls = [];
    times.note('i-1', 'shutting-down', 0);
    for (let second = 1; !(polls.at(-1) >= seconds); second++) {
      if (!times.isWorthAsking('i-1', second * 1000)) continue;
      polls.push(second);
      times.note('i-1', second >= seconds ? 'terminated' : 'shutting-down', second * 1000);
    }
    return polls;
  }

  function after(...durations) {
    const times = new ShutdownTimes();
    for (const seconds of durations) pollsOf(times, seconds);
    return times;
  }

  it('come each second until one shutdown has been seen to its end', () => {
    assert.deepEqual(pollsOf(after(), 4), [1, 2, 3, 4]);
  });

  it('come every 5 s until the quickest of the last shutdowns would be over', () => {
    assert.deepEqual(pollsOf(after(40, 18, 60), 22), [5, 10, 15, 19, 20, 21, 22]);
  });

  it('notice a much quicker shutdown within 5 s, and learn from it', () => {
    const times = after(60);
    assert.deepEqual(
      [pollsOf(times, 7), pollsOf(times, 7), pollsOf(times, 7)],
      [
        [5, 10],
        [5, 9],
        [5, 8],
      ],
    );
  });

  it('forget a quick shutdown after ten slow ones', () => {
    assert.equal(pollsOf(after(1, ...Array(9).fill(11)), 11).length, 11);
    assert.deepEqual(pollsOf(after(1, ...Array(10).fill(11)), 11), [5, 10, 11]);
  });

  it('are not put off after a call that failed', () => {
    const times = after(60);
    times.note('i-1', 'shutting-down', 0);
    times.note('i-1', 'unreadable', 5000);
    assert.ok(times.isWorthAsking('i-1', 5001));
  });
});
