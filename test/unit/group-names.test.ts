import assert from 'node:assert/strict';
import { siblingRefusals } from '../../src/domain/rollout/node-groups.js';

describe('a label that differs between a node group and its sibling', () => {
  const nodeGroup = (name, tier) => ({
    name,
    labels: { tier },
    taints: [],
    group: { zones: [], loadBalancers: [] },
  });

  for (const [oldName, oldTier, newName, newTier, isRefused] of [
    ['blue', 'blue', 'green', 'green', false],
    ['general-a', 'a', 'general-b', 'b', false],
    ['blue-2027010412000001', 'blue', 'green-2027020112000002', 'green', false],
    ['prod-on-demand-a-2027010412', 'on-demand-a', 'prod-on-demand-b-2027020112', 'on-demand-b', false],
    ['general_blue', 'blue', 'general_green', 'green', false],
    ['general-a', 'a', 'general-b', 'l', true],
    ['general-a', 'l', 'general-b', 'b', true],
    ['webhooks-a', 'web', 'batch-b', 'batch', true],
    ['on-demand-a', 'demand-a', 'on-demand-b2', 'demand-b', true],
    ['general-a', 'a', 'general-b-', '', true],
    ['general-a', 'a', 'general-b', undefined, true],
  ])
    it(`is ${isRefused ? 'refused' : 'taken for a name'} as "${oldTier}" on ${oldName} and "${newTier}" on ${newName}`, () =>
      assert.deepEqual(
        siblingRefusals(nodeGroup(oldName, oldTier), nodeGroup(newName, newTier)).map(
          ({ message }) => message,
        ),
        isRefused ? [`Node group ${newName} lacks these labels of ${oldName}: tier=${oldTier}.`] : [],
      ));
});
