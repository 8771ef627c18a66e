import { type EC2Client, paginateDescribeInstanceStatus } from '@aws-sdk/client-ec2';
import * as z from 'zod';
import type { InstanceStatus } from '../../domain/kubernetes/objects.js';
import { allFinished } from '../../domain/primitives/all-finished.js';
import { callerFor } from './call.js';

const EVENT_CODES = [
  'instance-reboot',
  'system-reboot',
  'system-maintenance',
  'instance-retirement',
  'instance-stop',
];

/** EC2 joins different filters with "and", so each of these is a call of its own. */
const FILTERS = [
  { Name: 'instance-status.status', Values: ['impaired'] },
  { Name: 'system-status.status', Values: ['impaired'] },
  { Name: 'attached-ebs-status.status', Values: ['impaired'] },
  { Name: 'event.code', Values: EVENT_CODES },
];

const checkSchema = z
  .object({
    Status: z.string(),
    Details: z.array(z.object({ ImpairedSince: z.date().optional() })).default([]),
  })
  .optional();
const statusSchema = z.object({
  InstanceId: z.string(),
  InstanceStatus: checkSchema,
  SystemStatus: checkSchema,
  AttachedEbsStatus: checkSchema,
  Events: z
    .array(
      z.object({
        InstanceEventId: z.string().default(''),
        Code: z.string(),
        Description: z.string().default(''),
        NotBefore: z.date().optional(),
      }),
    )
    .default([]),
});

/** Reads, by instance id, the region's instances that fail a status check or have an event ahead. */
export function instanceStatusReader(client: EC2Client): () => Promise<Map<string, InstanceStatus>> {
  const call = callerFor('ec2', 5);
  return async () => {
    const lists = FILTERS.map((filter) =>
      call.list(
        'DescribeInstanceStatus',
        paginateDescribeInstanceStatus({ client, pageSize: 1000 }, { Filters: [filter] }),
        'InstanceStatuses',
      ),
    );
    const statuses = (await allFinished(lists)).flat().map((raw) => statusSchema.parse(raw));
    return new Map(
      statuses
        .map((raw) => [raw.InstanceId, statusOf(raw)] as const)
        .filter(([, { impaired, events }]) => impaired ?? events.length > 0),
    );
  };
}

function statusOf({
  InstanceStatus,
  SystemStatus,
  AttachedEbsStatus,
  Events,
}: z.output<typeof statusSchema>): InstanceStatus {
  const checks = [
    ['System', SystemStatus],
    ['Instance', InstanceStatus],
    ['AttachedEbs', AttachedEbsStatus],
  ] as const;
  const [check, failing] = checks.find(([, status]) => status?.Status === 'impaired') ?? [];
  // An event stays listed for a while after it is over, with a word in brackets before its description.
  // https://docs.aws.amazon.com/AWSEC2/latest/APIReference/API_InstanceStatusEvent.html
  const ahead = Events.filter(({ Description }) => !/^\[(Completed|Cancell?ed)\]/.test(Description));
  return {
    impaired: check && { check, sinceMs: failing?.Details[0]?.ImpairedSince?.getTime() ?? Date.now() },
    events: ahead.map(({ InstanceEventId, Code, NotBefore }) => ({
      id: InstanceEventId,
      code: Code,
      notBeforeMs: NotBefore?.getTime(),
    })),
  };
}
