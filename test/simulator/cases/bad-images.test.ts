import assert from 'node:assert/strict';
import { playCase } from '../case.js';
import {
  CRASHES,
  DAEMON_SET,
  db,
  haltsAndHeals,
  haltsWithNothingEvicted,
  ON_FIRST_NODE,
  web,
} from './shared.js';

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

  it('keeps the old machine when a scheduler that is behind puts the evicted pod back on it', () =>
    playCase(
      {
        nodes: 2,
        spec: { soak: '2m' },
        workloads: [web([0, 1], { spread: 'antiAffinity' })],
        fault: CRASHES,
        events: [{ kind: 'staleWatches', forS: 600 }],
      },
      (played) => {
        haltsAndHeals('web', 1)(played);
        assert.equal(played.oldMachines, 2);
      },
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
