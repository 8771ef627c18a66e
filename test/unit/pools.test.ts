import assert from 'node:assert/strict';
import fc from 'fast-check';
import { checkManifests } from '../../src/domain/manifests/check.js';
import { allowanceOf } from '../../src/domain/node-pool/budgets.js';
import { inScaleDownOrder, whyNotReplaced } from '../../src/domain/node-pool/members.js';
import { registrationHealth, withOutcome } from '../../src/domain/node-pool/status.js';
import { poolManifest } from '../../src/sandbox/manifests.js';
import { aPod, NOW, SEEDED } from '../support/facts.js';
import { aMember, HOUR, planFor } from '../support/pool-facts.js';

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
    assert.equal(whyNotReplaced(aMember('a', fields), NOW), undefined);
    assert.match(
      whyNotReplaced(aMember('a', { ...fields, node: { doNotDisrupt: true } }), NOW),
      /Node a has/,
    );
  });

  it('replaces a drifted node that is down, though it has used up the budget, and no other', () => {
    const members = (drifted) => [
      aMember('up', { drifted: true }),
      aMember('down', { drifted, node: { ready: false } }),
    ];
    assert.deepEqual(names(planFor(members(true), { replicas: 2 }).starts), ['down']);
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

  for (const [what, old, fresh, expected] of [
    ['waits for a replacement that is booting', { drifted: true }, { initialized: false }, 'wait'],
    ['ends the old node once the new one serves', { drifted: true }, {}, 'finish old'],
    ['discards the replacement of a node that is no longer due', {}, { initialized: false }, 'discard fresh'],
    [
      'discards the replacement of a protected node',
      { drifted: true, node: { hold: '' } },
      {},
      'discard fresh',
    ],
    [
      'deletes neither if both are protected',
      { drifted: true, node: { doNotDisrupt: true } },
      { node: { doNotDisrupt: true } },
      'wait NodeProtected',
    ],
    [
      'names a replacement that went down',
      { drifted: true },
      { node: { ready: false }, createdAtMs: NOW },
      'wait NodeNotInitialized',
    ],
    ['gives up on one that stays down', { drifted: true }, { node: { ready: false } }, 'discard fresh'],
  ]) {
    it(what, () => {
      const [{ action, member, finding }] = planFor(
        [aMember('old', old), aMember('fresh', { ...fresh, replaces: 'old' })],
        { replicas: 1 },
      ).verdicts;
      assert.equal([action, member?.claim.name, finding?.kind].filter(Boolean).join(' '), expected);
    });
  }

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
        const { starts, scaling } = planFor(members, spec, proven ? {} : { annotations: {} });

        started += starts.length;
        if (starts.length + scaling.additions > 0)
          assert.ok(members.length + starts.length + scaling.additions <= replicas + room);
        if (starts.length > 0) assert.ok(pairs + starts.length <= (proven ? budget : Math.min(budget, 1)));
        assert.ok(starts.every(({ facts }) => !facts.node.doNotDisrupt));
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

describe("a pool's health", () => {
  it('turns False on two failures, is not restored by one success, and starts afresh with a new revision', () => {
    const pool = {};
    const record = (claimUid, failed, revision = 'r') => {
      const failure = failed ? { reason: 'RegistrationFailed', message: '' } : undefined;
      pool.launches = withOutcome(pool, revision, { claimUid, atMs: NOW, failure }) ?? pool.launches;
      return registrationHealth(pool.launches.outcomes).status;
    };
    assert.deepEqual(
      [
        record('a', true),
        record('a', true),
        record('b', true),
        record('c', false),
        record('d', false),
        record('e', false),
        record('f', true, 'next'),
      ],
      ['Unknown', 'Unknown', 'False', 'False', 'False', 'True', 'Unknown'],
    );
  });
});
