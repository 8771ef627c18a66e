import assert from 'node:assert/strict';
import { wantsOldNodesTainted } from '../../src/domain/judge/borrowing.js';
import { evictionsFrom, whyNoDrain } from '../../src/domain/judge/drains.js';
import { unrecoveredWorkloads } from '../../src/domain/judge/retirements.js';
import { describeShortage } from '../../src/domain/judge/workload.js';
import { emptyStatus } from '../../src/domain/replacement/record.js';
import { decidePod } from '../../src/domain/termination/pods.js';
import { aLiveNode, aPdb, deadlineAt, NOW } from '../support/facts.js';
import {
  ago,
  aReplacement,
  judgeFacts,
  known,
  minutes,
  moved,
  podsOn,
  PROVEN,
  restarted,
  stayed,
  WEB,
  webPod,
} from '../support/judge-facts.js';

describe('a drain', () => {
  const own = aReplacement('old');
  const draining = aReplacement('other', { drainBeganAtMs: NOW, workloads: [{ key: WEB, ready: 2 }] });
  const dead = { old: { ready: false, readyChangedAtMs: ago(5) } };
  const two = [webPod('a', 'old'), stayed()];

  for (const [what, pods, more, expected] of [
    ['starts while its services are whole', two, {}, undefined],
    ['waits while one is short', [webPod('a', 'old'), stayed({ ready: false })], {}, 'WorkloadUnhealthy'],
    [
      'starts if that one now wants fewer',
      [webPod('a', 'old')],
      { controllers: { [WEB]: { replicas: 1 } } },
      undefined,
    ],
    [
      'starts if the failing pod is on its own sick node',
      [webPod('a', 'old', { ready: false }), stayed()],
      { nodes: { old: { pressure: {} } } },
      undefined,
    ],
    [
      'waits out an outage, which its pod shows to be on both versions',
      [webPod('a', 'old', { ready: false }), moved(20, { ready: false })],
      { status: known(2, PROVEN) },
      'WorkloadUnhealthy',
    ],
    [
      'watches a last old pod that has just restarted',
      [webPod('a', 'old', restarted(1, 5))],
      { status: known(1) },
      'WorkloadUnhealthy',
    ],
    ['waits while one is on trial', [webPod('a', 'old'), moved(1)], {}, 'OnTrial'],
    ['waits for its turn', two, { status: { underWay: [draining] } }, 'WaitingForTurn'],
    ['needs no turn if its node is dead', two, { status: { underWay: [draining] }, nodes: dead }, undefined],
    [
      'waits if a parallel one has the other half',
      two,
      { status: { ...known(2, PROVEN), underWay: [draining] }, settings: { parallel: 2 } },
      'WaitingForTurn',
    ],
    [
      'runs beside one that leaves it half',
      [...two, ...podsOn('new', 2)],
      { status: { ...known(4, PROVEN), underWay: [draining] }, settings: { parallel: 2 } },
      undefined,
    ],
  ])
    it(what, () => {
      const facts = judgeFacts({ pods, status: known(2), ...more });
      assert.equal(whyNoDrain(facts, own, facts.cluster.nodeNamed('old'))[0]?.kind, expected);
    });

  const oneSpare = [aPdb({ expectedPods: 6, desiredHealthy: 5 })];
  for (const [what, pods, status, pdbs, expected] of [
    ['the only replica', podsOn('old', 1), known(1), [], 1],
    ['one of three', podsOn('old', 3), known(3), [], 1],
    ['three of six', podsOn('old', 6), known(6), [], 3],
    ['no more while half are on trial', [...podsOn('old', 1), moved(1)], known(2), [], 0],
    ['the rest once they are proven', [...podsOn('old', 1), moved(11)], known(2), [], 1],
    ['no more untried pods than their PDB would let go back', podsOn('old', 6), known(6), oneSpare, 1],
    [
      'every pod that the drain leaves running anyway',
      podsOn('old', 2, { tolerations: [{ key: 'karpenter.sh/disrupted', operator: 'Exists' }] }),
      known(2),
      [],
      2,
    ],
    ['every batch pod', podsOn('old', 4, { isBatch: true }), {}, [], 4],
  ])
    it(`may evict ${what}`, () => {
      const facts = judgeFacts({ pods, status, pdbs });
      assert.equal(evictionsFrom(facts, own, facts.cluster.nodeNamed('old')).allowed.length, expected);
    });
});

