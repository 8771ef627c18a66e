// Small layers that each supply one thing which AWS has and moto lacks.
import { randomUUID } from 'node:crypto';
import { EventEmitter, once } from 'node:events';
import { LRUCache } from 'lru-cache';
import { pause } from '../../src/clients/retry.js';
import { SECOND_MS } from '../../src/domain/primitives/time.js';
import {
  editReply,
  errorReply,
  type Item,
  itemsOf,
  type Layer,
  membersOf,
  withParams,
} from './shared/call.js';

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

export class Catalog {
  /** Serves moto's whole recording of the real catalogue. */
  isWhole = false;

  readonly layer: Layer = (call, next) => {
    if (
      this.isWhole ||
      !call.action.startsWith('ec2:DescribeInstanceType') ||
      call.params.has('Filter.1.Name')
    )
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
}

/** moto has no access entries. `arns` are the principals that have one. */
export function accessEntryLayer(arns: readonly string[]): Layer {
  return (call, next) =>
    call.action === 'eks:ListAccessEntries'
      ? Promise.resolve({
          status: 200,
          body: JSON.stringify({ accessEntries: arns }),
          contentType: 'application/json',
        })
      : next(call);
}

interface Details {
  architecture?: string;
  creationDate?: string;
  deprecationTime?: string;
}

/** moto knows neither deprecation nor a registered image's architecture. */
export class ImageDetails {
  private readonly details = new Map<string, Details>();

  /** Values go into replies as they are, so a test can give a date that makes no sense. */
  set(imageId: string, details: Details): void {
    this.details.set(imageId, { ...this.details.get(imageId), ...details });
  }

  readonly layer: Layer = async (call, next) => {
    const { action, params } = call;
    switch (action) {
      case 'ec2:RegisterImage':
        return editReply(await next(call), ({ imageId }) =>
          this.set(String(imageId), { architecture: params.get('Architecture') ?? 'x86_64' }),
        );
      case 'ec2:EnableImageDeprecation':
      case 'ec2:DisableImageDeprecation':
        this.set(params.get('ImageId') ?? '', { deprecationTime: params.get('DeprecateAt') ?? undefined });
        return { status: 200, body: '<Response><return>true</return></Response>' };
      case 'ec2:DescribeImages':
        return editReply(await next(call), (body) => {
          const images = itemsOf(body, 'imagesSet').map((image) => ({
            ...image,
            ...this.details.get(String(image.imageId)),
          }));
          // AWS spares an image's owner this. Here every caller is treated as a stranger.
          const isHidden = ({ deprecationTime = '' }: Details): boolean =>
            params.get('IncludeDeprecated') !== 'true' && Date.parse(deprecationTime) <= Date.now();
          body.imagesSet = { item: images.filter((image) => !isHidden(image)) };
        });
      default:
        return next(call);
    }
  };
}

/** moto serves one call at a time, so its own long poll would hold up every other. */
export class LongPolls {
  private readonly sends = new EventEmitter().setMaxListeners(0);

  readonly layer: Layer = async (call, next) => {
    if (call.action !== 'sqs:ReceiveMessage') {
      const reply = await next(call);
      if (call.action === 'sqs:SendMessage') this.sends.emit('sent');
      return reply;
    }
    const request = JSON.parse(call.body) as { WaitTimeSeconds?: number };
    const giveUpAtMs = Date.now() + (request.WaitTimeSeconds ?? 0) * SECOND_MS;
    const short = { ...call, body: JSON.stringify({ ...request, WaitTimeSeconds: 0 }) };
    for (;;) {
      const round = new AbortController();
      const sent = once(this.sends, 'sent', round).catch(() => undefined);
      const reply = await next(short);
      const isEmpty = reply !== 'lost' && reply.status === 200 && !reply.body.includes('ReceiptHandle');
      // Nothing signals that a message has come back after its visibility timeout, so this polls as well.
      if (isEmpty && Date.now() < giveUpAtMs) await Promise.race([sent, pause(SECOND_MS)]);
      round.abort();
      if (!isEmpty || Date.now() >= giveUpAtMs || call.isAbandoned()) return reply;
    }
  };
}

/** moto deregisters a target at once. A load balancer reports it as `draining` first. */
export class DrainingTargets {
  private readonly draining = new Set<string>();

  /** Wherever it is registered, the instance reads as draining. */
  begin(instanceId: string): void {
    this.draining.add(instanceId);
  }

  readonly layer: Layer = async (call, next) => {
    if (call.action !== 'elasticloadbalancing:DescribeTargetHealth') return next(call);
    return editReply(await next(call), (body) => {
      for (const member of membersOf(body, 'TargetHealthDescriptions'))
        if (this.draining.has(String((member.Target as Item).Id)))
          member.TargetHealth = { State: 'draining' };
    });
  };
}

/** moto lets an instance with stop protection be terminated. EC2 does not. */
export function stopProtection(): Layer {
  const protectedIds = new Set<string>();
  return async (call, next) => {
    const setting =
      call.action === 'ec2:ModifyInstanceAttribute' ? call.params.get('DisableApiStop.Value') : null;
    for (const id of setting === null ? [] : call.instanceIds) {
      if (setting === 'true') protectedIds.add(id);
      else protectedIds.delete(id);
    }
    const refused =
      call.action === 'ec2:TerminateInstances'
        ? call.instanceIds.find((id) => protectedIds.has(id))
        : undefined;
    if (!refused) return next(call);
    const message = `The instance '${refused}' may not be terminated. Modify its 'disableApiStop' instance attribute and try again.`;
    return errorReply(call, 400, 'OperationNotPermitted', message);
  };
}
