import assert from 'node:assert/strict';
import fc from 'fast-check';
import { assess } from '../../src/domain/termination/assessment/assess.js';
import { awaitOtherReplica } from '../../src/domain/termination/last-replica.js';
import { aCordonedNode, aLiveNode, aPdb, aPod, factsOf, NOW, seconds, SEEDED } from '../support/facts.js';

const replica = (name, nodeName, fields = {}) =>
  aPod({ name, nodeName, controller: { kind: 'StatefulSet', name: 'db' }, ...fields });
const starting = (fields = {}) =>
  replica('new', 'live', { ready: false, createdAtMs: NOW - seconds(5), ...fields });
const retired = { node: aCordonedNode({ deletedAtMs: undefined, retire: '' }) };
const later = (fields = {}) => ({ nodes: [aCordonedNode({ name: 'later', deletedAtMs: NOW, ...fields })] });

function stays(
  pod,
  others,
  { node = aCordonedNode(), nodes = [], replicas = {}, policy = {}, ...more } = {},
) {
  const all = [node, aLiveNode({ name: 'live' }), aLiveNode({ name: 'dead', ready: false }), ...nodes];
  const replicasOf = () => ({
    pods: [pod, ...others],
    nodeNamed: (name) => all.find((one) => one.name === name),
    isBeingEvicted: () => false,
    ...replicas,
  });
  const facts = factsOf({ node, replicasOf, policy: { surgeTimeoutMs: seconds(600), ...policy }, ...more });
  return awaitOtherReplica(pod, facts, NOW) !== undefined;
}

describe('a Ready replica on a node that is drained', () => {
  const exiting = { deletion: { dueAtMs: NOW + seconds(20), graceMs: seconds(30) } };
  const pending = starting({ nodeName: undefined, unschedulable: 'Insufficient cpu' });
  const cases = {
    'the only one that is wanted': [[], {}, false],
    'the only one that is wanted, during a deploy': [[starting()], { replicas: { wanted: 1 } }, false],
    'beside a Ready one elsewhere': [[replica('b', 'live')], {}, false],
    'beside one whose eviction has just been sent': [
      [replica('b', 'live')],
      { replicas: { isBeingEvicted: () => true } },
      true,
    ],
    'beside one on its own node that goes first': [[replica('a', 'node')], {}, true],
    'beside one on a node that was deleted later': [[replica('a', 'later')], later(), false],
    'beside one on a node that was deleted earlier': [
      [replica('z', 'later')],
      later({ deletedAtMs: 0 }),
      true,
    ],
    'beside one on a node that is held': [
      [replica('z', 'later')],
      later({ deletedAtMs: 0, hold: '' }),
      false,
    ],
    'beside one that do-not-disrupt keeps': [[replica('a', 'node', { doNotDisrupt: '1h' })], {}, false],
    'beside one whose do-not-disrupt has run out': [[replica('a', 'node', { doNotDisrupt: '5m' })], {}, true],
    'beside one whose do-not-disrupt is false': [[replica('a', 'node', { doNotDisrupt: 'false' })], {}, true],
    'beside one that has come back to its node, and stays there': [
      [replica('a', 'node', { tolerations: [{ operator: 'Exists' }], createdAtMs: NOW })],
      { node: aCordonedNode({ lateRemovals: { 'ns/StatefulSet/db': 1 } }) },
      false,
    ],
    'while its successor starts': [[starting()], {}, true],
    'while its successor has yet to be scheduled': [[starting({ nodeName: undefined })], {}, true],
    'while the other is exiting, and has no successor yet': [[replica('b', 'node', exiting)], {}, true],
    'just after the other has gone': [[], { replicas: { lostOneAtMs: NOW - seconds(1) } }, true],
    'whose successor fits nowhere': [[pending], {}, false],
    'whose successor crashes': [[starting({ restarts: { count: 1, lastAtMs: NOW } })], {}, false],
    'whose sibling is on a dead node': [[replica('b', 'dead')], {}, false],
    'past the surge timeout': [[starting()], { policy: { surgeTimeoutMs: seconds(4) } }, false],
    'whose grace would not fit before a spot reclaim': [
      [starting()],
      { node: aCordonedNode({ notices: { reclaimAtMs: NOW + seconds(30) } }) },
      false,
    ],
    'in a retirement, whose successor fits nowhere': [[pending], retired, true],
    'in a retirement, whose Deployment cannot create the other': [
      [],
      { ...retired, replicas: { wanted: 2 } },
      true,
    ],
    'under a PDB of its own': [[starting()], { pdbs: [aPdb({ desiredHealthy: 1, expectedPods: 2 })] }, false],
    'under a PDB that it shares with other workloads': [
      [starting()],
      { pdbs: [aPdb({ disruptionsAllowed: 2, expectedPods: 9 })] },
      true,
    ],
  };
  for (const [name, [others, more, expected]] of Object.entries(cases))
    it(`${expected ? 'stays' : 'goes'}: ${name}`, () =>
      assert.equal(stays(replica('m', 'node'), others, more), expected));

  it('stays if a PDB that has refused it opens for another workload', () => {
    const [pod, node] = [replica('m', 'node'), aCordonedNode()];
    const facts = factsOf({
      node,
      pods: [pod],
      pdbs: [aPdb({ disruptionsAllowed: 2, expectedPods: 9 })],
      podAnswers: new Map([['evict uid-m', { outcome: 'refused', byPdb: true, pdbState: 'as it was' }]]),
      replicasOf: () => ({
        pods: [pod, starting()],
        nodeNamed: () => aLiveNode(),
        isBeingEvicted: () => false,
      }),
      policy: { surgeTimeoutMs: seconds(600) },
    });
    const { action, blockers } = assess(facts, NOW);
    assert.deepEqual([action, blockers.map(({ kind }) => kind)], [undefined, ['LastReplica']]);
  });

  it('is kept by exactly one of the drains, however the replicas are spread', () => {
    const spread = fc.array(fc.nat(3), { minLength: 2, maxLength: 6 });
    const deletions = fc.array(fc.nat(2), { minLength: 4, maxLength: 4 });
    fc.assert(
      fc.property(spread, deletions, (hosts, ages) => {
        const nodes = ages.map((age, index) =>
          aCordonedNode({ name: `n${index}`, deletedAtMs: NOW - seconds(age) }),
        );
        const pods = hosts.map((host, index) => replica(`p${index}`, `n${host}`));
        const kept = pods.filter((pod, index) =>
          stays(pod, pods.toSpliced(index, 1), { node: nodes[hosts[index]], nodes }),
        );
        assert.equal(kept.length, 1);
      }),
      SEEDED,
    );
  });
});
