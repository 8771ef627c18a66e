import assert from 'node:assert/strict';
import { protectionOf } from '../../src/domain/node-pool/members.js';
import { decideSurge } from '../../src/domain/termination/surge.js';
import { aCordonedNode, aPdb, aSurgingPod, NOW, seconds, surgeFacts } from '../support/facts.js';

describe('the surge of a pod', () => {
  const old = aSurgingPod();
  const young = aSurgingPod({ createdAtMs: NOW - seconds(299) });
  const surged = aSurgingPod({ surge: { atMs: NOW - seconds(10) } });
  const successor = (fields) =>
    aSurgingPod({ name: 'new', nodeName: 'other', createdAtMs: NOW - seconds(10), ...fields });
  const reclaimedIn = (s) => ({ node: aCordonedNode({ notices: { reclaimAtMs: NOW + seconds(s) } }) });
  const recreate = { deployment: { forbidsSurge: 'Recreate' } };
  const byHash = [
    { name: 'svc', namespace: 'ns', selector: [{ key: 'pod-template-hash', operator: 'NotIn', values: [] }] },
  ];

  const cases = {
    'opted in': [[old], {}, 'start'],
    'new, and counted by its Deployment': [[young], { deployment: { countedPods: 1 } }, 'start'],
    'new, and not seen by its ReplicaSet yet': [[young], { deployment: { countedPods: 0 } }, 'wait'],
    'new, while only an older sibling is counted': [
      [young, aSurgingPod({ name: 'older', nodeName: 'other' })],
      { deployment: { replicas: 2, countedPods: 1 } },
      'wait',
    ],
    'new, while only a newer sibling is not counted': [
      [young, successor()],
      { deployment: { replicas: 2, countedPods: 1 } },
      'start',
    ],
    'not counted, but too old for its ReplicaSet to expect it': [
      [aSurgingPod({ createdAtMs: NOW - seconds(300) })],
      { deployment: { countedPods: 0 } },
      'start',
    ],
    'not counted, when the surge timeout has passed since the cordon': [
      [young],
      { deployment: { countedPods: 0 }, policy: { surgeTimeoutMs: seconds(50) } },
      'start',
    ],
    'not counted, on a spot instance': [
      [young],
      { deployment: { countedPods: 0 }, ...reclaimedIn(100) },
      'start',
    ],
    'not Ready, with no traffic to lose': [[aSurgingPod({ ready: false })], {}, 'evict'],
    'replaced elsewhere': [[surged, successor()], {}, 'evict'],
    'replaced on this very node': [[surged, successor({ nodeName: 'node' })], {}, 'wait'],
    'itself such a replacement': [[successor({ nodeName: 'node' }), surged], {}, 'evict'],
    'replaced by one that is leaving too': [[surged, successor({ surge: { atMs: NOW } })], {}, 'wait'],
    'one of two, whose sibling is no replacement': [
      [surged, successor()],
      { deployment: { replicas: 2 } },
      'wait',
    ],
    'scaled to zero meanwhile': [[surged], { deployment: { replicas: 0 } }, 'abandon'],
    'opted out, with no other pod': [[surged], { deployment: { wantsSurge: false } }, 'abandon'],
    'given back already': [[aSurgingPod({ surgeFailed: true })], {}, 'evict'],
    'replaced for less than minReadySeconds': [
      [surged, successor({ readySinceMs: NOW - 1 })],
      { deployment: { minReadyMs: 2 } },
      'wait',
    ],
    'selected by its template hash': [[old], { services: byHash }, 'wait'],
    'on a spot instance with time left': [[surged], reclaimedIn(31), 'wait'],
    'on a spot instance with only its grace left': [
      [surged, successor({ ready: false })],
      reclaimedIn(30),
      'evict',
    ],
    'unsafe, on a spot instance': [[old], { ...recreate, ...reclaimedIn(100) }, 'evict'],
  };
  for (const [name, [pods, fields, step]] of Object.entries(cases))
    it(`is to ${step} when ${name}`, () =>
      assert.equal(decideSurge(pods[0], surgeFacts(pods, fields), NOW).step, step));

  it('names a refusal by Kubernetes', () => {
    assert.match(
      decideSurge(old, surgeFacts([old]), NOW, 'forbidden').finding.message,
      /refused it: "forbidden"/,
    );
  });

  it("lets a pool replace a node despite the pod's PDB, unless it is unsafe", () => {
    const pdbs = [aPdb({ currentHealthy: 1, desiredHealthy: 1, expectedPods: 1 })];
    const protects = (fields) =>
      Boolean(protectionOf({ facts: surgeFacts([old], { pdbs, ...fields }) }, NOW));
    assert.deepEqual([protects({}), protects(recreate)], [false, true]);
  });
});
