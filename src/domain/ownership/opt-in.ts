// Which plain Nodes get Mortise's finalizer, by the node selector.
import { parseProviderId } from '../aws/instance.js';
import type { Node } from '../kubernetes/objects.js';
import { FINALIZER } from '../names/names.js';
import { formatSelector, matches, parseSelector, type Selector } from '../primitives/label-selectors.js';
import { quoted } from '../primitives/text.js';
import { isLeaving, neverManaged, ownerOf } from './owner.js';

type OptIn =
  | { action: 'none' | 'manage' | 'update-selector' | 'terminate' }
  /** `contest` is for a Node that still matches the selector under which it got the finalizer, but not ours. */
  | { action: 'unmanage' | 'contest' | 'decline'; reason: string };

/** What the operator has to do about a Node's finalizer. */
export function decideOptIn(node: Node, selector: Selector): OptIn {
  const deleting = node.deletedAtMs !== undefined;
  // A rollout launched its spare node, so it may end that one even if the node has not opted in.
  const selected = matches(selector, node.labels) || node.rollout?.role === 'spare';
  const exclusion = exclusionOf(node);

  if (!node.finalizers.includes(FINALIZER)) {
    if (deleting || !selected || exclusion) return { action: 'none' };
    if (parseProviderId(node.providerId)) return { action: 'manage' };
    const found = node.providerId ? `its providerID is ${quoted(node.providerId)}` : 'it has no providerID';
    return { action: 'decline', reason: `${found}, and Mortise needs one like aws:///<zone>/<instance id>` };
  }

  if (exclusion) return { action: 'unmanage', reason: exclusion };
  if (!parseProviderId(node.providerId)) return { action: 'unmanage', reason: 'it has no EC2 providerID' };
  // Until the cordon, "unlabel, then delete" spares the machine, even if we see both edits at once.
  const begun = deleting && node.progress.cordonedAtMs !== undefined;
  // An older selector on the Node would keep it from opting out of ours.
  if (selected && !deleting && node.managedBySelector !== formatSelector(selector))
    return { action: 'update-selector' };
  if (selected || begun) return { action: isLeaving(node) ? 'terminate' : 'none' };
  if (!matchesRecordedSelector(node))
    return { action: 'unmanage', reason: 'it no longer matches the node selector' };
  // The Node has not opted out, and the operator that gave it the finalizer may still be running.
  return deleting ? { action: 'terminate' } : { action: 'contest', reason: 'the node selector has changed' };
}

function matchesRecordedSelector({ managedBySelector = '', labels }: Node): boolean {
  try {
    return matches(parseSelector(managedBySelector), labels);
  } catch {
    return false;
  }
}

function exclusionOf(node: Node): string | undefined {
  if (node.released) return 'it was released';
  return neverManaged(node) ?? (ownerOf(node).hasNodeClaim ? "it is Karpenter's" : undefined);
}
