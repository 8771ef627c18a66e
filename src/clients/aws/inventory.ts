import { AutoScalingClient, paginateDescribeAutoScalingGroups } from '@aws-sdk/client-auto-scaling';
import {
  DeleteSecurityGroupCommand,
  type IpPermission,
  paginateDescribeSecurityGroups,
  paginateDescribeVolumes,
} from '@aws-sdk/client-ec2';
import {
  DescribeTagsCommand as DescribeClassicTagsCommand,
  ElasticLoadBalancingClient,
  paginateDescribeLoadBalancers as paginateClassicBalancers,
} from '@aws-sdk/client-elastic-load-balancing';
import {
  DescribeTagsCommand,
  ElasticLoadBalancingV2Client,
  paginateDescribeLoadBalancers,
  paginateDescribeTargetGroups,
} from '@aws-sdk/client-elastic-load-balancing-v2';
import { GetAccountSummaryCommand, IAMClient } from '@aws-sdk/client-iam';
import { GetCallerIdentityCommand, STSClient } from '@aws-sdk/client-sts';
import type { ControllerResource, LoadBalancer, SecurityGroup } from '../../domain/leaks/controllers.js';
import type { GroupMembers } from '../../domain/leaks/leaks.js';
import { allFinished } from '../../domain/primitives/all-finished.js';
import { callerFor, configOf, type Ec2, tagFilters, tagMap, unless } from './call.js';

/** Elastic Load Balancing lists no tags, and describes those of this many resources in a call. */
const TAGS_AT_ONCE = 20;
const NOT_FOUND = [
  'LoadBalancerNotFoundException',
  'AccessPointNotFoundException',
  'TargetGroupNotFoundException',
];

/** What only `audit` and `teardown` use. The service never loads this, and its IAM policy grants none of it. */
export class Inventory {
  private readonly callEc2 = callerFor('ec2', 10);
  private readonly callIam = callerFor('iam', 5);
  private readonly callBalancing = callerFor('elasticloadbalancing', 4);
  private readonly balancing: ElasticLoadBalancingV2Client;

  constructor(private readonly ec2: Ec2) {
    this.balancing = new ElasticLoadBalancingV2Client(configOf(ec2));
  }

  async accountId(): Promise<string> {
    const sts = new STSClient(configOf(this.ec2));
    return (
      (await callerFor('sts', 5)('GetCallerIdentity', () => sts.send(new GetCallerIdentityCommand())))
        .Account ?? ''
    );
  }

  async profileQuota(): Promise<number | undefined> {
    const iam = new IAMClient(configOf(this.ec2));
    const summary = await this.callIam('GetAccountSummary', () => iam.send(new GetAccountSummaryCommand()));
    return summary.SummaryMap?.InstanceProfilesQuota;
  }

  async groups(): Promise<GroupMembers[]> {
    const pages = paginateDescribeAutoScalingGroups(
      { client: new AutoScalingClient(configOf(this.ec2)), pageSize: 100 },
      {},
    );
    const found = await callerFor('autoscaling', 5).list(
      'DescribeAutoScalingGroups',
      pages,
      'AutoScalingGroups',
    );
    return found.map(({ AutoScalingGroupName = '', Tags, Instances = [] }) => ({
      name: AutoScalingGroupName,
      tags: tagMap.parse(Tags),
      members: Instances.map(({ InstanceId = '', LifecycleState = '' }) => ({
        id: InstanceId,
        lifecycle: LifecycleState,
      })),
    }));
  }

  async loadBalancers(): Promise<LoadBalancer[]> {
    const pages = paginateDescribeLoadBalancers({ client: this.balancing }, {});
    const found = await this.callBalancing.list('DescribeLoadBalancers', pages, 'LoadBalancers');
    const current = await withTags(
      found.map(({ LoadBalancerArn = '', CreatedTime }) => ({
        id: LoadBalancerArn,
        createdAtMs: CreatedTime?.getTime(),
        isClassic: false,
      })),
      (arns) => this.tagsOf(arns),
    );
    return [...current, ...(await this.classicBalancers())];
  }

  async targetGroups(): Promise<ControllerResource[]> {
    const pages = paginateDescribeTargetGroups({ client: this.balancing }, {});
    const found = await this.callBalancing.list('DescribeTargetGroups', pages, 'TargetGroups');
    return withTags(
      found.map(({ TargetGroupArn = '' }) => ({ id: TargetGroupArn })),
      (arns) => this.tagsOf(arns),
    );
  }

