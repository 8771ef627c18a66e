import assert from 'node:assert/strict';
import { playCase } from '../case.js';
import { scaleReplicaSet } from '../world/controllers.js';
import { serve } from '../world/kubelet.js';
import { START_MS } from '../world/timeline.js';
import { completes, CRASHES, db, haltsAndHeals, MINUTE_MS, ON_FIRST_NODE, resume, web } from './shared.js';

describe('a rollout causes no outage', () => {
  it('keeps the only node in reach of a volume, when the group has replaced a lost node by itself', () =>
    playCase(
      {
        zones: 3,
        groups: [{ name: 'amd', nodes: 2, bootS: 60, surge: 'Raised' }],
        workloads: [db([1, 0], { hasVolumes: true }), web([1, 0])],
        fault: { kind: 'neverStarts', workload: 'web' },
        events: [{ on: 'launch', afterS: 110, kind: 'lostInstance', node: 0 }],
      },
      ({ ready }) => assert.equal(ready('db'), 2),
    ));

  it('moves no more than half of a StatefulSet that has grown since the plan', () =>
    playCase(
      {
        nodes: 2,
        workloads: [db([1, 0, 0, 0, 0], { startS: 240 })],
        fault: { kind: 'neverStarts' },
        events: [{ on: 'launch', afterS: 5, kind: 'scaleUp', workload: 'db', by: 2 }],
      },
      haltsAndHeals('db', 3),
    ));

  it('moves no pod back onto a node that the group launches after the halt', () =>
    playCase(
      {
        workloads: [web([2]), db([1, 2, 2, 2, 0], { startS: 240, pdb: 'IfHealthyBudget' })],
        fault: { kind: 'flaps', afterS: 5, upS: 30, downS: 10 },
        events: [{ on: 'eviction', afterS: 5, kind: 'lostInstance', node: 0 }],
      },
      ({ world }) => assert.ok(world.workload('db').pods.every(({ machine }) => machine.version === 1)),
    ));

  for (const [who, more] of [
    ['a StatefulSet', {}],
    ['a StatefulSet behind a PDB', { pdb: 'IfHealthyBudget' }],
    ["an operator's pods", { kind: 'Operator' }],
  ])
    it(`halts with 2 of 3 when the PriorityClass of ${who} has been deleted`, () =>
      playCase(
        { workloads: [db([0, 1, 2], { isNotAdmitted: true, ...more })] },
        ({ status, fewestReady }) => {
          assert.equal(status.phase, 'Halted');
          assert.equal(fewestReady.db, 2);
        },
        { mayBreach: ['false halt'] },
      ));

  it('evicts no second replica while the one that has moved is unready', () => {
    function makeUnready({ world }) {
      const pod = world.workload('web').pods.find(({ machine }) => machine.version === 2);
      serve(world, pod, false);
      world.after(240, () => serve(world, pod, true));
    }
    return playCase(
      {
        nodes: 2,
        workloads: [web([0, 1])],
        events: [{ on: 'launch', nth: 2, afterS: 20, run: makeUnready }],
      },
      (played) => {
        assert.equal(played.fewestReady.web, 1);
        completes(played);
      },
    );
  });

  it('drains one new node at a time after an abort with --max-surge=3', () => {
    function abortWithAppOnNewNodes({ world, edit }) {
      const app = world.workload('app');
      const underWay = world.machines.filter(({ version }) => version === 2).slice(1);
      for (const host of underWay) {
        scaleReplicaSet(world, app, 1, ++app.replicas);
        app.pods.at(-1).host = host;
      }
      world.after(40, () => edit({ aborted: true }));
    }
    // The pause keeps all three replacements under way.
    const pause = ({ edit }) => edit({ paused: true });
    let fewest = Infinity;
    function watchApp({ world }) {
      const app = world.workload('app');
      const note = () => {
        fewest = Math.min(
          fewest,
          app.pods.filter((pod) => pod.isReady && pod.deletedAtMs === undefined).length,
        );
      };
      world.listeners.push((what) => what === 'eviction' && world.after(0, note));
    }
    return playCase(
      {
        nodes: 5,
        spec: { maxSurge: 3 },
        workloads: [web([0]), { name: 'app', on: [] }],
        events: [
          { on: 'launch', nth: 4, run: pause },
          { on: 'launch', nth: 4, afterS: 90, run: abortWithAppOnNewNodes },
          { on: 'launch', nth: 4, afterS: 120, run: watchApp },
        ],
      },
      ({ outcome, ready }) => {
        assert.equal(outcome, 'Aborted');
        assert.equal(fewest, 2);
        assert.equal(ready('app'), 3);
      },
    );
  });

  it('does not steer a Deployment that is created in the soak onto the canary', () => {
    let onCanary;
    const count = ({ world }) => {
      onCanary = world.workload('late').pods.filter(({ machine }) => machine.version === 2).length;
    };
    const events = [
      { on: 'eviction', afterS: 120, kind: 'newDeployment', replicas: 8 },
      { on: 'eviction', afterS: 125, run: count },
    ];
    return playCase({ nodes: 4, workloads: [web([0, 1, 2, 3])], events }, (played) => {
      assert.ok(onCanary <= 4, `${onCanary} of 8 landed on the canary`);
      completes(played);
    });
  });

  it('puts back a single replica that was not on the first canary', () =>
    playCase(
      { workloads: [...ON_FIRST_NODE, web([1])], fault: { kind: 'crashes', afterS: 0, workload: 'web' } },
      (played) => {
        haltsAndHeals('web', 0)(played);
        assert.equal(played.world.workload('web').pods[0].machine.version, 1);
      },
    ));

  it('evicts and terminates nothing once the window has closed on a six-hour do-not-disrupt', () =>
    playCase(
      {
        nodes: 2,
        stallMs: 7 * 60 * MINUTE_MS,
        spec: { window: '12:00-14:00' },
        workloads: [web([0, 1], { doNotDisrupt: '6h' })],
      },
      ({ all, status }) => {
        const late = [...all('eviction'), ...all('terminate')].filter(
          ({ atMs }) => atMs >= START_MS + 120 * MINUTE_MS,
        );
        assert.equal(late.length, 0);
        assert.equal(status.phase, 'Waiting');
      },
      { mayBreach: ['deadlock'] },
    ));

  it('asks the between-nodes hook before the first drain after a resume', () =>
    playCase(
      {
        hasHook: true,
        workloads: [web([0, 1, 2])],
        fault: CRASHES,
        events: [{ on: 'end', afterS: 5, run: resume }],
      },
      ({ history }) => {
        const afterHalt = history.slice(history.findIndex(({ what }) => what === 'end'));
        assert.equal(afterHalt.find(({ what }) => what === 'hook' || what === 'cordon').what, 'hook');
      },
    ));

  it('heals what the new version harms while an abort is going back', () =>
    playCase(
      {
        groups: ['amd', 'arm'].map((name) => ({ name, nodes: 2, surge: 'Standby' })),
        workloads: [web([1, 3])],
        fault: { kind: 'neverReady', group: 'arm' },
        events: [
          { on: 'eviction', afterS: 30, kind: 'deadNode', node: 3 },
          { on: 'terminate', afterS: 35, kind: 'abort' },
        ],
      },
      ({ outcome, ready }) => assert.deepEqual([outcome, ready('web')], ['Aborted', 2]),
    ));

  it('takes no pod back from a sick new node that is Ready there, while its service is short', () =>
    playCase(
      {
        nodes: 2,
        workloads: [web([0, 0, 0, 1], { bootCrashes: 3 })],
        fault: { kind: 'lateCondition', afterS: 25 },
        events: [
          { afterS: 80, kind: 'lostInstance', node: 1 },
          { on: 'launch', afterS: 120, kind: 'abort' },
        ],
      },
      ({ outcome }) => assert.equal(outcome, 'Aborted'),
    ));

  it('does not put a moved pod that has since lost its readiness down to a parallel drain', () =>
    playCase(
      {
        spec: { soak: '3m', parallel: 2 },
        groups: [{ name: 'amd', nodes: 3, bootS: 120, surge: 'Standby' }],
        workloads: [web([0, 1, 0, 0], { startS: 240 })],
        events: [{ on: 'terminate', afterS: 200, kind: 'cleanExit', workload: 'web' }],
      },
      completes,
    ));

  it('does not put the pod of a lost machine down to a parallel drain', () =>
    playCase(
      {
        spec: { soak: '2m', parallel: 2 },
        groups: ['amd', 'arm'].map((name) => ({ name, nodes: 2, surge: 'Raised' })),
        workloads: [
          web([0, 1, 2, 3]),
          { name: 'api', group: 'arm', on: [2], startS: 240 },
          { name: 'agent', kind: 'OpenKruise', startS: 30 },
        ],
        events: [{ on: 'terminate', afterS: 55, kind: 'lostInstance', node: 4 }],
      },
      completes,
    ));

  it("does not put a dead node's pod down to a parallel drain that began long before", () =>
    playCase(
      {
        seed: 97264,
        spec: { soak: '2m', parallel: 2 },
        groups: [{ name: 'amd', nodes: 5, bootS: 120, surge: 'Standby' }],
        workloads: [
          { name: 'api', kind: 'Operator', on: [3, 4, 0, 2] },
          db([4, 0, 1, 2], { startS: 240 }),
          web([2, 1, 2, 2], { startS: 240, pdb: 'IfHealthyBudget' }),
        ],
        events: [{ on: 'terminate', afterS: 5, kind: 'deadNode', node: 3 }],
      },
      completes,
    ));
});
