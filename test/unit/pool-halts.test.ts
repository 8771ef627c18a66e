import assert from 'node:assert/strict';
import { haltAnnotations } from '../../src/domain/node-pool/halt.js';
import { groupMembers } from '../../src/domain/node-pool/members.js';
import { updatedRecords } from '../../src/domain/node-pool/records.js';
import { judgeReplacement } from '../../src/domain/node-pool/replacing.js';
import { registrationHealth, withOutcome } from '../../src/domain/node-pool/status.js';
import { NOW } from '../support/facts.js';
import { aMember, aRecord, HOUR, planFor, poolFacts, TIMEOUTS } from '../support/pool-facts.js';

describe('a halted pool', () => {
  const provenImages = { className: 'a', family: 'AL2023', amis: [{ id: 'ami-old' }] };
  const members = [aMember('good', { imageID: 'ami-old', drifted: true }), aMember('bad')];
  function halted(reason, pool = {}, more = {}) {
    const annotations = haltAnnotations(
      poolFacts(members, { replicas: 2 }),
      {
        reason,
        message: 'No.',
        claim: 'c',
      },
      NOW,
    );
    return { provenImages, halt: { ...JSON.parse(annotations['mortise.sh/halted']), ...more }, ...pool };
  }
  const replaced = (pool) =>
    planFor(members, { replicas: 2 }, pool).starts.map(({ name, cause }) => `${name} ${cause.reason}`);

  it("replaces the nodes on the new image, and no other, only if the failure may be that image's", () =>
    assert.deepEqual(
      ['PodsCrashing', 'InsufficientCapacityError'].map((reason) => replaced(halted(reason))),
      [['bad RolledBack'], []],
    ));

  it('does not go back to the images of another family, nor again once that has failed', () => {
    assert.deepEqual(
      replaced(halted('PodsCrashing', { provenImages: { ...provenImages, family: 'Bottlerocket' } })),
      [],
    );
    assert.deepEqual(replaced(halted('PodsCrashing', {}, { rollbackFailure: 'No.' })), []);
  });

  it('scales down by the nodes on the bad image first', () =>
    assert.equal(
      planFor(members, { replicas: 1 }, halted('PodsCrashing')).scaling.removals[0].member.claim.name,
      'bad',
    ));

  const recordsOf = (members, pool) => {
    const facts = poolFacts(members, { replicas: members.length }, pool);
    return updatedRecords(facts, groupMembers(facts), TIMEOUTS, NOW);
  };

  it('with no image to go back to, scales down by the nodes that did the harm, and stays halted without the old ones', () => {
    const pool = halted('PodsCrashing', { provenImages: undefined });
    assert.equal(planFor(members, { replicas: 1 }, pool).scaling.removals[0].member.claim.name, 'bad');
    assert.equal(recordsOf([aMember('bad')], pool)['mortise.sh/halted'], undefined);
  });

  it('by a failed launch is no longer halted once nothing is left to replace', () =>
    assert.equal(
      recordsOf([aMember('new')], halted('InsufficientCapacityError'))['mortise.sh/halted'],
      null,
    ));

  it('by its last node keeps the proven images', () => {
    const halt = { reason: 'PodsCrashing', message: '', node: 'old', atMs: 0, revision: 'r' };
    const records = recordsOf([aMember('bad')], { provenImages, record: aRecord({ halt }) });
    assert.deepEqual(JSON.parse(records['mortise.sh/halted']).images, ['ami-new']);
    assert.deepEqual(JSON.parse(records['mortise.sh/proven-images']), provenImages);
  });

  it('calls off a drain that has begun if its new node is on a suspected image', () => {
    const [old, { claim: fresh }] = members;
    const verdictAfter = (reason) =>
      judgeReplacement(
        { drainBeganAtMs: NOW, revision: 'r' },
        { ...poolFacts(members, { replicas: 2 }, halted(reason)), old, fresh, timeoutMs: HOUR },
        NOW,
      ).action;
    assert.deepEqual(['RegistrationFailed', 'InsufficientCapacityError'].map(verdictAfter), [
      'call-off',
      'go-on',
    ]);
  });

  it('tries going back again after a shortage, but not after harm', () => {
    const failureAnHourAfter = (reason) => {
      const facts = poolFacts(members, { replicas: 2 }, halted('PodsCrashing'));
      const failed = haltAnnotations(facts, { reason, message: 'No.', claim: 'c' }, NOW, {
        isRollback: true,
      })['mortise.sh/halted'];
      const later = { ...facts, pool: { ...facts.pool, halt: JSON.parse(failed) } };
      const records = updatedRecords(later, groupMembers(later), TIMEOUTS, NOW + HOUR);
      return JSON.parse(records['mortise.sh/halted'] ?? failed).rollbackFailure;
    };
    assert.deepEqual(['InsufficientCapacityError', 'PodsCrashing'].map(failureAnHourAfter), [
      undefined,
      'No.',
    ]);
  });

  it('stays halted at zero replicas, and under the revision that format 1 wrote', () => {
    const haltOf = (pool) => {
      const facts = poolFacts([], { replicas: 0 }, pool);
      return updatedRecords(facts, groupMembers(facts), TIMEOUTS, NOW)['mortise.sh/halted'];
    };
    assert.equal(haltOf(halted('PodsCrashing')), undefined);
    assert.equal(
      JSON.parse(haltOf({ halt: { reason: 'RegistrationFailed', message: '', claim: 'c', revision: 'e' } }))
        .revision,
      'r',
    );
  });
});

describe("a pool's health", () => {
  it('turns False on two failures, is not restored by one success, and starts afresh with a new revision', () => {
    const pool = {};
    const record = (claimUid, failed, revision = 'r') => {
      const failure = failed ? { reason: 'RegistrationFailed', message: '' } : undefined;
      pool.launches = withOutcome(pool, revision, { claimUid, atMs: NOW, failure }) ?? pool.launches;
      return registrationHealth(pool.launches.outcomes).status;
    };
    assert.deepEqual(
      [
        record('a', true),
        record('a', true),
        record('b', true),
        record('c', false),
        record('d', false),
        record('e', false),
        record('f', true, 'next'),
      ],
      ['Unknown', 'Unknown', 'False', 'False', 'False', 'True', 'Unknown'],
    );
  });
});
