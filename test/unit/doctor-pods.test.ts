import assert from 'node:assert/strict';
import { judgeOwnPods } from '../../src/inspect/doctor/pods.js';
import { aPod } from '../support/facts.js';

const ofChart = (component, fields = {}) =>
  aPod({
    name: component,
    nodeName: 'node-1',
    labels: { 'app.kubernetes.io/name': 'mortise', 'app.kubernetes.io/component': component },
    ...fields,
  });
const CRASHING = { ready: false, restarts: { count: 3, lastAtMs: 0 }, containerState: 'CrashLoopBackOff' };

describe("doctor's check of the chart's pods", () => {
  const cases = {
    'passes a Ready pod that once restarted': [
      [ofChart('all-in-one', { ...CRASHING, ready: true })],
      'ok',
      /^$/,
    ],
    'only warns of a pod that is starting': [
      [ofChart('all-in-one', { ready: false })],
      'warning',
      /is not Ready\. Run: kubectl -n ns describe pod all-in-one$/,
    ],
    'only warns of a pod that an autoscaler may yet find room for': [
      [ofChart('worker', { ready: false, nodeName: undefined, unschedulable: '0/2 nodes are available' })],
      'warning',
      /cannot be scheduled.*0\/2 nodes/,
    ],
    'fails a pod that crashes, and points at its log': [
      [ofChart('all-in-one', CRASHING)],
      'failed',
      /restarted 3 times \(CrashLoopBackOff\)\. Run: kubectl -n ns logs all-in-one --previous$/,
    ],
    'fails a pod whose image cannot be pulled': [
      [ofChart('all-in-one', { ready: false, waiting: { isPulling: false, isLasting: true } })],
      'failed',
      /describe pod all-in-one$/,
    ],
    'only warns while another worker is Ready': [
      [ofChart('worker', CRASHING), ofChart('worker')],
      'warning',
      /logs worker/,
    ],
    'does not take a Ready operator for a worker': [
      [ofChart('worker', CRASHING), ofChart('operator')],
      'failed',
      /logs worker/,
    ],
  };
  for (const [title, [pods, status, items]] of Object.entries(cases)) {
    it(title, () => {
      const [found] = judgeOwnPods(pods);
      assert.equal(found.status, status);
      assert.match(found.items.join(), items);
    });
  }

  it("says nothing of a pod that is leaving, or is not the chart's", () => {
    const leaving = ofChart('worker', { ...CRASHING, deletion: { dueAtMs: 0, graceMs: 0 } });
    const foreign = ofChart('worker', { ...CRASHING, labels: { 'app.kubernetes.io/component': 'worker' } });
    assert.deepEqual(judgeOwnPods([leaving, foreign]), []);
  });
});
