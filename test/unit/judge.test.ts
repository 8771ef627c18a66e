import assert from 'node:assert/strict';
import { baselineOf } from '../../src/domain/judge/baselines.js';
import { wantsOldNodesTainted } from '../../src/domain/judge/borrowing.js';
import { evictionsFrom, whyNoDrain } from '../../src/domain/judge/drains.js';
import { missingDaemons, whyUnfit } from '../../src/domain/judge/fitness.js';
import { planHealing } from '../../src/domain/judge/healing.js';
import { unrecoveredWorkloads } from '../../src/domain/judge/retirements.js';
import { planSoaks } from '../../src/domain/judge/soaks.js';
import { trialsOf } from '../../src/domain/judge/trials.js';
import { harmOfLack, watch } from '../../src/domain/judge/watch.js';
import { describeShortage } from '../../src/domain/judge/workload.js';
import { emptyStatus } from '../../src/domain/replacement/record.js';
import { decidePod } from '../../src/domain/termination/pods.js';
import { aLiveNode, aPdb, deadlineAt, NOW, seconds } from '../support/facts.js';
import { ago, aReplacement, judgeFacts, minutes, VERSION, WEB, webPod } from '../support/judge-facts.js';

const known = (ready, fields = {}) => ({ services: [{ key: WEB, ready, revisions: [''], ...fields }] });
const PROVEN = { provenOn: [VERSION] };
const stayed = (fields) => webPod('stayed', 'other', fields);
const moved = (minutesAgo, fields) => webPod('moved', 'new', { createdAtMs: ago(minutesAgo), ...fields });
const restarted = (count, minutesAgo) => ({ restarts: { count, lastAtMs: ago(minutesAgo) } });
const podsOn = (nodeName, count, fields) =>
  Array.from({ length: count }, (_, index) => webPod(`${nodeName}-${index}`, nodeName, fields));
const ENDS_WITH_ROUNDING = (minutesLeft) => NOW + minutes(minutesLeft) + seconds(1);

describe('the trial of a service', () => {
  function outcomeOf(pods, { status = known(2), ...more } = {}) {
    const { open, passed } = trialsOf(judgeFacts({ pods, status, ...more }), WEB);
    return passed.length > 0 ? 'passed' : open.length > 0 ? (open[0].endsAtMs ?? 'not begun') : 'none';
  }

  for (const [what, pods, more, expected] of [
    ['passes once a pod has been available for the whole soak', [stayed(), moved(11)], {}, 'passed'],
    ['runs until then', [stayed(), moved(4)], {}, ENDS_WITH_ROUNDING(6)],
    [
      'starts again after a loss of readiness',
      [stayed(), moved(11, { readySinceMs: ago(1) })],
      {},
      ENDS_WITH_ROUNDING(9),
    ],
    ['starts again after a restart', [stayed(), moved(11, restarted(1, 2))], {}, ENDS_WITH_ROUNDING(8)],
    [
      'waits for minReadySeconds',
      [stayed(), moved(1)],
      { controllers: { [WEB]: { minReadyMs: minutes(2) } } },
      'not begun',
    ],
    [
      'is not begun by a pod that lands on another old node',
      [stayed(), moved(11, { nodeName: 'old' })],
      {},
      'none',
    ],
    ['is not held twice', [stayed(), moved(1)], { status: known(2, PROVEN) }, 'none'],
    [
      'is held again on another version',
      [stayed(), moved(1)],
      { status: known(2, { provenOn: ['asg/arm'] }) },
      ENDS_WITH_ROUNDING(9),
    ],
    [
      'leaves out a replica that was failing before',
      [stayed(), moved(11, { ready: false })],
      { status: known(1, { failing: 1 }) },
      'none',
    ],
    [
      'passes after three soaks if the service keeps restarting on the old version too',
      [stayed(restarted(40, 2)), moved(31, restarted(6, 2))],
      { status: { ...known(2), breaks: [{ id: 'uid-stayed', timesMs: [12, 7, 2].map(ago) }] } },
      'passed',
    ],
  ])
    it(what, () => assert.equal(outcomeOf(pods, more), expected));
});

