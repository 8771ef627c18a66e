import { CLAIM_DEADLINE, OVERRIDES } from '../kubernetes/names.js';
import type { Node } from '../kubernetes/objects.js';
import type { NodeClaim } from '../node-claim/node-claim.js';
import { shell } from '../primitives/text.js';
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

export function claimDeadlineOf(
  { deadline, terminationGraceMs, deletedAtMs }: NodeClaim,
  nodeDeletedAtMs?: number,
): number | undefined {
  if (deadline) return deadline.atMs;
  const fromMs = deletedAtMs ?? nodeDeletedAtMs;
  return terminationGraceMs === undefined || fromMs === undefined ? undefined : fromMs + terminationGraceMs;
}

/** The time is worked out when the command runs, by GNU or BSD date: one that we printed would go stale. */
export function setDeadlineCommand(
  { name }: Pick<Node, 'name'>,
  kind = 'node',
  key: string = OVERRIDES.deadline,
): string {
  const inTenMinutes = '$(date -u -d +10min +%FT%TZ 2>/dev/null || date -u -v+10M +%FT%TZ)';
  return shell`kubectl annotate ${kind} ${name} --overwrite ${key}=` + inTenMinutes;
}

/** Sets the deadline that whoever ends this node goes by. */
export function deadlineFix({ node, owner }: Facts): string {
  return !owner.mortiseTerminates && node.claimRef && node.deletedAtMs !== undefined
    ? setDeadlineCommand(node.claimRef, 'nodeclaim', CLAIM_DEADLINE)
    : setDeadlineCommand(node);
}
