import assert from 'node:assert/strict';
import { playCase } from '../case.js';
import { activeIn } from '../world/groups.js';
import { writeStaleSize } from '../world/neighbours.js';
import { completes, CRASHES, db, haltsAndHeals, haltsWithNothingEvicted, web } from './shared.js';

const group = (fields) => [{ name: 'amd', nodes: 3, surge: 'Raised', min: 0, ...fields }];
const sizeOf = ({ world }, name = 'amd') => [
  world.groups.get(name).desired,
  activeIn(world, world.groups.get(name)).length,
];

function endsNoMemberUndrained(played) {
  assert.deepEqual(
    played.all('scaleIn').filter(({ subject }) => subject.name.startsWith('old')),
    [],
  );
}

describe('a group that chooses the zone', () => {
  for (const surge of ['Standby', 'Raised'])
    it(`gets a node into the zone of each volume, with two nodes in three zones (${surge})`, () =>
      playCase(
        { zones: 3, groups: group({ nodes: 2, surge }), workloads: [db([0, 1], { hasVolumes: true })] },
        (played) => {
          completes(played);
          assert.deepEqual([sizeOf(played), played.fewestReady.db], [[2, 2], 1]);
        },
      ));

  it('is left even, so that AZRebalance ends no member', () =>
    playCase({ zones: 3, groups: group(), workloads: [web([0, 1, 2])] }, (played) => {
      completes(played);
      assert.deepEqual(played.all('rebalance'), []);
    }));

  it('is left even when the volumes of one old node have drawn two new nodes to its zone', () =>
    playCase(
      {
        zones: 3,
        groups: group({ bootS: 120, spareMax: 5 }),
        spec: { soak: '2m', maxSurge: 3 },
        workloads: [db([1, 1], { hasVolumes: true })],
      },
      (played) => {
        completes(played);
        assert.deepEqual(played.all('rebalance'), []);
      },
    ));

  it('has the nodes that came in the wrong zone removed by a halt', () =>
    playCase(
      {
        zones: 3,
        groups: group({ nodes: 2 }),
        workloads: [db([0, 1], { hasVolumes: true })],
        fault: CRASHES,
      },
      (played) => {
        haltsAndHeals('db', 1)(played);
        assert.ok(played.all('launch').length > 1);
        assert.deepEqual([sizeOf(played), played.oldMachines], [[2, 2], 2]);
      },
    ));
});

describe("a group's other members", () => {
  it("include its owner's Standby member, which returns while the group launches", () =>
    playCase(
      {
        groups: group({ launchS: 15 }),
        events: [
          { kind: 'standbyReturns', afterS: 5 },
          { kind: 'abort', afterS: 15 },
        ],
      },
      (played) =>
        assert.deepEqual([played.outcome, played.oldMachines, sizeOf(played)], ['Aborted', 4, [4, 4]]),
    ));

  it('get no evicted pod while a launch hook may yet abandon them', () => {
    const held = [];
    const holdLaterOnes = ({ world }) => {
      world.groups.get('amd').hookS = 240;
      world.listeners.push((what) => {
        if (what === 'eviction')
          held.push(...world.machines.filter((one) => one.isReady && one.lifecycle === 'Pending:Wait'));
      });
    };
    // The first canary's drain goes on after its soak, by when the second one's new node is Ready and held.
    const secondLater = ({ edit }) => edit({ maxSurge: 2 });
    return playCase(
      {
        groups: group({ hookS: 5 }),
        spec: { soak: '2m' },
        workloads: [web([0, 0, 0, 0]), { name: 'api', on: [1] }],
        events: [
          { run: holdLaterOnes, on: 'eviction' },
          { run: secondLater, on: 'eviction' },
        ],
      },
      (played) => {
        completes(played);
        assert.deepEqual(
          held.map(({ name }) => name),
          [],
        );
      },
    );
  });
});

