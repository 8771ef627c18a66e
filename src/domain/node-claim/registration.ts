// How a Node becomes its claim's, and when it is ready for pods.
import {
  DO_NOT_SYNC_TAINTS,
  KARPENTER_FINALIZER,
  NODE_CLASS_LABEL,
  OVERRIDES,
  REGISTERED_LABEL,
  UNREGISTERED_TAINT,
} from '../kubernetes/names.js';
import type { Node, Taint } from '../kubernetes/objects.js';
import { amountOf } from '../kubernetes/quantity.js';
import type { Labels } from '../kubernetes/selector.js';
import type { NodeClaim } from './node-claim.js';

/** Kubernetes and node agents remove these taints by themselves. */
const EPHEMERAL_TAINT =
  /^(node\.kubernetes\.io\/(not-ready|unreachable)$|node\.cloudprovider\.kubernetes\.io\/uninitialized$|karpenter\.sh\/unregistered$|readiness\.k8s\.io\/)/;

export interface Registration {
  labels: Labels;
  annotations: Labels;
  taints: readonly Taint[];
}

function isSameTaint(left: Taint, right: Taint): boolean {
  return left.key === right.key && left.effect === right.effect;
}

export function hasUnregisteredTaint({ taints }: Node): boolean {
  return taints.some(({ key }) => key === UNREGISTERED_TAINT.key);
}

export function isRegistered(node: Node): boolean {
  return node.labels[REGISTERED_LABEL] === 'true' && !hasUnregisteredTaint(node);
}

/** Karpenter drains a deleted Node only if it has the class's label as well as the finalizer. */
export function hasKarpenterFinalizer({ finalizers, labels }: Node): boolean {
  return finalizers.includes(KARPENTER_FINALIZER) && NODE_CLASS_LABEL in labels;
}

// https://github.com/kubernetes-sigs/karpenter/blob/main/pkg/controllers/nodeclaim/lifecycle/registration.go
export function registrationOf(claim: NodeClaim, node: Node): Registration {
  const wanted = node.labels[DO_NOT_SYNC_TAINTS] === 'true' ? [] : [...claim.taints, ...claim.startupTaints];
  const taints = [...node.taints, ...wanted].filter(
    (taint, index, all) =>
      taint.key !== UNREGISTERED_TAINT.key && all.findIndex((other) => isSameTaint(other, taint)) === index,
  );
  // Our annotations and kubectl's describe the claim itself, so they are not copied.
  const annotations = Object.entries(claim.annotations).filter(
    ([key]) => key === OVERRIDES.hold || !/^(mortise\.sh|kubectl\.kubernetes\.io)\//.test(key),
  );
  return {
    labels: { ...claim.labels, [REGISTERED_LABEL]: 'true' },
    annotations: Object.fromEntries(annotations),
    taints,
  };
}

/** Gives Karpenter's reason why a registered Node is not initialized yet. */
// https://github.com/kubernetes-sigs/karpenter/blob/main/pkg/controllers/nodeclaim/lifecycle/initialization.go
export function whyNotInitialized(
  claim: NodeClaim,
  node: Node,
): { reason: string; message: string } | undefined {
  const subject = `Node ${node.name}`;
  if (!node.ready) return { reason: 'NodeNotReady', message: `${subject} is not Ready.` };

  const startup = node.taints.find((taint) => claim.startupTaints.some((other) => isSameTaint(other, taint)));
  const taint = startup ?? node.taints.find(({ key }) => EPHEMERAL_TAINT.test(key));
  if (taint) {
    const reason = startup ? 'StartupTaintsExist' : 'KnownEphemeralTaintsExist';
    return { reason, message: `${subject} still has the taint ${taint.key}:${taint.effect}.` };
  }
  const [missing] =
    Object.entries(claim.requests).find(
      ([name, quantity]) => amountOf(quantity) > 0 && !node.offeredResources.includes(name),
    ) ?? [];
  return missing === undefined
    ? undefined
    : { reason: 'ResourceNotRegistered', message: `${subject} offers no ${missing} yet.` };
}
