// Whether a claim still matches its pool and its class. A check that lacks its facts never reports drift.
import type { InstanceDetails } from '../aws/instance.js';
import { conditionOf } from '../kubernetes/conditions.js';
import { CLASS_HASH, DEPRECATED_AMI, POOL_HASH, ROLLOUT } from '../names/names.js';
import { amiFor } from '../node-class/amis.js';
import type { NodeClass } from '../node-class/node-class.js';
import { hasCurrentAnswer } from '../node-class/status.js';
import { hashAnnotations, stampedHash } from '../primitives/hash.js';
import { matches, type Selector } from '../primitives/label-selectors.js';
import type { NodeClaim } from './node-claim.js';

/** What a pool and its class ask of their claims. It is worked out once for the whole pool. */
export interface DesiredState {
  pool?: { hash: string; requirements: Selector };
  /** Absent while it is missing, malformed or being deleted. */
  nodeClass?: NodeClass & { hash: string };
}

export interface Observed {
  /** Absent if EC2 could not say. */
  instance?: Pick<InstanceDetails, 'subnetId' | 'groupIds'>;
  /** Whether the claim's own image is deprecated. */
  isImageDeprecated?: boolean;
}

/** These are Karpenter's reasons, in its order. A check returns undefined if it cannot tell. */
// https://github.com/kubernetes-sigs/karpenter/blob/main/pkg/controllers/nodeclaim/disruption/drift.go
// https://github.com/aws/karpenter-provider-aws/blob/main/pkg/cloudprovider/drift.go
const CHECKS: Record<
  string,
  (claim: NodeClaim, desired: DesiredState, observed: Observed) => boolean | undefined
> = {
  NodePoolDrifted: (claim, { pool }) => differs(stampedHash(claim.annotations, POOL_HASH), pool?.hash),
  RequirementsDrifted: ({ labels }, { pool }) => pool && !matches(pool.requirements, labels),
  NodeClassDrift: (claim, { nodeClass }) =>
    differs(stampedHash(claim.annotations, CLASS_HASH), nodeClass?.hash),
  AMIDrift({ labels, status: { imageID } }, { nodeClass }, { isImageDeprecated }) {
    const amis = resolved(nodeClass, 'AMIsReady')?.amis;
    if (!amis?.length || !imageID) return undefined;
    const wanted = amiFor(amis, labels);
    if (wanted?.id === imageID) return false;
    // A claim on a deprecated image drifts only if a live image is available.
    if (wanted && !wanted.deprecated) return true;
    return isImageDeprecated === undefined ? undefined : !isImageDeprecated;
  },
  SecurityGroupDrift(_claim, { nodeClass }, { instance }) {
    const wanted = resolved(nodeClass, 'SecurityGroupsReady')?.securityGroups?.map(({ id }) => id);
    if (!wanted?.length || !instance?.groupIds.length) return undefined;
    return wanted.toSorted().join() !== instance.groupIds.toSorted().join();
  },
  SubnetDrift(_claim, { nodeClass }, { instance }) {
    const wanted = resolved(nodeClass, 'SubnetsReady')?.subnets;
    return wanted?.length && instance?.subnetId
      ? !wanted.some(({ id }) => id === instance.subnetId)
      : undefined;
  },
};

function differs(stamped: string | undefined, wanted: string | undefined): boolean | undefined {
  return stamped === undefined || wanted === undefined ? undefined : stamped !== wanted;
}

function resolved(nodeClass: NodeClass | undefined, type: string): NodeClass['status'] | undefined {
  return nodeClass && hasCurrentAnswer(nodeClass, type) ? nodeClass.status : undefined;
}

export function driftReasonOf({ status }: NodeClaim): string | undefined {
  const drifted = conditionOf(status, 'Drifted');
  return drifted?.status === 'True' ? drifted.reason : undefined;
}

/** The earlier verdict is kept if its check cannot tell now, or if only Karpenter checks for that reason. */
export function driftOf(claim: NodeClaim, desired: DesiredState, observed: Observed): string | undefined {
  const before = driftReasonOf(claim);
  if (before !== undefined && !(before in CHECKS)) return before;
  return Object.entries(CHECKS).find(
    ([reason, check]) => check(claim, desired, observed) ?? reason === before,
  )?.[0];
}

/** Whether the verdict rests on the claim's own image, which its class's status does not describe. */
export function needsImageLookup({ labels, status }: NodeClaim, { nodeClass }: DesiredState): boolean {
  const amis = nodeClass?.status.amis ?? [];
  return (
    amis.length > 0 &&
    !amis.some(({ id }) => id === status.imageID) &&
    amiFor(amis, labels)?.deprecated !== false
  );
}

/**
 * A claim with Karpenter's hashes is given ours as if it matched, so that a takeover replaces nothing. The exception
 * is a claim that had drifted already.
 */
export function driftAnnotations(
  claim: NodeClaim,
  { pool, nodeClass }: DesiredState,
  { isImageDeprecated }: Observed,
): Record<string, string | null> {
  const restamped = (key: string, hash: string | undefined, reason: string): Record<string, string> =>
    hash === undefined || stampedHash(claim.annotations, key) !== undefined
      ? {}
      : hashAnnotations(key, driftReasonOf(claim) === reason ? '0' : hash);
  return {
    ...restamped(POOL_HASH, pool?.hash, 'NodePoolDrifted'),
    ...restamped(CLASS_HASH, nodeClass?.hash, 'NodeClassDrift'),
    ...(isImageDeprecated !== undefined && {
      [DEPRECATED_AMI]: isImageDeprecated ? (claim.status.imageID ?? '') : null,
    }),
  };
}

/** A claim that was launched from the proven AMIs differs from its class on purpose. */
export function uncuredDrift(claim: NodeClaim): string | undefined {
  const drift = driftReasonOf(claim);
  return drift === 'AMIDrift' && ROLLOUT.images in claim.annotations ? undefined : drift;
}
