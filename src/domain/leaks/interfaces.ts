// Network interfaces, and the marks that the VPC CNI puts on the ones that it makes.
// https://github.com/aws/amazon-vpc-cni-k8s#eni-tags-related-to-allocation
import { shell } from '../primitives/text.js';

export const VPC_CNI_TAGS = {
  instance: 'node.k8s.amazonaws.com/instance_id',
  /** This tag is there only if the CNI was told the cluster's name. */
  cluster: 'cluster.k8s.amazonaws.com/name',
} as const;

export interface NetworkInterface {
  id: string;
  description: string;
  vpcId: string;
  isDetached: boolean;
  tags: ReadonlyMap<string, string>;
}

export function isOfVpcCni({ description }: NetworkInterface): boolean {
  return description.startsWith('aws-K8S-');
}

/** The instance that the VPC CNI made it for. */
export function instanceNamedBy(networkInterface: NetworkInterface): string | undefined {
  return isOfVpcCni(networkInterface) ? networkInterface.tags.get(VPC_CNI_TAGS.instance) : undefined;
}

export function commandToDeleteInterface(id: string, region: string): string {
  return shell`aws ec2 delete-network-interface --region ${region} --network-interface-id ${id}`;
}

export function describeForgotten(instanceId: string): string {
  return `EC2 no longer knows its instance, ${instanceId}, so it may be another cluster's`;
}
