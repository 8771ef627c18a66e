import assert from 'node:assert/strict';
import { baselineOf } from '../../src/domain/judge/baselines.js';
import { missingDaemons, whyUnfit } from '../../src/domain/judge/fitness.js';
import { planHealing } from '../../src/domain/judge/healing.js';
import { harmOfLack, watch } from '../../src/domain/judge/watch.js';
import { NOW } from '../support/facts.js';
import {
  ago,
  aReplacement,
  judgeFacts,
  known,
  moved,
  podsOn,
  PROVEN,
  restarted,
  stayed,
  WEB,
  webPod,
} from '../support/judge-facts.js';

describe('a new node', () => {
  const tainted = (key) => ({ taints: [{ key, effect: 'NoSchedule' }] });
  const condition = { reason: '', message: 'it is ill', sinceMs: NOW };
  for (const [what, nodes, isFit, tolerations = []] of [
    ['that is like the old one', {}, true],
    ['under disk pressure', { new: { pressure: condition } }, false],
    ['with a bad condition', { new: { unhealthy: condition } }, false],
    [
      'with a startup taint, though the pods tolerate it',
      { new: tainted('readiness.k8s.io/x') },
      false,
      [{ operator: 'Exists' }],
    ],
    ["with a taint that keeps the old one's pods off", { new: tainted('team') }, false],
    [
      'with a taint that they tolerate',
      { new: tainted('team') },
      true,
      [{ key: 'team', operator: 'Exists' }],
    ],
    ['with a taint that the old one has too', { new: tainted('team'), old: tainted('team') }, true],
  ])
    it(`is ${isFit ? 'fit' : 'unfit'} ${what}`, () => {
      const facts = judgeFacts({ nodes, pods: [webPod('a', 'old', { tolerations })] });
      const [fresh, old] = ['new', 'old'].map(facts.cluster.nodeNamed);
      assert.equal(whyUnfit(facts, fresh, old) === undefined, isFit);
    });

  const daemon = (nodeName, fields) =>
    webPod(`cni-${nodeName}`, nodeName, {
      isDaemon: true,
      controller: { kind: 'DaemonSet', name: 'cni' },
      ...fields,
    });
  const forGpus = { placement: { nodeSelector: [{ key: 'gpu', operator: 'Exists', values: [] }] } };
  for (const [what, pods, controller, count] of [
    ['is absent', [daemon('old')], {}, 1],
    ['is not Ready', [daemon('old'), daemon('new', { ready: false })], {}, 1],
    ['is Ready', [daemon('old'), daemon('new')], {}, 0],
    ['fails on the old node too', [daemon('old', { ready: false })], {}, 0],
    ['is not meant for it', [daemon('old')], forGpus, 0],
  ])
    it(`${count ? 'waits' : 'does not wait'} for a DaemonSet whose pod ${what}`, () => {
      const facts = judgeFacts({ pods, controllers: { 'ns/DaemonSet/cni': controller } });
      assert.equal(missingDaemons(facts, ...['new', 'old'].map(facts.cluster.nodeNamed)).length, count);
    });
});

