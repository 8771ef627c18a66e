// What a rollout writes on a Node.
import { type Node, type RolloutMark, rolloutTaintOf } from '../../domain/kubernetes/objects.js';
import { DO_NOT_DISRUPT, OVERRIDES, ROLLOUT_MARK, SCALE_DOWN_DISABLED } from '../../domain/names/names.js';
import { ownerOf } from '../../domain/ownership/owner.js';
import type { KubeApi } from './api.js';
import { write, type Written } from './nodes.js';

export interface MarkOptions {
  /** Keeps cluster-autoscaler or Karpenter from removing the node, as it would one that is empty. */
  isUnderWay?: boolean;
  /** The effect of the rollout's taint, or null for none. If it is absent, the taint stays as long as the mark does. */
  taint?: 'PreferNoSchedule' | 'NoSchedule' | null;
  /** These join the same write. */
  annotations?: Record<string, string | null>;
}

/** Sets or erases the mark, with the annotation that follows from it. The Node's version is a precondition. */
export function markNode(
  api: KubeApi,
  node: Node,
  mark: RolloutMark | undefined,
  { isUnderWay = false, taint, annotations }: MarkOptions = {},
  signal?: AbortSignal,
): Written {
  const hasDisabled = node.rollout?.disabledScaleDown === true;
  const { hasNodeClaim } = ownerOf(node);
  // A pool may mark its new Node before the claim has registered it, and has to erase the key that it set then.
  const [key, isSet] =
    hasNodeClaim && !(mark ?? node.rollout)?.kind
      ? [DO_NOT_DISRUPT, node.doNotDisrupt]
      : [SCALE_DOWN_DISABLED, node.isScaleDownDisabled];
  // Only a NodeRollout ever replaces a node beside a running Karpenter.
  const disables = isUnderWay && (hasDisabled || !isSet) && !(hasNodeClaim && mark?.kind);
  const [ownDeadline, deadline] = [node.rollout?.deadline, mark?.deadline];
  const setsDeadline = deadline !== ownDeadline && node.deadline?.text === ownDeadline;
  const metadata = {
    resourceVersion: node.resourceVersion,
    annotations: {
      [ROLLOUT_MARK]: mark ? JSON.stringify({ ...mark, disabledScaleDown: disables || undefined }) : null,
      ...((disables || hasDisabled) && { [key]: disables ? 'true' : null }),
      ...(setsDeadline && { [OVERRIDES.deadline]: deadline ?? null }),
      ...annotations,
    },
  };

  const kept = node.rollout?.uid === mark?.uid ? rolloutTaintOf(node) : undefined;
  const effect = taint === undefined ? kept : taint;
  const taints = [
    ...node.taints.filter(({ key }) => key !== ROLLOUT_MARK),
    ...(mark && effect ? [{ key: ROLLOUT_MARK, value: mark.kind ?? mark.name, effect }] : []),
  ];
  return write(api, node, { metadata, spec: { taints } }, signal);
}
