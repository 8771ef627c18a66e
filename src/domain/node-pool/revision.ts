// What a pool would launch just now, in a form that tells whether a halt or a canary still says anything about it.
import type { Ami } from '../node-class/amis.js';
import { type ClassReadiness, type NodeClass, readinessOf } from '../node-class/node-class.js';
import { hashOf } from '../primitives/hash.js';
import type { NodePool } from './node-pool.js';

export interface RolloutFacts {
  pool: NodePool;
  readiness: ClassReadiness;
  /** The AMIs that the class resolves to, Ready or not. */
  amis: readonly Ami[];
  /** The revision changes whenever a new claim could fare differently, and not with the pool's size or budgets. */
  revision: string;
  /** This revision changes with any edit of the pool too. Format 1 wrote this wherever a revision is written now. */
  specRevision: string;
}

export function rolloutFactsOf(pool: NodePool, nodeClass: NodeClass | undefined): RolloutFacts {
  const { amis = [], subnets = [], securityGroups = [] } = nodeClass?.status ?? {};
  const resolved = [...amis, ...subnets, ...securityGroups].map(({ id }) => id).sort();
  const ofClass = [nodeClass?.uid, nodeClass?.generation, resolved];
  return {
    pool,
    amis,
    readiness: readinessOf(pool.className ?? '', nodeClass),
    revision: hashOf([pool.uid, pool.spec?.template, ...ofClass]),
    specRevision: hashOf([pool.uid, pool.generation, ...ofClass]),
  };
}

export function isCurrent(stamp: string | undefined, { revision, specRevision }: RolloutFacts): boolean {
  return stamp === revision || stamp === specRevision;
}
