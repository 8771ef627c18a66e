import assert from 'node:assert/strict';
import { Pacer } from '../../src/clients/aws/pacer.js';

describe('the pacer', () => {
  it('gives up on a call at its fourth throttle, though other calls succeed in between', async () => {
    const pacer = new Pacer(100, 100);
    const throttled = { kind: 'throttled' };
    let calls = 0;
    const failure = await pacer.call(async () => {
      await pacer.call(async () => undefined);
      return ++calls < 6 ? throttled : undefined;
    });
    assert.deepEqual([failure, calls], [throttled, 4]);
  });
});
