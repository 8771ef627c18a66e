import {
  AuthorizeSecurityGroupIngressCommand,
  CreateNetworkInterfaceCommand,
  CreateSecurityGroupCommand,
  CreateVolumeCommand,
  DescribeNetworkInterfacesCommand,
  DescribeSubnetsCommand,
  RunInstancesCommand,
} from '@aws-sdk/client-ec2';
import * as classic from '@aws-sdk/client-elastic-load-balancing';
import {
  CreateLoadBalancerCommand,
  CreateTargetGroupCommand,
  ElasticLoadBalancingV2Client,
} from '@aws-sdk/client-elastic-load-balancing-v2';
import { tagList } from '../../src/clients/aws/call.js';
import { runRefusedCli } from './in-process/cli.js';
import { PoolScene } from './pool-scene.js';
import { until, useScene } from './scene.js';

export const isWrite = ({ action }) => !/:(Describe|List|Get)/.test(action);

/** The tags that Karpenter puts on what it makes for this cluster. */
export const exactTags = (cluster) => ({
  [`kubernetes.io/cluster/${cluster}`]: 'owned',
  'eks:eks-cluster-name': cluster,
  'karpenter.k8s.aws/ec2nodeclass': 'default',
});

const tagged = (ResourceType, tags) =>
  Object.keys(tags).length > 0 ? [{ ResourceType, Tags: tagList(tags) }] : undefined;

/** A scene that can fill the account with what a cluster leaves behind. Each test starts with an empty one. */
export class TeardownScene extends PoolScene {
  subnets;
  private nameCount = 0;

  async begin() {
    await this.emptyAccount();
    await super.begin();
  }

  async end() {
    // A test may have protected an instance from the termination that would clear it away.
    this.aws.faults.clear();
    await this.aws.reset();
    await super.end();
  }

  async emptyAccount() {
    await this.aws.reset();
    await this.account.furnish();
    await this.findSubnets();
  }

  async findSubnets() {
    this.subnets = (await this.account.ec2.send(new DescribeSubnetsCommand())).Subnets.filter(
      ({ Tags }) => Tags?.length,
    );
  }

  get writes() {
    return this.awsCalls().filter(isWrite);
  }

  /** Like `cli`, but it starts no process for a teardown that is expected to be refused. */
  refusedCli(args, { input = '', ...variables } = {}) {
    return runRefusedCli(args, { ...this.sandbox.variables, ...variables }, input);
  }

  /** Resolves to their ids. */
  async launch(tags, { count = 1, profile = undefined, SubnetId = this.subnets[0].SubnetId } = {}) {
    const { Instances } = await this.account.ec2.send(
      new RunInstancesCommand({
        ImageId: 'ami-12345678',
        MinCount: count,
        MaxCount: count,
        SubnetId,
        IamInstanceProfile: profile && { Name: profile },
        TagSpecifications: tagged('instance', tags),
      }),
    );
    return Instances.map(({ InstanceId }) => InstanceId);
  }

  /** Resolves once they have shut down, since a teardown counts them as living until then. */
  async endInstances(...ids) {
    await this.terminateExternally(...ids);
    for (const instanceId of ids)
      await until(
        `${instanceId} is terminated`,
        async () => (await this.stateOf({ instanceId })) === 'terminated',
      );
  }

  async addInterface(tags, Description = 'aws-K8S-i-0') {
    const command = new CreateNetworkInterfaceCommand({
      SubnetId: this.subnets[0].SubnetId,
      Description,
      TagSpecifications: tagged('network-interface', tags),
    });
    return (await this.account.ec2.send(command)).NetworkInterface.NetworkInterfaceId;
  }

  /** A detached interface, as a VPC CNI leaves it that was not told the cluster's name. */
  cniInterface(instanceId, tags = {}) {
    return this.addInterface(
      { 'node.k8s.amazonaws.com/instance_id': instanceId, ...tags },
      `aws-K8S-${instanceId}`,
    );
  }

