// What docs/tutorial.md needs besides the shop: a group to patch, and a destroyed cluster to clean up after.
import {
  CreateLaunchTemplateCommand,
  CreateNetworkInterfaceCommand,
  RunInstancesCommand,
} from '@aws-sdk/client-ec2';
import { AddRoleToInstanceProfileCommand, CreateInstanceProfileCommand } from '@aws-sdk/client-iam';
import { tagList } from '../src/clients/aws/call.js';
import { parsePod, PODS } from '../src/clients/kubernetes/pods.js';
import { clusterTag } from '../src/domain/aws/instance.js';
import { VPC_CNI_TAGS } from '../src/domain/leaks/interfaces.js';
import { NODE_CLASS_LABEL, TAGS } from '../src/domain/names/names.js';
import { profilePath } from '../src/domain/node-class/node-class.js';
import { REGION } from './aws/shared/environment.js';
import { pdbManifest, workloadManifest } from './manifests.js';
import { NodeGroup } from './node-group.js';
import type { Sandbox } from './sandbox.js';
import { until } from './until.js';

const GROUP = 'workers';
const GROUP_SIZE = 2;
const OLD_CLUSTER = 'old';

/** An Auto Scaling group that runs one Deployment, and whose members are a launch template version behind. */
export async function addOutdatedGroup(sandbox: Sandbox, signal: AbortSignal): Promise<void> {
  const group = await NodeGroup.create(sandbox, GROUP, { size: GROUP_SIZE });
  await until('the group has joined', async () => (await group.nodes()).length === GROUP_SIZE, { signal });
  await group.publish();

  const [namespace, app] = ['shop', 'search'];
  const pod = { nodeSelector: { group: GROUP } };
  await sandbox.create(
    workloadManifest('Deployment', app, { namespace, replicas: GROUP_SIZE, pod }),
    pdbManifest(app, namespace, app, { maxUnavailable: 1 }),
  );
  const isReady = async (): Promise<boolean> => {
    const { items } = await sandbox.api.list(PODS.path, parsePod, { query: { labelSelector: `app=${app}` } });
    return items.filter(({ ready }) => ready).length === GROUP_SIZE;
  };
  await until("the group's workload is Ready", isReady, { signal });
}

/** What stays in AWS when a cluster is destroyed while Karpenter still has nodes in it. */
export async function addLeftoversOfOldCluster({ account }: Sandbox): Promise<void> {
  const { ec2, iam } = account;
  const Tags = tagList({
    [clusterTag(OLD_CLUSTER)]: 'owned',
    [TAGS.cluster]: OLD_CLUSTER,
    [NODE_CLASS_LABEL]: 'default',
  });

  const [RoleName, InstanceProfileName] = [`KarpenterNodeRole-${OLD_CLUSTER}`, `${OLD_CLUSTER}_4815162342`];
  const Path = profilePath({ cluster: OLD_CLUSTER, region: REGION }, { uid: 'default' });
  await account.addRole(RoleName);
  await iam.send(new CreateInstanceProfileCommand({ InstanceProfileName, Path, Tags }));
  await iam.send(new AddRoleToInstanceProfileCommand({ InstanceProfileName, RoleName }));

  const machine = {
    ImageId: await account.addImage(OLD_CLUSTER),
    IamInstanceProfile: { Name: InstanceProfileName },
  };
  await ec2.send(
    new CreateLaunchTemplateCommand({
      LaunchTemplateName: 'karpenter.k8s.aws/1123581321',
      LaunchTemplateData: machine,
      TagSpecifications: [{ ResourceType: 'launch-template', Tags }],
    }),
  );
  const { Instances: [instance] = [] } = await ec2.send(
    new RunInstancesCommand({
      ...machine,
      MinCount: 2,
      MaxCount: 2,
      TagSpecifications: [{ ResourceType: 'instance', Tags }],
    }),
  );
  const ofCni = { [VPC_CNI_TAGS.cluster]: OLD_CLUSTER, [VPC_CNI_TAGS.instance]: instance?.InstanceId ?? '' };
  await ec2.send(
    new CreateNetworkInterfaceCommand({
      SubnetId: instance?.SubnetId,
      Description: `aws-K8S-${instance?.InstanceId}`,
      TagSpecifications: [{ ResourceType: 'network-interface', Tags: tagList(ofCni) }],
    }),
  );
}
