import assert from 'node:assert/strict';
import { playCase } from '../case.js';
import { completes, completesWithNoTimeout, DAEMON_SET, db, ON_FIRST_NODE, web } from './shared.js';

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
