// A drain-only rollout keeps every machine, so nothing may speak or act as if one were to be terminated.
import assert from 'node:assert/strict';
import { explainNode } from '../../src/domain/explain/node.js';
import { CORDON_TAINT } from '../../src/domain/names/names.js';
import { preflight } from '../../src/domain/preflight/preflight.js';
import { assess } from '../../src/domain/termination/assessment/assess.js';
import { aCordonedNode, aLiveNode, aPod, factsOf, NOW, seconds } from '../support/facts.js';
import { preflightFactsOf } from '../support/large-cluster.js';

const OF_EKS = { labels: { 'eks.amazonaws.com/nodegroup': 'blue' } };
const MANAGED = { finalizers: ['mortise.sh/termination'] };
const localVolumes = [{ name: 'disk', claim: { namespace: 'ns', name: 'data' }, localTo: [] }];
const mounting = (fields) => aPod({ name: 'user', claimNames: ['data'], ...fields });

describe('a drain-only drain', () => {
  const draining = (progress, fields) =>
    aCordonedNode({
      deletedAtMs: undefined,
      rollout: { name: 'move', uid: 'uid-move', role: 'old', isDraining: true, isDrainOnly: true },
      progress: { retireRequestedAtMs: NOW - seconds(60), ...progress },
      ...fields,
    });
  const next = (fields) => assess(factsOf({ node: draining(), pods: [aPod()], ...fields }), NOW);

  it('is not blocked by a local volume that no leaving pod mounts', () => {
    for (const pods of [[aPod()], [aPod(), mounting({ isDaemon: true })]])
      assert.equal(next({ localVolumes, pods }).action?.type, 'remove-pods');
  });

  it('waits for a pod that would leave its data behind, and says no more than that', () => {
    const [{ kind, message }] = next({ localVolumes, pods: [mounting()] }).blockers;
    assert.equal(kind, 'LocalVolume');
    assert.match(message, /ns\/user cannot take its data along/);
    assert.doesNotMatch(message, /die|gives the data up/);
  });

  it('does not need the tag that allows a termination', () =>
    assert.equal(next({ instance: { state: 'running', inCluster: false } }).action?.type, 'remove-pods'));

  it('is guarded like any other once its Node is deleted', () => {
    const node = draining({}, { deletedAtMs: NOW });
    assert.match(next({ node, localVolumes }).blockers[0].message, /would die with the instance/);
    const instance = { state: 'running', inCluster: false };
    assert.equal(next({ node, instance }).blockers[0].kind, 'InstanceNotInCluster');
  });

  it('announces no termination, at the cordon or in a hold', () => {
    const { action } = next({
      node: draining({}, { unschedulable: false, taints: [], progress: { retireRequestedAtMs: NOW } }),
    });
    const [held] = next({ node: draining({}, { hold: 'why' }) }).blockers;
    for (const { message } of [action, held]) assert.doesNotMatch(message, /terminat/);
  });

  it('does not say that the machine is kept only for a while', () => {
    const node = draining({ drainedAtMs: NOW - seconds(10) });
    const { owner, blockers } = explainNode(factsOf({ node }), NOW);
    assert.equal(owner, 'Mortise');
    assert.match(blockers[0].message, /rollout move .* leaves it cordoned/);
  });

  it('is forecast as such by the pre-flight', () => {
    const node = aLiveNode(MANAGED);
    const cluster = { ...preflightFactsOf([node], []), factsOf: () => factsOf({ node, localVolumes }) };
    const kindsIf = (isDrainOnly) =>
      preflight(cluster, [node], { isReplaced: () => false, nowMs: NOW, isDrainOnly }).findings.map(
        ({ kind }) => kind,
      );
    assert.deepEqual([kindsIf(false), kindsIf(true)], [['LocalVolume'], []]);
  });
});

describe('a node that a drain-only rollout has left cordoned', () => {
  const drainedBy = { rollout: 'move', atMs: NOW - seconds(600) };
  const why = (fields) =>
    explainNode(
      factsOf({ node: aLiveNode({ unschedulable: true, drainedBy, ...fields }), localVolumes }),
      NOW,
    );

  for (const [what, fields] of Object.entries({
    'in a managed node group': OF_EKS,
    'that opted in': MANAGED,
  }))
    it(`is credited to the rollout, with no warning about its data, for one ${what}`, () => {
      const { owner, phase, sinceMs, blockers, notes } = why(fields);
      assert.deepEqual([owner, phase, sinceMs, blockers], ['Mortise', 'Drained', drainedBy.atMs, []]);
      assert.match(notes.join(' '), /^Rollout move drained it.*kubectl uncordon node/);
    });

  it('is like any other once it is uncordoned', () =>
    assert.deepEqual(why({ unschedulable: false }), why({ unschedulable: false, drainedBy: undefined })));

  it("is someone else's if its cordon is a later one", () => {
    const taints = [{ ...CORDON_TAINT, timeAdded: new Date(NOW).toISOString() }];
    assert.match(why({ taints }).notes[0], /^Someone has cordoned it/);
  });

  it("is EKS's once EKS taints it", () => {
    const taints = [{ key: 'eks.amazonaws.com/nodegroup', value: 'unschedulable', effect: 'NoSchedule' }];
    assert.equal(why({ ...OF_EKS, taints }).owner, 'EKS');
  });
});
