import assert from 'node:assert/strict';
import fc from 'fast-check';
import { codedFailure } from '../../src/clients/aws/call.js';
import { parseBlockedRecord } from '../../src/domain/annotations/blocked-record.js';
import { overrideLog } from '../../src/domain/annotations/override-log.js';
import { nodeRolloutSpec } from '../../src/domain/api/node-rollout.js';
import { INSTANCE_STATES } from '../../src/domain/aws/instance.js';
import { awsFinding } from '../../src/domain/blockers/blocker.js';
import { explainNode } from '../../src/domain/explain/node.js';
import { explainRollout } from '../../src/domain/explain/rollout.js';
import { emptyStatus } from '../../src/domain/replacement/record.js';
import { settingsOf } from '../../src/domain/rollout/rollout.js';
import { assess } from '../../src/domain/termination/assessment/assess.js';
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

const optional = (arbitrary) => fc.option(arbitrary, { nil: undefined, freq: 2 });
const rarely = (arbitrary) => fc.oneof({ weight: 5, arbitrary: fc.constant(undefined) }, arbitrary);
/** A time at least a minute ago. */
const longAgo = fc.integer({ min: 60, max: 4000 }).map((ago) => NOW - seconds(ago));

const pods = fc.array(
  fc
    .record({
      name: fc.uuid(),
      phase: fc.constantFrom('Running', 'Running', 'Pending', 'Succeeded'),
      ready: fc.boolean(),
      isDaemon: fc.boolean(),
      isCritical: fc.boolean(),
      doNotDisrupt: rarely(fc.constantFrom('true', '2h')),
      isUnsafeToEvict: rarely(fc.boolean()),
      tolerations: fc.constantFrom([], [], [{ operator: 'Exists' }]),
      finalizers: fc.constantFrom([], [], ['example.com/keep']),
      deletion: rarely(
        fc
          .tuple(longAgo, fc.constantFrom(30, 5000))
          .map(([atMs, grace]) => ({ dueAtMs: atMs + seconds(grace), graceMs: seconds(grace) })),
      ),
    })
    .map(aPod),
  { maxLength: 3 },
);

const terminations = fc
  .record({
    build: fc.constantFrom(aDeletedNode, aCordonedNode, aDrainedNode),
    isRetired: fc.boolean(),
    ready: fc.boolean(),
    hold: rarely(fc.constant('')),
    deadlineMs: rarely(fc.integer({ min: -600, max: 600 }).map((ahead) => NOW + seconds(ahead))),
    atMs: longAgo,
    shutdownAtMs: rarely(longAgo),
    pods,
    pdbs: optional(
      fc.record({ disruptionsAllowed: fc.nat(1), desiredHealthy: fc.nat(3) }).map((pdb) => [aPdb(pdb)]),
    ),
    instance: fc.oneof(
      fc.record({
        state: fc.constantFrom(...INSTANCE_STATES),
        inCluster: fc.constantFrom(true, true, false),
      }),
      fc.constant({ state: 'not-found' }),
    ),
    sibling: rarely(fc.record({ ready: fc.boolean(), createdAtMs: longAgo })),
    maxDraining: optional(fc.constant({ count: 1 })),
  })
  .map(
    ({
      build,
      isRetired,
      deadlineMs,
      atMs,
      shutdownAtMs,
      pods,
      pdbs = [],
      instance,
      sibling,
      maxDraining,
      ...fields
    }) => {
      const built = build({ ...fields, ...(deadlineMs && deadlineAt(deadlineMs)) });
      const progress = {
        ...Object.fromEntries(Object.keys(built.progress).map((moment) => [moment, atMs])),
        shutdownAtMs,
      };
      const node = {
        ...built,
        progress,
        ...(isRetired ? { deletedAtMs: undefined, retire: '' } : { deletedAtMs: atMs }),
      };
      const siblings = sibling ? [{ node: aLiveNode({ name: 'other', ...sibling }), pods }] : [];
      return factsOf({ node, pods, pdbs, instance, siblings, policy: { maxDraining } });
    },
  );

describe('a termination that has not moved for a minute', () => {
  const SIZE = { ...SEEDED, numRuns: 2000 };

  it('has a blocker in why, whatever state it is in', () =>
    fc.assert(
      fc.property(terminations, (facts) => explainNode(facts, NOW).blockers.length > 0),
      SIZE,
    ));

  it('leaves its worker an action or a blocker, or a wait of under two seconds', () =>
    fc.assert(
      fc.property(terminations, (facts) => {
        const { action, blockers, wakeAtMs } = assess(facts, NOW);
        return action !== undefined || blockers.length > 0 || wakeAtMs < NOW + seconds(2);
      }),
      SIZE,
    ));

  it('is never terminated while another Node of its instance is Ready', () =>
    fc.assert(
      fc.property(
        terminations,
        (facts) =>
          !facts.siblings.some(({ node }) => node.ready) || assess(facts, NOW).action?.type !== 'terminate',
      ),
      SIZE,
    ));
});

