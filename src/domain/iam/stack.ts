// The policy as a CloudFormation stack, with the queue and the role where they are asked for.
import { EVENT_TYPES, parseQueue } from '../interruptions/message.js';
import { type Features, policyDocument, serviceStatements, type Statement } from './policy.js';
import { splitPolicy } from './policy-parts.js';

const PLACE = {
  partition: '${AWS::Partition}',
  region: '${AWS::Region}',
  dnsSuffix: '${AWS::URLSuffix}',
  account: '${AWS::AccountId}',
};
/** A stack can be deployed anywhere, so its policies are measured with the longest value that each variable has. */
const LONGEST: typeof PLACE = {
  partition: 'aws-us-gov',
  region: 'us-isof-south-1',
  dnsSuffix: 'amazonaws.com.cn',
  account: '111122223333',
};
/** Long enough for a scheduled retirement to outlast a weekend's outage. */
const RETENTION_SECONDS = 4 * 24 * 3600;

export interface Principal {
  /** As namespace/name. */
  serviceAccount?: string;
  /** The cluster's issuer without its scheme. It chooses IRSA over Pod Identity. */
  oidcProvider?: string;
}

type Resources = Record<string, { Type: string; Properties: object } & Record<string, unknown>>;

/** The stack's policies by their logical names. The first is always `Policy`. */
export function stackPolicies(features: Features): Map<string, Statement[]> {
  const parts = splitPolicy(serviceStatements(features, PLACE), {
    expand: atLongest,
    shorten: withWildcards,
  });
  return new Map(parts.map((part, index) => [index === 0 ? 'Policy' : `Policy${index + 1}`, part]));
}

function atLongest(text: string): string {
  const fields = Object.keys(PLACE) as (keyof typeof PLACE)[];
  return fields.reduce((filled, field) => filled.replaceAll(PLACE[field], LONGEST[field]), text);
}

/** A policy holds only in its own partition, and of these resources only a queue can be acted on in another account. */
function withWildcards(arn: string): string {
  const anywhere = arn.replace(PLACE.partition, '*');
  return arn.includes(':sqs:') ? anywhere : anywhere.replace(PLACE.account, '*');
}

export function stackOf(features: Features, { serviceAccount, oidcProvider }: Principal): object {
  const { clusterName, interruptionQueue } = features;
  const queue = interruptionQueue === undefined ? undefined : parseQueue(interruptionQueue);
  const policies = stackPolicies(features);
  const names = [...policies.keys()];
  const Resources: Resources = {
    ...Object.fromEntries(
      [...policies].map(([name, part]) => [
        name,
        { Type: 'AWS::IAM::ManagedPolicy', Properties: { PolicyDocument: policyDocument(part) } },
      ]),
    ),
    ...(serviceAccount && roleResources(clusterName, serviceAccount, oidcProvider, names)),
    // A URL names a queue that exists.
    ...(queue && !queue.account && queueResources(queue.name, features)),
  };
  return substituted({
    AWSTemplateFormatVersion: '2010-09-09',
    Description: `What Mortise needs for cluster ${clusterName}, from "mortise iam-policy"`,
    Resources,
    Outputs: {
      ...Object.fromEntries(names.map((name) => [`${name}Arn`, { Value: { Ref: name } }])),
      ...(serviceAccount && { RoleArn: { Value: arnOf('Role') } }),
    },
  }) as object;
}

function arnOf(resource: string): object {
  return { 'Fn::GetAtt': [resource, 'Arn'] };
}

function roleResources(
  cluster: string,
  serviceAccount: string,
  oidcProvider: string | undefined,
  policies: readonly string[],
): Resources {
  const [Namespace = '', ServiceAccount = ''] = serviceAccount.split('/');
  const trust = oidcProvider
    ? {
        Principal: {
          Federated: `arn:${PLACE.partition}:iam::${PLACE.account}:oidc-provider/${oidcProvider}`,
        },
        Action: 'sts:AssumeRoleWithWebIdentity',
        Condition: {
          StringEquals: {
            [`${oidcProvider}:aud`]: 'sts.amazonaws.com',
            [`${oidcProvider}:sub`]: `system:serviceaccount:${Namespace}:${ServiceAccount}`,
          },
        },
      }
    : {
        Principal: { Service: 'pods.eks.amazonaws.com' },
        Action: ['sts:AssumeRole', 'sts:TagSession'],
        Condition: {
          StringEquals: {
            'aws:RequestTag/eks-cluster-name': cluster,
            'aws:RequestTag/kubernetes-namespace': Namespace,
            'aws:RequestTag/kubernetes-service-account': ServiceAccount,
          },
        },
      };
  return {
    Role: {
      Type: 'AWS::IAM::Role',
      Properties: {
        AssumeRolePolicyDocument: policyDocument([{ Effect: 'Allow', ...trust }]),
        ManagedPolicyArns: policies.map((Ref) => ({ Ref })),
      },
    },
    ...(!oidcProvider && {
      PodIdentity: {
        Type: 'AWS::EKS::PodIdentityAssociation',
        Properties: { ClusterName: cluster, Namespace, ServiceAccount, RoleArn: arnOf('Role') },
      },
    }),
  };
}

function queueResources(QueueName: string, { lifecycleHook }: Features): Resources {
  const patterns = {
    Ec2Rule: { source: ['aws.ec2'], 'detail-type': Object.values(EVENT_TYPES.ec2) },
    HealthRule: {
      source: ['aws.health'],
      'detail-type': [EVENT_TYPES.health],
      detail: { service: ['EC2'], eventTypeCategory: ['scheduledChange'] },
    },
    ...(lifecycleHook && {
      HookRule: {
        source: ['aws.autoscaling'],
        'detail-type': [EVENT_TYPES.hook],
        detail: { LifecycleHookName: [lifecycleHook] },
      },
    }),
  };
  const rules = Object.entries(patterns).map(([name, EventPattern]) => [
    name,
    {
      Type: 'AWS::Events::Rule',
      Properties: { EventPattern, Targets: [{ Id: 'Queue', Arn: arnOf('Queue') }] },
    },
  ]);
  // Anyone who can send to the queue can end a node.
  const fromOurRules = {
    Effect: 'Allow',
    Principal: { Service: 'events.amazonaws.com' },
    Action: 'sqs:SendMessage',
    Resource: arnOf('Queue'),
    Condition: { ArnEquals: { 'aws:SourceArn': Object.keys(patterns).map(arnOf) } },
  };
  return {
    Queue: {
      Type: 'AWS::SQS::Queue',
      DeletionPolicy: 'Delete',
      UpdateReplacePolicy: 'Delete',
      Properties: { QueueName, MessageRetentionPeriod: RETENTION_SECONDS, SqsManagedSseEnabled: true },
    },
    QueuePolicy: {
      Type: 'AWS::SQS::QueuePolicy',
      Properties: { Queues: [{ Ref: 'Queue' }], PolicyDocument: policyDocument([fromOurRules]) },
    },
    ...(Object.fromEntries(rules) as Resources),
  };
}

/** Has CloudFormation fill in the variables of `PLACE`. */
function substituted(template: object): unknown {
  return JSON.parse(JSON.stringify(template), (_key, value: unknown) =>
    typeof value === 'string' && value.includes('${AWS::') ? { 'Fn::Sub': value } : value,
  );
}
