import assert from 'node:assert/strict';
import fc from 'fast-check';
import { ownerOf } from '../../src/domain/ownership/owner.js';
import { assess } from '../../src/domain/termination/assessment/assess.js';
import { answerKey } from '../../src/domain/termination/stages/drain.js';
import {
  aCordonedNode,
  aDeletedNode,
  aDrainedNode,
  aLiveNode,
  aPdb,
  aPod,
  deadlineAt,
  factsOf,
  NOW,
  seconds,
  SEEDED,
} from '../support/facts.js';

const assessed = (fields, nowMs = NOW) => assess(factsOf(fields), nowMs);
const outline = ({ phase, action, blockers }) =>
  [phase, action?.type, ...blockers.map(({ kind }) => kind)].filter(Boolean).join(' ');
const names = (removals = []) => removals.map(({ pod }) => pod.name);
const ours = (state) => ({ state, inCluster: true });

describe('the assessment of a node', () => {
  const notFound = { state: 'not-found' };
  const missingFor = (s, fields) =>
    aCordonedNode({ progress: { missingSinceMs: NOW - seconds(s) }, ...fields });
  const retiring = (s) =>
    aCordonedNode({
      deletedAtMs: undefined,
      ready: false,
      hold: '',
      progress: { retireRequestedAtMs: 0, missingSinceMs: NOW - seconds(s) },
    });
  const sentAgo = (s) => aDrainedNode({ progress: { shutdownAtMs: NOW - seconds(s) } });
  const failure = (kind) => ({ kind, action: 'ec2:X', code: 'Code', message: 'no' });
  const protectedPods = [aPod({ doNotDisrupt: 'true' })];
  const attachments = [{ name: 'va', volumeName: 'pv', claim: { namespace: 'ns', name: 'data' } }];
  const localVolumes = [{ name: 'pv', claim: { namespace: 'ns', name: 'data' } }];
  const pods = [aPod()];

  const backing = (s) => ({
    node: aCordonedNode({
      progress: { excludedAtMs: undefined },
      notices: { reclaimAtMs: NOW + seconds(s) },
    }),
    pods: protectedPods,
    services: [{ namespace: 'ns', name: 'ingress', selector: [], isLocal: true }],
  });

  const cases = {
    'just deleted': [{ node: aDeletedNode(), pods }, 'Cordoning cordon'],
    'retiring and held, when EC2 has just lost it': [
      { node: retiring(1), instance: notFound },
      'Draining Held InstanceNotFound',
    ],
    'the same, five minutes on': [{ node: retiring(300), instance: notFound }, 'Terminating record'],
    "the same, and Karpenter's": [
      { node: retiring(300), instance: notFound, owner: ownerOf(aLiveNode({ claimRef: { name: 'claim' } })) },
      'Draining Held InstanceNotFound',
    ],
    'uncordoned by hand': [{ node: aDrainedNode({ unschedulable: false }) }, 'Cordoning cordon'],
    'uncordoned at once': [
      { node: aCordonedNode({ taints: [], progress: { cordonedAtMs: NOW } }) },
      'Cordoning CordonUndone',
    ],
    'backing a Local Service, with a reclaim ahead': [
      backing(31),
      'Draining DoNotDisrupt TrafficStillNeeded',
    ],
    'the same, with only the time to deregister left': [backing(30), 'Cordoning cordon'],
    'with pods': [{ pods }, 'Draining remove-pods'],
    'empty, within the minimum drain time': [
      { policy: { minDrainMs: seconds(51) } },
      'Draining MinimumDrainTime',
    ],
    'the same, past its deadline': [
      { node: aCordonedNode(deadlineAt(NOW - 1)), policy: { minDrainMs: seconds(51) } },
      'Draining MinimumDrainTime',
    ],
    empty: [{}, 'Draining record'],
    drained: [{ node: aDrainedNode() }, 'Terminating terminate'],
    'drained, and a pod has landed': [{ node: aDrainedNode(), pods }, 'Draining record'],
    'held, past its deadline': [
      { node: aCordonedNode({ hold: '', ...deadlineAt(NOW - 1) }), pods },
      'Draining Held',
    ],
    'held once drained': [{ node: aDrainedNode({ hold: 'why' }) }, 'Terminating Held'],
    'with a malformed deadline': [
      { node: aCordonedNode({ deadline: { text: 'soon' } }), pods },
      'Draining MalformedAnnotation',
    ],
    "on another cluster's instance": [
      { instance: { state: 'running', inCluster: false }, pods },
      'Draining InstanceNotInCluster',
    ],
    'whose instance may not be read': [
      { instance: { state: 'unreadable', failure: failure('denied') }, pods },
      'Draining AwsDenied',
    ],
    'with a volume attached': [{ node: aDrainedNode(), attachments }, 'DetachingVolumes VolumeAttached'],
    'the same, past the timeout': [
      { node: aDrainedNode(), attachments, policy: { volumeDetachTimeoutMs: seconds(10) } },
      'Terminating terminate',
    ],
    'the same, past the deadline': [
      { node: aDrainedNode(deadlineAt(NOW)), attachments },
      'Terminating terminate',
    ],
    'the same, stopped': [
      { node: aDrainedNode(), attachments, instance: ours('stopped') },
      'Terminating terminate',
    ],
    'the same, for a pod that stays': [
      { node: aDrainedNode(), attachments, pods: [aPod({ isStatic: true, claimNames: ['data'] })] },
      'Terminating terminate',
    ],
    'with an inline volume attached': [
      { node: aDrainedNode(), attachments: [{ name: 'va' }] },
      'Terminating terminate',
    ],
    'with a bound local volume': [{ localVolumes, pods }, 'Draining LocalVolume'],
    'with a bound local volume and a deadline': [
      { node: aCordonedNode(deadlineAt(NOW + seconds(600))), localVolumes, pods },
      'Draining remove-pods',
    ],
    'with an unbound local volume': [{ localVolumes: [{ name: 'pv' }], pods }, 'Draining remove-pods'],
    'protected from termination': [
      { node: aDrainedNode(), terminateFailure: failure('protected') },
      'Terminating TerminationProtected',
    ],
    'read as running just after terminate': [
      { node: sentAgo(5) },
      'AwaitingTermination InstanceShuttingDown',
    ],
    'still running long after terminate': [{ node: sentAgo(120) }, 'Terminating terminate'],
    'shutting down for an hour': [
      { node: sentAgo(3600), instance: ours('shutting-down') },
      'AwaitingTermination InstanceShuttingDown',
    ],
    'blocked, and shutting down by other means': [
      { instance: ours('shutting-down'), pods: protectedPods },
      'AwaitingTermination record',
    ],
    'held, and terminated by other means': [
      { node: aCordonedNode({ hold: '' }), instance: ours('terminated'), pods: protectedPods },
      'Releasing remove-finalizer',
    ],
    'newly not found': [{ instance: notFound }, 'Draining record'],
    'not found for 299 s': [
      { instance: notFound, node: missingFor(299, { ready: false }) },
      'Draining InstanceNotFound',
    ],
    'not found for 300 s': [
      { instance: notFound, node: missingFor(300, { ready: false }), pods },
      'Releasing remove-finalizer',
    ],
    'not found for a day, yet Ready': [
      { instance: notFound, node: missingFor(86_400) },
      'Draining InstanceNotFound',
    ],
    'found again': [{ node: missingFor(300, { ready: false }) }, 'Draining record'],
  };
  for (const [situation, [fields, expected]] of Object.entries(cases)) {
    it(`${situation}: ${expected}`, () => assert.equal(outline(assessed(fields)), expected));
  }

  it("records the flag's deadline at the cordon, but never over one that is there", () => {
    const policy = { terminationGraceMs: seconds(600) };
    assert.equal(assessed({ node: aDeletedNode(), policy }).action.deadlineMs, NOW + seconds(540));
    const earlier = assessed({ node: aDeletedNode(deadlineAt(NOW + seconds(10))), policy });
    assert.equal(earlier.action.deadlineMs, undefined);
    assert.equal(earlier.deadlineMs, NOW + seconds(10));
  });

  it('deletes a due pod of a later tier while an earlier tier is blocked', () => {
    const critical = aPod({ name: 'dns', isCritical: true, graceMs: seconds(120) });
    const { action, blockers } = assessed({
      node: aCordonedNode(deadlineAt(NOW + seconds(60))),
      pods: [...protectedPods, critical],
    });
    assert.deepEqual([names(action.deletions), names(action.evictions)], [['dns'], []]);
    assert.deepEqual(
      blockers.map(({ subject }) => subject),
      ['pod/ns/app'],
    );
  });

  it('wakes when the first protection ends or the first pod is due', () => {
    assert.equal(assessed({ pods: [aPod({ doNotDisrupt: '11m' })] }).wakeAtMs, NOW + seconds(60));
    assert.equal(
      assessed({ node: aCordonedNode(deadlineAt(NOW + seconds(100))), pods: protectedPods }).wakeAtMs,
      NOW + seconds(70),
    );
  });
});

