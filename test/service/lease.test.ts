import assert from 'node:assert/strict';
import { pino } from 'pino';
import { Lease } from '../../src/workers/lease.js';
import { until, useScene } from '../support/scene.js';

/** A renewal has about half of this to succeed, also on a busy machine. */
const DURATION_MS = 4500;

describe('the Lease of the one pod', () => {
  const scene = useScene();
  const leaseOn = (api) =>
    new Lease(api, `${scene.namespace}/mortise`, pino({ enabled: false }), DURATION_MS);
  const read = () =>
    scene.api.get(`/apis/coordination.k8s.io/v1/namespaces/${scene.namespace}/leases/mortise`);

  it('goes to the next pod only after a holder that is cut off has stopped', async () => {
    const { signal } = scene.ending;
    const events = [];
    let isCutOff = false;
    const api = {
      create: (...args) => scene.api.create(...args),
      patch: (...args) => scene.api.patch(...args),
    };
    const first = leaseOn({
      ...api,
      get: (...args) => (isCutOff ? Promise.reject(new Error('no route')) : scene.api.get(...args)),
    });
    await first.acquire(signal);
    const losing = first.hold(signal).catch(() => events.push('lost'));
    const taking = leaseOn(scene.api)
      .acquire(signal)
      .then(() => events.push('taken'));

    const sinceMs = Date.parse((await read()).spec.renewTime);
    await until(
      'it has been held for longer than its duration',
      async () => Date.parse((await read()).spec.renewTime) > sinceMs + DURATION_MS * 1.2,
    );
    events.push('cut off');
    isCutOff = true;
    await Promise.all([losing, taking]);
    assert.deepEqual(events, ['cut off', 'lost', 'taken']);
  });

  it('is free once it is released, and a former holder does not release it', async () => {
    const [first, second] = [leaseOn(scene.api), leaseOn(scene.api)];
    await first.acquire(scene.ending.signal);
    await first.release();
    assert.equal((await read()).spec.holderIdentity, undefined);
    await second.acquire(scene.ending.signal);
    await first.release();
    assert.ok((await read()).spec.holderIdentity);
  });
});
