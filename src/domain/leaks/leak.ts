// One line of `mortise audit` or `mortise teardown`.
import { clusterTag } from '../aws/instance.js';
import { NODE_CLASS_LABEL, TAGS } from '../names/names.js';
import { VPC_CNI_TAGS } from './interfaces.js';

export interface Leak {
  /** Only a teardown lists Karpenter's objects. */
  kind:
    | 'instance'
    | 'launch-template'
    | 'instance-profile'
    | 'network-interface'
    | 'load-balancer'
    | 'target-group'
    | 'security-group'
    | 'volume'
    | 'nodepool'
    | 'nodeclaim'
    | 'ec2nodeclass';
  id: string;
  createdAtMs?: number;
  reason: string;
  /** The tags, and for a profile the path, that make it this cluster's. */
  evidence: string[];
  /** Whether the sweep of own mode would remove it. */
  sweepable: boolean;
  /** Whether `mortise teardown --cluster-gone` would. Only `audit --cluster-gone` says so. */
  removable?: boolean;
  /** A shell command that removes it. Those of one list work in the list's order. */
  fix?: string;
}

export interface Described {
  id: string;
  createdAtMs?: number;
  path?: string;
  tags: ReadonlyMap<string, string>;
}

export const BALANCER_CONTROLLER_TAG = 'elbv2.k8s.aws/cluster';
/** EKS writes this tag on the cluster's security group. No user can write a tag that begins with `aws:`. */
export const EKS_CLUSTER_TAG = 'aws:eks:cluster-name';
export const CSI_CLUSTER_TAG = 'ebs.csi.aws.com/cluster-name';

export function leakOf(
  kind: Leak['kind'],
  { id, createdAtMs, path, tags }: Described,
  reason: string,
  { cluster }: { cluster: string },
): Leak {
  const keys = [
    clusterTag(cluster),
    TAGS.cluster,
    TAGS.nodeGroupCluster,
    VPC_CNI_TAGS.cluster,
    BALANCER_CONTROLLER_TAG,
    CSI_CLUSTER_TAG,
    EKS_CLUSTER_TAG,
    NODE_CLASS_LABEL,
    TAGS.clusterUid,
    TAGS.group,
    VPC_CNI_TAGS.instance,
  ];
  const evidence = [
    ...(path ? [`path ${path}`] : []),
    ...keys.flatMap((key) => (tags.has(key) ? `${key}=${tags.get(key) ?? ''}` : [])),
  ];
  return { kind, id, createdAtMs, reason, evidence, sweepable: false };
}
