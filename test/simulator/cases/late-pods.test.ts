import assert from 'node:assert/strict';
import { playCase } from '../case.js';
import { addWorkload } from '../world/controllers.js';
import { completes, DAEMON_SET, db, web } from './shared.js';

describe('a pod that lands on a node in mid-drain', () => {
  const LAGGING = { kind: 'staleWatches', on: 'launch', afterS: 5, forS: 300 };
  const fleet = {
    seed: 310428,
    spec: { soak: '2m', maxSurge: 1, parallel: 2 },
    groups: [{ name: 'amd', nodes: 2, bootS: 60, surge: 'Raised', spareMax: 5 }],
    workloads: [{ name: 'api', on: [0] }, db([1, 1], { kind: 'Operator' })],
  };

  it('keeps the old machine through its soak', () => playCase({ ...fleet, events: [LAGGING] }, completes));

  it('halts no good image if it is broken on every node', () => {
    const run = ({ world }) => void addWorkload(world, { name: 'late', replicas: 1, isBroken: true });
    return playCase({ ...fleet, events: [LAGGING, { on: 'eviction', afterS: 30, run }] }, completes);
  });
});

describe('a pod that lands on a new node which is no longer needed', () => {
  it('is judged before that node is drained, since its PDB may keep it there', () =>
    playCase(
      {
        spec: { soak: '5m', maxSurge: 1, parallel: 1 },
        groups: [{ name: 'amd', nodes: 2, bootS: 60, surge: 'Standby', spareMax: 5 }],
        workloads: [db([0, 1], { pdb: 'IfHealthyBudget' }), web([0, 1]), { ...DAEMON_SET, startS: 30 }],
        fault: { kind: 'neverReady' },
        events: [
          { kind: 'scaleUp', on: 'start', afterS: 80, workload: 'db', by: 2 },
          { kind: 'hold', on: 'launch', afterS: 20, node: 0, forS: 300 },
        ],
      },
      ({ outcome }) => assert.match(outcome, /^Halted/),
    ));
});
