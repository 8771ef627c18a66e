import { ROLLOUT } from '../kubernetes/names.js';
import { amountOf } from '../kubernetes/quantity.js';
import type { ClassReadiness } from '../launch/readiness.js';
import type { Member } from './members.js';
import type { NodePool, NodePoolSpec } from './node-pool.js';

export interface PoolFacts {
  pool: NodePool;
  spec: NodePoolSpec & { replicas: number };
  readiness: ClassReadiness;
  revision: string;
  /** How long a replacement may take to be Ready. */
  initializationMs: number;
  members: readonly Member[];
}

export interface Pair {
  old: Member;
  fresh: Member;
}

/** A pool's claims, by the part that each plays. */
export interface Roster {
  /** Those that count toward `replicas`. A replacement joins them once the claim that it replaces is deleted. */
  counted: Member[];
  pairs: Pair[];
  leaving: Member[];
  limit: number;
  /** Claims that are leaving use up `limits.nodes` too. */
  headroom: number;
}

export function rosterOf({ members, spec }: PoolFacts): Roster {
  const live = members.filter(({ claim }) => claim.deletedAtMs === undefined);
  const unpaired = new Map(live.map((member) => [member.claim.uid, member]));
  const pairs = live.flatMap((fresh) => {
    const old = unpaired.get(fresh.claim.annotations[ROLLOUT.replaces] ?? '');
    if (!old || old === fresh || !unpaired.has(fresh.claim.uid)) return [];
    for (const { claim } of [old, fresh]) unpaired.delete(claim.uid);
    return { old, fresh };
  });
  const limit = Math.floor(amountOf(spec.limits?.nodes ?? Infinity));
  return {
    counted: [...unpaired.values(), ...pairs.map(({ old }) => old)],
    pairs,
    leaving: members.filter(({ claim }) => claim.deletedAtMs !== undefined),
    limit,
    headroom: Math.max(0, limit - members.length),
  };
}
