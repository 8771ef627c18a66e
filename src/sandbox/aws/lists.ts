import type { Layer } from './call.js';
import { editReply, itemsOf, withParams, type Item } from './xml-lists.js';

const PAGED_LISTS: Partial<Record<string, string>> = {
  'ec2:DescribeImages': 'imagesSet',
  'ec2:DescribeLaunchTemplates': 'launchTemplates',
  'ec2:DescribeSubnets': 'subnetSet',
  'ec2:DescribeSecurityGroups': 'securityGroupInfo',
};

/** EC2 may end a page early. Ending every one early shows up a caller that reads only the first. */
const PAGE_SIZE = 4;

/** moto ignores paging, or cuts a list short without a token. */
export const pagingLayer: Layer = async (call, next) => {
  const list = PAGED_LISTS[call.action];
  if (!list) return next(call);
  const start = Number(call.params.get('NextToken'));
  const end = call.params.has('MaxResults') ? start + PAGE_SIZE : Infinity;
  const whole = withParams(call, (params) => {
    params.delete('NextToken');
    params.set('MaxResults', '100000');
  });
  return editReply(await next(whole), (body) => {
    const items = itemsOf(body, list);
    body[list] = { item: items.slice(start, end) };
    if (end < items.length) body.nextToken = String(end);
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
