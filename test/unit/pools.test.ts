import assert from 'node:assert/strict';
import fc from 'fast-check';
import { poolManifest } from '../../sandbox/manifests.js';
import { withDrainBegun } from '../../src/domain/judge/baselines.js';
import { whyNoDrain } from '../../src/domain/judge/drains.js';
import { checkManifests } from '../../src/domain/manifests/check.js';
import { allowanceOf } from '../../src/domain/node-pool/budgets.js';
import { inScaleDownOrder, whyNotReplaced } from '../../src/domain/node-pool/members.js';
import { judgeReplacement } from '../../src/domain/node-pool/replacing.js';
import { formatRecord } from '../../src/domain/replacement/record.js';
import { aPod, NOW, SEEDED } from '../support/facts.js';
import { aReplacement, judgeFacts, webPod } from '../support/judge-facts.js';
import { aMember, aRecord, HOUR, planFor, poolFacts } from '../support/pool-facts.js';

const names = (members) => members.map(({ claim }) => claim.name);

describe('a disruption budget', () => {
  // NOW is noon on a Tuesday.
  for (const [budgets, nodes, changesAtMs] of [
    [[], Infinity],
    [[{ nodes: '10%' }], 2],
    [[{ nodes: '5' }, { nodes: '3', reasons: ['Drifted'] }, { nodes: '0', reasons: ['Empty'] }], 3],
    [[{ nodes: '0', schedule: '0 9 * * mon-fri', duration: '8h' }], 0, NOW + 5 * HOUR],
    [[{ nodes: '0', schedule: '0 9 * * *', duration: '3h' }], Infinity, NOW + 21 * HOUR],
    [[{ nodes: '0', schedule: '0 12 * * *', duration: '1h' }], 0, NOW + HOUR],
    [[{ nodes: '1', schedule: '@midnight', duration: '13h' }], 1, NOW + HOUR],
    [[{ nodes: '1', schedule: '@annually', duration: '13h' }], 1, NOW + HOUR],
  ]) {
    it(`of ${JSON.stringify(budgets)} allows ${nodes} of 11`, () => {
      const allowance = allowanceOf(budgets, 11, NOW);
      assert.deepEqual([allowance.nodes, allowance.changesAtMs], [nodes, changesAtMs]);
    });
  }

  for (const schedule of ['* * * * * *', '61 * * * *', '0 0 30 2 *', 'H * * * *', 'a b c d e']) {
    it(`with the schedule "${schedule}" is unparsable, offline too`, () => {
      const budgets = [{ nodes: '1', schedule, duration: '1h' }];
      assert.deepEqual(allowanceOf(budgets, 1, NOW), { unparsable: schedule });
      const { remarks } = checkManifests(
        JSON.stringify(poolManifest('a', 'a', { replicas: 1, disruption: { budgets } })),
      );
      assert.deepEqual(
        remarks.map(({ severity, field }) => [severity, field]),
        [['error', 'spec.disruption.budgets[0].schedule']],
      );
    });
  }
});

