import { command, type Fix } from '../blockers/fix.js';
import { ceilingOf } from '../interruptions/notices.js';
import type { Identity } from '../kubernetes/objects.js';
import { claimDeadlineOf } from '../node-claim/node-claim.js';
import { earliest, SECOND_MS } from '../primitives/time.js';
import type { Facts } from './facts.js';
import { openNotices } from './group.js';

/** This is for the requests and the kubelet. */
const CEILING_MARGIN_MS = 5 * SECOND_MS;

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

/** A lifecycle hook's ceiling, and the time from which it counts as a deadline: when the slowest pod has to begin stopping. */
export function hookCeilingOf({
  node,
  pods,
}: Pick<Facts, 'node' | 'pods'>): { atMs: number; countsFromMs: number } | undefined {
  const { hook } = openNotices(node);
  if (!hook) return undefined;
  const atMs = ceilingOf(hook) - CEILING_MARGIN_MS;
  return { atMs, countsFromMs: atMs - Math.max(0, ...pods.map(({ graceMs }) => graceMs)) };
}

/** A fix that overrides protections goes through `mortise force`, which shows who loses what and asks first. */
export function forcing({ name }: Identity, effect?: string): Fix {
  return { effect, run: [command`mortise force ${name} --in 10m`] };
}

/** Other tools ignore the deadline that `force` sets, so their drains get no such fix. */
export function forceFix({ node, isDrainedByOthers }: Facts, effect?: string): Fix | undefined {
  return isDrainedByOthers ? undefined : forcing(node, effect);
}
