// Rollouts that once went wrong. Besides its own assertions, each has to pass the simulator's checker.
import assert from 'node:assert/strict';
import { playCase } from './case.js';
import { scaleReplicaSet } from './world/controllers.js';
import { terminateMember } from './world/groups.js';
import { serve } from './world/kubelet.js';
import { START_MS } from './world/timeline.js';

const MINUTE_MS = 60_000;
const CRASHES = { kind: 'crashes', afterS: 60 };
const DAEMON_SET = { name: 'agent', kind: 'DaemonSet' };
const web = (on, more = {}) => ({ name: 'web', on, ...more });
const db = (on, more = {}) => ({ name: 'db', kind: 'StatefulSet', on, ...more });
/** These make the first node the one with the most services. */
const ON_FIRST_NODE = ['api', 'queue'].map((name) => ({ name, on: [0] }));

const resume = ({ world, edit }) => edit({ resumedAt: new Date(world.nowMs).toISOString() });

function completes({ outcome, oldMachines }) {
  assert.equal(outcome, 'Complete');
  assert.equal(oldMachines, 0);
}

function completesWithNoTimeout(played) {
  completes(played);
  assert.ok(played.status.endedAtMs < START_MS + 10 * MINUTE_MS, 'it took a whole health timeout');
}

function haltsWithNothingEvicted({ outcome, all, oldMachines, world }) {
  assert.equal(outcome, 'Halted');
  assert.equal(all('eviction').length, 0);
  assert.equal(oldMachines, world.scenario.groups[0].nodes);
}

/** The service never has fewer than `fewest` Ready pods, and is whole again at the end. */
const haltsAndHeals = (name, fewest) => (played) => {
  assert.equal(played.outcome, 'Halted');
  assert.ok(played.fewestReady[name] >= fewest, `${name} went down to ${played.fewestReady[name]}`);
  assert.equal(played.ready(name), played.world.workload(name).replicas);
};