describe('harm', () => {
  const down = (minutesAgo, fields) => moved(minutesAgo, { ready: false, ...fields });
  const broke = (...minutesAgo) => ({
    ...known(2),
    breaks: [{ id: 'uid-moved', timesMs: minutesAgo.map(ago) }],
  });
  const failed = (minutesAgo, nodeName = 'new') =>
    webPod(`failed-${minutesAgo}`, nodeName, {
      phase: 'Failed',
      ready: false,
      readySinceMs: ago(minutesAgo),
    });
  const ill = { unhealthy: { reason: 'KernelReady=False', message: '', sinceMs: ago(5) } };

  for (const [what, pods, more, expected] of [
    ['a slow start', [stayed(), down(9)], {}, undefined],
    ['a pod that never starts', [stayed(), down(11)], {}, 'WorkloadUnhealthy'],
    ['three failures at boot', [stayed(), down(1, restarted(3, 0))], {}, undefined],
    [
      'a pod that has waited for room, and has just been given a node',
      [stayed(), down(30, { readySinceMs: NOW, startedAtMs: undefined })],
      {},
      undefined,
    ],
    [
      'a pod whose node has only just become Ready',
      [stayed(), down(11)],
      { nodes: { new: { readyChangedAtMs: NOW } } },
      undefined,
    ],
    [
      'a blip, weeks after a crash loop',
      [stayed(), down(20_000, { ...restarted(6, 19_995), readySinceMs: NOW })],
      {},
      undefined,
    ],
    [
      'one stuck pod among many that are proven',
      [...podsOn('new', 20), down(11)],
      { status: known(21, PROVEN) },
      undefined,
    ],
    [
      'a pod that an operator recreated from a newer template',
      [stayed(), down(5, { ...restarted(6, 0), revision: 'next' })].map((pod) => ({
        ...pod,
        controller: { kind: 'StatefulSet', name: 'web' },
      })),
      {
        status: {
          ...known(2, { key: 'ns/StatefulSet/web' }),
          underWay: [aReplacement('old', { healthyAtMs: NOW, workloads: [{ key: 'ns/StatefulSet/web' }] })],
        },
      },
      'PodsCrashing',
    ],
    ['a crash loop', [stayed(), down(5, restarted(6, 0))], {}, 'PodsCrashing'],
    ['one exit in the soak', [stayed(), moved(5, restarted(1, 0))], {}, undefined],
    [
      'a second loss of readiness',
      [stayed(), down(9, { readySinceMs: NOW })],
      { status: broke(1) },
      undefined,
    ],
    [
      'a third loss of readiness',
      [stayed(), down(9, { readySinceMs: NOW })],
      { status: broke(2, 1) },
      'WorkloadUnhealthy',
    ],
    [
      'a third loss after a long calm',
      [stayed(), moved(50, { readySinceMs: ago(11) })],
      { status: broke(30, 20, 12) },
      undefined,
    ],
    ['an outage on both versions', [stayed({ ready: false }), down(11)], {}, undefined],
    ['a pod that is slower to recover from one', [stayed({ readySinceMs: ago(2) }), down(20)], {}, undefined],
    [
      'a replica that was failing before',
      [stayed(), down(11)],
      { status: known(1, { failing: 1 }) },
      undefined,
    ],
    [
      'a second replica failing beside it',
      [stayed({ ready: false }), down(11)],
      { status: known(1, { failing: 1 }) },
      'WorkloadUnhealthy',
    ],
    ['a broken deploy', [stayed(), webPod('b', 'old'), down(11, { revision: 'next' })], {}, undefined],
    ['a service that has never run on an old node', [down(11)], { status: {} }, undefined],
    [
      'a fault that shows after the proof',
      [stayed(), down(11)],
      { status: known(2, PROVEN) },
      'WorkloadUnhealthy',
    ],
    ['three evictions by the kubelet', [stayed(), failed(1), failed(2), failed(3)], {}, 'WorkloadUnhealthy'],
    [
      'as many on both versions',
      [stayed(), failed(1), failed(2), failed(3), failed(4, 'old')],
      {},
      undefined,
    ],
    ['one bad node of two', [], { nodes: { new: ill } }, undefined],
    ['a bad condition on most new nodes', [], { nodes: { new: ill, 'new-2': ill } }, 'NodeNotReady'],
    ['the same on the old ones', [], { nodes: { new: ill, 'new-2': ill, old: ill, other: ill } }, undefined],
  ])
    it(`is ${expected ? '' : 'not '}seen in ${what}`, () =>
      assert.equal(watch(judgeFacts({ pods, status: known(2), ...more })).harm?.reason, expected));

  it('is seen in a pod that begins to flap while the record is full of others that always have', () => {
    const noise = Array.from({ length: 60 }, (_, index) =>
      webPod(`noisy-${index}`, 'new', {
        readySinceMs: ago(1),
        controller: { kind: 'Deployment', name: `noisy-${index}` },
      }),
    );
    let status = { ...known(2), breaks: noise.map(({ uid }) => ({ id: uid, timesMs: [3, 2, 1].map(ago) })) };
    const harms = [3, 2, 1].map((minutesAgo) => {
      const pods = [...noise, stayed(), down(9, { readySinceMs: ago(minutesAgo) })];
      const { findings, harm } = watch(judgeFacts({ pods, status }));
      status = { ...status, ...findings };
      return harm?.reason;
    });
    assert.deepEqual(harms, [undefined, undefined, 'WorkloadUnhealthy']);
  });

  it('is not excused by one restart on the old node', () => {
    const before = baselineOf(
      judgeFacts({ pods: [webPod('a', 'old', { ...restarted(1, 5), readySinceMs: ago(5) })] }),
      WEB,
    );
    const facts = judgeFacts({ pods: [down(5, restarted(6, 0))], status: { services: [before] } });
    assert.equal(watch(facts).harm?.reason, 'PodsCrashing');
  });

  for (const [what, pods, replicas, expected] of [
    ['is never created', [stayed()], 2, 'WorkloadUnhealthy'],
    ['is never created by an operator', [stayed()], undefined, 'WorkloadUnhealthy'],
    ['is no longer wanted', [stayed()], 1, undefined],
    ['is still exiting', [stayed(), webPod('b', 'old', { deletion: {} })], 2, undefined],
  ])
    it(`is ${expected ? '' : 'not '}seen if an evicted pod ${what}`, () => {
      const own = aReplacement('old', {
        drainBeganAtMs: ago(12),
        lackingSinceMs: ago(11),
        workloads: [{ key: WEB, ready: 2 }],
      });
      const facts = judgeFacts({ pods, controllers: { [WEB]: { replicas } }, status: { underWay: [own] } });
      assert.equal(harmOfLack(facts, own)?.reason, expected);
    });
});

describe('healing', () => {
  function evicted(pods, workloads, status = known(pods.length)) {
    const healing = { workloads, sinceMs: NOW };
    return planHealing(judgeFacts({ pods, status: { ...status, healing } }))
      .evictions.map(({ name }) => name)
      .join();
  }

  it('moves failing pods back at once, from any new node, and available ones one at a time', () => {
    const [failing, working] = [false, true].map((ready) => [
      ...podsOn('new', 1, { ready }),
      ...podsOn('new-2', 1, { ready }),
    ]);
    assert.deepEqual([evicted(failing, [WEB]), evicted(working, [WEB])], ['new-0,new-2-0', 'new-0']);
  });

  it('moves a service that is still on trial, and leaves one that is proven', () =>
    assert.deepEqual([evicted([moved(1)], []), evicted([moved(1)], [], known(1, PROVEN))], ['moved', '']));
});