  async deleteSecurityGroup(GroupId: string): Promise<void> {
    const command = new DeleteSecurityGroupCommand({ GroupId });
    await unless(
      this.callEc2('DeleteSecurityGroup', () => this.ec2.client.send(command)),
      'InvalidGroup.NotFound',
    );
  }

  async securityGroups(tags?: Record<string, string>): Promise<SecurityGroup[]> {
    const pages = paginateDescribeSecurityGroups(
      { client: this.ec2.client, pageSize: 1000 },
      { Filters: tags && tagFilters(tags) },
    );
    const found = await this.callEc2.list('DescribeSecurityGroups', pages, 'SecurityGroups');
    return found.map(({ GroupId = '', GroupName = '', Tags, IpPermissions, IpPermissionsEgress }) => ({
      id: GroupId,
      name: GroupName,
      tags: tagMap.parse(Tags),
      references: [...referencesIn('ingress', IpPermissions), ...referencesIn('egress', IpPermissionsEgress)],
    }));
  }

  async detachedVolumes(): Promise<ControllerResource[]> {
    const Filters = [{ Name: 'status', Values: ['available'] }];
    const pages = paginateDescribeVolumes({ client: this.ec2.client, pageSize: 500 }, { Filters });
    const found = await this.callEc2.list('DescribeVolumes', pages, 'Volumes');
    return found.map(({ VolumeId = '', CreateTime, Tags }) => ({
      id: VolumeId,
      createdAtMs: CreateTime?.getTime(),
      tags: tagMap.parse(Tags),
    }));
  }

  private async classicBalancers(): Promise<LoadBalancer[]> {
    const client = new ElasticLoadBalancingClient(configOf(this.ec2));
    const found = await this.callBalancing.list(
      'DescribeLoadBalancers',
      paginateClassicBalancers({ client }, {}),
      'LoadBalancerDescriptions',
    );
    return withTags(
      found.map(({ LoadBalancerName = '', CreatedTime }) => ({
        id: LoadBalancerName,
        createdAtMs: CreatedTime?.getTime(),
        isClassic: true,
      })),
      async (LoadBalancerNames) => {
        const { TagDescriptions = [] } = await this.callBalancing('DescribeTags', () =>
          client.send(new DescribeClassicTagsCommand({ LoadBalancerNames })),
        );
        return new Map(TagDescriptions.map(({ LoadBalancerName, Tags }) => [LoadBalancerName, Tags]));
      },
    );
  }

  private async tagsOf(ResourceArns: string[]): Promise<Map<string | undefined, unknown>> {
    const { TagDescriptions = [] } = await this.callBalancing('DescribeTags', () =>
      this.balancing.send(new DescribeTagsCommand({ ResourceArns })),
    );
    return new Map(TagDescriptions.map(({ ResourceArn, Tags }) => [ResourceArn, Tags]));
  }
}

async function withTags<T extends { id: string }>(
  resources: readonly T[],
  describeTags: (ids: string[]) => Promise<Map<string | undefined, unknown>>,
): Promise<(T & ControllerResource)[]> {
  async function tagBatch(batch: readonly T[]): Promise<(T & ControllerResource)[]> {
    const tags = await unless(describeTags(batch.map(({ id }) => id)), ...NOT_FOUND);
    if (tags) return batch.map((one) => ({ ...one, tags: tagMap.parse(tags.get(one.id)) }));
    // One that has been deleted since it was listed fails the whole call.
    return batch.length > 1 ? (await allFinished(batch.map((one) => tagBatch([one])))).flat() : [];
  }

  const tagged = [];
  for (let start = 0; start < resources.length; start += TAGS_AT_ONCE) {
    tagged.push(...(await tagBatch(resources.slice(start, start + TAGS_AT_ONCE))));
  }
  return tagged;
}

function referencesIn(
  direction: 'ingress' | 'egress',
  rules: IpPermission[] = [],
): SecurityGroup['references'] {
  return rules.flatMap(({ IpProtocol, FromPort, ToPort, UserIdGroupPairs = [] }) =>
    UserIdGroupPairs.map(({ GroupId = '' }) => ({
      direction,
      groupId: GroupId,
      rule: { IpProtocol, FromPort, ToPort, UserIdGroupPairs: [{ GroupId }] },
    })),
  );
}
