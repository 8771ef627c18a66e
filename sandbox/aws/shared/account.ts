import {
  type ArchitectureValues,
  CreateSecurityGroupCommand,
  CreateSubnetCommand,
  CreateTagsCommand,
  CreateVpcCommand,
  EC2Client,
  EnableImageDeprecationCommand,
  RegisterImageCommand,
} from '@aws-sdk/client-ec2';
import { CreateClusterCommand, EKSClient } from '@aws-sdk/client-eks';
import { CreateRoleCommand, IAMClient } from '@aws-sdk/client-iam';
import { PutParameterCommand, SSMClient } from '@aws-sdk/client-ssm';
import { tagList } from '../../../src/clients/aws/call.js';
import { CLUSTER_NAME, REGION } from './environment.js';

/** Calls signed with this key set up and check a scenario. They meet no fault and are not logged. */
export const SETUP_KEY = 'stagehand';

export const NODE_ROLE = `KarpenterNodeRole-${CLUSTER_NAME}`;
export const DISCOVERY_TAGS = { 'karpenter.sh/discovery': CLUSTER_NAME };

const AL2023 = '/aws/service/eks/optimized-ami/1.34/amazon-linux-2023';
const BOTTLEROCKET = '/aws/service/bottlerocket/aws-k8s-1.34';

/** The `@latest` aliases. Spelled out, so that they check the paths that Mortise builds. */
const PUBLISHED_IMAGES = [
  ...['x86_64/standard', 'x86_64/nvidia', 'x86_64/neuron', 'arm64/standard', 'arm64/nvidia'].map(
    (build) => `${AL2023}/${build}/recommended`,
  ),
  ...['/x86_64', '/arm64', '-nvidia/x86_64', '-nvidia/arm64'].map(
    (build) => `${BOTTLEROCKET}${build}/latest`,
  ),
  ...['2019', '2022'].map(
    (year) => `/aws/service/ami-windows-latest/Windows_Server-${year}-English-Core-EKS_Optimized-1.34`,
  ),
];

/** Sets up the emulated AWS account for the demo and the tests. */
export class Account {
  readonly ec2: EC2Client;
  readonly iam: IAMClient;
  readonly ssm: SSMClient;
  readonly eks: EKSClient;
  /** For the client of any other service. */
  readonly config;

  constructor(endpoint: string) {
    const config = {
      endpoint,
      region: REGION,
      credentials: { accessKeyId: SETUP_KEY, secretAccessKey: 'sandbox' },
    };
    this.config = config;
    this.ec2 = new EC2Client(config);
    this.iam = new IAMClient(config);
    this.ssm = new SSMClient(config);
    this.eks = new EKSClient(config);
  }

  /** Adds what Karpenter's example classes expect: tagged subnets and a group, the node role, images and an EKS cluster. */
  async furnish(): Promise<void> {
    await Promise.all([this.addNetwork(), this.addRole(NODE_ROLE), this.publishImages(), this.addCluster()]);
  }

  async addRole(RoleName: string, Path = '/'): Promise<void> {
    await this.iam.send(new CreateRoleCommand({ RoleName, Path, AssumeRolePolicyDocument: '{}' }));
  }

  async addImage(Name: string, Architecture: ArchitectureValues = 'x86_64'): Promise<string> {
    return (await this.ec2.send(new RegisterImageCommand({ Name, Architecture }))).ImageId ?? '';
  }

  async deprecate(ImageId: string): Promise<void> {
    await this.ec2.send(new EnableImageDeprecationCommand({ ImageId, DeprecateAt: new Date() }));
  }

  async setParameter(Name: string, Value: string): Promise<void> {
    await this.ssm.send(new PutParameterCommand({ Name, Value, Type: 'String', Overwrite: true }));
  }

  async tag(id: string, tags: Record<string, string>): Promise<void> {
    await this.ec2.send(new CreateTagsCommand({ Resources: [id], Tags: tagList(tags) }));
  }

  close(): void {
    for (const client of [this.ec2, this.iam, this.ssm, this.eks]) client.destroy();
  }

  /** Only its endpoint, CA and service range are read, and they go into user data that is never booted. */
  private async addCluster(): Promise<void> {
    const kubernetesNetworkConfig = { serviceIpv4Cidr: '10.100.0.0/16' };
    const roleArn = 'arn:aws:iam::123456789012:role/eks';
    const cluster = { name: CLUSTER_NAME, roleArn, resourcesVpcConfig: {}, kubernetesNetworkConfig };
    await this.eks.send(new CreateClusterCommand(cluster));
  }

  private async addNetwork(): Promise<void> {
    const VpcId = (await this.ec2.send(new CreateVpcCommand({ CidrBlock: '10.0.0.0/16' }))).Vpc?.VpcId;
    for (const [index, zone] of ['a', 'b', 'c'].entries()) {
      const subnet = { VpcId, CidrBlock: `10.0.${index * 32}.0/19`, AvailabilityZone: REGION + zone };
      const { Subnet } = await this.ec2.send(new CreateSubnetCommand(subnet));
      await this.tag(Subnet?.SubnetId ?? '', DISCOVERY_TAGS);
    }
    const { GroupId = '' } = await this.ec2.send(
      new CreateSecurityGroupCommand({ VpcId, GroupName: 'nodes', Description: 'Nodes' }),
    );
    await this.tag(GroupId, DISCOVERY_TAGS);
  }

  private async publishImages(): Promise<void> {
    for (const folder of PUBLISHED_IMAGES) {
      const name = folder.replace('/aws/service/', '').replaceAll('/', '-');
      await this.setParameter(
        `${folder}/image_id`,
        await this.addImage(name, folder.includes('arm64') ? 'arm64' : 'x86_64'),
      );
    }
  }
}
