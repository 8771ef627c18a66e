// What people have asked of a Node, and whether an override can do what it says. Each check throws the reason if not.
import type { Override } from '../annotations/override-log.js';
import { parseProviderId } from '../aws/instance.js';
import type { Node } from '../kubernetes/objects.js';
import { DO_NOT_DISRUPT } from '../names/names.js';
import { isLeaving, neverManaged, type Owner } from '../ownership/owner.js';
import { describeRollout } from '../ownership/rollout-names.js';
import { UserError } from '../primitives/errors.js';
import { capitalized, shell } from '../primitives/text.js';
import { formatTimestamp } from '../primitives/time.js';

/** A retirement's reason, from its annotation. A value that plainly means no starts nothing. */
export function retirementIn(value: string | undefined): string | undefined {
  return /^["']?(false|f|no|n|off|0|none|null|never|disabled?)["']?$/i.test(value?.trim() ?? '')
    ? undefined
    : value;
}

/** The value that a worker writes to acknowledge the latest override. */
export function receiptOf({ overrides }: Node): string | undefined {
  return overrides.at(-1)?.atMs?.toString();
}

/** Lists the logged overrides, and annotations that were set by hand. `deadlineMs` is the deadline in force. */
export function overridesOf(node: Node, deadlineMs: number | undefined): Override[] {
  const deadline = deadlineMs === undefined ? undefined : formatTimestamp(deadlineMs);
  const annotated: (Override | false)[] = [
    node.retire !== undefined && { action: 'retire', reason: node.retire.slice(0, 500) },
    node.hold !== undefined && { action: 'hold', reason: node.hold.slice(0, 500) },
    deadline !== undefined && { action: 'force', deadline },
  ];
  const isLogged = ({ action, reason, deadline }: Override): boolean =>
    node.overrides.some(
      (logged) =>
        logged.action === action &&
        (deadline ? logged.deadline === deadline : (logged.reason ?? '') === reason),
    );
  return [
    ...node.overrides,
    ...annotated.filter((override): override is Override => override && !isLogged(override)),
  ];
}

export interface NodeContext {
  /** The node matches the node selector, so the operator will manage it as soon as it runs. */
  isSelected: boolean;
  owner: Owner;
  isClaimDeleted: boolean;
  /** On the Node or on its NodeClaim. */
  hasDeadline: boolean;
}

export function assertManaged(node: Node, { isSelected, owner }: NodeContext): void {
  const { name } = node;
  const reason =
    neverManaged(node) ??
    (node.released ? 'it was released' : undefined) ??
    (parseProviderId(node.providerId) ? undefined : 'it has no EC2 providerID');
  if (reason) throw new UserError(`Mortise does not manage ${name}, because ${reason}.`);
  if (owner.isFinalizerOn(node) || (!owner.hasNodeClaim && isSelected && node.deletedAtMs === undefined))
    return;
  throw new UserError(
    owner.hasNodeClaim
      ? `${name} is not registered with an EC2 NodeClaim.`
      : `Mortise does not manage ${name}. Make it match --node-selector, by default with: ${shell`kubectl label node ${name} mortise.sh/managed=true`}`,
  );
}

export function assertHoldable(node: Node, context: NodeContext): void {
  if (!node.rollout) assertManaged(node, context);
  const { name, deletedAtMs, progress, notices, rollout } = node;
  if (notices.reclaimAtMs !== undefined)
    throw new UserError(
      `No hold can keep ${name}: EC2 reclaims its instance at ${formatTimestamp(notices.reclaimAtMs)}.`,
    );
  if ((progress.shutdownAtMs ?? progress.groupAskedAtMs) !== undefined)
    throw new UserError(`It is too late to hold ${name}: EC2 is terminating its instance.`);
  if (
    context.owner.mortiseTerminates ||
    ((isLeaving(node) || rollout) && (deletedAtMs ?? progress.committedAtMs) === undefined)
  )
    return;
  throw new UserError(
    deletedAtMs === undefined
      ? `${name} is Karpenter's, which knows no hold. To keep Karpenter from choosing it, run: ${shell`kubectl annotate node ${name} ${`${DO_NOT_DISRUPT}=true`}`}`
      : `Karpenter is terminating ${name}, and Mortise cannot stop it.`,
  );
}

export function assertRetirable(node: Node, context: NodeContext): void {
  assertManaged(node, context);
  if (node.deletedAtMs !== undefined)
    throw new UserError(`${node.name} is being deleted already; see ${shell`mortise why ${node.name}`}.`);
}

export function assertCancellable(node: Node, { owner, isClaimDeleted, hasDeadline }: NodeContext): void {
  const { name, deletedAtMs, progress } = node;
  if (isClaimDeleted || (deletedAtMs ?? progress.committedAtMs) !== undefined) {
    const offer = owner.mortiseTerminates
      ? ` To keep its pods and its machine for now, run: ${shell`mortise hold ${name}`}`
      : '';
    throw new UserError(
      `Cannot cancel: the deletion of ${name} has begun, and Kubernetes cannot undo a deletion.${offer}`,
    );
  }
  if (node.rollout?.isDraining) {
    const wayBack = node.rollout.kind
      ? ''
      : `; to put it back, ${shell`mortise rollout abort ${node.rollout.name}`}`;
    throw new UserError(
      `${capitalized(describeRollout(node.rollout))} is draining ${name}. To stop this node, run ${shell`mortise hold ${name}`}${wayBack}.`,
    );
  }
  if (!isLeaving(node) && !hasDeadline)
    throw new UserError(`${name} is not being retired, and has no deadline.`);
}

/** Whether its hold comes from `hold --all`. Any other was set for a reason of its own, such as forensics. */
export function isHeldWithAll({ hold, overrides }: Node): boolean {
  const last = overrides.findLast(({ action }) => action === 'hold' || action === 'resume');
  return last?.action === 'hold' && last.all === true && (last.reason ?? '') === hold;
}
