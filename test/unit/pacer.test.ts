import assert from 'node:assert/strict';
import { Pacer } from '../../src/clients/aws/pacer.js';

describe('the pacer', () => {
  const throttled = { kind: 'throttled' };

  it('takes a turn that made no call for no sign that a throttle is over', async () => {
    const pacer = new Pacer(100, 100);
    let calls = 0;
    const throttle = async () => (calls++, throttled);
    await pacer.call(throttle);
    await pacer.call(async () => 'unsent');
    calls = 0;
    await pacer.call(throttle);
    assert.equal(calls, 1);
  });

  it('gives up on a call at its fourth throttle, though other calls succeed in between', async () => {
    const pacer = new Pacer(100, 100);
    let calls = 0;
    const failure = await pacer.call(async () => {
      await pacer.call(async () => undefined);
      return ++calls < 6 ? throttled : undefined;
    });
    assert.deepEqual([failure, calls], [throttled, 4]);
  });
});