describe('the choice of canaries', () => {
  const candidate = (name, services, { labels = {}, ...fields } = {}) => ({
    node: aLiveNode({ name }),
    pods: [...services].map((app) =>
      webPod(app, name, { labels, controller: { kind: 'Deployment', name: app } }),
    ),
    version: VERSION,
    wouldBlock: false,
    ...fields,
  });
  function plan(candidates, status = {}, surge = 4) {
    const { starts, soaks } = planSoaks(candidates, { ...emptyStatus(), ...status }, [], surge);
    return [starts.map(({ candidate }) => candidate.node.name).join(), soaks.left, soaks.rounds];
  }

  it('covers the services greedily, and overlaps the soaks that share none', () => {
    const nodes = [candidate('1', 'ab'), candidate('2', 'abc'), candidate('3', 'cd'), candidate('4', 'ef')];
    assert.deepEqual(plan(nodes), ['2,4', 3, 2]);
    assert.equal(plan(nodes, {}, 1)[2], 3);
  });

  it('soaks each version, even on empty nodes', () =>
    assert.deepEqual(
      plan([candidate('1', ''), candidate('2', ''), candidate('3', '', { version: 'asg/arm' })]),
      ['1,3', 2, 1],
    ));

  it('leaves a node that would block for later, and the one that runs Mortise for last', () => {
    const services = ['nodes', 'ns/Deployment/a'].map((key) => ({ key, ...PROVEN }));
    const mortise = candidate('1', 'a', { labels: { 'app.kubernetes.io/name': 'mortise' } });
    const nodes = [mortise, candidate('2', 'a', { wouldBlock: true }), candidate('3', 'a')];
    assert.deepEqual(
      [plan(nodes)[0], plan(nodes, { services })[0], plan([mortise], { services })[0]],
      ['3', '3,2', '1'],
    );
  });
});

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

describe('a drain', () => {
  const own = aReplacement('old');
  const draining = aReplacement('other', { drainBeganAtMs: NOW, workloads: [{ key: WEB, ready: 2 }] });
  const dead = { old: { ready: false, readyChangedAtMs: ago(5) } };
  const two = [webPod('a', 'old'), stayed()];

  for (const [what, pods, more, expected] of [
    ['starts while its services are whole', two, {}, undefined],
    ['waits while one is short', [webPod('a', 'old'), stayed({ ready: false })], {}, 'WorkloadUnhealthy'],
    [
      'starts if that one now wants fewer',
      [webPod('a', 'old')],
      { controllers: { [WEB]: { replicas: 1 } } },
      undefined,
    ],
    [
      'starts if the failing pod is on its own sick node',
      [webPod('a', 'old', { ready: false }), stayed()],
      { nodes: { old: { pressure: {} } } },
      undefined,
    ],
    [
      'waits out an outage, which its pod shows to be on both versions',
      [webPod('a', 'old', { ready: false }), moved(20, { ready: false })],
      { status: known(2, PROVEN) },
      'WorkloadUnhealthy',
    ],
    [
      'watches a last old pod that has just restarted',
      [webPod('a', 'old', restarted(1, 5))],
      { status: known(1) },
      'WorkloadUnhealthy',
    ],
    ['waits while one is on trial', [webPod('a', 'old'), moved(1)], {}, 'OnTrial'],
    ['waits for its turn', two, { status: { underWay: [draining] } }, 'WaitingForTurn'],
    ['needs no turn if its node is dead', two, { status: { underWay: [draining] }, nodes: dead }, undefined],
    [
      'waits if a parallel one has the other half',
      two,
      { status: { ...known(2, PROVEN), underWay: [draining] }, settings: { parallel: 2 } },
      'WaitingForTurn',
    ],
    [
      'runs beside one that leaves it half',
      [...two, ...podsOn('new', 2)],
      { status: { ...known(4, PROVEN), underWay: [draining] }, settings: { parallel: 2 } },
      undefined,
    ],
  ])
    it(what, () => {
      const facts = judgeFacts({ pods, status: known(2), ...more });
      assert.equal(whyNoDrain(facts, own, facts.cluster.nodeNamed('old'))[0]?.kind, expected);
    });

  const oneSpare = [aPdb({ expectedPods: 6, desiredHealthy: 5 })];
  for (const [what, pods, status, pdbs, expected] of [
    ['the only replica', podsOn('old', 1), known(1), [], 1],
    ['one of three', podsOn('old', 3), known(3), [], 1],
    ['three of six', podsOn('old', 6), known(6), [], 3],
    ['no more while half are on trial', [...podsOn('old', 1), moved(1)], known(2), [], 0],
    ['the rest once they are proven', [...podsOn('old', 1), moved(11)], known(2), [], 1],
    ['no more untried pods than their PDB would let go back', podsOn('old', 6), known(6), oneSpare, 1],
    [
      'every pod that the drain leaves running anyway',
      podsOn('old', 2, { tolerations: [{ key: 'karpenter.sh/disrupted', operator: 'Exists' }] }),
      known(2),
      [],
      2,
    ],
    ['every batch pod', podsOn('old', 4, { isBatch: true }), {}, [], 4],
  ])
    it(`may evict ${what}`, () => {
      const facts = judgeFacts({ pods, status, pdbs });
      assert.equal(evictionsFrom(facts, own, facts.cluster.nodeNamed('old')).allowed.length, expected);
    });
});

