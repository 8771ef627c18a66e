import assert from 'node:assert/strict';
import { poolManifest } from '../../sandbox/manifests.js';
import { ReadyNodeCount } from '../../sandbox/ready-node-count.js';
import { NODE_POOLS } from '../../src/clients/kubernetes/karpenter.js';
import { holds } from '../../src/domain/kubernetes/conditions.js';
import { driftReasonOf } from '../../src/domain/node-claim/drift.js';
import { workflowIdOf } from '../../src/domain/temporal/names.js';
import { ClaimScene } from './claim-scene.js';
import { until, useScene } from './scene.js';

export const budgets = (...list) => ({ disruption: { consolidateAfter: '0s', budgets: list } });
export const FROZEN = budgets({ nodes: '0' });
export const namesOf = (claims) => claims.map(({ name }) => name).sort();
export const nodeOf = ({ status }) => ({
  name: status.nodeName,
  instanceId: status.providerID.split('/').at(-1),
});

/** A scene with NodePools. A pool is passed around as its name and UID. */
export class PoolScene extends ClaimScene {
  protected poolCount = 0;

  countNodes() {
    return ReadyNodeCount.follow(this.api, this.ending.signal);
  }

  /** A class that selects this test's own images by name, and the way to publish another. */
  async classOnImages() {
    const publish = (version) => this.account.addImage(`${this.namespace}-image-${version}`);
    const imageId = await publish('v1');
    const nodeClass = await this.readyClass({
      amiFamily: 'AL2023',
      amiSelectorTerms: [{ name: `${this.namespace}-image-*`, owner: 'self' }],
    });
    return { ...nodeClass, imageId, publish };
  }

  async addPool(nodeClass, spec, claimSpec = {}, name = `${this.namespace}-pool-${++this.poolCount}`) {
    const { metadata } = await this.api.create(
      NODE_POOLS.path,
      poolManifest(name, nodeClass.name, spec, claimSpec),
    );
    return { name: metadata.name, uid: metadata.uid };
  }

  async steadyPool(nodeClass, spec, claimSpec = {}) {
    const pool = await this.addPool(nodeClass, spec, claimSpec);
    return { ...pool, claims: await this.steady(pool, spec.replicas) };
  }

  readPool({ name }) {
    return this.api.get(`${NODE_POOLS.path}/${name}`);
  }

  editPool({ name }, spec) {
    return this.api.patch(`${NODE_POOLS.path}/${name}`, 'merge', { spec });
  }

  async claimsOf({ name }) {
    return (await this.claims()).filter(({ pool }) => pool?.name === name);
  }

  /** Resolves to its claims once there are just `count`, all Ready and as `predicate` wants them. */
  steady(pool, count, predicate = () => true, options = {}) {
    return until(
      `${pool.name} has ${count} Ready claims`,
      async () => {
        const claims = await this.claimsOf(pool);
        assert.equal(claims.length, count);
        return (
          claims.every((claim) => holds(claim.status, 'Ready') && !claim.deletedAtMs && predicate(claim)) &&
          claims
        );
      },
      { everyMs: 200, ...options },
    );
  }

  drifted(pool, reason) {
    return until(`${pool.name}'s claims have the drift ${reason}`, async () => {
      assert.deepEqual([...new Set((await this.claimsOf(pool)).map(driftReasonOf))], [reason]);
      return true;
    });
  }

  /** Resolves to the status and its conditions by type, once `predicate` holds of them for the latest spec. */
  poolWhere(pool, predicate) {
    return until(`${pool.name} has ${predicate}`, async () => {
      const { metadata, status } = await this.readPool(pool);
      const found = {
        ...status,
        ...Object.fromEntries(status.conditions.map((condition) => [condition.type, condition])),
      };
      assert.ok(
        found.Ready.observedGeneration === metadata.generation && predicate(found),
        JSON.stringify(status.conditions.filter(({ message }) => message)),
      );
      return found;
    });
  }

  async poolCondition(pool, type, reason) {
    return (await this.poolWhere(pool, (found) => found[type]?.reason === reason))[type];
  }

  poolWorkflow(pool) {
    return this.handle(workflowIdOf('sandbox', 'nodepool', pool));
  }

  poolBlocker(pool, kind) {
    return until(`${pool.name} is blocked by ${kind}`, async () =>
      (await this.poolWorkflow(pool).query('status')).blockers.first.find((blocker) => blocker.kind === kind),
    );
  }

  /** Resolves once the pool has been looked at from start to end, so that what is still undone will stay undone. */
  async lookedAt(pool) {
    const handle = this.poolWorkflow(pool);
    await until('its workflow runs', () => handle.describe());
    await handle.signal('lookAgain');
    await until('it has looked and sleeps', async () => {
      const kinds = await this.eventKinds(handle);
      const last = (kind) => kinds.lastIndexOf(kind);
      return last('signal') < last('activity') && last('activity') < last('timer');
    });
  }
}

export function usePoolScene(args?: string[], options = {}) {
  return useScene(args, { scene: new PoolScene(), ...options });
}
