// What a resource's tags prove of whose it is. A termination, the sweep, the audit and teardown all ask this.
import { NODE_CLASS_LABEL, NODE_POOL_LABEL, TAGS } from '../names/names.js';
import { clusterTag } from './instance.js';

export interface Evidence {
  /** Some tag names the cluster. That is enough to end the instance of a Node that has opted in. */
  isInCluster: boolean;
  /** The resource has the cluster's tag with the value `owned`. That alone proves little, since people put it on Terraform's too. */
  isOwned: boolean;
  /** It is `isOwned`, and was not made by a Mortise in another cluster of the same name. */
  isOwnedByThisCluster: boolean;
  /** This cluster's Mortise launched it for a NodeClaim. The sweep ends no other instance. */
  wasLaunchedByUs: boolean;
  /** A tag names an EC2NodeClass or a NodePool, of whichever cluster. */
  isOfKarpenter: boolean;
  /** The resource has all the tags that Karpenter and Mortise put on what they create, which teardown needs. */
  hasExactTags: boolean;
  /**
   * It was made for one of this cluster's classes, and not by a Mortise in another cluster of the same name. The sweep and a
   * class's teardown need this. EKS Auto Mode uses the cluster's tag too, but not the class's.
   */
  isOfOurClass: boolean;
}

/** `clusterUid` is absent if the cluster has gone. */
export function evidenceOf(
  tags: ReadonlyMap<string, string>,
  { cluster, clusterUid }: { cluster: string; clusterUid?: string },
): Evidence {
  const isNamed = tags.get(TAGS.cluster) === cluster;
  const isOwned = tags.get(clusterTag(cluster)) === 'owned';
  const isOfKarpenter = tags.has(NODE_CLASS_LABEL) || tags.has(NODE_POOL_LABEL);
  const isOfNoNamesake = (tags.get(TAGS.clusterUid) ?? clusterUid) === clusterUid;
  return {
    isInCluster: isNamed || tags.has(clusterTag(cluster)) || tags.get(TAGS.nodeGroupCluster) === cluster,
    isOwned,
    isOwnedByThisCluster: isOwned && isOfNoNamesake,
    wasLaunchedByUs: tags.has(TAGS.clusterUid) && isOfNoNamesake && tags.has(TAGS.claimUid),
    isOfKarpenter,
    hasExactTags: isOwned && isNamed && isOfKarpenter,
    isOfOurClass: isNamed && tags.has(NODE_CLASS_LABEL) && isOfNoNamesake,
  };
}
