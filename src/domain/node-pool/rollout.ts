import type { Replacement } from '../api/node-rollout.js';
import type { Finding } from '../blockers/blocker.js';
import type { NodeClaim } from '../node-claim/node-claim.js';
import { isGoingBack } from '../replacement/replacement.js';
import { groupMembers, type PoolFacts } from './members.js';
import { limitFinding } from './scaling.js';

/** Why a pool cannot add a claim for this replacement just now. */
export function whyNoClaim(
  facts: PoolFacts,
  old: NodeClaim,
  underWay: readonly Replacement[],
  own: Replacement,
): Finding | undefined {
  const groups = groupMembers(facts);
  const rival = groups.pairs.find((pair) => pair.old.claim.uid === old.uid)?.fresh.claim;
  if (rival) {
    const message = `Another replacement of ${old.name} had begun, with ${rival.name}, and is called off first.`;
    return { kind: 'NodeClaimRemains', subject: `nodeclaim/${rival.name}`, message, clearsByItself: true };
  }

  // The replacements ahead of this one may be creating their claims at this very moment.
  const existing = new Set(facts.members.map(({ claim }) => claim.name));
  const ahead = underWay
    .slice(
      0,
      underWay.findIndex(({ uid }) => uid === own.uid),
    )
    .filter(
      (one) =>
        one.pool === own.pool &&
        one.askedAtMs === undefined &&
        !isGoingBack(one) &&
        !existing.has(one.claimName ?? ''),
    );
  if (groups.headroom > ahead.length) return undefined;
  const finding = limitFinding(facts, groups, facts.spec.replicas + 1);
  return groups.limit > facts.spec.replicas ? { ...finding, clearsByItself: true, fix: undefined } : finding;
}