describe('a bad image', () => {
  it('halts with 2 of 3 when it breaks a service that the first canary lacks', () =>
    playCase(
      { nodes: 4, workloads: [...ON_FIRST_NODE, db([1, 2, 3])], fault: { ...CRASHES, workload: 'db' } },
      haltsAndHeals('db', 2),
    ));

  it('halts when it is bad in only the second of two groups', () =>
    playCase(
      {
        groups: ['amd', 'arm'].map((name) => ({ name, nodes: 2, surge: 'Standby' })),
        workloads: [...ON_FIRST_NODE.map((one) => ({ ...one, group: 'amd' })), web([2, 3], { group: 'arm' })],
        fault: { ...CRASHES, group: 'arm' },
      },
      haltsAndHeals('web', 1),
    ));

  for (const taint of [
    'node.kubernetes.io/disk-pressure',
    'startup-taint.cluster-autoscaler.kubernetes.io/x',
    'readiness.k8s.io/x',
  ])
    it(`costs no pod when its nodes keep the taint ${taint}`, () =>
      playCase(
        { nodes: 5, workloads: [web([0, 1, 2, 3, 4])], fault: { kind: 'tainted', taint } },
        haltsWithNothingEvicted,
      ));

  it('halts a NodePool that has the default soak', () =>
    playCase(
      {
        groups: [{ name: 'amd', nodes: 3, isPool: true }],
        isDrift: true,
        workloads: [web([0, 1, 2])],
        fault: CRASHES,
      },
      haltsAndHeals('web', 2),
    ));

  it('is not excused by a pod that restarted once five minutes ago', () =>
    playCase(
      { workloads: [web([0, 1, 2], { hasRestarted: true })], fault: CRASHES },
      haltsAndHeals('web', 2),
    ));

  it('halts when a pod is unready for 8 s in every 10', () =>
    playCase(
      { workloads: [web([0, 1, 2])], fault: { kind: 'flaps', upS: 2, downS: 8 } },
      haltsAndHeals('web', 2),
    ));

  it('halts when the pods that moved never become Ready', () =>
    playCase({ workloads: [web([0, 1, 2])], fault: { kind: 'neverReady' } }, (played) => {
      haltsAndHeals('web', 2)(played);
      assert.deepEqual([played.status.halt.reason, played.oldMachines], ['WorkloadUnhealthy', 3]);
    }));

  it('halts when the kubelet evicts every pod from the canary', () =>
    playCase(
      { workloads: [web([0, 1, 2])], fault: { kind: 'kubeletEvicts', afterS: 120, withCondition: true } },
      (played) => {
        haltsAndHeals('web', 2)(played);
        assert.equal(played.oldMachines, 3);
      },
    ));

  it('is soaked on nodes that run only a DaemonSet', () =>
    playCase(
      { workloads: [DAEMON_SET], fault: { kind: 'crashes', afterS: 300, workload: 'agent' } },
      haltsWithNothingEvicted,
    ));

  for (const [kind, how] of [
    ['daemonAbsent', 'is absent from the new node'],
    ['daemonPending', 'is Pending, with the node named only in its affinity'],
  ])
    it(`costs no pod when a DaemonSet's pod ${how}`, () =>
      playCase({ workloads: [DAEMON_SET, web([0, 1, 2])], fault: { kind } }, haltsWithNothingEvicted));

  it('does not pass on a pod that has been Ready for less than minReadySeconds', () =>
    playCase(
      { spec: { soak: '0s' }, workloads: [web([0, 1, 2], { minReadyS: 120 })], fault: CRASHES },
      (played) => {
        haltsAndHeals('web', 2)(played);
        assert.equal(played.oldMachines, 3);
      },
    ));

  it('is not excused by an outage on the old version that has long been over', () =>
    playCase(
      {
        nodes: 2,
        spec: { soak: '2m' },
        workloads: [web([0, 0], { startS: 240, hasRestarted: true })],
        fault: { kind: 'crashes', workload: 'web', afterS: 45 },
        events: [
          { afterS: 5, kind: 'outage', workload: 'web', how: 'crashes', forS: 60 },
          { afterS: 30, kind: 'temporalDown', forS: 300 },
        ],
      },
      ({ status, all }) => {
        assert.equal(status.halt?.reason, 'PodsCrashing');
        assert.equal(all('eviction').filter(({ atMs }) => atMs < status.halt.atMs).length, 1);
      },
    ));

  it("keeps a pool's last old machine for a trial whose own old machine has died", () =>
    playCase(
      {
        // With this seed, the scheduler puts the evicted pod on the new node.
        seed: 213015,
        isDrift: true,
        spec: { soak: '2m' },
        groups: [{ name: 'amd', nodes: 2, bootS: 120, isPool: true }],
        workloads: [web([1])],
        fault: { kind: 'neverStarts', workload: 'web' },
        events: [{ on: 'launch', afterS: 380, kind: 'deadNode', node: 1 }],
      },
      ({ outcome, ready, story }) => {
        assert.deepEqual([outcome, ready('web')], ['Halted', 1]);
        assert.doesNotMatch(JSON.stringify(story), /CanaryPassed/);
      },
    ));

  it('halts when a deploy has put most of a service on it, though a pod of the last revision remains', () =>
    playCase(
      {
        seed: 97069,
        spec: { soak: '2m', parallel: 2 },
        groups: [{ name: 'amd', nodes: 2, bootS: 120, surge: 'Raised' }],
        workloads: [web([0, 1, 0, 0], { pdb: 'IfHealthyBudget', minReadyS: 30 })],
        fault: { kind: 'flaps', workload: 'web', afterS: 50, upS: 10, downS: 10 },
        events: [
          { on: 'eviction', afterS: 5, kind: 'outage', workload: 'web', forS: 900 },
          { on: 'eviction', afterS: 5, kind: 'deploy', workload: 'web' },
        ],
      },
      ({ status }) => assert.equal(status.halt?.reason, 'WorkloadUnhealthy'),
    ));
});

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

