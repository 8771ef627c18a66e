import assert from 'node:assert/strict';
import { assess } from '../../src/domain/termination/assessment/assess.js';
import { changesEndpoint, withChange } from '../../src/domain/termination/kube-proxy.js';
import { aCordonedNode, aPdb, aPod, factsOf, NOW, seconds } from '../support/facts.js';

const server = (name, fields = {}) =>
  aPod({ name, nodeName: 'node', controller: { kind: 'Deployment', name }, ...fields });
const hooked = server('hooked', { hasPreStop: true });
const changed = (firstAgoMs, lastAgoMs) => ({ firstAtMs: NOW - firstAgoMs, lastAtMs: NOW - lastAgoMs });

function assessed(pods, { changes, isAlone = false, nowMs = NOW, ...fields } = {}) {
  return assess(
    factsOf({
      pods,
      endpoints: { isBehindService: ({ name }) => name !== 'worker', changes },
      replicasOf: (pod) => ({
        pods: isAlone ? [pod] : [pod, aPod({ name: 'other', nodeName: 'new' })],
        nodeNamed: (name) => ({ name, ready: true, finalizers: [], taints: [] }),
        isBeingEvicted: () => false,
      }),
      ...fields,
    }),
    nowMs,
  );
}

describe('a pod behind a Service that has no preStop hook', () => {
  const [a, b] = [server('a'), server('b')];
  const changes = changed(500, 500);
  const podAnswers = new Map([['evict uid-hooked', { outcome: 'accepted' }]]);
  const endingIn = (count) => aCordonedNode({ deadline: { atMs: NOW + seconds(count) } });
  const reclaimed = aCordonedNode({ notices: { reclaimAtMs: NOW + seconds(120) } });

  const refused = aCordonedNode({ blocked: { blockers: [{ kind: 'EvictionRefused' }] } });

  const CASES = {
    'goes at once if no endpoint has changed': [[a], {}, 'a'],
    'waits until the endpoints have rested for 2 s': [[a], { changes }, '', true],
    'goes once they have': [[a], { changes: changed(60_000, 2000) }, 'a'],
    'waits for at most 10 s of changes': [[a], { changes: changed(9800, 0) }, '', true],
    'does not wait in a cluster that never rests': [[a, b], { changes: changed(10_000, 0) }, 'a,b'],
    'takes turns with another like it': [[a, b], {}, 'a', true],
    'goes together with five others': [[...'abcdef'].map((name) => server(name)), {}, 'a,b,c,d,e,f'],
    'lets a pod with a hook go first': [[a, hooked], {}, 'hooked', true],
    'waits for an eviction that the watch has yet to show': [[a, hooked], { podAnswers }, '', true],
    'goes beside a pod that has no Service': [[a, server('worker')], {}, 'a,worker'],
    'holds back no other pod': [[a, hooked, server('worker')], { changes }, 'hooked,worker', true],
    'does not wait if it is not Ready': [[server('a', { ready: false })], { changes }, 'a'],
    'does not wait if it is the only replica': [[a], { changes, isAlone: true }, 'a'],
    'waits if its deadline is far off': [[a], { changes, node: endingIn(3600) }, '', true],
    'does not wait if its deadline is near': [[a], { changes, node: endingIn(80) }, 'a'],
    'does not wait on a spot instance that is being reclaimed': [[a], { changes, node: reclaimed }, 'a'],
    'is put to a PDB that would refuse it, so that the blocker stays': [
      [a],
      { changes, pdbs: [aPdb()] },
      'a',
    ],
    'is put again to a webhook that has refused it': [[a], { changes, node: refused }, 'a'],
  };
  for (const [title, [pods, options, evicted, looksAgain = false]] of Object.entries(CASES))
    it(title, () => {
      const { action, unsettled } = assessed(pods, options);
      assert.deepEqual(
        [action?.evictions.map(({ pod }) => pod.name).join() ?? '', unsettled],
        [evicted, looksAgain],
      );
    });

  it('leaves the digest as it is, or the operator would signal a blocked drain for ever', () => {
    const digests = [{}, { nowMs: NOW + 1 }, { changes }, { endpoints: undefined }].map(
      (options) => assessed([a, b], options).digest,
    );
    assert.equal(new Set(digests).size, 1);
  });
});

describe('the changes of endpoints', () => {
  it('are one run until they rest for 2 s', () => {
    assert.deepEqual(withChange(changed(5000, 1999), NOW), changed(5000, 0));
    assert.deepEqual(withChange(changed(5000, 2000), NOW), changed(0, 0));
  });

  it('are those of readiness, phase and deletion', () => {
    const afters = [{ ready: false }, { phase: 'Failed' }, { deletion: {} }, { labels: {} }].map(aPod);
    assert.deepEqual(
      [...afters, undefined].map((after) => changesEndpoint(aPod(), after)),
      [true, true, true, false, true],
    );
  });
});