describe("a pool's plan", () => {
  it('scales down by unlaunched, starting, drifted, empty, busy and then protected', () => {
    const members = [
      aMember('protected', { drifted: true, node: { doNotDisrupt: true } }),
      aMember('busy', { pods: [aPod()] }),
      aMember('empty', { pods: [aPod({ isDaemon: true })] }),
      aMember('drifted', { drifted: true, pods: [aPod(), aPod()] }),
      aMember('starting', { initialized: false }),
      aMember('unlaunched', { launched: false }),
    ];
    assert.deepEqual(names(inScaleDownOrder(members, NOW)), names(members).reverse());
  });

  it("lets terminationGracePeriod outrank a pod's protection, and never the Node's", () => {
    const fields = { terminationGraceMs: 1, pods: [aPod({ doNotDisrupt: 'true' })] };
    assert.equal(whyNotReplaced(aMember('a', fields), { pool: {} }, NOW), undefined);
    assert.match(
      whyNotReplaced(aMember('a', { ...fields, node: { doNotDisrupt: true } }), { pool: {} }, NOW),
      /Node a has/,
    );
  });

  it('replaces a drifted node that is down, though it has used up the budget, and no other', () => {
    const members = (drifted) => [
      aMember('up', { drifted: true }),
      aMember('down', { drifted, node: { ready: false } }),
    ];
    assert.deepEqual(
      planFor(members(true), { replicas: 2 }).starts.map(({ name }) => name),
      ['down'],
    );
    assert.match(planFor(members(false), { replicas: 2 }).findings[0].message, /down is not Ready/);
  });

  it('takes a node that is being replaced before a protected one, and first of all those already chosen', () => {
    const members = [
      aMember('protected', { node: { doNotDisrupt: true } }),
      aMember('old', { drifted: true }),
      aMember('fresh', { replaces: 'old', initialized: false }),
    ];
    const removed = (pool) =>
      names(planFor(members, { replicas: 1 }, pool).scaling.removals.map(({ member }) => member));
    assert.deepEqual(
      [removed(), removed({ pendingRemovals: ['protected'] })],
      [['old', 'fresh'], ['protected']],
    );
  });

  const shutSince = (sinceMs) => ({
    blocked: { blockers: [{ kind: 'BudgetUnsatisfiable', subject: 'pod/a/b', sinceMs }] },
  });
  for (const [what, old, fresh, replacement, expected] of [
    ['goes on with a replacement whose old node is still due', { drifted: true }, {}, {}, 'go-on'],
    ['calls off the replacement of a node that is no longer due', {}, {}, {}, 'call-off'],
    [
      'calls off the replacement of a protected node',
      { drifted: true, node: { hold: '' } },
      {},
      {},
      'call-off',
    ],
    [
      'finishes a drain that has begun, though the node is no longer due',
      {},
      {},
      { drainBeganAtMs: NOW },
      'go-on',
    ],
    [
      'takes a canary back in its soak if the node is no longer due',
      {},
      {},
      { drainBeganAtMs: NOW, isCanary: true },
      'call-off',
    ],
    ['halts at a new claim that has drifted with no edit', { drifted: true }, { drifted: true }, {}, 'halt'],
    [
      'only calls off one that a later edit has made drift',
      { drifted: true },
      { drifted: true },
      { revision: 'earlier' },
      'call-off',
    ],
    [
      'gives a PDB time to open after the cordon',
      { drifted: true, node: shutSince(NOW - HOUR + 1) },
      {},
      { drainBeganAtMs: NOW },
      'go-on',
    ],
    [
      'gives the node back if it stays shut',
      { drifted: true, node: shutSince(NOW - HOUR) },
      {},
      { drainBeganAtMs: NOW },
      'call-off',
    ],
  ]) {
    it(what, () => {
      const facts = {
        ...poolFacts([], { replicas: 1 }),
        old: aMember('old', old),
        fresh: aMember('fresh', fresh).claim,
        timeoutMs: HOUR,
      };
      assert.equal(
        judgeReplacement({ step: 'Joining', revision: 'r', ...replacement }, facts, NOW).action,
        expected,
      );
    });
  }

  it('takes for its canary the node that runs the most workloads, and none while its soak is malformed', () => {
    const pods = [aPod({ controller: { kind: 'Deployment', name: 'web' } })];
    const members = [
      aMember('empty', { drifted: true }),
      aMember('busy', { drifted: true, createdAtMs: 1, pods }),
    ];
    const plan = (annotations) => planFor(members, { replicas: 2 }, { record: undefined, annotations });
    assert.deepEqual(
      plan({}).starts.map(({ name, isCanary }) => [name, isCanary]),
      [['busy', true]],
    );
    const { starts, findings } = plan({ 'mortise.sh/soak': '1d' });
    assert.deepEqual([starts, findings[0].kind], [[], 'MalformedAnnotation']);
  });

  it('keeps its record within what an annotation can hold, however many services its nodes have', () => {
    const members = Array.from({ length: 120 }, (_, index) => aMember(`n${index}`, { drifted: true }));
    const { starts } = planFor(members, { replicas: 120, disruption: { budgets: [{ nodes: '100%' }] } });
    const blocker = {
      kind: 'NowhereToGo',
      subject: 's'.repeat(100),
      message: 'm'.repeat(1000),
      sinceMs: NOW,
      clearsByItself: false,
    };
    let status = aRecord({
      underWay: starts.map((one) => ({ ...one, needs: 'n'.repeat(400), blockers: [blocker, blocker] })),
    }).status;

    for (const own of status.underWay) {
      const pods = Array.from({ length: 110 }, (_, index) => {
        const name = `${'w'.repeat(40)}-${own.name}-${index}`;
        return webPod(name, 'old', { namespace: 'n'.repeat(30), controller: { kind: 'Deployment', name } });
      });
      const facts = judgeFacts({
        pods,
        status,
        nodes: { old: { uid: own.uid } },
        settings: { parallel: undefined },
      });
      const node = facts.cluster.nodeNamed('old');
      if (whyNoDrain(facts, own, node).length === 0)
        status = withDrainBegun(facts, own, node, { drainBeganAtMs: NOW });
    }
    const { length } = formatRecord(aRecord(status));
    const draining = status.underWay.filter(({ drainBeganAtMs }) => drainBeganAtMs).length;
    assert.ok(
      starts.length > 10 && draining > 1 && length < 220_000,
      `${draining} of ${starts.length} take ${length}`,
    );
  });

  it('says so when a claim that is leaving has used up the limit', () => {
    const { additions, finding } = planFor([aMember('a'), aMember('b', { deletedAtMs: NOW })], {
      replicas: 2,
      limits: { nodes: 2 },
    }).scaling;
    assert.deepEqual(
      [additions, finding.message],
      [0, 'limits.nodes is 2 and replicas is 2, and NodeClaim b counts until it has gone.'],
    );
  });

  it('never passes the limit or the budget, starts no second canary, and takes no protected node', () => {
    const member = fc.record({
      drifted: fc.boolean(),
      initialized: fc.boolean(),
      paired: fc.boolean(),
      leaving: fc.boolean(),
      held: fc.boolean(),
    });
    const pool = fc.record({
      kinds: fc.array(member, { maxLength: 12 }),
      offset: fc.constantFrom(0, 0, 0, -1, 2),
      room: fc.nat(6),
      budget: fc.nat(6),
      proven: fc.boolean(),
    });
    let started = 0;
    fc.assert(
      fc.property(pool, ({ kinds, offset, room, budget, proven }) => {
        const members = kinds.flatMap(({ paired, leaving, held, ...fields }, index) => [
          aMember(`n${index}`, {
            ...fields,
            deletedAtMs: leaving && paired ? NOW : undefined,
            node: { doNotDisrupt: held },
          }),
          ...(paired && held && !leaving
            ? [aMember(`r${index}`, { initialized: false, replaces: `n${index}` })]
            : []),
        ]);
        const pairs = members.filter(({ claim }) => claim.name.startsWith('r')).length;
        const counted = members.filter(({ claim }) => !claim.deletedAtMs).length - pairs;
        const replicas = Math.max(0, counted + offset);
        const spec = {
          replicas,
          limits: { nodes: replicas + room },
          disruption: { budgets: [{ nodes: `${budget}` }] },
        };
        const underWay = members.flatMap(({ claim }) =>
          claim.name.startsWith('r')
            ? aReplacement('', {
                uid: claim.annotations['mortise.sh/replaces'],
                group: undefined,
                pool: 'pool',
              })
            : [],
        );
        const { starts, scaling } = planFor(members, spec, {
          record: aRecord({
            underWay,
            services: proven ? [{ key: 'nodes', provenOn: ['nodepool/pool'] }] : [],
          }),
        });

        started += starts.length;
        if (starts.length + scaling.additions > 0)
          assert.ok(members.length + starts.length + scaling.additions <= replicas + room);
        if (starts.length > 0) assert.ok(pairs + starts.length <= (proven ? budget : Math.min(budget, 1)));
        assert.ok(starts.every(({ name }) => !kinds[Number(name.slice(1))].held));
        assert.equal(
          scaling.removals.filter(({ member }) => member.claim.name.startsWith('n')).length,
          Math.max(0, counted - replicas),
        );
      }),
      { ...SEEDED, numRuns: 1000 },
    );
    assert.ok(started > 20, `${started} replacements were planned`);
  });
});
