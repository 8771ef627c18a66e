// The writes behind the steering commands. The operator and a claim's workflow make the same ones for a bare annotation.
import {
  ADDED_PARTS,
  BLOCKED,
  CLAIMED_BY,
  DEPRECATED_AMI,
  DISRUPTED_TAINT,
  FINALIZER,
  KARPENTER_FINALIZER,
  LATE_REMOVALS,
  LOAD_BALANCER_EXCLUSION,
  NOTICES,
  OVERRIDE_LOG,
  OVERRIDES,
  PROGRESS,
  TERMINATING_CONDITION,
} from '../../domain/kubernetes/names.js';
import type { Node } from '../../domain/kubernetes/objects.js';
import type { NodeClaim } from '../../domain/node-claim/node-claim.js';
import { type Override, overrideLog } from '../../domain/overrides/log.js';
import type { KubeApi } from './api.js';
import type { CustomPatch } from './custom.js';
import { write, type Written } from './node-writes.js';

export type Annotations = Record<string, string | null>;

export function logged({ overrides }: Node, override: Override): Annotations {
  return { [OVERRIDE_LOG]: JSON.stringify(overrideLog.parse([...overrides, override])) };
}

/** Fenced by version, so the request was judged on the Node that it lands on. */
export function steer(api: KubeApi, node: Node, annotations: Annotations, signal?: AbortSignal): Written {
  return write(api, node, { metadata: { resourceVersion: node.resourceVersion, annotations } }, signal);
}

/** Takes off what a termination put on a Node, and no mark that was there before it. `more` goes into the same write. */
export async function undoTermination(
  api: KubeApi,
  node: Node,
  more: { annotations?: Annotations } = {},
  signal?: AbortSignal,
): Written {
  const added = (mark: string): boolean => node.addedParts.includes(mark);
  const erased = Object.fromEntries(
    [...Object.values(PROGRESS), ADDED_PARTS, LATE_REMOVALS, BLOCKED].map((key) => [key, null]),
  );
  const metadata = {
    ...more,
    resourceVersion: node.resourceVersion,
    labels: added('label') ? { [LOAD_BALANCER_EXCLUSION.key]: null } : {},
    annotations: { ...erased, ...more.annotations },
  };
  const spec = {
    ...(added('unschedulable') && { unschedulable: null }),
    ...(added('taint') && { taints: node.taints.filter(({ key }) => key !== DISRUPTED_TAINT.key) }),
  };
  const written = await write(api, node, { metadata, spec }, signal);
  if (!written?.condition) return written;
  const status = { conditions: [{ type: TERMINATING_CONDITION, $patch: 'delete' }] };
  return (await write(api, written, { metadata: {}, status }, signal)) ?? written;
}

/** `withKarpenters` also cuts the Node loose from its claim, so that neither the claim nor its CRD can take it along. */
export function releaseNode(
  api: KubeApi,
  node: Node,
  annotations: Annotations,
  withKarpenters: boolean,
  signal?: AbortSignal,
): Written {
  const erased = Object.fromEntries(
    [CLAIMED_BY, DEPRECATED_AMI, NOTICES, OVERRIDES.retire, OVERRIDES.hold, OVERRIDES.deadline].map((key) => [
      key,
      null,
    ]),
  );
  const metadata = {
    annotations: { ...erased, ...annotations },
    '$deleteFromPrimitiveList/finalizers': withKarpenters ? [FINALIZER, KARPENTER_FINALIZER] : [FINALIZER],
    ...(withKarpenters &&
      node.claimRef && { ownerReferences: [{ uid: node.claimRef.uid, $patch: 'delete' }] }),
  };
  return undoTermination(api, node, metadata, signal);
}

/** For a NodeClaim, a NodePool or an EC2NodeClass. */
export function releasePatch(
  { finalizers = [], annotations }: Partial<Pick<NodeClaim, 'finalizers'>> & Pick<NodeClaim, 'annotations'>,
  finalizer: string,
  reason: string,
): CustomPatch {
  return {
    metadata: {
      annotations: { [OVERRIDES.released]: annotations[OVERRIDES.released] ?? reason },
      ...(finalizers.includes(finalizer) && {
        finalizers: finalizers.filter((other) => other !== finalizer),
      }),
    },
  };
}