describe('the assessment of any set of pods', () => {
  const somePods = fc
    .array(
      fc.record({
        isDaemon: fc.boolean(),
        isCritical: fc.boolean(),
        isStatic: fc.constantFrom(false, false, false, true),
        doNotDisrupt: fc.constantFrom(undefined, undefined, 'true'),
        deletion: fc.constantFrom(undefined, undefined, { dueAtMs: NOW, graceMs: seconds(30) }),
      }),
      { maxLength: 8 },
    )
    .map((all) => all.map((fields, index) => aPod({ name: `p${index}`, ...fields })));
  const rank = ({ isCritical, isDaemon }) =>
    ['false,false', 'false,true', 'true,false', 'true,true'].indexOf(`${isCritical},${isDaemon}`);

  it('evicts the first tier, and later pods past one that is only protected, and deletes none without a deadline', () => {
    fc.assert(
      fc.property(somePods, (pods) => {
        const leaving = pods.filter(({ isStatic }) => !isStatic);
        const firstRank = Math.min(...leaving.map(rank));
        const isProtected = (pod) => pod.doNotDisrupt && !pod.deletion;
        const goesAhead = (pod) =>
          !pod.isDaemon && leaving.filter((other) => rank(other) === firstRank).every(isProtected);
        const first = leaving.filter((pod) => rank(pod) === firstRank || goesAhead(pod));
        const { action } = assessed({ pods });
        assert.deepEqual(
          names(action?.evictions),
          first.filter((pod) => !pod.doNotDisrupt && !pod.deletion).map(({ name }) => name),
        );
        assert.deepEqual(names(action?.deletions), []);
      }),
      SEEDED,
    );
  });

  it('terminates only when every pod left is one that stays', () => {
    fc.assert(
      fc.property(
        somePods,
        (pods) =>
          (assessed({ node: aDrainedNode(), pods }).action.type === 'terminate') ===
          pods.every(({ isStatic }) => isStatic),
      ),
      SEEDED,
    );
  });

  it('gives the operator, which tries no eviction, the digest that the worker got', () => {
    fc.assert(
      fc.property(somePods, (pods) => {
        const facts = { pods, pdbs: [aPdb()] };
        const refusals = (assessed(facts).action?.evictions ?? []).map(({ pod, pdbState }) => [
          answerKey(pod, 'evict'),
          { outcome: 'refused', pdbState, byPdb: true, message: '' },
        ]);
        const worker = assessed({ ...facts, podAnswers: new Map(refusals) });
        assert.equal(assessed({ ...facts, pods: pods.toReversed() }, NOW + 500).digest, worker.digest);
      }),
      SEEDED,
    );
  });
});

describe('the digest of a blocked node', () => {
  const digestOf = (budget, extraPods = []) =>
    assessed({ pods: [aPod(), ...extraPods], pdbs: [aPdb(budget)] }).digest;

  it('changes when the budget opens', () =>
    assert.notEqual(digestOf({ disruptionsAllowed: 1 }), digestOf({})));

  it('ignores churn that unblocks nothing', () => {
    const bystanders = [
      aPod({ name: 'agent', isDaemon: true }),
      aPod({ name: 'old', deletion: { dueAtMs: NOW, graceMs: 1000 } }),
    ];
    assert.equal(digestOf({ resourceVersion: '9', currentHealthy: 1 }, bystanders), digestOf({}));
  });
});