describe('a good image', () => {
  for (const hasRepair of [false, true])
    it(`gets past a dead node whose pod has used up the PDB, with repair ${hasRepair ? 'on' : 'off'}`, () =>
      playCase(
        {
          hasRepair,
          startS: 60,
          workloads: [...ON_FIRST_NODE, db([0, 1, 2], { pdb: 'IfHealthyBudget' })],
          events: [{ on: 'before', kind: 'deadNode', node: 2 }],
        },
        (played) => {
          completes(played);
          assert.equal(played.all('terminate')[0].subject.name, 'old-03');
          assert.equal(played.fewestReady.db, 2);
        },
      ));

  for (const workload of [
    { name: 'longhorn', kind: 'Longhorn' },
    { name: 'kruise', kind: 'OpenKruise' },
    { name: 'rook', kind: 'RookCrashCollector' },
    { name: 'workflow', kind: 'ArgoWorkflow', on: [0, 1, 2] },
    { name: 'spark', kind: 'Spark', on: [0, 1, 2] },
  ])
    it(`does not wait for the pods of ${workload.kind} to come back`, () =>
      playCase({ spec: { soak: '2m' }, workloads: [web([0, 1, 2]), workload] }, completesWithNoTimeout));

  it('gets through while an Argo Rollout is promoted', () =>
    playCase(
      {
        spec: { soak: '2m' },
        workloads: [web([0, 1, 2], { kind: 'ArgoRollout' })],
        events: [{ on: 'eviction', afterS: 5, kind: 'deploy', workload: 'web' }],
      },
      completesWithNoTimeout,
    ));

  it('is refused, before anything is launched, where a spread over hostnames would strand pods', () =>
    playCase(
      { nodes: 2, workloads: [web([0, 1, 0, 1, 0, 1], { spread: 'hostname' })] },
      ({ all, status }) => {
        assert.equal(all('launch').length + all('eviction').length, 0);
        assert.equal(status.halt, undefined);
        assert.ok(status.blockers.length > 0);
      },
      { mayBreach: ['deadlock'] },
    ));

  for (const [what, workloads] of [
    ['a service', [web([0, 1, 2], { bootCrashes: 3 })]],
    ['an agent', [web([0, 1, 2]), { ...DAEMON_SET, bootCrashes: 3 }]],
  ])
    it(`gets through when ${what} fails three times at boot and is then Ready`, () =>
      playCase({ workloads }, completes));

  it('gets through when Temporal is down for a join timeout, and a later request takes the first instance', () =>
    playCase(
      {
        groups: [{ name: 'amd', nodes: 2, bootS: 60, surge: 'Raised' }],
        spec: { maxSurge: 2, joinTimeout: '15m' },
        events: [{ on: 'start', afterS: 5, kind: 'temporalDown', forS: 900 }],
      },
      completes,
    ));

  it('gets through when an instance is lost before Mortise has seen it join', () =>
    playCase(
      {
        groups: [{ name: 'amd', nodes: 2, bootS: 60, surge: 'Standby' }],
        spec: { joinTimeout: '5m' },
        events: [
          { on: 'start', afterS: 20, kind: 'temporalDown', forS: 300 },
          { on: 'launch', afterS: 245, kind: 'lostInstance', isNew: true },
        ],
      },
      completes,
    ));

  it('gets through one exit of a pod that had its restarts in an outage before its soak', () =>
    playCase(
      {
        groups: [{ name: 'amd', nodes: 2, bootS: 60, isPool: true }],
        workloads: [db([1, 0], { startS: 30 })],
        events: [
          { on: 'eviction', afterS: 5, kind: 'outage', workload: 'db', how: 'crashes', forS: 900 },
          { on: 'terminate', afterS: 95, kind: 'cleanExit', workload: 'db' },
        ],
      },
      completes,
    ));

  it('gets through one exit with code 0', () =>
    playCase(
      {
        workloads: [web([0, 1, 2])],
        events: [{ on: 'eviction', afterS: 120, kind: 'cleanExit', workload: 'web' }],
      },
      completes,
    ));

  it('goes on once a hold is lifted, if a pod has come to need the new node meanwhile', () =>
    playCase(
      {
        zones: 2,
        startS: 400,
        spec: { soak: '2m' },
        groups: [{ name: 'amd', nodes: 2, bootS: 120, surge: 'Raised' }],
        workloads: [db([0, 1], { hasVolumes: true }), DAEMON_SET],
        events: [
          { on: 'before', kind: 'deadNode', node: 1 },
          { afterS: 230, kind: 'hold', node: 1, forS: 60 },
        ],
      },
      completes,
    ));

  it('gets through a clean exit of a pod that restarted often in an outage on both versions', () =>
    playCase(
      {
        spec: { soak: '10m' },
        workloads: [db([0, 1])],
        events: [
          { on: 'eviction', afterS: 30, kind: 'outage', workload: 'db', how: 'crashes', forS: 300 },
          { on: 'eviction', afterS: 460, kind: 'cleanExit', workload: 'db' },
        ],
      },
      completes,
    ));
});

