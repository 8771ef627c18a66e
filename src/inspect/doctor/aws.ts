// Who these credentials are, and what they may do. No call here changes anything.
import {
  CreateLaunchTemplateCommand,
  DescribeImagesCommand,
  DescribeInstancesCommand,
  DescribeInstanceStatusCommand,
  DescribeInstanceTypeOfferingsCommand,
  DescribeInstanceTypesCommand,
  DescribeLaunchTemplatesCommand,
  DescribeSecurityGroupsCommand,
  DescribeSubnetsCommand,
  type EC2Client,
  RunInstancesCommand,
  TerminateInstancesCommand,
} from '@aws-sdk/client-ec2';
import { IAMClient, ListInstanceProfilesCommand } from '@aws-sdk/client-iam';
import { GetCallerIdentityCommand, STSClient } from '@aws-sdk/client-sts';
import { awsFailure, configOf, connectEc2, type Ec2, tagList } from '../../clients/aws/call.js';
import { remembered } from '../../clients/remembered.js';
import { within } from '../../clients/retry.js';
import { clusterTag, parseProviderId } from '../../domain/aws/instance.js';
import { awsActions, isOptionalAction } from '../../domain/iam/policy.js';
import { parseQueue } from '../../domain/interruptions/message.js';
import { holds } from '../../domain/kubernetes/conditions.js';
import { NODE_CLASS_LABEL, NODE_POOL_LABEL, TAGS } from '../../domain/names/names.js';
import type { NodeClass } from '../../domain/node-class/node-class.js';
import { messageOf } from '../../domain/primitives/errors.js';
import type { Snapshot } from '../snapshot.js';
import { AWS_TIMEOUT_MS, type Check, check } from './check.js';
import { checkNodeRoles } from './node-roles.js';
import { simulate, type Verdict } from './simulate.js';

export async function checkAws(snapshot: Snapshot): Promise<Check[]> {
  let ec2: Ec2;
  let caller: { Account?: string; Arn?: string };
  try {
    ec2 = await within(AWS_TIMEOUT_MS, connectEc2());
    caller = await within(AWS_TIMEOUT_MS, new STSClient(configOf(ec2)).send(new GetCallerIdentityCommand()));
  } catch (error) {
    return [check('AWS', 'failed', messageOf(error)), check('IAM', 'unknown', 'Not checked without AWS')];
  }
  const zones = snapshot.cache.nodes
    .all()
    .flatMap(({ providerId }) => parseProviderId(providerId)?.zone ?? []);
  const elsewhere = zones.find((zone) => zone && !zone.startsWith(ec2.region));
  const who = `Account ${caller.Account ?? 'unknown'} in ${ec2.region}, as ${caller.Arn ?? 'unknown'}`;
  return [
    elsewhere
      ? check('AWS', 'failed', `${who}, but there are Nodes in ${elsewhere}; set AWS_REGION`)
      : check('AWS', 'ok', who),
    ...(await Promise.all([checkIam(snapshot, ec2, caller.Arn ?? ''), checkNodeRoles(snapshot, ec2)])).flat(),
  ];
}

/** A dry run gives EC2's real answer, tag conditions included. IAM's simulator covers what cannot be tried. */
async function checkIam(snapshot: Snapshot, ec2: Ec2, callerArn: string): Promise<Check> {
  const iam = new IAMClient(configOf(ec2));
  const { mode, installation, clusterName = 'cluster' } = snapshot;
  const actions = awsActions({
    clusterName,
    karpenterApi: mode,
    interruptionQueue: installation?.interruptionQueue,
    lifecycleHook: installation?.policy.lifecycleHook,
    awaitLoadBalancers: installation?.policy.loadBalancerTimeoutMs !== undefined,
  });
  const probes = probesOf(snapshot, ec2, iam);
  const tried = await Promise.all(actions.map((action) => verdictOf(action, probes[action])));
  const untried = actions.filter((_action, index) => !tried[index]);
  const simulated = await simulate(iam, callerArn, untried, {
    cluster: clusterName,
    region: ec2.region,
    queue: parseQueue(installation?.interruptionQueue ?? '').name,
  });
  const verdicts = actions.map((action, index) => ({
    action,
    verdict: tried[index] ?? simulated.get(action),
  }));
  const having = (wanted: Verdict): string[] =>
    verdicts.filter(({ verdict }) => verdict === wanted).map(({ action }) => action);
  const unchecked = [
    ...having(undefined),
    ...having('up-to-the-organization').map((action) => `${action}, which a service control policy may deny`),
  ];

  const isServiceable = having('denied').every((action) => isOptionalAction(action, { karpenterApi: mode }));
  if (having('denied').length > 0)
    return check(
      'IAM',
      isServiceable ? 'warning' : 'failed',
      isServiceable
        ? 'Nodes can be ended, but for rollouts, repair or cleaning up these credentials lack'
        : 'These credentials lack',
      [...having('denied'), ...unchecked.map((action) => `${action} (not checked)`)],
    );
  return unchecked.length > 0
    ? check(
        'IAM',
        'unknown',
        'Nothing is denied, but these cannot be tried, and iam:SimulatePrincipalPolicy did not settle them',
        unchecked,
      )
    : check('IAM', 'ok', `These credentials have all ${actions.length} actions of ${snapshot.mode} mode`);
}

