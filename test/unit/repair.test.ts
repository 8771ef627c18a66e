import assert from 'node:assert/strict';
import { needsOf } from '../../src/domain/placement/needs.js';
import { planRepairs } from '../../src/domain/repair/plan.js';
import { unhealthyOf } from '../../src/domain/repair/unhealthy.js';
import { emptyStatus } from '../../src/domain/replacement/record.js';
import { aLiveNode, aPod, NOW, seconds } from '../support/facts.js';

const AFTER_MS = seconds(600);
const settings = { afterMs: AFTER_MS, drainTimeoutMs: seconds(60), maxUnhealthy: { percent: 20 } };

/** A group of `size`, whose first nodes have been unhealthy since these times. */
function nodesOf(size, sinceMs, fields = {}) {
  return Array.from({ length: size }, (_, index) =>
    aLiveNode({
      name: `n${index}`,
      uid: `n${index}`,
      providerId: `aws:///a/i-0000000${index}`,
      createdAtMs: 0,
      unhealthy:
        index in sinceMs ? { reason: 'Ready=Unknown', message: 'down', sinceMs: sinceMs[index] } : undefined,
      ...(index === 0 && fields),
    }),
  );
}

const plan = (nodes, status = emptyStatus(), nowMs = NOW, more = {}) =>
  planRepairs({ settings, group: 'g', nodes, status, rollouts: [], watchingSinceMs: 0, ...more }, nowMs);
const started = (status) => status?.underWay.map(({ name }) => name) ?? [];
const DUE = NOW - AFTER_MS;

describe('a repair', () => {
  it('starts once a node has been unhealthy for long enough, and Mortise has watched it for that long', () =>
    assert.deepEqual(
      [
        plan(nodesOf(3, [DUE])),
        plan(nodesOf(3, [DUE + 1])),
        plan(nodesOf(3, [0]), undefined, NOW, { watchingSinceMs: DUE + 1 }),
      ].map(started),
      [['n0'], [], []],
    ));

  for (const fields of [
    { hold: '' },
    { doNotDisrupt: true },
    { retire: '' },
    { rollout: { role: 'old' } },
    { rollout: { kind: 'NodePool', role: 'old' }, progress: { drainedAtMs: 1 } },
  ])
    it(`leaves a node with ${JSON.stringify(fields)}`, () =>
      assert.deepEqual(started(plan(nodesOf(3, [DUE], fields))), []));

  it('allows a fifth of the group, rounded up, and counts those that are not due yet', () =>
    assert.deepEqual(
      [nodesOf(1, [DUE]), nodesOf(6, [DUE, DUE]), nodesOf(5, [DUE, NOW])].map((nodes) =>
        started(plan(nodes)),
      ),
      [['n0'], ['n0', 'n1'], []],
    ));

  it('takes nodes that are only starting for no storm', () => {
    const starting = { unhealthy: { reason: 'Ready=False', message: '', sinceMs: NOW }, createdAtMs: NOW };
    assert.deepEqual(started(plan(nodesOf(3, [NOW, DUE], starting))), ['n1']);
  });

  it('waits after a storm, and then takes one node at a time', () => {
    const storm = plan(nodesOf(10, [0, 0, 0]));
    assert.deepEqual(
      [started(storm), storm.blockers[0].kind, storm.waiting],
      [[], 'RepairStopped', ['n0', 'n1', 'n2']],
    );

    const calm = nodesOf(10, [0, 0]);
    const waiting = plan(calm, storm);
    assert.deepEqual([started(waiting), started(plan(calm, waiting, NOW + AFTER_MS - 1))], [[], []]);
    const resumed = plan(calm, waiting, NOW + AFTER_MS);
    assert.deepEqual([started(resumed), started(plan(calm, resumed, NOW + 2 * AFTER_MS))], [['n0'], ['n0']]);
  });

  it('waits twice as long after each replacement that fails', () => {
    const halt = { message: 'No node came.' };
    const first = plan(nodesOf(3, [0]), { ...emptyStatus(), halt });
    const second = plan(nodesOf(3, [0]), { ...first, halt });
    assert.deepEqual(
      [first, second].map(({ stop }) => (stop.untilMs - NOW) / AFTER_MS),
      [2, 4],
    );
    assert.match(first.blockers[0].message, /A replacement has failed too. No node came. It goes on at/);
  });

  it('takes a new node that soon turns unhealthy for a replacement that failed, once', () => {
    const recent = [{ uid: 'gone', atMs: DUE - 1, newInstanceId: 'i-00000000' }];
    const stopped = plan(nodesOf(3, [DUE]), { ...emptyStatus(), recent });
    assert.deepEqual([started(stopped), plan(nodesOf(3, [DUE]), stopped).stop.failures], [[], 1]);
  });

  it('remembers its failures while the latest new node is on probation', () => {
    const recent = [{ uid: 'gone', atMs: NOW, newInstanceId: 'i-00000000' }];
    const stop = { message: '', sinceMs: 0, untilMs: 0, failures: 3 };
    assert.equal(plan(nodesOf(3, []), { ...emptyStatus(), recent, stop }).stop?.failures, 3);
  });

  it('waits for a rollout of its group, and keeps no record of a group that is well', () => {
    const rollouts = [{ name: 'patch', status: { groups: [{ name: 'g' }] } }];
    const waiting = plan(nodesOf(3, [DUE]), undefined, NOW, { rollouts });
    assert.deepEqual([started(waiting), waiting.blockers[0].kind], [[], 'RolloutsOverlap']);
    assert.equal(plan(nodesOf(3, []), waiting), undefined);
  });
});

describe('a node', () => {
  it('that is dead needs a replacement for the pods that Kubernetes has given up on', () => {
    const pods = [aPod({ nodeName: 'n', deletion: { atMs: 0 }, scheduling: { requests: { cpu: 3000 } } })];
    const cpuFor = (ready) =>
      needsOf(aLiveNode({ name: 'n', ready }), { pods, volumeOf: () => undefined }).requests.cpu;
    assert.deepEqual([false, true].map(cpuFor), [3, undefined]);
  });

  for (const [type, status, expected] of [
    ['Ready', 'Unknown', 'Ready=Unknown'],
    ['KernelReady', 'False', 'KernelReady=False'],
    ['KernelReady', 'Unknown', undefined],
    ['DiskPressure', 'True', undefined],
  ])
    it(`with ${type}=${status} is ${expected ? '' : 'not '}unhealthy`, () =>
      assert.equal(unhealthyOf([{ type, status, reason: '' }], undefined, 0)?.reason, expected));
});
