import { randomUUID } from 'node:crypto';
import { LRUCache } from 'lru-cache';
import type { Layer } from './call.js';
import { editReply, type Item, itemsOf, withParams } from './xml-lists.js';

const PAGED_LISTS: Partial<Record<string, string>> = {
  'ec2:DescribeImages': 'imagesSet',
  'ec2:DescribeLaunchTemplates': 'launchTemplates',
  'ec2:DescribeSubnets': 'subnetSet',
  'ec2:DescribeSecurityGroups': 'securityGroupInfo',
};

/** EC2 may end a page early. Ending every one early shows up a caller that reads only the first. */
const PAGE_SIZE = 4;

/** By token: what a listing has yet to return. An offset would skip items whenever earlier ones are deleted. */
const remainders = new LRUCache<string, ReturnType<typeof itemsOf>>({ max: 1000 });

/** moto ignores paging, or cuts a list short without a token. */
export const pagingLayer: Layer = async (call, next) => {
  const list = PAGED_LISTS[call.action];
  if (!list) return next(call);
  const remainder = remainders.get(call.params.get('NextToken') ?? '');
  const size = call.params.has('MaxResults') ? PAGE_SIZE : Infinity;
  const whole = withParams(call, (params) => {
    params.delete('NextToken');
    params.set('MaxResults', '100000');
  });
  return editReply(await next(whole), (body) => {
    const items = remainder ?? itemsOf(body, list);
    body[list] = { item: items.slice(0, size) };
    if (items.length <= size) return;
    const token = randomUUID();
    remainders.set(token, items.slice(size));
    body.nextToken = token;
  });
};

/** moto lacks DescribeInstances' filter by instance profile. */
export const profileFilterLayer: Layer = async (call, next) => {
  const [nameParam] = [...call.params].find(([, value]) => value === 'iam-instance-profile.arn') ?? [];
  if (!nameParam) return next(call);
  const valueParam = nameParam.replace('Name', 'Value.1');
  const arn = call.params.get(valueParam);
  // Swapped for a filter that all pass, since the others are numbered around it.
  const unfiltered = withParams(call, (params) => {
    params.set(nameParam, 'owner-id');
    params.set(valueParam, '123456789012');
  });
  return editReply(await next(unfiltered), (body) => {
    for (const reservation of itemsOf(body, 'reservationSet')) {
      const instances = itemsOf(reservation, 'instancesSet');
      reservation.instancesSet = {
        item: instances.filter(
          ({ iamInstanceProfile }) => (iamInstanceProfile as Item | undefined)?.arn === arn,
        ),
      };
    }
  });
};

/** moto refuses to store a parameter under /aws, where AWS publishes its images' ids. */
export const publicParameterLayer: Layer = (call, next) =>
  next(
    call.action.startsWith('ssm:')
      ? { ...call, body: call.body.replaceAll('"/aws/service/', '"/public/service/') }
      : call,
  );

/** A spread of old, new, Arm, local-disk and accelerated families. moto takes seconds to describe all its 1,200 types. */
const FAMILIES = ['t3', 'm4', 'm5', 'm6i', 'm6g', 'c5', 'c6i', 'c6g', 'r5', 'r6i', 'm5d', 'g5', 'inf2'];

export const catalogLayer: Layer = (call, next) => {
  if (!call.action.startsWith('ec2:DescribeInstanceType') || call.params.has('Filter.1.Name'))
    return next(call);
  return next(
    withParams(call, (params) => {
      params.set('Filter.1.Name', 'instance-type');
      const names = FAMILIES.flatMap((family) =>
        ['medium', 'large', 'xlarge', '2xlarge', '4xlarge'].map((size) => `${family}.${size}`),
      );
      names.forEach((name, index) => params.set(`Filter.1.Value.${index + 1}`, name));
    }),
  );
};
