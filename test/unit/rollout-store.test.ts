import assert from 'node:assert/strict';
import { KubeError } from '../../src/clients/kubernetes/errors.js';
import { RolloutStore } from '../../src/clients/kubernetes/rollout-store.js';

const ref = { name: 'patch', uid: 'uid-patch' };
const countOne = ({ status }) => ({ ...status, replaced: status.replaced + 1 });

/** A store in front of one NodeRollout, whose `resourceVersion` is a precondition of each write. */
async function storeOfOne() {
  const server = { version: 1, status: {}, writes: 0 };
  const object = () => ({
    metadata: { ...ref, resourceVersion: `${server.version}`, creationTimestamp: '2030-01-01T00:00:00Z' },
    spec: { target: { autoScalingGroup: 'workers' } },
    status: server.status,
  });
  const store = new RolloutStore({
    get: async () => object(),
    async patch(_path, _type, { metadata, status }) {
      if (metadata.resourceVersion !== `${server.version}`)
        throw new KubeError(409, { message: 'modified', details: { name: ref.name } });
      Object.assign(server, { status: { ...server.status, ...status } });
      server.version++;
      server.writes++;
      return object();
    },
  });
  await store.read(ref);
  return { store, server };
}

describe("the steps that change a rollout's status at the same time", () => {
  it('share one write, which has every change', async () => {
    const { store, server } = await storeOfOne();
    const written = await Promise.all(Array.from({ length: 20 }, () => store.update(ref, countOne)));
    assert.deepEqual([server.status.replaced, server.writes], [20, 1]);
    assert.ok(written.every(({ status }) => status.replaced === 20));
  });

  it('have each change made once, on top of what another process has written', async () => {
    const { store, server } = await storeOfOne();
    Object.assign(server, { version: 2, status: { replaced: 100 } });
    await Promise.all([store.update(ref, countOne), store.update(ref, countOne)]);
    assert.equal(server.status.replaced, 102);
  });

  it('are not held back by one whose change throws, or that has been cancelled', async () => {
    const { store, server } = await storeOfOne();
    const results = await Promise.allSettled([
      store.update(ref, () => assert.fail('ended')),
      store.update(ref, countOne, AbortSignal.abort(new Error('cancelled'))),
      store.update(ref, countOne),
    ]);
    assert.deepEqual(
      results.map(({ reason }) => reason?.message),
      ['ended', 'cancelled', undefined],
    );
    assert.equal(server.status.replaced, 1);
  });

  it('lose no change that comes while a write is on its way', async () => {
    const { store, server } = await storeOfOne();
    let late;
    await store.update(ref, (rollout) => {
      queueMicrotask(() => (late = store.update(ref, countOne)));
      return countOne(rollout);
    });
    await late;
    assert.deepEqual([server.status.replaced, server.writes], [2, 2]);
  });
});
