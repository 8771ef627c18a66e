import assert from 'node:assert/strict';
import { unrecordedServices } from '../../src/domain/judge/late-pods.js';
import { NOW } from '../support/facts.js';
import { ago, aReplacement, judgeFacts, WEB, webPod } from '../support/judge-facts.js';

describe('a service that a drain has not recorded', () => {
  const deletion = { atMs: NOW, graceSeconds: 30 };
  const foundFor = (pod, workloads = []) =>
    unrecordedServices(
      judgeFacts({ pods: [webPod('web-1', 'old', pod)] }),
      aReplacement('old', { drainBeganAtMs: ago(2), workloads }),
      [],
    );

  it('is found by a pod that landed late, and was evicted before the rollout saw it', () =>
    assert.deepEqual(foundFor({ createdAtMs: ago(1), deletion }), [WEB]));

  it('is not one whose pod was leaving anyway, nor one that is recorded', () => {
    assert.deepEqual(foundFor({ deletion }), []);
    assert.deepEqual(foundFor({ createdAtMs: ago(1), deletion }, [{ key: WEB }]), []);
  });
});
