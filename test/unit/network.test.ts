import assert from 'node:assert/strict';
import { parsePod } from '../../src/clients/kubernetes/pods.js';
import { lacksCni } from '../../src/domain/judge/fitness.js';
import { controlNodeFor, judgeNetwork } from '../../src/domain/judge/network.js';
import { watch } from '../../src/domain/judge/watch.js';
import { aLiveNode, aPod, NOW } from '../support/facts.js';
import { ago, judgeFacts, WEB, webPod } from '../support/judge-facts.js';

const on = (nodeName) => (ageMinutes, fields) => {
  const createdAtMs = ago(ageMinutes);
  return aPod({ name: nodeName, nodeName, ready: false, createdAtMs, readySinceMs: createdAtMs, ...fields });
};
const [probe, control] = [on('new'), on('old')];
const EXITED = { restarts: { count: 1, lastAtMs: NOW } };
const READY = { ready: true };
const PENDING = { phase: 'Pending' };
const pulling = (isLasting) => ({ ...PENDING, waiting: { isPulling: true, isLasting } });

describe("a new node's network", () => {
  const CASES = {
    'is tried first on the new node': [{}, 'start probe'],
    'needs no control for a probe that passes': [{ probe: probe(0, READY) }, 'passed'],
    'needs no control for a probe that has only just begun': [{ probe: probe(0.1) }, 'pending'],
    'gets a control once the probe is slow': [{ probe: probe(1) }, 'start control'],
    'fails if only the control passes': [{ probe: probe(2, EXITED), control: control(1, READY) }, 'failed'],
    'waits if the control has only just recovered': [
      { probe: probe(2, EXITED), control: control(1, { ...READY, readySinceMs: NOW }) },
      'pending',
    ],
    'is not checked if both fail': [{ probe: probe(2, EXITED), control: control(1, EXITED) }, 'unchecked'],
    'waits for a control that has not failed yet': [
      { probe: probe(2, EXITED), control: control(1) },
      'pending',
    ],
    'waits for a slow pull': [{ probe: probe(5, PENDING), control: control(4, READY) }, 'pending'],
    'gives a container that a slow pull has delayed its own time': [
      { probe: probe(5, { runningSinceMs: NOW }), control: control(4, READY) },
      'pending',
    ],
    'does not compare a failed pull with an image that the old node has cached': [
      { probe: probe(2, pulling(true)), control: control(1, READY) },
      'start pull',
    ],
    'fails if only the old node may pull': [
      { probe: probe(2, pulling(true)), pull: control(1, READY) },
      'failed',
    ],
    'waits for a registry that throttles': [
      { probe: probe(2, pulling(false)), pull: control(1, READY) },
      'pending',
    ],
    'is not checked, at once, if neither can pull': [
      { probe: probe(0, pulling(false)), pull: control(0, pulling(false)) },
      'unchecked',
    ],
    "is not checked if the new node's kubelet turns the probe away": [
      { probe: probe(0, { phase: 'Failed' }) },
      'unchecked',
    ],
  };
  for (const [name, [pods, expected]] of Object.entries(CASES))
    it(name, () => {
      const { outcome, role } = judgeNetwork(judgeFacts(), (wanted) => pods[wanted]);
      assert.equal([outcome, role ?? []].flat().join(' '), expected);
    });

  it('is not blamed for an image that lacks a new architecture', () => {
    const facts = judgeFacts({ nodes: { new: { labels: { 'kubernetes.io/arch': 'arm64' } } } });
    const pods = { probe: probe(2, pulling(true)), pull: control(1, READY) };
    assert.equal(judgeNetwork(facts, (role) => pods[role]).outcome, 'unchecked');
  });

  it('has its control on another old node if the old node is full', () => {
    const facts = judgeFacts({ pods: [webPod('a', 'old')], nodes: { old: { allocatable: { pods: '1' } } } });
    assert.equal(controlNodeFor(facts, facts.cluster.nodeNamed('old')).name, 'other');
  });
});

describe('a cause that waiting will not mend', () => {
  const parsed = (waiting) =>
    parsePod({
      metadata: {
        name: 'a',
        namespace: 'ns',
        uid: 'a',
        resourceVersion: '1',
        creationTimestamp: '2027-01-01T00:00:00Z',
      },
      spec: {},
      status: { containerStatuses: [{ state: { waiting } }] },
    });
  function harmAfter(minutes, fields, warning = undefined) {
    const stuck = webPod('b', 'new', {
      createdAtMs: ago(minutes),
      ready: false,
      phase: 'Pending',
      ...fields,
    });
    const status = { services: [{ key: WEB, ready: 2, revisions: [''] }] };
    const facts = judgeFacts({ pods: [webPod('a', 'other'), stuck], status });
    if (warning) facts.warnings.set(stuck.uid, warning);
    return watch(facts).harm?.message;
  }
  const pull = (message) => {
    const { waiting, containerState } = parsed({ reason: 'ErrImagePull', message });
    return { waiting, containerState };
  };

  it('halts after two minutes for a registry that says no, and quotes it', () => {
    assert.equal(harmAfter(1.9, pull('status code: 403 Forbidden')), undefined);
    assert.match(
      harmAfter(2, pull('status code: 403 Forbidden')),
      /ErrImagePull: "status code: 403 Forbidden"/,
    );
  });

  it('is not a registry that throttles', () =>
    assert.equal(harmAfter(9, pull('429 Too Many Requests')), undefined));

  it('is a pod network that still fails, and not one that failed at first', () => {
    const warning = { reason: 'FailedCreatePodSandBox', message: '' };
    assert.ok(harmAfter(3, {}, { ...warning, isOvercome: false }));
    assert.equal(harmAfter(3, {}, { ...warning, isOvercome: true }), undefined);
  });

  it('is a CNI that has not started in four minutes, while the old node has one', () => {
    const lacks = (minutes, detail, old = aLiveNode()) =>
      lacksCni(judgeFacts(), aLiveNode({ ready: false, unhealthy: { detail, sinceMs: ago(minutes) } }), old);
    const detail = 'reason:NetworkPluginNotReady';
    assert.deepEqual(
      [lacks(4, detail), lacks(3, detail), lacks(9, 'PLEG'), lacks(4, detail, aLiveNode({ ready: false }))],
      [true, false, false, false],
    );
  });
});
