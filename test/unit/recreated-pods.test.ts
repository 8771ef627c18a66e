import assert from 'node:assert/strict';
import { assess } from '../../src/domain/termination/assessment/assess.js';
import { aCordonedNode, aPod, factsOf, NOW, seconds } from '../support/facts.js';

describe('a drain that is blocked by a pod that was put back three times', () => {
  it('wakes after a minute and evicts it again, in case only a lagging scheduler had put it back', () => {
    const facts = factsOf({
      node: aCordonedNode({ lateRemovals: { 'ns/ReplicaSet/misplaced': 3 } }),
      pods: [aPod({ controller: { kind: 'ReplicaSet', name: 'misplaced' }, createdAtMs: NOW })],
    });
    const { blockers, wakeAtMs } = assess(facts, NOW);
    assert.deepEqual([blockers.map(({ kind }) => kind), wakeAtMs], [['PodRecreated'], NOW + seconds(60)]);
    assert.equal(assess(facts, wakeAtMs).action.type, 'remove-pods');
  });
});
