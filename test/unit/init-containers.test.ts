import assert from 'node:assert/strict';
import { parsePod } from '../../src/clients/kubernetes/pods.js';
import { watch } from '../../src/domain/judge/watch.js';
import { ago, judgeFacts, WEB, webPod } from '../support/judge-facts.js';

describe('an init container that fails on a new node', () => {
  const timeAgo = (minutes) => new Date(ago(minutes)).toISOString();

  function harmOf(restartCount, isReady) {
    const init = {
      restartCount,
      state: isReady ? { terminated: { exitCode: 0 } } : { waiting: { reason: 'CrashLoopBackOff' } },
      lastState: { terminated: { exitCode: 1, finishedAt: timeAgo(1) } },
    };
    const parsed = parsePod({
      metadata: {
        name: 'moved',
        uid: 'uid-moved',
        resourceVersion: '1',
        namespace: 'ns',
        creationTimestamp: timeAgo(5),
      },
      spec: { nodeName: 'new' },
      status: {
        phase: isReady ? 'Running' : 'Pending',
        startTime: timeAgo(5),
        conditions: [
          {
            type: 'Ready',
            status: isReady ? 'True' : 'False',
            lastTransitionTime: timeAgo(isReady ? 0.5 : 5),
          },
        ],
        initContainerStatuses: [init],
      },
    });
    const stayed = webPod('stayed', 'other');
    const pods = [stayed, { ...parsed, controller: stayed.controller }];
    const status = { services: [{ key: WEB, ready: 2, revisions: [''] }] };
    return watch(judgeFacts({ pods, status })).harm?.reason;
  }

  it('is no harm if its pod is Ready after three failures', () => assert.equal(harmOf(3, true), undefined));

  it('is harm if it goes on failing', () => assert.equal(harmOf(6, false), 'PodsCrashing'));
});
