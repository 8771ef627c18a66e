// The IAM permissions of the service. A test compares them with the calls that the code can make.
import { clusterTag } from '../aws/instance.js';
import type { Installation } from '../install/installation.js';
import { parseQueue } from '../interruptions/message.js';
import { VPC_CNI_TAGS } from '../leaks/interfaces.js';
import { NODE_CLASS_LABEL, TAGS } from '../names/names.js';
import { REGION_TAG } from '../node-class/node-class.js';

export interface Features {
  clusterName: string;
  karpenterApi: Installation['karpenterApi'];
  /** A name or a URL. */
  interruptionQueue?: string;
  lifecycleHook?: string;
  awaitLoadBalancers: boolean;
  /** A policy's stage has `followLatest`. */
  followLatest?: boolean;
  /** The roles that nodes are launched with. By default, the one of Karpenter's sample stack. */
  nodeRoles?: readonly string[];
}

/** Each may be `*`, or a CloudFormation variable. */
export interface Place {
  partition: string;
  /** The partition's domain, such as `amazonaws.com.cn`. */
  dnsSuffix: string;
  region: string;
  account: string;
}

type Condition = Record<string, Record<string, string | string[]>>;

export interface Statement {
  Sid?: string;
  Effect: 'Allow';
  Action: string[];
  Resource: string[];
  Condition?: Condition;
}

type Arn = (service: string, resource: string, place?: Partial<Place>) => string;

export function allow(Sid: string, Action: string[], Resource: string[], Condition?: Condition): Statement {
  return { Sid, Effect: 'Allow', Action, Resource, Condition };
}

export function of(service: string, operations: string): string[] {
  return operations.split(' ').map((operation) => `${service}:${operation}`);
}

const ROLLOUT_READS = [
  ...of('autoscaling', 'DescribeInstanceRefreshes DescribeScalingActivities DescribeLifecycleHooks'),
  ...of('ec2', 'DescribeLaunchTemplateVersions DescribeImages'),
];
const ROLLOUT_WRITES = of(
  'autoscaling',
  'EnterStandby ExitStandby SetDesiredCapacity UpdateAutoScalingGroup SuspendProcesses ResumeProcesses SetInstanceProtection',
);
/** Neither can create or delete a node group, nor change the image that it launches. */
const NODE_GROUP_ACTIONS = of('eks', 'DescribeNodegroup UpdateNodegroupConfig');

/** Whether an install goes on working without the action, since only rollouts, repair, cleaning up and the pacing of retirements use it. */
export function isOptionalAction(action: string, { karpenterApi }: Pick<Features, 'karpenterApi'>): boolean {
  const optional = [
    ...ROLLOUT_READS,
    ...ROLLOUT_WRITES,
    ...NODE_GROUP_ACTIONS,
    'autoscaling:DescribeAutoScalingGroups',
    ...of('ec2', 'DescribeInstanceStatus DescribeNetworkInterfaces DeleteNetworkInterface'),
  ];
  const resolvesImages = ['ssm:GetParameter', 'ec2:DescribeImages'].includes(action);
  return resolvesImages ? karpenterApi !== 'own' : optional.includes(action);
}

export function arnsIn(place: Place): Arn {
  return (service, resource, other) => {
    const { partition, region, account } = { ...place, ...other };
    return ['arn', partition, service, region, account, resource].join(':');
  };
}

/** The VPC CNI need not know the cluster's name. EC2 deletes no interface that is attached. */
export function deletingCniInterfaces(arn: Arn): Statement {
  return allow('DeleteCniInterfaces', ['ec2:DeleteNetworkInterface'], [arn('ec2', 'network-interface/*')], {
    Null: { [`aws:ResourceTag/${VPC_CNI_TAGS.instance}`]: 'false' },
  });
}

