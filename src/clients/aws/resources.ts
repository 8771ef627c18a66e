import { EKSClient } from '@aws-sdk/client-eks';
import { IAMClient } from '@aws-sdk/client-iam';
import { SSMClient } from '@aws-sdk/client-ssm';
import { clusterTag, type InstanceDetails } from '../../domain/aws/instance.js';
import type { InstanceStatus } from '../../domain/kubernetes/objects.js';
import type { InstanceType } from '../../domain/launch/instance-type.js';
import { SECOND_MS } from '../../domain/primitives/time.js';
import { remembered } from '../remembered.js';
import { configOf, counted, type Ec2 } from './call.js';
import { Fleets, LaunchTemplates } from './fleets.js';
import { GroupCapacity } from './group-capacity.js';
import { Groups } from './groups.js';
import { InstanceProfiles } from './instance-profiles.js';
import { InstanceFinder, InstanceReader } from './instance-reader.js';
import { instanceStatusReader } from './instance-statuses.js';
import { InstanceTerminator } from './instance-terminator.js';
import { instanceTypeCatalog } from './instance-types.js';
import { NetworkInterfaces } from './network-interfaces.js';
import { NodeGroups } from './node-groups.js';
import { Images, Network } from './selectors.js';
import { TargetGroups } from './target-groups.js';

/** What own mode uses of AWS. */
export interface AwsResources {
  region: string;
  images: Images;
  network: Network;
  profiles: InstanceProfiles;
  templates: LaunchTemplates;
  fleets: Fleets;
  finder: InstanceFinder;
  interfaces: NetworkInterfaces;
  instanceTypes: (reservedEnis: number) => Promise<InstanceType[]>;
  eks: EKSClient;
}

export interface AwsClients {
  aws: AwsResources;
  instances: InstanceReader;
  terminator: InstanceTerminator;
  groups: Groups;
  groupCapacity: GroupCapacity;
  nodeGroups: NodeGroups;
  targetGroups: TargetGroups;
  /** The cluster's instances that are pending or running, as of a few seconds ago. */
  clusterInstances: () => Promise<InstanceDetails[]>;
  instanceStatuses: () => Promise<Map<string, InstanceStatus>>;
}

export function awsClients(ec2: Ec2, clusterName: string): AwsClients {
  const aws = awsResources(ec2);
  const groups = new Groups(ec2);
  const groupCapacity = new GroupCapacity(groups, ec2.client, aws.images);
  return {
    aws,
    instances: new InstanceReader(ec2, clusterName),
    terminator: new InstanceTerminator(ec2),
    groups,
    groupCapacity,
    nodeGroups: new NodeGroups(aws.eks, clusterName),
    targetGroups: new TargetGroups(ec2, groupCapacity),
    instanceStatuses: instanceStatusReader(ec2.client),
    clusterInstances: remembered(5 * SECOND_MS, () => aws.finder.running({ [clusterTag(clusterName)]: '*' })),
  };
}

export function awsResources(ec2: Ec2): AwsResources {
  const { client, region } = ec2;
  const config = configOf(ec2);
  return {
    region,
    images: new Images(client, counted('ssm', new SSMClient(config))),
    network: new Network(client),
    profiles: new InstanceProfiles(counted('iam', new IAMClient(config)), client),
    templates: new LaunchTemplates(client),
    fleets: new Fleets(client),
    finder: new InstanceFinder(client),
    interfaces: new NetworkInterfaces(client),
    instanceTypes: instanceTypeCatalog(client),
    eks: counted('eks', new EKSClient(config)),
  };
}