describe('a pod that its rollout has not let go', () => {
  const verdictOn = (fields, mark = {}) => {
    const rollout = { role: 'old', isDraining: true, evictable: [], ...mark };
    const node = aLiveNode({ rollout, ...fields });
    return decidePod(webPod('a', 'node'), { nowMs: NOW, node, deadlineMs: node.deadline?.atMs }).action;
  };
  const [soon, later] = [NOW, NOW + minutes(10)].map(deadlineAt);

  it("waits until a user's deadline makes it due, or the Node is deleted", () =>
    assert.deepEqual(
      [{}, later, soon, { deletedAtMs: NOW }].map((fields) => verdictOn(fields)),
      ['wait', 'wait', 'delete', 'evict'],
    ));

  it("outwaits the rollout's own deadline, and waits once the window has closed", () =>
    assert.deepEqual(
      [
        verdictOn(soon, { deadline: soon.deadline.text }),
        verdictOn({}, { evictable: undefined, evictsUntilMs: NOW }),
      ],
      ['wait', 'wait'],
    ));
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

describe('the taint on the old nodes', () => {
  const allProven = { soaks: { left: 0 }, canaryPassed: {} };
  for (const [what, status, settings, expected] of [
    ['while a drain moves pods', { underWay: [{ isMoving: true }] }, {}, true],
    [
      'in a soak',
      { underWay: [{ blockers: [] }], soaks: { left: 0 }, trials: [{ key: WEB }], ...known(2) },
      {},
      false,
    ],
    ['once everything is proven', allProven, {}, true],
    ['while the last canary boots', { ...allProven, underWay: [{ isCanary: true }] }, {}, false],
    ['in a pause', allProven, { isPaused: true }, false],
    ['after a halt', { underWay: [{ isMoving: true }], halt: {} }, {}, false],
  ])
    it(`is ${expected ? 'on' : 'off'} ${what}`, () =>
      assert.equal(
        wantsOldNodesTainted({ name: 'patch', settings, status: { ...emptyStatus(), ...status } }, NOW),
        expected,
      ));
});

describe('a retirement', () => {
  const last = { node: { name: 'last' }, startedAtMs: ago(60), workloads: { [WEB]: 2 } };
  const waits = (pods) => unrecoveredWorkloads(last, judgeFacts({ pods }).cluster, aLiveNode()).length > 0;

  it('waits for a pod that is Ready only between its crashes, and for one that never came', () =>
    assert.deepEqual([[stayed(), moved(9)], [stayed(), moved(9, restarted(5, 0.5))], [stayed()]].map(waits), [
      false,
      true,
      true,
    ]));
});

describe('the evidence that a service is short', () => {
  for (const nodeName of ['other', 'deleted'])
    it(`blames the node ${nodeName}, and not its pod that still says that it is Ready`, () => {
      const facts = judgeFacts({ pods: [webPod('last', nodeName)], nodes: { other: { ready: false } } });
      assert.match(
        describeShortage(facts.service(WEB), 1, 'before'),
        RegExp(`Pod ns/last is on ${nodeName}, which is down or has gone\\.$`),
      );
    });
});

describe("a rollout's drain", () => {
  it('keeps the last Ready replica of a service that was short from the start', () => {
    const pending = webPod('pending', undefined, { ready: false, unschedulable: 'Insufficient cpu' });
    const facts = judgeFacts({
      pods: [webPod('last', 'old'), pending],
      controllers: { [WEB]: { replicas: 2 } },
      status: known(1, PROVEN),
    });
    const { allowed, findings } = evictionsFrom(facts, aReplacement('old'), facts.cluster.nodeNamed('old'));
    assert.deepEqual([allowed, findings.map(({ kind }) => kind)], [[], ['LastReplica']]);
  });
});
