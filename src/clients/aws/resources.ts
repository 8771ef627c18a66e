import { IAMClient } from '@aws-sdk/client-iam';
import { SSMClient } from '@aws-sdk/client-ssm';
import { AWS_CLIENT_CONFIG, type Ec2 } from './ec2.js';
import { Images } from './images.js';
import { InstanceProfiles } from './instance-profiles.js';
import { LaunchTemplates } from './launch-templates.js';
import { Network } from './network.js';

/** What an EC2NodeClass selects or owns in AWS. */
export interface ClassResources {
  region: string;
  images: Images;
  network: Network;
  profiles: InstanceProfiles;
  templates: LaunchTemplates;
}

export function classResources({ client, region }: Ec2): ClassResources {
  const config = { ...AWS_CLIENT_CONFIG, region, credentials: client.config.credentials };
  return {
    region,
    images: new Images(client, new SSMClient(config)),
    network: new Network(client),
    profiles: new InstanceProfiles(new IAMClient(config), client),
    templates: new LaunchTemplates(client),
  };
}
