import assert from 'node:assert/strict';
import fc from 'fast-check';
import { pdbCoverageOf } from '../../src/domain/termination/pdbs.js';
import { recreatedFinding } from '../../src/domain/termination/pod-findings.js';
import { decidePod, lateWorkloadOf } from '../../src/domain/termination/pods.js';
import { aCordonedNode, aPdb, aPod, factsOf, NOW, seconds, SEEDED } from '../support/facts.js';

const TAINT = 'karpenter.sh/disrupted';
const terminating = (dueInS, graceS) => ({
  deletion: { dueAtMs: NOW + seconds(dueInS), graceMs: seconds(graceS) },
});
const verdictOf = (pod, deadlineInS?) => {
  const deadlineMs = deadlineInS === undefined ? undefined : NOW + seconds(deadlineInS);
  const { action, reason, graceSeconds } = decidePod(aPod(pod), {
    nowMs: NOW,
    deadlineMs,
    node: aCordonedNode({
      lateRemovals: { 'ns/Deployment/twice': 2, 'ns/Deployment/thrice': 3, 'ns/Deployment/overdue': 4 },
    }),
  });
  return [action, reason, graceSeconds].filter((part) => part !== undefined).join(' ');
};

describe('the verdict on a pod', () => {
  const late = (name, createdAtMs = NOW) => ({ controller: { kind: 'Deployment', name }, createdAtMs });
  const cases = [
    ['ownerless', {}, undefined, 'evict'],
    ['Pending', { phase: 'Pending' }, undefined, 'evict'],
    ['of a DaemonSet', { isDaemon: true }, undefined, 'evict'],
    ['Succeeded', { phase: 'Succeeded' }, -1, 'stay finished'],
    ['Failed', { phase: 'Failed', doNotDisrupt: 'true' }, undefined, 'stay finished'],
    ['static', { isStatic: true }, -1, 'stay static'],
    ['tolerating everything', { tolerations: [{ operator: 'Exists' }] }, undefined, 'evict'],
    [
      "a DaemonSet's, tolerating everything",
      { isDaemon: true, tolerations: [{ operator: 'Exists' }] },
      -1,
      'stay tolerates the taint',
    ],
    [
      'tolerating by Exists',
      { tolerations: [{ key: TAINT, operator: 'Exists' }] },
      undefined,
      'stay tolerates the taint',
    ],
    [
      'tolerating by Equal',
      { tolerations: [{ key: TAINT, operator: 'Equal', effect: 'NoSchedule' }] },
      undefined,
      'stay tolerates the taint',
    ],
    ['tolerating another value', { tolerations: [{ key: TAINT, value: 'x' }] }, undefined, 'evict'],
    [
      'tolerating another effect',
      { tolerations: [{ operator: 'Exists', effect: 'NoExecute' }] },
      undefined,
      'evict',
    ],
    [
      'tolerating only the cordon',
      { tolerations: [{ key: 'node.kubernetes.io/unschedulable', operator: 'Exists' }] },
      undefined,
      'evict',
    ],
    ['terminating', terminating(10, 30), undefined, 'wait exiting'],
    ['59 s past its grace', terminating(-59, 30), undefined, 'wait exiting'],
    ['a minute past its grace', terminating(-60, 30), undefined, 'stay stuck terminating'],
    ['do-not-disrupt', { doNotDisrupt: 'true' }, undefined, 'wait do-not-disrupt'],
    ['protected for longer than it has run', { doNotDisrupt: '1.5h' }, undefined, 'wait do-not-disrupt'],
    ['protected for as long as it has run', { doNotDisrupt: '10m' }, undefined, 'evict'],
    [
      'protected by a duration, not started',
      { doNotDisrupt: '1s', startedAtMs: undefined },
      undefined,
      'wait do-not-disrupt',
    ],
    ...['false', 'True', '', '0s', '-1h', '1d'].map((value) => [
      `annotated "${value}"`,
      { doNotDisrupt: value },
      undefined,
      'evict',
    ]),
    ['protected, its grace still fitting', { doNotDisrupt: 'true' }, 31, 'wait do-not-disrupt'],
    ['protected, its grace just fitting', { doNotDisrupt: 'true' }, 30, 'delete 30'],
    ['with more grace than time', {}, 10, 'delete 10'],
    ['past the deadline', {}, -5, 'delete 1'],
    ['terminating in time', terminating(10, 30), 10, 'wait exiting'],
    ['terminating for 100 s and outlasting the deadline', terminating(500, 600), 20, 'delete 120'],
    ['already cut to 1 s', terminating(0, 1), -20, 'wait exiting'],
    ['put back twice', late('twice'), undefined, 'evict'],
    ['put back three times', late('thrice'), 31, 'wait recreated'],
    ['an older sibling of that', late('thrice', NOW - seconds(600)), undefined, 'evict'],
    ['put back three times, and due', late('thrice'), 30, 'delete 30'],
    ['put back even after that', late('overdue'), 30, 'stay pinned to the node'],
  ];
  for (const [situation, pod, deadlineInS, expected] of cases) {
    it(`${situation}: ${expected}`, () => assert.equal(verdictOf(pod, deadlineInS), expected));
  }

  describe('that was put back three times', () => {
    const node = aCordonedNode({
      deletedAtMs: NOW - seconds(3600),
      progress: { cordonedAtMs: NOW - seconds(3600) },
      lateRemovals: { 'ns/Deployment/thrice': 3 },
    });
    const createdAfter = (s, fields = {}) => aPod({ ...late('thrice', NOW - seconds(3600 - s)), ...fields });

    for (const [createdS, evictedS] of [
      [5, 65],
      [70, 140],
      [1000, 2000],
    ])
      it(`is evicted ${evictedS} s after the cordon if it came after ${createdS} s, since the scheduler may have lagged`, () => {
        const changesAtMs = NOW - seconds(3600 - evictedS);
        const verdictAt = (nowMs) => decidePod(createdAfter(createdS), { nowMs, node });
        assert.deepEqual(verdictAt(changesAtMs - 1), { action: 'wait', reason: 'recreated', changesAtMs });
        assert.equal(verdictAt(changesAtMs).action, 'evict');
      });

    it('still has its own protection then', () => {
      const pod = createdAfter(5, { doNotDisrupt: 'true' });
      assert.equal(decidePod(pod, { nowMs: NOW, node }).reason, 'do-not-disrupt');
    });

    it('is not tried again if it tolerates the cordon', () => {
      const pod = createdAfter(5, { doNotDisrupt: '1s', tolerations: [{ operator: 'Exists' }] });
      assert.equal(decidePod(pod, { nowMs: NOW, node }).reason, 'recreated');
    });

    it("is not tried again if it is a Job's, which ends by itself and counts each eviction as a failure", () => {
      const pod = createdAfter(5, { controller: { kind: 'Job', name: 'thrice' } });
      const withJob = { ...node, lateRemovals: { 'ns/Job/thrice': 3 } };
      assert.equal(decidePod(pod, { nowMs: NOW, node: withJob }).reason, 'recreated');
    });

    it('has a blocker that says when it is tried again, if it will be', () => {
      const messageFor = (fields) => recreatedFinding(createdAfter(5, fields), factsOf({ node })).message;
      assert.match(messageFor({}), /tries again at 2030-01-01T11:01:05Z/);
      assert.doesNotMatch(messageFor({ tolerations: [{ operator: 'Exists' }] }), /tries again/);
    });

    it("has a blocker that clears by itself only if it is a Job's", () => {
      const clears = (kind) =>
        recreatedFinding(createdAfter(5, { controller: { kind, name: 'thrice' } }), factsOf({ node }))
          .clearsByItself;
      assert.deepEqual([clears('Job'), clears('Deployment')], [true, false]);
    });

    it('keeps its one graceful deletion at a deadline, however often it was evicted', () => {
      const counted = (action) => lateWorkloadOf(createdAfter(5), node, action);
      assert.deepEqual([counted('evict'), counted('delete')], [undefined, 'ns/Deployment/thrice']);
    });
  });

  it('deletes only for a deadline, never early and never without grace', () => {
    fc.assert(
      fc.property(
        fc.nat(120),
        fc.option(fc.integer({ min: -120_000, max: 120_000 }), { nil: undefined }),
        (graceS, leftMs) => {
          const deadlineMs = leftMs === undefined ? undefined : NOW + leftMs;
          const verdict = decidePod(aPod({ graceMs: seconds(graceS) }), {
            nowMs: NOW,
            deadlineMs,
            node: aCordonedNode(),
          });
          assert.equal(verdict.action === 'delete', leftMs !== undefined && leftMs <= seconds(graceS));
          if (verdict.action === 'delete')
            assert.ok(verdict.graceSeconds >= 1 && verdict.graceSeconds <= Math.max(1, graceS));
        },
      ),
      SEEDED,
    );
  });
});

