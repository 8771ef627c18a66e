import assert from 'node:assert/strict';
import { windowAt } from '../../../src/domain/replacement/window.js';
import { slowIt } from '../../support/size.js';
import { DAY_MS, HOUR_MS, playPolicy } from '../policy-case.js';

const WINDOW = 'Mon-Thu 22:00-05:00 Europe/Berlin';
const stage = (name, more = {}) => ({ name, target: { autoScalingGroup: name }, ...more });
const kindsOf = ({ policy }) =>
  policy.status.stages.map(({ blockers }) => blockers.map(({ kind }) => kind).join());

describe('a NodeRolloutPolicy on a skipped clock', () => {
  slowIt('keeps every node under its age for a year of twelve images, two of them bad', () =>
    playPolicy(
      {
        nodes: 3,
        badVersions: [4, 10],
        spec: { maxNodeAge: '720h', minImageAge: '72h', template: { window: WINDOW } },
      },
      async (played) => {
        const { world, worst, policy } = played;
        const outside = [];
        world.listeners.push((what) => {
          // A replacement that has begun is finished after the window has closed.
          const isOpen = [0, HOUR_MS].some(
            (agoMs) => windowAt(WINDOW, world.nowMs - agoMs).opensAtMs === undefined,
          );
          if (what === 'launch' && !isOpen) outside.push(new Date(world.nowMs));
        });
        // A bad image is mended after eight days. The other gaps are of all sizes, some far over the age limit.
        for (const days of [10, 45, 31, 8, 70, 17, 29, 50, 23, 8, 40, 20]) {
          await played.pass(days * DAY_MS);
          if (days === 8) played.loseTemporal();
          played.publish();
        }
        await played.pass(14 * DAY_MS);

        assert.ok(worst.nodeAgeMs < 30 * DAY_MS, `a node reached ${worst.nodeAgeMs / DAY_MS} days`);
        assert.deepEqual(
          [played.versionsOf('system'), played.versionsOf('general')].flat(),
          Array(6).fill(13),
        );
        assert.deepEqual(
          played.summary
            .filter((line) => / (4|10) /.test(line))
            .map((line) => line.replace('Aborted', 'Halted')),
          ['system 4 Halted', 'system 10 Halted'],
        );
        assert.deepEqual(outside, []);
        assert.deepEqual([worst.fewestReady, worst.openInAStage, policy.status.phase], [2, 1, 'Fresh']);
        assert.ok(worst.rolloutsKept <= 2 * (3 + 1), `${worst.rolloutsKept} rollouts were kept`);
        // Twelve images and 30 days of age need about 20 new machines for each of the 6.
        assert.ok(world.machines.length < 6 * 24, `${world.machines.length} machines were launched`);
      },
    ),
  );

  it('adds nothing to its history, and writes nothing, while it is idle', () =>
    playPolicy({ spec: { maxNodeAge: '2000h' } }, async (played) => {
      await played.pass(HOUR_MS);
      const before = [played.policy.activities, played.world.version];
      await played.pass(30 * DAY_MS);
      assert.deepEqual([played.policy.activities, played.world.version], before);
    }));

  it('does not try a halted version again, even with its rollout deleted and Temporal lost, and tries a newer one', () =>
    playPolicy({ badVersions: [2], spec: {} }, async (played) => {
      played.publish();
      await played.pass(DAY_MS);
      assert.deepEqual([played.policy.status.phase, kindsOf(played)[1]], ['Halted', 'RolloutHalted']);

      played.mortise.services.rollouts.remove('prod-system-1');
      played.loseTemporal();
      await played.pass(10 * DAY_MS);
      assert.deepEqual([played.summary, played.policy.status.phase], [['system 2 Halted'], 'Halted']);

      played.publish();
      await played.pass(DAY_MS);
      assert.deepEqual(played.summary.slice(1), ['system 3 Complete', 'general 3 Complete']);
      assert.equal(played.policy.status.phase, 'Fresh');
    }));

  it('waits for approval, and asks again if the version has changed meanwhile', () =>
    playPolicy(
      { spec: { stages: [stage('system', { approval: true }), stage('general')] } },
      async (played) => {
        played.publish();
        await played.pass(DAY_MS);
        played.publish();
        await played.pass(DAY_MS);
        assert.deepEqual(played.summary, ['system 2 Aborted', 'system 3 Paused']);
        assert.deepEqual(
          [played.policy.status.phase, played.versionsOf('system')],
          ['AwaitingApproval', [1, 1]],
        );

        played.edit('prod-system-2', { paused: false });
        await played.pass(DAY_MS);
        assert.deepEqual(played.summary.slice(1), ['system 3 Complete', 'general 3 Complete']);
      },
    ));

  it('does not start again what a person has aborted', () =>
    playPolicy({ spec: { template: { soak: '10h' } } }, async (played) => {
      played.publish();
      await played.pass(2 * HOUR_MS);
      played.edit('prod-system-1', { aborted: true });
      await played.pass(5 * DAY_MS);
      assert.deepEqual([played.summary, played.policy.status.phase], [['system 2 Aborted'], 'Halted']);
    }));

  it('starts nothing while it is suspended, nor before the image is old enough', () =>
    playPolicy({ spec: { suspend: true, minImageAge: '72h' } }, async (played) => {
      played.publish();
      await played.pass(4 * DAY_MS);
      assert.deepEqual([played.summary, played.policy.status.phase], [[], 'Suspended']);

      played.publish();
      played.policy.apply({ suspend: false });
      await played.pass(71 * HOUR_MS);
      assert.deepEqual([played.summary, kindsOf(played)], [[], ['ImageTooYoung', 'ImageTooYoung']]);
      await played.pass(6 * HOUR_MS);
      assert.deepEqual(played.summary, ['system 3 Complete', 'general 3 Complete']);
    }));

  it('says so if its window is too small for the age limit', () =>
    playPolicy(
      { nodes: 6, spec: { maxNodeAge: '720h', template: { window: 'Sun 03:00-03:15' } } },
      async (played) => {
        await played.pass(HOUR_MS);
        assert.match(
          played.policy.status.stages[1].blockers[0].message,
          /the window Sun 03:00-03:15 is too small to keep them under/,
        );
        played.policy.apply({ template: { window: WINDOW } });
        await played.pass(HOUR_MS);
        assert.deepEqual(kindsOf(played), ['', '']);
      },
    ));
});