describe('a group that others write to', () => {
  it('halts with nothing evicted if an autoscaler withdraws every launch', () =>
    playCase(
      {
        hasAutoscaler: true,
        groups: group(),
        workloads: [web([0, 1, 2])],
        events: [{ kind: 'launchesFail', forS: 9000 }],
      },
      (played) => {
        haltsWithNothingEvicted(played);
        assert.equal(played.status.halt.reason, 'NodeNotJoined');
        assert.match(played.status.halt.message, /There is no capacity/);
      },
      { mayBreach: ['false halt'] },
    ));

  it('is asked again for a launch that an autoscaler has withdrawn', () =>
    playCase(
      { hasAutoscaler: true, groups: group(), events: [{ kind: 'launchesFail', forS: 120 }] },
      completes,
    ));

  it('is asked again, though Temporal was down for the whole join timeout', () =>
    playCase(
      {
        groups: group({ spareMax: 5 }),
        events: [
          { kind: 'staleSize', on: 'start', afterS: 0, node: 3, by: 0 },
          { kind: 'temporalDown', on: 'start', afterS: 5, forS: 900 },
        ],
      },
      completes,
    ));

  it('ends no old node when an autoscaler writes the size from before the raise', () =>
    playCase(
      {
        groups: group({ bootS: 20 }),
        workloads: [web([0, 1, 2])],
        events: [{ kind: 'staleSize', afterS: 40 }],
      },
      (played) => {
        completes(played);
        endsNoMemberUndrained(played);
      },
    ));

  it('ends no old node when an abort lowers the capacity while a launch is under way', () =>
    playCase({ groups: group({ launchS: 15 }), events: [{ kind: 'abort', afterS: 10 }] }, (played) => {
      endsNoMemberUndrained(played);
      assert.deepEqual([played.outcome, played.oldMachines, sizeOf(played)], ['Aborted', 3, [3, 3]]);
    }));

  for (const [what, fault] of [
    ['good', undefined],
    ['bad', { ...CRASHES, afterS: 120 }],
  ])
    it(`keeps its size when Terraform writes the sizes back during the soak of a ${what} image`, () =>
      playCase(
        {
          groups: group(),
          workloads: [web([0, 1, 2])],
          fault,
          events: [{ kind: 'terraformApply', on: 'eviction', afterS: 60 }],
        },
        (played) => {
          endsNoMemberUndrained(played);
          assert.deepEqual([played.outcome, sizeOf(played)], [fault ? 'Halted' : 'Complete', [3, 3]]);
        },
      ));

  it('keeps its size when Terraform lowers the maximum just as the group drops a lost member', () =>
    playCase(
      {
        groups: group({ nodes: 2, min: 1 }),
        workloads: [web([0])],
        events: [
          { kind: 'lostInstance', on: 'eviction', afterS: 75, node: 1 },
          { kind: 'terraformApply', afterS: 200 },
        ],
      },
      (played) => assert.deepEqual([played.outcome, sizeOf(played)], ['Complete', [2, 2]]),
    ));

  it("keeps its size when Terraform writes it back while a lost member's successor is booting", () =>
    playCase(
      {
        groups: group({ bootS: 120, spareMax: 5 }),
        workloads: [web([0])],
        spec: { soak: '2m' },
        events: [
          { kind: 'reclaim', on: 'eviction', afterS: 20, node: 2 },
          { kind: 'terraformApply', on: 'eviction', afterS: 105, withDesired: true },
        ],
      },
      (played) => assert.deepEqual([played.outcome, sizeOf(played)], ['Complete', [3, 3]]),
    ));

  it('keeps the lower size that its owner has set during the soak', () => {
    const scaleIn = ({ world }) => {
      const amd = world.groups.get('amd');
      amd.desired = amd.found.desired = 2;
      world.touch();
    };
    return playCase(
      { groups: group(), events: [{ run: scaleIn, afterS: 200 }] },
      (played) => assert.deepEqual([played.outcome, sizeOf(played)], ['Complete', [2, 2]]),
      { mayBreach: ['undrained'] },
    );
  });

  it('keeps its size although its reads lag behind each change', () =>
    playCase({ groups: group({ staleS: 5, spareMax: 5 }), spec: { soak: '0s' } }, (played) => {
      completes(played);
      assert.deepEqual([sizeOf(played), played.all('launch').length], [[3, 3], 3]);
    }));
});

describe('an EKS managed node group', () => {
  const move = (fields = {}) => group({ isManaged: true, into: 'green', min: 3, ...fields });

  it('is moved into its sibling, new before old and zone by zone', () =>
    playCase({ zones: 3, groups: move(), workloads: [db([0, 1, 2], { hasVolumes: true })] }, (played) => {
      completes(played);
      assert.deepEqual([sizeOf(played), sizeOf(played, 'green'), played.fewestReady.db], [[0, 0], [3, 3], 2]);
    }));

  it('is whole again after a halt, and its sibling empty', () =>
    playCase({ groups: move(), workloads: [web([0, 1, 2])], fault: CRASHES }, (played) => {
      haltsAndHeals('web', 2)(played);
      assert.deepEqual(
        [sizeOf(played), sizeOf(played, 'green'), played.world.groups.get('amd').min],
        [[3, 3], [0, 0], 3],
      );
    }));

  it('gains no node when it replaces a lost member in mid-move', () =>
    playCase(
      {
        groups: move(),
        workloads: [web([0, 1, 2])],
        events: [{ kind: 'lostInstance', on: 'launch', afterS: 30 }],
      },
      (played) => {
        completes(played);
        assert.deepEqual(sizeOf(played, 'green'), [3, 3]);
      },
    ));

  it('is not complete while a member that it has launched late is still booting', () =>
    playCase(
      {
        groups: move({ launchS: 15, spareMax: 5 }),
        spec: { soak: '10m', joinTimeout: '5m' },
        events: [
          { kind: 'pause', on: 'terminate', afterS: 5, forS: 300 },
          { kind: 'reclaim', on: 'terminate', afterS: 185, node: 3 },
        ],
      },
      completes,
    ));

  it('is not complete if an autoscaler grows it while its last Node is going', () => {
    const grow = ({ world }) => void writeStaleSize(world, world.groups.get('amd'), 1);
    return playCase(
      { groups: move({ nodes: 2 }), events: [{ run: grow, on: 'terminate', nth: 2, afterS: 10 }] },
      completes,
    );
  });

  it('is not asked to end a member that waits for a launch hook', () =>
    playCase(
      {
        groups: move({ nodes: 2, min: 2, hookS: 60 }),
        spec: { soak: '2m', joinTimeout: '5m' },
        events: [{ kind: 'reclaim', on: 'launch', afterS: 230, node: 5 }],
      },
      completes,
    ));

  it('halts the rollout if EKS begins its own update', () =>
    playCase(
      {
        groups: move(),
        workloads: [web([0, 1, 2])],
        events: [{ kind: 'eksUpdate', on: 'eviction', afterS: 60 }],
      },
      (played) => {
        assert.deepEqual(
          [played.status.halt.reason, played.oldMachines, sizeOf(played, 'green')],
          ['TargetChanged', 3, [0, 0]],
        );
      },
    ));
});