export function serviceStatements(features: Features, place: Place): Statement[] {
  const arn = arnsIn(place);
  const { clusterName, interruptionQueue, karpenterApi } = features;
  return [
    reading(features, place),
    ...terminating(features, arn),
    allow(
      'ResizeNodeGroups',
      [...NODE_GROUP_ACTIONS, ...(features.followLatest ? ['eks:UpdateNodegroupVersion'] : [])],
      [arn('eks', `nodegroup/${clusterName}/*/*`)],
    ),
    deletingCniInterfaces(arn),
    // A parameter of the user's own, in a class or a launch template, has to be added by the user.
    allow('ReadImageAliases', ['ssm:GetParameter'], [arn('ssm', 'parameter/aws/service/*', { account: '' })]),
    ...(interruptionQueue ? [readingQueue(interruptionQueue, arn)] : []),
    ...(karpenterApi === 'own'
      ? [...launching(features, arn), ...keepingProfiles(features, place, arn)]
      : []),
  ];
}

export function policyDocument(Statement: object[]): object {
  return { Version: '2012-10-17', Statement };
}

export function awsActions(features: Features): string[] {
  const statements = serviceStatements(features, {
    partition: '*',
    dnsSuffix: '*',
    region: '*',
    account: '*',
  });
  return [...new Set(statements.flatMap(({ Action }) => Action))];
}

/** IAM cannot limit these to resources. */
function reading({ karpenterApi, awaitLoadBalancers }: Features, { region }: Place): Statement {
  const ofOwnMode =
    'DescribeSubnets DescribeSecurityGroups DescribeInstanceTypes DescribeInstanceTypeOfferings DescribeLaunchTemplates';
  const actions = [
    ...of('ec2', 'DescribeInstances DescribeInstanceStatus DescribeNetworkInterfaces'),
    ...(karpenterApi === 'own' ? of('ec2', ofOwnMode) : []),
    ...ROLLOUT_READS,
    ...of('autoscaling', 'DescribeAutoScalingInstances DescribeAutoScalingGroups'),
    ...(awaitLoadBalancers ? of('elasticloadbalancing', 'DescribeTargetGroups DescribeTargetHealth') : []),
  ];
  return allow(
    'Read',
    actions,
    ['*'],
    region === '*' ? undefined : { StringEquals: { 'aws:RequestedRegion': region } },
  );
}

/** One statement for each tag that makes an instance or a group the cluster's, since IAM has no "or". */
function terminating({ clusterName, lifecycleHook }: Features, arn: Arn): Statement[] {
  const actions = [
    'ec2:TerminateInstances',
    // Mortise calls this to see whether an instance is protected, but the action can also read user data.
    'ec2:DescribeInstanceAttribute',
    'autoscaling:TerminateInstanceInAutoScalingGroup',
    ...(lifecycleHook ? of('autoscaling', 'RecordLifecycleActionHeartbeat CompleteLifecycleAction') : []),
  ];
  const resources = [arn('ec2', 'instance/*'), arn('autoscaling', '*')];
  const conditions: Record<string, Condition> = {
    TerminateByClusterTag: { Null: { [`aws:ResourceTag/${clusterTag(clusterName)}`]: 'false' } },
    TerminateByNodeGroupTag: { StringEquals: { [`aws:ResourceTag/${TAGS.nodeGroupCluster}`]: clusterName } },
    TerminateByEksTag: { StringEquals: { [`aws:ResourceTag/${TAGS.cluster}`]: clusterName } },
  };
  // EKS gives the group of a managed node group the first of these tags too.
  return Object.entries(conditions).map(([sid, condition], index) =>
    allow(sid, index === 0 ? [...actions, ...ROLLOUT_WRITES] : actions, resources, condition),
  );
}

function readingQueue(nameOrUrl: string, arn: Arn): Statement {
  const { name, account } = parseQueue(nameOrUrl);
  const actions = of('sqs', 'GetQueueUrl ReceiveMessage DeleteMessage');
  return allow('ReadQueue', actions, [arn('sqs', name, account ? { account } : {})]);
}

