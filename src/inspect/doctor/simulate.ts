// IAM's policy simulator, for the actions that have no dry run.

import {
  type ContextEntry,
  type EvaluationResult,
  type IAMClient,
  SimulatePrincipalPolicyCommand,
} from '@aws-sdk/client-iam';
import { within } from '../../clients/retry.js';
import { clusterTag } from '../../domain/aws/instance.js';
import { VPC_CNI_TAGS } from '../../domain/leaks/interfaces.js';
import { NODE_CLASS_LABEL, TAGS } from '../../domain/names/names.js';
import { REGION_TAG } from '../../domain/node-class/node-class.js';
import { AWS_TIMEOUT_MS } from './check.js';

export type Verdict = 'allowed' | 'denied' | 'up-to-the-organization' | undefined;
type Names = Record<'cluster' | 'region' | 'queue', string>;

const RESOURCES: [RegExp, (names: Names) => string][] = [
  [
    /^iam:\w+InstanceProfile$/,
    ({ cluster, region }) => `instance-profile/karpenter/${region}/${cluster}/uid/${cluster}_1`,
  ],
  [/^ec2:(Create|Delete)LaunchTemplate$/, () => 'launch-template/lt-0'],
  [/^ec2:CreateFleet$/, () => 'fleet/fleet-0'],
  [/^ec2:(RunInstances|TerminateInstances|CreateTags|DescribeInstanceAttribute)$/, () => 'instance/i-0'],
  [/^ec2:DeleteNetworkInterface$/, () => 'network-interface/eni-0'],
  [/^ssm:/, () => 'parameter/aws/service/eks/optimized-ami'],
  [/^eks:\w+Nodegroup/, ({ cluster }) => `nodegroup/${cluster}/group/0`],
  [/^eks:/, ({ cluster }) => `cluster/${cluster}`],
  [/^sqs:/, ({ queue }) => queue],
  [/^autoscaling:(?!Describe)/, () => 'autoScalingGroup:0:autoScalingGroupName/group'],
];

/** Simulates on resources like those that Mortise would name, with the tags that they would have. */
export async function simulate(
  iam: IAMClient,
  callerArn: string,
  actions: string[],
  names: Names,
): Promise<Map<string, Verdict>> {
  const [, partition = '', , , account = ''] = callerArn.split(':');
  const PolicySourceArn = callerArn.replace(/:sts::(\d+):assumed-role\/([^/]+)\/.*/, ':iam::$1:role/$2');
  const resourceOf = (action: string): string | undefined => {
    const [service = ''] = action.split(':');
    const kind = RESOURCES.find(([pattern]) => pattern.test(action))?.[1](names);
    return (
      kind &&
      `arn:${partition}:${service}:${service === 'iam' ? '' : names.region}:${service === 'ssm' ? '' : account}:${kind}`
    );
  };

  const verdicts = actions.map(async (action): Promise<[string, Verdict]> => {
    const resource = resourceOf(action);
    const command = new SimulatePrincipalPolicyCommand({
      PolicySourceArn,
      ActionNames: [action],
      ResourceArns: resource ? [resource] : undefined,
      ContextEntries: contextOf(names),
    });
    const [result = {}] =
      (await within(AWS_TIMEOUT_MS, iam.send(command)).catch(() => undefined))?.EvaluationResults ?? [];
    return [action, verdictOf(action, result)];
  });
  return new Map(await Promise.all(verdicts));
}

/** The simulator knows no key that it is not given, not even the region. */
function contextOf({ cluster, region }: Names): ContextEntry[] {
  const tags = {
    [clusterTag(cluster)]: 'owned',
    [TAGS.cluster]: cluster,
    [TAGS.nodeGroupCluster]: cluster,
    [NODE_CLASS_LABEL]: 'doctor',
    [REGION_TAG]: region,
    [VPC_CNI_TAGS.instance]: 'i-0',
  };
  const keys = [
    ['aws:RequestedRegion', region],
    ['ec2:CreateAction', 'CreateFleet'],
    ['iam:PassedToService', 'ec2.amazonaws.com'],
    ...Object.entries(tags).flatMap(([key, value]) =>
      ['Resource', 'Request'].map((on) => [`aws:${on}Tag/${key}`, value]),
    ),
  ];
  return [
    ...keys.map(([ContextKeyName, value = '']): ContextEntry => ({
      ContextKeyName,
      ContextKeyValues: [value],
      ContextKeyType: 'string',
    })),
    { ContextKeyName: 'aws:TagKeys', ContextKeyValues: ['Name'], ContextKeyType: 'stringList' },
  ];
}

/** A denial counts only if no condition was left open. */
function verdictOf(
  action: string,
  { EvalDecision, MissingContextValues = [], OrganizationsDecisionDetail }: Partial<EvaluationResult>,
): Verdict {
  if (EvalDecision === 'allowed') return 'allowed';
  // The simulator does not say which keys a service control policy lacked: https://github.com/aws/aws-sdk/issues/102
  if (OrganizationsDecisionDetail?.AllowedByOrganizations === false) return 'up-to-the-organization';
  // PassRole is granted on the node role, whose path we do not know.
  const isSettled =
    EvalDecision === 'explicitDeny' ||
    (EvalDecision && MissingContextValues.length === 0 && action !== 'iam:PassRole');
  return isSettled ? 'denied' : undefined;
}