describe("a pod's pdbs", () => {
  const cases = [
    ['none selects it', {}, [{ selector: [{ key: 'app', operator: 'In', values: ['other'] }] }], 'none'],
    ['one without a selector', {}, [{ selector: undefined }], 'none'],
    ['one in another namespace', {}, [{ namespace: 'other' }], 'none'],
    ['it is Pending', { phase: 'Pending' }, [{}], 'none'],
    ['an allowance', {}, [{ disruptionsAllowed: 1 }], 'open'],
    ['an allowance not yet confirmed', {}, [{ disruptionsAllowed: 1, statusIsCurrent: false }], 'exhausted'],
    ['a replica is down', {}, [{}], 'exhausted'],
    ['its controller cannot sync it', {}, [{ syncFailed: true, statusIsCurrent: false }], 'uncountable'],
    ['it expects no pods', {}, [{ expectedPods: 0, desiredHealthy: 0 }], 'uncountable'],
    ['every replica is needed', {}, [{ desiredHealthy: 3, currentHealthy: 3 }], 'unsatisfiable'],
    ['unready, too few healthy', { ready: false }, [{ currentHealthy: 0 }], 'unhealthy'],
    ['unready, enough healthy', { ready: false }, [{}], 'open'],
    [
      'unready, AlwaysAllow',
      { ready: false },
      [{ currentHealthy: 0, unhealthyPodEvictionPolicy: 'AlwaysAllow' }],
      'open',
    ],
    ['two select it', {}, [{ disruptionsAllowed: 1 }, { name: 'second', disruptionsAllowed: 1 }], 'overlap'],
  ];
  for (const [situation, pod, pdbs, state] of cases) {
    it(`${situation}: ${state}`, () => assert.equal(pdbCoverageOf(aPod(pod), pdbs.map(aPdb)).state, state));
  }
});