  async detachedInterfaces() {
    const command = new DescribeNetworkInterfacesCommand({
      Filters: [{ Name: 'status', Values: ['available'] }],
    });
    return (await this.account.ec2.send(command)).NetworkInterfaces.map(
      ({ NetworkInterfaceId }) => NetworkInterfaceId,
    ).sort();
  }

  /** Resolves to its id. */
  async templateWith(tags) {
    const name = `template-${this.namespace}-${tags['eks:eks-cluster-name']}-${++this.nameCount}`;
    await this.addTemplate(name, tags);
    return (await this.templates()).find(({ LaunchTemplateName }) => LaunchTemplateName === name)
      .LaunchTemplateId;
  }

  profileFor(
    cluster,
    { region = 'us-west-2', tags = exactTags(cluster), Path = `/karpenter/${region}/${cluster}/uid/` } = {},
  ) {
    return this.addProfile(`${cluster}_${++this.nameCount}`, { Path, tags });
  }

  /** What a Karpenter leaves when its cluster is destroyed under it. */
  async leftByKarpenter(cluster) {
    const profile = await this.profileFor(cluster);
    // moto gives the profile only to the first instance of a launch.
    const launchOne = () => this.launch(exactTags(cluster), { profile });
    const instances = [...(await launchOne()), ...(await launchOne())];
    return {
      profile,
      instances,
      template: await this.templateWith(exactTags(cluster)),
      networkInterface: await this.cniInterface(instances[0]),
    };
  }

  async addSecurityGroup(GroupName, tags, admitted?) {
    const { ec2 } = this.account;
    const { GroupId } = await ec2.send(
      new CreateSecurityGroupCommand({
        VpcId: this.subnets[0].VpcId,
        GroupName,
        Description: GroupName,
        TagSpecifications: tagged('security-group', tags),
      }),
    );
    const IpPermissions = [
      { IpProtocol: 'tcp', FromPort: 80, ToPort: 80, UserIdGroupPairs: [{ GroupId: admitted }] },
    ];
    if (admitted) await ec2.send(new AuthorizeSecurityGroupIngressCommand({ GroupId, IpPermissions }));
    return GroupId;
  }

  /** Resolves to the ids of what the load balancer controller and the cloud provider make for this Service. */
  async balancersFor(cluster, service) {
    const Name = `lb${++this.nameCount}`;
    const ofController = { 'elbv2.k8s.aws/cluster': cluster, 'service.k8s.aws/stack': service };
    const owned = { [`kubernetes.io/cluster/${cluster}`]: 'owned' };
    const Subnets = this.subnets.map(({ SubnetId }) => SubnetId);
    const client = new ElasticLoadBalancingV2Client(this.account.config);
    const Tags = tagList(ofController);

    const group = await this.addSecurityGroup(`k8s-${Name}`, ofController);
    const { LoadBalancers } = await client.send(
      new CreateLoadBalancerCommand({ Name, Subnets, SecurityGroups: [group], Tags }),
    );
    const { TargetGroups } = await client.send(
      new CreateTargetGroupCommand({ Name, Protocol: 'HTTP', Port: 80, VpcId: this.subnets[0].VpcId, Tags }),
    );
    await new classic.ElasticLoadBalancingClient(this.account.config).send(
      new classic.CreateLoadBalancerCommand({
        LoadBalancerName: Name,
        Subnets,
        Listeners: [{ Protocol: 'TCP', LoadBalancerPort: 80, InstancePort: 80 }],
        Tags: tagList({ ...owned, 'kubernetes.io/service-name': service }),
      }),
    );
    return [
      LoadBalancers[0].LoadBalancerArn,
      Name,
      TargetGroups[0].TargetGroupArn,
      group,
      await this.addSecurityGroup(`k8s-elb-${Name}`, owned),
    ];
  }

  async addVolume(tags) {
    const command = new CreateVolumeCommand({
      AvailabilityZone: 'us-west-2a',
      Size: 1,
      TagSpecifications: tagged('volume', tags),
    });
    return (await this.account.ec2.send(command)).VolumeId;
  }
}

export function useTeardownScene(options = {}) {
  return useScene(undefined, { scene: new TeardownScene(), ...options });
}
