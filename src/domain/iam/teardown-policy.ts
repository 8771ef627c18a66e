// The IAM permissions of `mortise teardown` and `mortise audit`. A test runs both with no more than these.
import { clusterTag } from '../aws/instance.js';
import { VPC_CNI_TAGS } from '../leaks/interfaces.js';
import { EKS_CLUSTER_TAG } from '../leaks/leak.js';
import { TAGS } from '../names/names.js';
import { allow, arnsIn, deletingCniInterfaces, of, type Place, type Statement } from './policy.js';

export function teardownStatements(clusterName: string, place: Place): Statement[] {
  const arn = arnsIn(place);
  const isOwned = { [`aws:ResourceTag/${clusterTag(clusterName)}`]: 'owned' };
  const isCluster = { ...isOwned, [`aws:ResourceTag/${TAGS.cluster}`]: clusterName };
  const interfaces = [arn('ec2', 'network-interface/*')];
  const reads = [
    ...of(
      'ec2',
      'DescribeInstances DescribeLaunchTemplates DescribeNetworkInterfaces DescribeSecurityGroups DescribeVolumes',
    ),
    ...of('elasticloadbalancing', 'DescribeLoadBalancers DescribeTargetGroups DescribeTags'),
    ...of('iam', 'ListInstanceProfiles GetInstanceProfile GetAccountSummary'),
    'autoscaling:DescribeAutoScalingGroups',
  ];

  return [
    allow('Read', reads, ['*']),
    allow('ReadCluster', ['eks:DescribeCluster'], [arn('eks', `cluster/${clusterName}`)]),
    allow(
      'DeleteByClusterTags',
      of('ec2', 'TerminateInstances DeleteLaunchTemplate'),
      [arn('ec2', 'instance/*'), arn('ec2', 'launch-template/*')],
      {
        StringEquals: isCluster,
        Null: { [`aws:ResourceTag/${TAGS.released}`]: 'true' },
      },
    ),
    allow(
      'DeleteProfiles',
      of('iam', 'RemoveRoleFromInstanceProfile DeleteInstanceProfile'),
      [arn('iam', 'instance-profile/*', { region: '' })],
      { StringEquals: isCluster },
    ),
    deletingCniInterfaces(arn),
    allow('DeleteNamedInterfaces', ['ec2:DeleteNetworkInterface'], interfaces, {
      StringEquals: { [`aws:ResourceTag/${VPC_CNI_TAGS.cluster}`]: clusterName },
    }),
    allow('DeleteOwnedInterfaces', ['ec2:DeleteNetworkInterface'], interfaces, { StringEquals: isOwned }),
    allow('DeleteClusterSecurityGroup', ['ec2:DeleteSecurityGroup'], [arn('ec2', 'security-group/*')], {
      StringEquals: { [`aws:ResourceTag/${EKS_CLUSTER_TAG}`]: clusterName },
    }),
  ];
}
