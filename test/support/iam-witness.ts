// Judges each AWS call by a policy, with the tags that IAM would see at that moment. It refuses nothing.
import {
  DescribeLaunchTemplatesCommand,
  DescribeLaunchTemplateVersionsCommand,
  DescribeTagsCommand,
} from '@aws-sdk/client-ec2';
import { REGION } from '../../sandbox/aws/shared/environment.js';
import { allows } from './iam-conditions.js';
import { canName, keysOf, typesOf } from './iam-table.js';

const EC2_TYPES = { i: 'instance', lt: 'launch-template', eni: 'network-interface' };

/** The tags among a call's parameters whose names begin with `prefix`. */
function tagsIn(params, prefix) {
  return [...params]
    .filter(([name]) => name.startsWith(prefix) && name.endsWith('.Key'))
    .map(([name, Key]) => ({ Key, Value: params.get(name.replace(/Key$/, 'Value')) ?? '' }));
}

function tagSpecificationsIn(params) {
  return [...params]
    .filter(([name]) => /^TagSpecification\.\d+\.ResourceType$/.test(name))
    .map(([name, ResourceType]) => ({
      ResourceType,
      Tags: tagsIn(params, name.replace('ResourceType', '')),
    }));
}

/** A call that creates a resource with tags also needs the permission to tag it. */
function creating(action, type, specifications) {
  const requested = specifications.find(({ ResourceType }) => ResourceType === type)?.Tags;
  const keys = { 'ec2:CreateAction': action.split(':')[1] };
  return [
    { action, type, requested },
    ...(requested ? [{ action: 'ec2:CreateTags', type, requested, keys }] : []),
  ];
}

function contextOf({ requested = [], existing = [], keys }) {
  const named = (kind, tags) => tags.map(({ Key, Value }) => [`aws:${kind}Tag/${Key}`, Value]);
  return {
    'aws:RequestedRegion': REGION,
    'aws:TagKeys': requested.map(({ Key }) => Key),
    ...Object.fromEntries([...named('Request', requested), ...named('Resource', existing)]),
    ...keys,
  };
}

export class IamWitness {
  /** The requests that no statement allows. */
  readonly denied = [];
  private readonly used = new Set();

  constructor(
    private readonly scene,
    private readonly policy,
  ) {}

  readonly layer = async (call, next) => {
    // A failure to judge must fail the test, and the emulator would only drop the connection.
    await this.judge(call).catch((error) => this.denied.push(`${call.action}: ${error.stack}`));
    return next(call);
  };

  /** Each action of a statement with a condition on tags that the statement has not yet allowed. */
  get unexercised() {
    return this.policy
      .filter((statement) => keysOf(statement).some((key) => key.includes('Tag')))
      .flatMap(({ Sid, Action }) => Action.map((action) => `${Sid} ${action}`))
      .filter((grant) => !this.used.has(grant));
  }

  private async judge(call) {
    for (const request of await this.requestsOf(call)) {
      const { action, type: name } = request;
      const types = await typesOf(action);
      const type = name ? types.find((one) => one.name === name) : types[0];
      const granting = this.policy.filter(
        (statement) =>
          statement.Action.includes(action) &&
          statement.Resource.some((resource) => canName(resource, type)) &&
          allows(statement, contextOf(request)),
      );
      for (const { Sid } of granting) this.used.add(`${Sid} ${action}`);
      if (granting.length === 0)
        this.denied.push(`${action} on ${type.name}: ${JSON.stringify(contextOf(request))}`);
    }
  }

  /** What IAM is asked on account of one call. A resource that has gone is left out, since it has no tags to judge. */
  private async requestsOf({ action, params, instanceIds }) {
    // Any caller may ask who it is.
    if (action === 'sts:GetCallerIdentity') return [];
    if (action === 'ec2:CreateFleet') return this.launching(params);
    if (action === 'ec2:CreateLaunchTemplate')
      return creating(action, 'launch-template', tagSpecificationsIn(params));
    if (action === 'iam:CreateInstanceProfile') {
      const requested = tagsIn(params, 'Tags.');
      // Karpenter's policy also relies on IAM taking the request's tags for those of the profile that it is creating.
      return [
        { action, requested },
        { action: 'iam:TagInstanceProfile', requested, existing: requested },
      ];
    }

    const [{ name: type }] = await typesOf(action);
    if (type === 'instance-profile') {
      const profile = await this.scene.profile(params.get('InstanceProfileName'));
      return profile ? [{ action, existing: profile.Tags }] : [];
    }
    if (type === 'autoScalingGroup') {
      const { groups } = this.scene.aws.autoScaling;
      const group =
        groups.get(params.get('AutoScalingGroupName')) ??
        [...groups.values()].find(({ members }) =>
          members.some(({ InstanceId }) => InstanceId === instanceIds[0]),
        );
      return group ? [{ action, existing: group.settings.Tags }] : [];
    }
    if (type === '*' || !action.startsWith('ec2:')) return [{ action }];

    const ids = [...params].flatMap(([name, value]) => (/Id(\.\d+)?$/.test(name) ? value : []));
    return Promise.all(
      ids.map(async (id) => ({
        action,
        type: EC2_TYPES[id.split('-')[0]],
        requested: tagsIn(params, 'Tag.'),
        existing: await this.ec2Tags(id),
      })),
    );
  }

  /** A fleet runs instances with the caller's permissions, and with the tags of both the request and the template. */
  private async launching(params) {
    const { ec2 } = this.scene.account;
    const LaunchTemplateName = params.get(
      'LaunchTemplateConfigs.1.LaunchTemplateSpecification.LaunchTemplateName',
    );
    const [{ LaunchTemplates }, { LaunchTemplateVersions }] = await Promise.all([
      ec2.send(new DescribeLaunchTemplatesCommand({ LaunchTemplateNames: [LaunchTemplateName] })),
      ec2.send(new DescribeLaunchTemplateVersionsCommand({ LaunchTemplateName })),
    ]);
    const specifications = [
      ...tagSpecificationsIn(params),
      ...(LaunchTemplateVersions[0].LaunchTemplateData.TagSpecifications ?? []),
    ];
    const isSpot = params.get('TargetCapacitySpecification.DefaultTargetCapacityType') === 'spot';
    const created = {
      'ec2:CreateFleet': ['fleet', 'instance', 'volume'],
      'ec2:RunInstances': [
        'instance',
        'volume',
        'network-interface',
        ...(isSpot ? ['spot-instances-request'] : []),
      ],
    };
    return Object.entries(created).flatMap(([action, types]) => [
      { action, type: 'launch-template', existing: LaunchTemplates[0].Tags },
      ...types.flatMap((type) => creating(action, type, specifications)),
    ]);
  }

  private async ec2Tags(id) {
    const Filters = [{ Name: 'resource-id', Values: [id] }];
    return (await this.scene.account.ec2.send(new DescribeTagsCommand({ Filters }))).Tags;
  }
}