/** The tags of what is made for one of the cluster's classes, on a resource or in the request that creates it. */
function ofClass(
  clusterName: string,
  on: 'Resource' | 'Request',
  more: Condition['StringEquals'] = {},
): Condition {
  return {
    StringEquals: { [`aws:${on}Tag/${TAGS.cluster}`]: clusterName, ...more },
    Null: { [`aws:${on}Tag/${NODE_CLASS_LABEL}`]: 'false' },
  };
}

function launching({ clusterName }: Features, arn: Arn): Statement[] {
  const launch = of('ec2', 'CreateFleet RunInstances');
  const create = [...launch, 'ec2:CreateLaunchTemplate'];
  const ec2 = (kinds: string, place?: Partial<Place>): string[] =>
    kinds.split(' ').map((kind) => arn('ec2', `${kind}/*`, place));
  const created = ec2('fleet instance volume network-interface launch-template spot-instances-request');
  // A subnet may be shared from another account, and an image's ARN names none.
  const inputs = [
    ...ec2('image snapshot', { account: '' }),
    ...ec2('subnet security-group', { account: '*' }),
  ];
  const creation = { 'ec2:CreateAction': create.map((action) => action.replace('ec2:', '')) };
  return [
    allow('LaunchFrom', launch, inputs),
    allow(
      'UseOwnTemplates',
      [...launch, 'ec2:DeleteLaunchTemplate'],
      ec2('launch-template'),
      ofClass(clusterName, 'Resource'),
    ),
    allow('CreateTagged', create, created, ofClass(clusterName, 'Request')),
    allow('TagOnCreation', ['ec2:CreateTags'], [arn('ec2', '*')], ofClass(clusterName, 'Request', creation)),
    // Any other key could be the one that lets us terminate, or that hands the instance to another cluster.
    allow('TagOwnInstances', ['ec2:CreateTags'], ec2('instance'), {
      ...ofClass(clusterName, 'Resource'),
      'ForAllValues:StringEquals': { 'aws:TagKeys': ['Name', TAGS.claim, TAGS.released] },
    }),
    allow('ReadCluster', ['eks:DescribeCluster'], [arn('eks', `cluster/${clusterName}`)]),
  ];
}

function keepingProfiles(
  { clusterName, nodeRoles = [`KarpenterNodeRole-${clusterName}`] }: Features,
  { region, dnsSuffix }: Place,
  arn: Arn,
): Statement[] {
  const iam = (resource: string): string => arn('iam', resource, { region: '' });
  const profiles = [iam('instance-profile/*')];
  const changes = of('iam', 'AddRoleToInstanceProfile RemoveRoleFromInstanceProfile DeleteInstanceProfile');
  const owned = (on: 'Resource' | 'Request'): Condition['StringEquals'] => ({
    [`aws:${on}Tag/${clusterTag(clusterName)}`]: 'owned',
  });
  // Outside the commercial partition, EC2's principal is known by either name.
  const ec2Principals = [...new Set(['ec2.amazonaws.com', `ec2.${dnsSuffix}`])];
  return [
    allow('ReadProfiles', of('iam', 'GetInstanceProfile ListInstanceProfiles'), ['*']),
    allow('CreateProfiles', ['iam:CreateInstanceProfile'], profiles, { StringEquals: owned('Request') }),
    // Creating with tags needs this. The condition on the resource stops it from tagging someone else's profile as ours.
    allow('TagOwnProfiles', ['iam:TagInstanceProfile'], profiles, {
      StringEquals: { ...owned('Request'), ...owned('Resource') },
    }),
    allow('ChangeOwnProfiles', changes, profiles, {
      // IAM is global, and another region may have a cluster of this name.
      StringEquals: {
        ...owned('Resource'),
        ...(region !== '*' && { [`aws:ResourceTag/${REGION_TAG}`]: region }),
      },
      Null: { [`aws:ResourceTag/${NODE_CLASS_LABEL}`]: 'false' },
    }),
    allow(
      'PassNodeRoles',
      ['iam:PassRole'],
      [...new Set(nodeRoles)].map((role) => iam(`role/${role}`)),
      {
        StringEquals: { 'iam:PassedToService': ec2Principals },
      },
    ),
  ];
}
