// An EKS managed node group. Mortise changes only its sizes, and never what it launches.
import type { Finding } from '../blockers/blocker.js';
import type { Labels } from '../primitives/label-selectors.js';
import { oneLine } from '../primitives/text.js';

export const NODE_GROUP_LABEL = 'eks.amazonaws.com/nodegroup';

/** eksctl puts a node group's name in this label, and in a tag of the same name. */
export const EKSCTL_NAME_LABEL = 'alpha.eksctl.io/nodegroup-name';

export interface NodeGroup {
  name: string;
  /** As EKS spells it, such as `ACTIVE`, `UPDATING` or `DEGRADED`. */
  status: string;
  /** What EKS says is wrong with its health. */
  issues: string[];
  /** Absent while it is being created. */
  autoScalingGroup?: string;
  /** These two are absent with a custom AMI. */
  kubernetesVersion?: string;
  release?: string;
  labels: Labels;
  /** Each is `key=value:EFFECT`. */
  taints: string[];
  /** EKS's node auto repair is on. */
  hasRepair: boolean;
}

export function isUpdating(nodeGroup: NodeGroup | undefined): boolean {
  return nodeGroup?.status === 'UPDATING';
}

export function updatingFinding(name: string): Finding {
  const message = `Waiting for EKS to finish an update of node group ${oneLine(name)}.`;
  return { kind: 'GroupChanging', subject: `nodegroup/${name}`, message, clearsByItself: true };
}