function probesOf(
  { cache, clusterName, karpenter }: Snapshot,
  { client }: Ec2,
  iam: IAMClient,
): Partial<Record<string, () => Promise<unknown>>> {
  const managed = cache.nodes.all().find((node) => cache.drainsOnDeletion(node));
  const instanceId = parseProviderId(managed?.providerId)?.id;
  const DryRun = true;
  const Filters = [{ Name: 'tag-key', Values: ['mortise-doctor'] }];
  const tags = clusterName && {
    [clusterTag(clusterName)]: 'owned',
    [TAGS.cluster]: clusterName,
    [NODE_POOL_LABEL]: '',
    [NODE_CLASS_LABEL]: 'doctor',
  };
  return {
    'ec2:DescribeInstances': () => client.send(new DescribeInstancesCommand({ DryRun, Filters })),
    'ec2:DescribeInstanceStatus': () => client.send(new DescribeInstanceStatusCommand({ DryRun })),
    'ec2:DescribeImages': () => client.send(new DescribeImagesCommand({ DryRun, Filters })),
    'ec2:DescribeSubnets': () => client.send(new DescribeSubnetsCommand({ DryRun, Filters })),
    'ec2:DescribeSecurityGroups': () => client.send(new DescribeSecurityGroupsCommand({ DryRun, Filters })),
    'ec2:DescribeLaunchTemplates': () => client.send(new DescribeLaunchTemplatesCommand({ DryRun, Filters })),
    'ec2:DescribeInstanceTypes': () => client.send(new DescribeInstanceTypesCommand({ DryRun })),
    'ec2:DescribeInstanceTypeOfferings': () =>
      client.send(new DescribeInstanceTypeOfferingsCommand({ DryRun })),
    'iam:ListInstanceProfiles': () => iam.send(new ListInstanceProfilesCommand({ MaxItems: 1 })),
    ...(tags && launchProbes(client, karpenter.classes.all(), tags)),
    ...(instanceId && {
      'ec2:TerminateInstances': () =>
        client.send(new TerminateInstancesCommand({ DryRun, InstanceIds: [instanceId] })),
    }),
    ...(tags && {
      'ec2:CreateLaunchTemplate': () =>
        client.send(
          new CreateLaunchTemplateCommand({
            DryRun,
            LaunchTemplateName: 'mortise-doctor',
            LaunchTemplateData: { Monitoring: { Enabled: false } },
            TagSpecifications: [{ ResourceType: 'launch-template', Tags: tagList(tags) }],
          }),
        ),
    }),
  };
}

/** One dry run of a launch from a class that is Ready tries both the launch and the passing of its role. */
function launchProbes(
  client: EC2Client,
  classes: readonly NodeClass[],
  tags: Record<string, string>,
): Record<string, () => Promise<unknown>> {
  const { status } = classes.find((nodeClass) => holds(nodeClass.status, 'Ready')) ?? {};
  const ami =
    status?.amis?.find(({ requirements = [] }) =>
      requirements.some(({ values }) => values?.includes('amd64')),
    ) ?? status?.amis?.[0];
  if (!status || !ami) return {};
  const isArm = ami.requirements?.some(({ values }) => values?.includes('arm64'));
  const launch = remembered(Infinity, () =>
    client.send(
      new RunInstancesCommand({
        DryRun: true,
        MinCount: 1,
        MaxCount: 1,
        ImageId: ami.id,
        InstanceType: isArm ? 'm6g.large' : 'm5.large',
        SubnetId: status.subnets?.[0]?.id,
        SecurityGroupIds: status.securityGroups?.map(({ id }) => id),
        IamInstanceProfile: { Name: status.instanceProfile },
        MetadataOptions: { HttpTokens: 'required' },
        TagSpecifications: (['instance', 'volume', 'network-interface'] as const).map((ResourceType) => ({
          ResourceType,
          Tags: tagList(tags),
        })),
      }),
    ),
  );
  return { 'ec2:RunInstances': launch, 'iam:PassRole': launch };
}

async function verdictOf(action: string, probe: (() => Promise<unknown>) | undefined): Promise<Verdict> {
  if (!probe) return undefined;
  try {
    await within(AWS_TIMEOUT_MS, probe());
    return 'allowed';
  } catch (error) {
    // A denial of a launch is of RunInstances, unless it names another action.
    const {
      kind,
      code,
      action: denied,
    } = awsFailure(action === 'iam:PassRole' ? 'ec2:RunInstances' : action, error);
    if (code === 'DryRunOperation') return 'allowed';
    return kind === 'denied' && denied === action ? 'denied' : undefined;
  }
}
