import assert from 'node:assert/strict';
import fc from 'fast-check';
import { assess } from '../../src/domain/termination/assessment/assess.js';
import {
  aCordonedNode,
  aDeletedNode,
  aDrainedNode,
  aPod,
  deadlineAt,
  factsOf,
  NOW,
  seconds,
  SEEDED,
} from '../support/facts.js';

const assessed = (fields, nowMs = NOW) => assess(factsOf(fields), nowMs);
const ours = (state) => ({ state, inCluster: true });

describe('turns under --max-draining', () => {
  const hasTurn = (node, others, maxDraining, fields = {}) =>
    assessed({ node, others, policy: { maxDraining }, ...fields }).phase === 'Cordoning';
  const busy = [aCordonedNode({ name: 'busy' })];
  const one = { count: 1 };

  it('gives one turn to nodes whose blockers clear together', () => {
    const blocked = { blockers: [{ kind: 'AwsUnavailable' }] };
    const [a, b] = ['a', 'b'].map((name) => aDeletedNode({ name, blocked }));
    const { action } = assessed({ node: b, others: [a], policy: { maxDraining: one } });
    assert.deepEqual(action.progress, { requeuedAtMs: NOW });

    const turnsAfter = (ms) => {
      const back = ['a', 'b'].map((name) => aDeletedNode({ name, progress: { requeuedAtMs: NOW - ms } }));
      return back.map((node, index) => hasTurn(node, [back[1 - index]], one));
    };
    assert.deepEqual(
      [turnsAfter(0), turnsAfter(2000)],
      [
        [false, false],
        [true, false],
      ],
    );
  });

  it('gives the free turns to the oldest requests, as each node works out alone', () => {
    fc.assert(
      fc.property(
        fc.array(fc.nat(3), { maxLength: 9 }),
        fc.nat(3),
        fc.integer({ min: 1, max: 5 }),
        (ages, drainingCount, count) => {
          const waiting = ages.map((age, index) =>
            aDeletedNode({ name: `n${index}`, deletedAtMs: NOW - seconds(10 + age) }),
          );
          const all = [
            ...waiting,
            ...Array.from({ length: drainingCount }, (_, index) => aCordonedNode({ name: `d${index}` })),
          ];
          const chosen = waiting.filter((node) =>
            hasTurn(
              node,
              all.filter((other) => other !== node),
              { count },
            ),
          );
          const oldest = waiting
            .toSorted((a, b) => a.deletedAtMs - b.deletedAtMs)
            .slice(0, Math.max(0, count - drainingCount));
          assert.deepEqual(new Set(chosen), new Set(oldest));
        },
      ),
      SEEDED,
    );
  });

  it('lets the second of a deletion pass, since a peer may yet sort ahead', () => {
    assert.ok(!hasTurn(aDeletedNode({ deletedAtMs: NOW - 900 }), [], one));
  });

  it('rounds a percentage of the managed nodes up', () => {
    assert.ok(!hasTurn(aDeletedNode(), busy, { percent: 50 }));
    assert.ok(hasTurn(aDeletedNode(), busy, { percent: 51 }));
  });

  it('does not count a drained node, or one that could not use its turn', () => {
    const stuck = aDeletedNode({ name: 'a', blocked: { blockers: [{ kind: 'InstanceNotInCluster' }] } });
    assert.ok(hasTurn(aDeletedNode(), [aDrainedNode({ name: 'done' }), stuck], one));
    assert.ok(!hasTurn(aDeletedNode({ hold: '' }), [], one));
  });

  it('makes neither a dead instance nor a pressing deadline wait', () => {
    assert.ok(hasTurn(aDeletedNode(), busy, one, { instance: ours('shutting-down') }));
    assert.ok(hasTurn(aDeletedNode(), busy, one, { instance: ours('stopped') }));
    assert.ok(hasTurn(aDeletedNode(deadlineAt(NOW + seconds(30))), busy, one, { pods: [aPod()] }));
    assert.ok(!hasTurn(aDeletedNode(deadlineAt(NOW + seconds(31))), busy, one, { pods: [aPod()] }));
  });
});
