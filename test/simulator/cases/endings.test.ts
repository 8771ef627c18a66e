import assert from 'node:assert/strict';
import { playCase } from '../case.js';
import { terminateMember } from '../world/groups.js';
import { START_MS } from '../world/timeline.js';
import {
  completes,
  CRASHES,
  DAEMON_SET,
  db,
  haltsAndHeals,
  MINUTE_MS,
  publish,
  resume,
  web,
} from './shared.js';

describe('the end of a rollout', () => {
  it('comes once a harmed pod is back, though a scheduler that is behind has put its successor on the bad node', () => {
    // The scheduler goes on seeing the old node cordoned, and the new one without its taint.
    const events = [{ kind: 'staleWatches', on: 'eviction', afterS: 30, forS: 330 }];
    return playCase(
      { nodes: 2, workloads: [web([0, 1], { spread: 'antiAffinity' })], fault: CRASHES, events },
      haltsAndHeals('web', 1),
    );
  });

  it('comes once a harmed pod is back, though the scheduler stays behind for longer than the health timeout', () => {
    const events = [{ kind: 'staleWatches', on: 'eviction', afterS: 30, forS: 1100 }];
    return playCase(
      { nodes: 2, workloads: [web([0, 1], { spread: 'antiAffinity' })], fault: CRASHES, events },
      haltsAndHeals('web', 1),
    );
  });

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

  it('evicts no pod from a new node once its room has been taken while a PDB held it up', () =>
    playCase(
      {
        room: 7,
        spec: { joinTimeout: '15m' },
        workloads: [
          { name: 'api', on: [2, 0, 1, 2], isBroken: true },
          { name: 'db', on: [2, 0, 1, 2, 0, 1], startS: 240, pdb: 'IfHealthyBudget' },
        ],
        fault: { kind: 'badCondition' },
        events: [
          { kind: 'deadNode', afterS: 10, node: 1 },
          { kind: 'temporalDown', afterS: 35, forS: 900 },
          { kind: 'newDeployment', on: 'eviction', afterS: 70, replicas: 5 },
        ],
      },
      ({ outcome, ready }) => assert.deepEqual([outcome, ready('db')], ['Halted, blocked', 6]),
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