describe('before a fixed end', () => {
  const exiting = aPod({ name: 'slow', deletion: { dueAtMs: NOW + seconds(500), graceMs: seconds(600) } });
  const agent = aPod({ name: 'agent', isDaemon: true, isCritical: true });
  const planAt = (reclaimInSeconds) =>
    assess(
      factsOf({
        node: aCordonedNode({ notices: { reclaimAtMs: NOW + seconds(reclaimInSeconds) } }),
        pods: [exiting, agent],
      }),
      NOW,
    );

  it('starts a later tier in time for its grace, and no sooner', () => {
    assert.deepEqual([planAt(100).action, planAt(100).wakeAtMs], [undefined, NOW + seconds(65)]);
    assert.deepEqual(
      planAt(35).action.evictions.map(({ pod }) => pod.name),
      ['agent'],
    );
  });
});

describe("before a lifecycle hook's ceiling", () => {
  const planAt = (ceilingInSeconds, fields = {}) => {
    const hook = {
      name: 'drain',
      group: 'g',
      sinceMs: NOW + seconds(ceilingInSeconds - 3000),
      timeoutMs: seconds(30),
    };
    const node = aCordonedNode({ notices: { hook }, ...fields });
    return assess(factsOf({ node, pods: [aPod({ doNotDisrupt: 'true' })] }), NOW);
  };

  for (const [what, fields] of Object.entries({
    'a protected pod': {},
    'a pod on a held node': { hold: '' },
  }))
    it(`${what} is stopped in time for its grace, and no sooner`, () => {
      assert.deepEqual(
        [planAt(100, fields).action, planAt(100, fields).wakeAtMs],
        [undefined, NOW + seconds(65)],
      );
      assert.equal(planAt(35, fields).action.deletions[0].graceSeconds, 30);
    });
});

describe('a rollout that soaks', () => {
  const explainAfter = (silentSeconds) => {
    const spec = nodeRolloutSpec.parse({ target: { autoScalingGroup: 'workers' } });
    const soakEndsAtMs = NOW + seconds(300);
    const status = {
      ...emptyStatus(),
      ...{ phase: 'Soaking', total: 3, remaining: 3, changedAtMs: NOW - seconds(silentSeconds) },
      underWay: [{ name: 'old', step: 'Soaking', blockers: [], soakEndsAtMs }],
      trials: [{ key: 'nodes', version: 'asg/workers', endsAtMs: soakEndsAtMs }],
    };
    const rollout = { name: 'patch', createdAtMs: NOW, spec, settings: settingsOf(spec), status };
    return explainRollout(rollout, () => undefined, NOW).blockers.map(({ kind }) => kind);
  };

  it('is not moving once no worker has watched it for a while', () =>
    assert.deepEqual([explainAfter(40), explainAfter(50)], [[], ['NotMoving']]));
});

describe('the fix for PDBs that overlap', () => {
  it('never leaves a pod with only the laxer one', () => {
    const pdbs = [
      aPdb({ name: 'namespace', desiredHealthy: 3 }),
      aPdb({ name: 'app', desiredHealthy: 0, selector: [{ key: 'app', operator: 'In', values: ['app'] }] }),
    ];
    const [{ kind, fix, message }] = explainNode(
      factsOf({ pods: [aPod(), aPod({ name: 'other', isStatic: true })], pdbs }),
      NOW,
    ).blockers;
    assert.deepEqual([kind, fix], ['BudgetsOverlap', undefined]);
    assert.match(message, /keep the strictest/);
  });
});

describe("a later release's record", () => {
  const known = { kind: 'Held', subject: 'node/a', message: 'Held.', sinceMs: NOW, clearsByItself: false };
  const novel = { ...known, kind: 'SomethingNew' };
  const { policy, instance } = factsOf();

  it('keeps its blockers, of known kinds or not, and why shows them', () => {
    const blocked = parseBlockedRecord(
      JSON.stringify({ digest: 'd', policy, instance, blockers: [novel, { odd: true }, known] }),
    );
    assert.deepEqual(blocked.blockers, [novel, known]);
    assert.equal(
      explainNode(factsOf({ node: aCordonedNode({ blocked }) }), NOW).blockers[0].kind,
      'SomethingNew',
    );
  });

  it('keeps the overrides that this release knows', () =>
    assert.deepEqual(overrideLog.parse([{ action: 'novel' }, { action: 'hold' }]), [{ action: 'hold' }]));
});

describe('the advice on a denial by AWS', () => {
  const arn = (kind) => `arn:aws:${kind}:us-west-2:111122223333:${'long/'.repeat(25)}`;
  const adviceOn = (ending) =>
    awsFinding(
      codedFailure(
        'ec2:TerminateInstances',
        'UnauthorizedOperation',
        `You are not authorized to perform this operation. User: ${arn('sts')} is not authorized to perform: ec2:TerminateInstances on resource: ${arn('ec2')} ${ending}. Encoded authorization failure message: x`,
      ),
      'instance/i-1',
    ).message;

  for (const [ending, advice] of [
    ['with an explicit deny in a service control policy', /no change to Mortise's role helps/],
    [
      'because no service control policy allows the ec2:TerminateInstances action',
      /no change to Mortise's role helps/,
    ],
    [
      'because no permissions boundary allows the ec2:TerminateInstances action',
      /The permissions boundary has to allow/,
    ],
    ['with an explicit deny in an identity-based policy', /outranks any Allow/],
    [
      'because no identity-based policy allows the ec2:TerminateInstances action',
      /Allow ec2:TerminateInstances for Mortise's IAM role/,
    ],
  ])
    it(`fits "${ending}"`, () => assert.match(adviceOn(ending), advice));
});
