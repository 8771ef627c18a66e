import { command, type Fix } from '../blockers/fix.js';
import type { Identity } from '../kubernetes/objects.js';
import { claimDeadlineOf } from '../node-claim/node-claim.js';
import { earliest } from '../primitives/time.js';
import type { Facts } from './facts.js';

/** An annotation wins over a grace period, whoever wrote it. The cordon copies the flag's deadline into one. */
export function deadlineOf({
  node,
  owner,
  claim,
  policy: { terminationGraceMs },
}: Pick<Facts, 'node' | 'owner' | 'claim' | 'policy'>): number | undefined {
  if (owner.hasNodeClaim)
    return earliest(node.deadline?.atMs, claim && claimDeadlineOf(claim, node.deletedAtMs));
  if (node.deadline) return node.deadline.atMs;
  if (terminationGraceMs === undefined || node.deletedAtMs === undefined) return undefined;
  return node.deletedAtMs + terminationGraceMs;
}

/** A fix that overrides protections goes through `mortise force`, which shows who loses what and asks first. */
export function forcing({ name }: Identity, effect?: string): Fix {
  return { effect, run: [command`mortise force ${name} --in 10m`] };
}

/** Other tools ignore the deadline that `force` sets, so their drains get no such fix. */
export function forceFix({ node, isDrainedByOthers }: Facts, effect?: string): Fix | undefined {
  return isDrainedByOthers ? undefined : forcing(node, effect);
}
