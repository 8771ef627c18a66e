import assert from 'node:assert/strict';
import { planDeletion } from '../../src/domain/node-pool/deletion.js';
import { NOW } from '../support/facts.js';
import { aMember, poolFacts } from '../support/pool-facts.js';

describe('a deleted pool of three nodes', () => {
  for (const [nodes, draining, expected] of [
    ['0', 0, 1],
    ['0', 1, 0],
    ['50%', 0, 2],
    ['50%', 1, 1],
    ['50%', 2, 0],
  ])
    it(`deletes ${expected} more under a budget of ${nodes} while ${draining} drain, and waits for all`, () => {
      const members = ['a', 'b', 'c'].map((name, index) =>
        aMember(name, { pool: { uid: 'pool' }, deletedAtMs: index < draining ? NOW : undefined }),
      );
      const disruption = { consolidateAfter: '0s', budgets: [{ nodes }] };
      const { pool, spec } = poolFacts(members, { replicas: 3, disruption }, { uid: 'pool', finalizers: [] });

      const { next, remaining } = planDeletion({ ...pool, spec }, members, NOW);
      assert.deepEqual([next.length, remaining.length], [expected, 3]);
    });
});
