import { EKSClient } from '@aws-sdk/client-eks';
import { IAMClient } from '@aws-sdk/client-iam';
import { SSMClient } from '@aws-sdk/client-ssm';
import type { InstanceType } from '../../domain/launch/instance-type.js';
import { counted } from './counted.js';
import { configOf, type Ec2 } from './ec2.js';
import { Fleets } from './fleets.js';
import { Images } from './images.js';
import { InstanceFinder } from './instance-finder.js';
import { InstanceProfiles } from './instance-profiles.js';
import { instanceTypeCatalog } from './instance-types.js';
import { LaunchTemplates } from './launch-templates.js';
import { Network } from './network.js';

/** What own mode uses of AWS. */
export interface AwsResources {
  region: string;
  images: Images;
  network: Network;
  profiles: InstanceProfiles;
  templates: LaunchTemplates;
  fleets: Fleets;
  finder: InstanceFinder;
  instanceTypes: () => Promise<InstanceType[]>;
  eks: EKSClient;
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
    instanceTypes: instanceTypeCatalog(client),
    eks: counted('eks', new EKSClient(config)),
  };
}
