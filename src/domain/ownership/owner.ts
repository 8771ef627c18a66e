// Whose node this is. `ownerOf` answers that once, and other code asks the answer for what it needs.
import type { Instance } from '../aws/instance.js';
import type { Node } from '../kubernetes/objects.js';
import {
  FINALIZER,
  KARPENTER_FINALIZER,
  NODE_CLASS_LABEL,
  NODE_POOL_LABEL,
  OVERRIDES,
} from '../names/names.js';
import type { Labels } from '../primitives/label-selectors.js';

export interface Owner {
  kind: 'plain' | 'auto-scaling-group' | 'karpenter' | 'node-claim';
  /** The finalizer that keeps the Node until its instance is gone. */
  finalizer: string;
  /** Whether deleting the Node would start a drain. */
  isFinalizerOn: (node: Node) => boolean;
  /** Mortise drains the Node once it is deleted, and ends its instance. Without this, Mortise may only retire it. */
  mortiseTerminates: boolean;
  /** A NodeClaim stands for the node, so its deadline is kept there and the node selector does not apply. */
  hasNodeClaim: boolean;
  /** Nobody expects its disks to be kept, or the instance to be started again once it has stopped. */
  isDisposable: boolean;
  /** A running Karpenter takes `karpenter.sh/disrupted` off any node of its own that it is not disrupting itself. */
  takesDisruptedTaint: boolean;
  /** Mortise does Karpenter's work for it, and so counts it in Karpenter's metrics. */
  hasKarpenterMetrics: boolean;
  /** Only a termination through this Auto Scaling group runs its lifecycle hooks and drains its load balancers. */
  group?: string;
}

/** An EC2 Node that opts in through the node selector. */
const PLAIN: Owner = {
  kind: 'plain',
  finalizer: FINALIZER,
  isFinalizerOn: ({ finalizers }) => finalizers.includes(FINALIZER),
  mortiseTerminates: true,
  hasNodeClaim: false,
  isDisposable: false,
  takesDisruptedTaint: true,
  hasKarpenterMetrics: false,
};

/** The Node of a NodeClaim, while Mortise runs in own mode and no Karpenter does. */
const NODE_CLAIM: Owner = {
  ...PLAIN,
  kind: 'node-claim',
  finalizer: KARPENTER_FINALIZER,
  isFinalizerOn: hasKarpenterFinalizer,
  hasNodeClaim: true,
  isDisposable: true,
  hasKarpenterMetrics: true,
};

/** The Node of a NodeClaim, in observe mode or while a Karpenter runs. */
const KARPENTER: Owner = {
  ...NODE_CLAIM,
  kind: 'karpenter',
  mortiseTerminates: false,
  takesDisruptedTaint: false,
  hasKarpenterMetrics: false,
};

/** Given only the Node, the answer is right about the finalizer and the NodeClaim, but not about who terminates. */
export function ownerOf(
  node: Node,
  { ownsKarpenterNodes = false, instance }: { ownsKarpenterNodes?: boolean; instance?: Instance } = {},
): Owner {
  const { labels, finalizers, claimRef, notices } = node;
  const hasNodeClaim =
    claimRef ??
    (NODE_POOL_LABEL in labels || NODE_CLASS_LABEL in labels || finalizers.includes(KARPENTER_FINALIZER));
  const owner = hasNodeClaim ? (ownsKarpenterNodes ? NODE_CLAIM : KARPENTER) : PLAIN;
  const group = (instance && 'group' in instance ? instance.group : undefined) ?? notices.hook?.group;
  return group === undefined
    ? owner
    : { ...owner, group, kind: hasNodeClaim ? owner.kind : 'auto-scaling-group' };
}

const CONTROL_PLANE_LABELS = ['node-role.kubernetes.io/control-plane', 'node-role.kubernetes.io/master'];

/** Why Mortise writes to this Node in no mode, if that is so. */
export function neverManaged({ labels }: Node): string | undefined {
  if (CONTROL_PLANE_LABELS.some((label) => label in labels)) return 'it is a control-plane node';
  const computeType = labels['eks.amazonaws.com/compute-type'] ?? '';
  return ['fargate', 'hybrid', 'auto'].includes(computeType)
    ? `its EKS compute type is ${computeType}`
    : undefined;
}

/** Whether deleting this Node would end its instance. */
export function isManaged(node: Node): boolean {
  return !node.released && !neverManaged(node) && ownerOf(node).isFinalizerOn(node);
}

/** Whether the Node is deleted, retired or drained by a rollout, whoever owns it. */
export function isLeaving({ deletedAtMs, retire, progress, rollout }: Node): boolean {
  return (deletedAtMs ?? retire ?? progress.committedAtMs) !== undefined || rollout?.isDraining === true;
}

/** Whether a rollout wants the node drained and its machine kept. That terminates nothing, so it needs no opt-in. */
export function isKeptByRollout(node: Node): boolean {
  const { rollout, deletedAtMs, released, retire } = node;
  if (!rollout?.isDraining || deletedAtMs !== undefined || released || neverManaged(node)) return false;
  return retire === undefined || !isManaged(node);
}

/** Whether the drain ends with the node cordoned and its machine running. Deleting or retiring the Node changes that. */
export function isOnlyDrained({ node, isDrainOnly }: { node: Node; isDrainOnly?: boolean }): boolean {
  return isDrainOnly === true || (node.rollout?.isDrainOnly === true && isKeptByRollout(node));
}

/** Whether this Node, as just read, still asks for its instance to be ended, by Mortise or by Karpenter. */
export function asksForTermination(node: Node): boolean {
  return (isLeaving(node) && isManaged(node)) || isKeptByRollout(node);
}

/** Whether the next step is Mortise's. That is so for one of Karpenter's only from its retirement to its deletion. */
export function mortiseMayEnd(node: Node, owner: Owner): boolean {
  return owner.mortiseTerminates || (isLeaving(node) && node.deletedAtMs === undefined);
}

/** Whether a live Node still has the taint, label or annotations of a termination that is no longer asked for. */
export function needsUndoing(node: Node): boolean {
  const hasTraces = node.blocked ?? node.condition ?? Object.values(node.progress).some(Boolean);
  return Boolean(hasTraces) && node.deletedAtMs === undefined && !asksForTermination(node);
}

/** Karpenter drains a deleted Node only if it has the class's label as well as the finalizer. */
export function hasKarpenterFinalizer({ finalizers, labels }: Node): boolean {
  return finalizers.includes(KARPENTER_FINALIZER) && NODE_CLASS_LABEL in labels;
}

/** This applies to a NodeClaim, a NodePool or an EC2NodeClass. */
export function isReleased({ annotations }: { annotations: Labels }): boolean {
  return OVERRIDES.released in annotations;
}
