// The pods of operators, from their manifests to the pre-flight's verdict.
import assert from 'node:assert/strict';
import { PODS_WITH_SCHEDULING } from '../../src/clients/kubernetes/scheduling.js';
import { preflight } from '../../src/domain/preflight/preflight.js';
import { NOW } from '../support/facts.js';
import { aHost, preflightFactsOf } from '../support/large-cluster.js';

describe('a pod that is pinned to its host', () => {
  const ENDS_WITH_NODE = 'mortise.sh/ends-with-node';

  function blockersOf(metadata) {
    const nodes = [aHost('old'), aHost('spare')];
    const pod = PODS_WITH_SCHEDULING.parse({
      metadata: {
        name: 'pinned',
        uid: 'uid-pinned',
        resourceVersion: '1',
        namespace: 'ns',
        creationTimestamp: '2030-01-01T00:00:00Z',
        ownerReferences: [
          { apiVersion: 'apps/v1', kind: 'ReplicaSet', name: 'pinned', uid: 'uid-owner', controller: true },
        ],
        ...metadata,
      },
      spec: { nodeName: 'old', nodeSelector: { 'kubernetes.io/hostname': 'old' }, containers: [{}] },
      status: { phase: 'Running', conditions: [{ type: 'Ready', status: 'True' }] },
    });
    const options = { isReplaced: () => true, nowMs: NOW };
    const { findings } = preflight(preflightFactsOf(nodes, [pod]), nodes.slice(0, 1), options);
    return findings.filter(({ verdict }) => verdict === 'blocks').map(({ kind }) => kind);
  }

  for (const [what, metadata, isBlocking] of [
    ['belongs to no known operator', {}, true],
    ['has the annotation ends-with-node', { annotations: { [ENDS_WITH_NODE]: 'true' } }, false],
    ['has ends-with-node as a label', { labels: { [ENDS_WITH_NODE]: 'true' } }, false],
    ['has ends-with-node set to false', { annotations: { [ENDS_WITH_NODE]: 'false' } }, true],
    ["is Rook's crash collector", { labels: { app: 'rook-ceph-crashcollector' } }, false],
    ["is Rook's exporter", { labels: { app: 'rook-ceph-exporter' } }, false],
    ['is a Rook monitor', { labels: { app: 'rook-ceph-mon' } }, true],
    ['is a Rook OSD', { labels: { app: 'rook-ceph-osd' } }, true],
  ])
    it(`${isBlocking ? 'blocks' : 'does not block'} if it ${what}`, () =>
      assert.deepEqual(blockersOf(metadata), isBlocking ? ['NowhereToGo'] : []));
});
