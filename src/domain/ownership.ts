import { parseProviderId } from './instance.js';
import { FINALIZER, KARPENTER_FINALIZER, NODE_CLASS_LABEL, NODE_POOL_LABEL } from './names.js';
import { isGuarded } from './node-claim/registration.js';
import type { Node } from './objects.js';
import { formatSelector, matches, parseSelector, type Selector } from './selector.js';
import { quoted } from './text.js';

export type Ownership =
  | { action: 'none' | 'claim' | 'reclaim' | 'terminate' }
  | { action: 'unclaim' | 'contest' | 'decline'; reason: string };

/** What the operator shim owes a Node. */
export function decideOwnership(node: Node, selector: Selector): Ownership {
  const claimed = node.finalizers.includes(FINALIZER);
  const deleting = node.deletedAtMs !== undefined;
  const selected = matches(selector, node.labels);
  const exclusion = exclusionOf(node);

  if (!claimed) {
    if (deleting || !selected || exclusion) return { action: 'none' };
    if (parseProviderId(node.providerId)) return { action: 'claim' };
    const found = node.providerId ? `its providerID is ${quoted(node.providerId)}` : 'it has no providerID';
    return { action: 'decline', reason: `${found}, and Mortise needs one like aws:///<zone>/<instance id>` };
  }

  if (exclusion) return { action: 'unclaim', reason: exclusion };
  if (!parseProviderId(node.providerId)) return { action: 'unclaim', reason: 'it has no EC2 providerID' };
  // Until the cordon, "unlabel, then delete" spares the machine, even if we see both edits at once.
  const begun = deleting && node.progress.cordonedAtMs !== undefined;
  // A claim under an older selector would keep the Node from opting out of ours.
  if (selected && !deleting && node.claimedBy !== formatSelector(selector)) return { action: 'reclaim' };
  if (selected || begun) return { action: isLeaving(node) ? 'terminate' : 'none' };
  if (!matchesItsClaim(node)) return { action: 'unclaim', reason: 'it no longer matches the node selector' };
  // The Node has not opted out. Our selector differs from its claimer's, and that operator may still be running.
  return deleting ? { action: 'terminate' } : { action: 'contest', reason: 'the node selector has changed' };
}

function matchesItsClaim({ claimedBy = '', labels }: Node): boolean {
  try {
    return matches(parseSelector(claimedBy), labels);
  } catch {
    return false;
  }
}

/** Deleted or retired, whoever's it is. */
export function isLeaving({ deletedAtMs, retire, progress }: Node): boolean {
  return (deletedAtMs ?? retire ?? progress.committedAtMs) !== undefined;
}

/** Whether deleting this Node would end its instance. */
export function isManaged(node: Node): boolean {
  if (node.released || neverManaged(node)) return false;
  return isKarpenters(node) ? isGuarded(node) : node.finalizers.includes(FINALIZER);
}

/** Whether this Node, as just read, still asks for its instance to be ended. Karpenter's ask whoever is in charge of them. */
export function asksForTermination(node: Node): boolean {
  return isLeaving(node) && isManaged(node);
}

/** Whether a live Node still has marks of a termination that is no longer asked for. */
export function needsUndoing(node: Node): boolean {
  const isMarked = node.blocked ?? node.condition ?? Object.values(node.progress).some(Boolean);
  return Boolean(isMarked) && node.deletedAtMs === undefined && !asksForTermination(node);
}

export function isKarpenters({ labels, finalizers, claimRef }: Node): boolean {
  return (
    claimRef !== undefined ||
    NODE_POOL_LABEL in labels ||
    NODE_CLASS_LABEL in labels ||
    finalizers.includes(KARPENTER_FINALIZER)
  );
}

/** The finalizer that a termination of this Node takes off. */
export function finalizerOf(node: Node): string {
  return isKarpenters(node) ? KARPENTER_FINALIZER : FINALIZER;
}

const CONTROL_PLANE_LABELS = ['node-role.kubernetes.io/control-plane', 'node-role.kubernetes.io/master'];

/** Why no mode writes to this Node, if none does. */
export function neverManaged({ labels }: Node): string | undefined {
  if (CONTROL_PLANE_LABELS.some((label) => label in labels)) return 'it is a control-plane node';
  const computeType = labels['eks.amazonaws.com/compute-type'] ?? '';
  return ['fargate', 'hybrid', 'auto'].includes(computeType)
    ? `its EKS compute type is ${computeType}`
    : undefined;
}

function exclusionOf(node: Node): string | undefined {
  if (node.released) return 'it was released';
  return neverManaged(node) ?? (isKarpenters(node) ? "it is Karpenter's" : undefined);
}