describe('a pod that its rollout has not let go', () => {
  const verdictOn = (fields, mark = {}) => {
    const rollout = { role: 'old', isDraining: true, evictable: [], ...mark };
    const node = aLiveNode({ rollout, ...fields });
    return decidePod(webPod('a', 'node'), { nowMs: NOW, node, deadlineMs: node.deadline?.atMs }).action;
  };
  const [soon, later] = [NOW, NOW + minutes(10)].map(deadlineAt);

  it("waits until a user's deadline makes it due, or the Node is deleted", () =>
    assert.deepEqual(
      [{}, later, soon, { deletedAtMs: NOW }].map((fields) => verdictOn(fields)),
      ['wait', 'wait', 'delete', 'evict'],
    ));

  it("outwaits the rollout's own deadline, and waits once the window has closed", () =>
    assert.deepEqual(
      [
        verdictOn(soon, { deadline: soon.deadline.text }),
        verdictOn({}, { evictable: undefined, evictsUntilMs: NOW }),
      ],
      ['wait', 'wait'],
    ));
});

describe('the taint on the old nodes', () => {
  const allProven = { soaks: { left: 0 }, canaryPassed: {} };
  for (const [what, status, settings, expected] of [
    ['while a drain moves pods', { underWay: [{ isMoving: true }] }, {}, true],
    [
      'in a soak',
      { underWay: [{ blockers: [] }], soaks: { left: 0 }, trials: [{ key: WEB }], ...known(2) },
      {},
      false,
    ],
    ['once everything is proven', allProven, {}, true],
    ['while the last canary boots', { ...allProven, underWay: [{ isCanary: true }] }, {}, false],
    ['in a pause', allProven, { isPaused: true }, false],
    ['after a halt', { underWay: [{ isMoving: true }], halt: {} }, {}, false],
  ])
    it(`is ${expected ? 'on' : 'off'} ${what}`, () =>
      assert.equal(
        wantsOldNodesTainted({ name: 'patch', settings, status: { ...emptyStatus(), ...status } }, NOW),
        expected,
      ));
});

describe('a retirement', () => {
  const last = { node: { name: 'last' }, startedAtMs: ago(60), workloads: { [WEB]: 2 } };
  const waits = (pods) => unrecoveredWorkloads(last, judgeFacts({ pods }).cluster, aLiveNode()).length > 0;

  it('waits for a pod that is Ready only between its crashes, and for one that never came', () =>
    assert.deepEqual([[stayed(), moved(9)], [stayed(), moved(9, restarted(5, 0.5))], [stayed()]].map(waits), [
      false,
      true,
      true,
    ]));
});

describe('the evidence that a service is short', () => {
  for (const nodeName of ['other', 'deleted'])
    it(`blames the node ${nodeName}, and not its pod that still says that it is Ready`, () => {
      const facts = judgeFacts({ pods: [webPod('last', nodeName)], nodes: { other: { ready: false } } });
      assert.match(
        describeShortage(facts.service(WEB), 1, 'before'),
        RegExp(`Pod ns/last is on ${nodeName}, which is down or has gone\\.$`),
      );
    });
});

describe("a rollout's drain", () => {
  it('keeps the last Ready replica of a service that was short from the start', () => {
    const pending = webPod('pending', undefined, { ready: false, unschedulable: 'Insufficient cpu' });
    const facts = judgeFacts({
      pods: [webPod('last', 'old'), pending],
      controllers: { [WEB]: { replicas: 2 } },
      status: known(1, PROVEN),
    });
    const { allowed, findings } = evictionsFrom(facts, aReplacement('old'), facts.cluster.nodeNamed('old'));
    assert.deepEqual([allowed, findings.map(({ kind }) => kind)], [[], ['LastReplica']]);
  });
});
