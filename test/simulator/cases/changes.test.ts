import assert from 'node:assert/strict';
import { playCase } from '../case.js';
import { activeIn, loseInstance, setDesired, terminateMember } from '../world/groups.js';
import { completes, completesWithNoTimeout, CRASHES, haltsAndHeals, publish, resume, web } from './shared.js';

const group = (fields) => [{ name: 'amd', nodes: 2, surge: 'Standby', min: 0, ...fields }];
const versionsOf = ({ world }) => activeIn(world, world.groups.get('amd')).map(({ version }) => version);
const desiredOf = ({ world }) => world.groups.get('amd').desired;

/** The group's owner wants this many more nodes from now on. */
function resize(world, by) {
  const amd = world.groups.get('amd');
  amd.found.desired += by;
  setDesired(world, amd, amd.desired + by);
}

for (const surge of ['Standby', 'Raised'])
  describe(`a rollout of a group that surges (${surge})`, () => {
    it('keeps what an autoscaler adds during the soak', () =>
      playCase(
        {
          groups: group({ surge, spareMax: 7 }),
          workloads: [web([0, 1])],
          events: [{ on: 'eviction', afterS: 120, run: ({ world }) => resize(world, 1) }],
        },
        (played) => {
          completes(played);
          assert.deepEqual(
            [desiredOf(played), versionsOf(played), played.all('launch').length],
            [3, [2, 2, 2], 3],
          );
        },
      ));

    it('goes on to the next node if the old one is reclaimed while the new one boots', () => {
      const reclaim = ({ world, mortise }) => {
        const [{ name, step }] = mortise.status.underWay;
        assert.equal(step, 'Joining');
        const old = world.machines.find((one) => one.name === name);
        loseInstance(world, old, 'Server.SpotInstanceTermination');
      };
      return playCase(
        { groups: group({ surge }), events: [{ on: 'launch', afterS: 30, run: reclaim }] },
        (played) => {
          completes(played);
          assert.deepEqual([desiredOf(played), versionsOf(played)], [2, [2, 2]]);
        },
      );
    });

    it('takes the loss of the new node during the soak for no harm, and soaks its successor', () =>
      playCase(
        {
          groups: group({ surge, nodes: 1 }),
          spec: { soak: '10m' },
          workloads: [web([0])],
          events: [{ on: 'eviction', afterS: 300, kind: 'lostInstance', isNew: true }],
        },
        (played) => {
          completes(played);
          const launches = played.all('launch');
          assert.deepEqual([launches.length, versionsOf(played)], [2, [2]]);
          assert.ok(played.all('terminate')[0].atMs >= launches[1].atMs + 600_000);
        },
      ));

    it('loses no old machine to an image on which pods crash', () =>
      playCase(
        {
          groups: group({ surge }),
          spec: { maxSurge: 2 },
          workloads: [web([0, 1], { pdb: 'IfHealthyBudget' })],
          fault: CRASHES,
        },
        (played) => {
          haltsAndHeals('web', 1)(played);
          const { halt, replaced } = played.status;
          assert.deepEqual(
            [halt.reason, replaced, versionsOf(played), played.all('launch').length],
            ['PodsCrashing', 0, [1, 1], 1],
          );
        },
      ));
  });

describe('a rollout', () => {
  it('takes a scale-in for no harm, and no longer counts that node', () => {
    const scaleIn = ({ world }) => {
      terminateMember(
        world,
        world.registered.find(({ version, node }) => version === 1 && !node.spec.unschedulable),
      );
      resize(world, -1);
    };
    return playCase(
      {
        groups: group({ nodes: 3 }),
        workloads: [web([0, 1, 2])],
        events: [{ on: 'eviction', afterS: 120, run: scaleIn }],
      },
      (played) => {
        completes(played);
        assert.deepEqual([played.status.total, desiredOf(played), played.all('launch').length], [2, 2, 2]);
      },
    );
  });

  it('halts when three new nodes in a row go down', () =>
    playCase(
      {
        groups: group({ nodes: 1 }),
        workloads: [web([0])],
        events: [1, 2, 3].map((nth) => ({
          on: 'launch',
          nth,
          afterS: 240,
          kind: 'lostInstance',
          isNew: true,
        })),
      },
      (played) => {
        haltsAndHeals('web', 0)(played);
        assert.deepEqual([played.status.halt.reason, versionsOf(played)], ['NodeNotReady', [1]]);
      },
      { mayBreach: ['false halt'] },
    ));

  it('is not halted by a workload that was unhealthy before', () =>
    playCase(
      {
        groups: group({ nodes: 1 }),
        spec: { soak: '2m' },
        workloads: [web([0]), { name: 'broken', on: [0], isBroken: true }],
      },
      completesWithNoTimeout,
    ));

  it('halts if the version changes under it, and plans again when it is resumed', () => {
    let halt;
    const publishAndGoOn = ({ world, edit }) => {
      publish({ world });
      edit({ pauseAfterCanary: false });
    };
    const noteAndResume = (context) => {
      ({ halt } = context.mortise.status);
      resume(context);
    };
    return playCase(
      {
        groups: group(),
        spec: { soak: '2m', pauseAfterCanary: true },
        workloads: [web([0, 1])],
        events: [
          { on: 'eviction', afterS: 300, run: publishAndGoOn },
          { on: 'end', afterS: 5, run: noteAndResume },
        ],
      },
      (played) => {
        assert.match(
          halt.message,
          /now launches \S+ version 3, and the rollout was planned for \S+ version 2/,
        );
        completes(played);
        assert.deepEqual(versionsOf(played), [3, 3]);
      },
    );
  });

  it('passes over a node that is held from the start, and waits for it at the end', () => {
    let seen;
    const note = ({ mortise: { status } }) =>
      void (seen = [status.phase, status.replaced, status.blockers[0].kind]);
    return playCase(
      {
        groups: group(),
        spec: { soak: '2m' },
        startS: 5,
        events: [
          { on: 'before', kind: 'hold', node: 0, forS: 1200 },
          { afterS: 900, run: note },
        ],
      },
      (played) => {
        assert.deepEqual(seen, ['Waiting', 1, 'Held']);
        completes(played);
      },
    );
  });
});
