import { type EC2Client, type Filter, paginateDescribeInstances } from '@aws-sdk/client-ec2';
import DataLoader from 'dataloader';
import { LRUCache } from 'lru-cache';
import * as z from 'zod';
import { INSTANCE_STATES, type InstanceDetails } from '../../domain/aws/instance.js';
import { TAGS } from '../../domain/kubernetes/names.js';
import { MINUTE_MS } from '../../domain/primitives/time.js';
import { callerFor } from './call.js';
import { Pacer } from './pacer.js';
import { MAX_FILTER_VALUES, tagFilters, tagMap } from './tags.js';

const detailsSchema = z
  .object({
    InstanceId: z.string(),
    State: z.object({ Name: z.enum(INSTANCE_STATES) }),
    InstanceType: z.string(),
    ImageId: z.string().default(''),
    Placement: z.object({ AvailabilityZone: z.string() }),
    SubnetId: z.string().optional(),
    SecurityGroups: z.array(z.object({ GroupId: z.string() })).default([]),
    LaunchTime: z.date(),
    Tags: tagMap,
  })
  .transform((raw): InstanceDetails => ({
    id: raw.InstanceId,
    state: raw.State.Name,
    type: raw.InstanceType,
    imageId: raw.ImageId,
    zone: raw.Placement.AvailabilityZone,
    subnetId: raw.SubnetId,
    groupIds: raw.SecurityGroups.map(({ GroupId }) => GroupId),
    launchedAtMs: raw.LaunchTime.getTime(),
    tags: raw.Tags,
  }));

/** Instances in full, oldest first, terminated ones included. Lookups are batched across the process. */
export class InstanceFinder {
  private readonly call = callerFor('ec2', 10);
  private readonly byClaimUid = this.batcher(`tag:${TAGS.claimUid}`, ({ tags }) => tags.get(TAGS.claimUid));
  private readonly byId = this.batcher('instance-id', ({ id }) => id);

  private readonly recent = new LRUCache<string, InstanceDetails>({ max: 20_000, ttl: 5 * MINUTE_MS });

  constructor(private readonly client: EC2Client) {}

  launchedFor(claimUid: string): Promise<InstanceDetails[]> {
    return this.byClaimUid.load(claimUid);
  }

  async withId(id: string): Promise<InstanceDetails | undefined> {
    return (await this.byId.load(id))[0];
  }

  /** As it was a few minutes ago at most. Enough for its subnet, groups and tags. */
  async recently(id: string): Promise<InstanceDetails | undefined> {
    return this.recent.get(id) ?? this.withId(id);
  }

  tagged(tags: Record<string, string>): Promise<InstanceDetails[]> {
    return this.describe(tagFilters(tags));
  }

  private batcher(
    Name: string,
    keyOf: (instance: InstanceDetails) => string | undefined,
  ): DataLoader<string, InstanceDetails[]> {
    const pacer = new Pacer(10, 2);
    // A batch waits for the one before it, so that a slow EC2 gets larger calls and not more of them.
    let previous = Promise.resolve();
    const load = async (keys: readonly string[]): Promise<InstanceDetails[][]> => {
      const describing = this.describe([{ Name, Values: [...new Set(keys)] }]);
      previous = Promise.allSettled([previous, describing]).then(() => undefined);
      const found = await describing;
      return keys.map((key) => found.filter((instance) => keyOf(instance) === key));
    };
    return new DataLoader(load, {
      cache: false,
      maxBatchSize: MAX_FILTER_VALUES,
      batchScheduleFn: (dispatch) => void previous.then(() => pacer.schedule(dispatch)),
    });
  }

  private async describe(Filters: Filter[]): Promise<InstanceDetails[]> {
    const pages = paginateDescribeInstances({ client: this.client, pageSize: 1000 }, { Filters });
    const reservations = await this.call.list('DescribeInstances', pages, 'Reservations');
    const found = reservations.flatMap(({ Instances = [] }) =>
      Instances.map((raw) => detailsSchema.parse(raw)),
    );
    for (const instance of found) this.recent.set(instance.id, instance);
    return found.sort((a, b) => a.launchedAtMs - b.launchedAtMs);
  }
}
