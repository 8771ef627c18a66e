import assert from 'node:assert/strict';
import { aPdb, aPod, NOW } from '../support/facts.js';
import { aMember, HOUR, planFor, poolFacts } from '../support/pool-facts.js';

const budgets = (...list) => ({ disruption: { budgets: list } });
const startedBy = ({ starts }) => starts.map(({ name }) => name);

describe('a pool with protected nodes', () => {
  const guarded = aPod({ name: 'guarded' });
  const shut = aPdb({ disruptionsAllowed: 0, expectedPods: 1, currentHealthy: 1, desiredHealthy: 1 });
  const members = [
    aMember('annotated', { drifted: true, node: { doNotDisrupt: true } }),
    aMember('with-pod', { drifted: true, pods: [aPod({ name: 'precious', doNotDisrupt: 'true' })] }),
    aMember('with-pdb', { drifted: true, pods: [guarded], pdbs: [shut] }),
  ];
  const spec = { replicas: 4, ...budgets({ nodes: '4' }) };
  const { record } = poolFacts([], spec).pool;
  const givenBack = [{ uid: 'with-pdb', untilMs: NOW + HOUR, isForPdb: true }];
  const planWith = (other) =>
    planFor([...members, other], spec, { record: { ...record, status: { ...record.status, givenBack } } });

  it('passes over them, and replaces the others', () =>
    assert.deepEqual(startedBy(planWith(aMember('free', { drifted: true }))), ['free']));

  it('names every protection once only they are left', () => {
    const { starts, findings } = planWith(aMember('new'));
    assert.deepEqual([starts, findings.map(({ kind }) => kind)], [[], Array(3).fill('NodeProtected')]);
    assert.match(
      findings.map(({ message }) => message).join('\n'),
      /Node annotated has karpenter.sh\/do-not-disrupt.*\n.*precious on node.*\n.*guarded on node with-pdb has a PDB/,
    );
  });
});

describe('a pool whose nodes have expired', () => {
  const members = ['a', 'b'].map((name) => aMember(name, { expiresAtMs: NOW }));
  // NOW is noon.
  const planAfter = (schedule) =>
    planFor(members, { replicas: 2, ...budgets({ nodes: '1' }, { nodes: '0', schedule, duration: '1h' }) });

  it('waits while its window is closed, and says until when', () => {
    const { starts, findings, wakeAtMs } = planAfter('0 12 * * *');
    const [{ kind, message, clearsByItself }] = findings;
    assert.deepEqual(
      [starts, kind, Date.parse(/until (\S+)/.exec(message)[1]), clearsByItself, wakeAtMs],
      [[], 'DisruptionBudgetClosed', NOW + HOUR, true, NOW + HOUR],
    );
  });

  it('replaces one as soon as it opens', () => assert.deepEqual(startedBy(planAfter('0 11 * * *')), ['a']));
});