describe('the end of a rollout', () => {
  it('comes after an abort whose old node is lost on the way back', () => {
    let old;
    const noteCanary = ({ world }) =>
      void (old = world.registered.find(({ node }) => node.spec.unschedulable));
    return playCase(
      {
        workloads: [web([0, 1, 2])],
        events: [
          { on: 'eviction', afterS: 100, run: noteCanary },
          { on: 'eviction', afterS: 120, kind: 'abort' },
          { on: 'eviction', nth: 2, afterS: 1, run: ({ world }) => void terminateMember(world, old) },
        ],
      },
      ({ outcome }) => assert.equal(outcome, 'Aborted'),
    );
  });

  it('names a service whose pod a bad node has evicted, and which fits nowhere else', () =>
    playCase(
      {
        nodes: 2,
        room: 3,
        workloads: [db([0, 1, 0, 1])],
        fault: { kind: 'kubeletEvicts', afterS: 410 },
        events: [{ on: 'launch', afterS: 170, kind: 'lostInstance', node: 0 }],
      },
      ({ outcome }) => assert.equal(outcome, 'Halted, blocked'),
    ));

  it('names the pods that a halt cannot move back for want of room, and leaves none Pending', () =>
    playCase(
      {
        nodes: 2,
        room: 6,
        workloads: [{ name: 'api', on: [0] }, db([1]), web([1, 0, 0, 0, 0, 1], { kind: 'StatefulSet' })],
        fault: { kind: 'neverStarts' },
        events: [{ on: 'eviction', afterS: 5, kind: 'lostInstance', node: 0 }],
      },
      ({ status, history }) => {
        assert.ok(status.healing.blockers.some(({ kind }) => kind === 'NowhereToGo'));
        const evictedBack = history.filter(
          ({ what, atMs }) => what === 'eviction' && atMs >= status.halt.atMs,
        );
        assert.equal(evictedBack.length, 3);
      },
    ));

  it('leaves no member behind that was still booting at the start', () =>
    playCase(
      { groups: [{ name: 'amd', nodes: 2, surge: 'Standby', isBooting: true }], workloads: [web([0, 1])] },
      completes,
    ));

  it('remembers the version from before the first node, through a resume and a second halt', () => {
    const publish = ({ world }) => {
      world.groups.get('amd').version = 3;
    };
    return playCase(
      {
        workloads: [web([0, 1, 2])],
        fault: { ...CRASHES, version: 3 },
        events: [
          { on: 'cordon', nth: 2, run: publish },
          { on: 'end', afterS: 5, run: resume },
        ],
      },
      ({ status, all }) => {
        assert.equal(all('end').length, 2);
        assert.equal(status.groups[0].previous.version, '1');
      },
    );
  });

  it('stays halted when a manifest with an earlier resumedAt is applied again', () => {
    const applyAgain = ({ edit }) => edit({ resumedAt: new Date(START_MS - MINUTE_MS).toISOString() });
    return playCase(
      {
        spec: { resumedAt: new Date(START_MS - MINUTE_MS).toISOString() },
        workloads: [web([0, 1, 2])],
        fault: CRASHES,
        events: [
          { on: 'end', afterS: 5, run: resume },
          { on: 'end', nth: 2, afterS: 5, run: applyAgain },
        ],
      },
      ({ outcome, all }) => {
        assert.equal(outcome, 'Halted');
        assert.equal(all('end').length, 2);
      },
    );
  });

  it('is reached by an abort although a pod on a dead node never finishes exiting', () =>
    playCase(
      {
        zones: 2,
        hasRepair: true,
        startS: 60,
        groups: [{ name: 'amd', nodes: 2, bootS: 120, surge: 'Raised' }],
        workloads: [web([0], { kind: 'StatefulSet' }), db([1, 0], { hasVolumes: true })],
        fault: { kind: 'neverStarts', workload: 'web' },
        events: [
          { on: 'before', kind: 'deadNode', node: 0 },
          { on: 'eviction', afterS: 60, kind: 'abort' },
        ],
      },
      ({ outcome }) => assert.equal(outcome, 'Aborted'),
    ));

  it('waits for a harmed pod that has landed on the new version again since it was healed', () =>
    playCase(
      {
        // With this seed, the scheduler puts the pod of the lost machine on the node that its group launches.
        seed: 74004,
        spec: { soak: '5m' },
        groups: [
          { name: 'amd', nodes: 3, bootS: 120, surge: 'Standby', spareMax: 5 },
          { name: 'arm', nodes: 2, surge: 'Standby' },
        ],
        workloads: [
          web([1], { group: 'amd' }),
          { name: 'queue', on: [1, 0] },
          { name: 'cache', on: [1, 4, 1] },
        ],
        fault: { kind: 'neverReady', workload: 'web' },
        events: [
          { on: 'terminate', afterS: 5, kind: 'temporalDown', forS: 900 },
          { on: 'terminate', afterS: 35, kind: 'lostInstance', node: 2 },
        ],
      },
      ({ outcome, ready }) => assert.deepEqual([outcome, ready('web')], ['Halted', 1]),
    ));

  it('names a service whose evicted pod cannot exit, because its old machine has died', () =>
    playCase(
      {
        nodes: 2,
        workloads: [db([1, 1, 1, 1, 0, 0], { pdb: 'IfHealthyBudget' })],
        fault: { kind: 'lateCondition', afterS: 95 },
        events: [{ on: 'eviction', afterS: 5, kind: 'deadNode', node: 0 }],
      },
      ({ status }) => assert.equal(status.healing.blockers[0]?.subject, 'statefulset/default/db'),
    ));

  it('gives a raised maximum back while it still waits for a halt to heal', () =>
    playCase(
      {
        seed: 54555,
        startS: 60,
        spec: { soak: '2m' },
        groups: [{ name: 'amd', nodes: 2, bootS: 120, surge: 'Raised' }],
        workloads: [db([1, 0, 0], { startS: 240, pdb: 'IfHealthyBudget' }), DAEMON_SET],
        fault: { kind: 'crashes', workload: 'agent', afterS: 55 },
        events: [{ on: 'before', kind: 'deadNode', node: 0 }],
      },
      ({ outcome }) => assert.match(outcome, /^Halted/),
    ));
});
