// DescribeInstances, for the state of an instance and for its details.
import {
  DescribeInstanceAttributeCommand,
  DescribeInstancesCommand,
  type EC2Client,
  type Filter,
  paginateDescribeInstances,
} from '@aws-sdk/client-ec2';
import DataLoader from 'dataloader';
import { LRUCache } from 'lru-cache';
import * as z from 'zod';
import { evidenceOf } from '../../domain/aws/evidence.js';
import {
  type AwsFailure,
  type Instance,
  INSTANCE_PROTECTIONS,
  INSTANCE_STATES,
  type InstanceDetails,
  type InstanceProtection,
  type InstanceRef,
  isDying,
} from '../../domain/aws/instance.js';
import { TAGS } from '../../domain/names/names.js';
import { allFinished } from '../../domain/primitives/all-finished.js';
import { quoted } from '../../domain/primitives/text.js';
import { HOUR_MS, MINUTE_MS } from '../../domain/primitives/time.js';
import { awsFailure, callerFor, type Ec2, MAX_FILTER_VALUES, tagFilters, tagMap } from './call.js';
import { Pacer } from './pacer.js';
import { ShutdownTimes } from './shutdown-times.js';

const ACTION = 'ec2:DescribeInstances';

const instanceSchema = z.object({
  InstanceId: z.string(),
  State: z.object({ Name: z.string() }),
  StateReason: z.object({ Code: z.string().optional() }).optional(),
  Tags: tagMap,
});

/** DescribeInstances, batched across every workflow of the process. */
export class InstanceReader {
  private readonly pacer = new Pacer(10, 1);
  private readonly call = callerFor('ec2', 10);
  private readonly seen = new LRUCache<string, Instance>({ max: 20_000, ttl: HOUR_MS });
  private readonly shutdowns = new ShutdownTimes();
  private readonly loader = new DataLoader((refs: readonly InstanceRef[]) => this.readBatch(refs), {
    cache: false,
    batchScheduleFn: this.pacer.schedule,
  });

  constructor(
    private readonly ec2: Ec2,
    private readonly clusterName: string,
  ) {}

  /**
   * This never rejects: a failed call gives the state `unreadable`. EC2 is not asked about an instance that has
   * terminated, nor often about one whose shutdown has only begun.
   */
  read(ref: InstanceRef): Promise<Instance> {
    const known = this.seen.get(ref.id);
    const stillHolds =
      known?.state === 'terminated' ||
      (known?.state === 'shutting-down' && !this.shutdowns.isWorthAsking(ref.id, Date.now()));
    return known && stillHolds ? Promise.resolve(known) : this.loader.load(ref);
  }

  /** The attributes that are switched on and forbid termination. */
  async protectionsOf(InstanceId: string): Promise<InstanceProtection[]> {
    const [termination, stop] = await allFinished(
      INSTANCE_PROTECTIONS.map((Attribute) =>
        this.call('DescribeInstanceAttribute', () =>
          this.ec2.client.send(new DescribeInstanceAttributeCommand({ InstanceId, Attribute })),
        ),
      ),
    );
    const areOn = [termination?.DisableApiTermination?.Value, stop?.DisableApiStop?.Value];
    return INSTANCE_PROTECTIONS.filter((_attribute, index) => areOn[index]);
  }

  lastSeen(id: string): Instance | undefined {
    return this.seen.get(id);
  }

  /** Keeps what EC2 said of an instance. Reads can be stale, but no instance comes back to life. */
  remember(id: string, instance: Instance): Instance {
    const before = this.seen.get(id);
    const isStale =
      before &&
      (before.state === 'terminated' || (isDying(before) && 'inCluster' in instance && !isDying(instance)));
    if (isStale) return before;
    this.shutdowns.note(id, instance.state, Date.now());
    if ('inCluster' in instance) this.seen.set(id, instance);
    else if (instance.state === 'not-found') this.seen.delete(id);
    return instance;
  }

  private async readBatch(refs: readonly InstanceRef[]): Promise<Instance[]> {
    const unread = new Set(refs.map(({ id }) => id));
    const found = new Map<string, Instance>();
    const failure = await this.pacer.call(() => this.readRest(unread, found));
    const notFound = (ref: InstanceRef): Instance =>
      failure && unread.has(ref.id) ? { state: 'unreadable', failure } : this.absent(ref);
    return refs.map((ref) => this.remember(ref.id, found.get(ref.id) ?? notFound(ref)));
  }

  private async readRest(unread: Set<string>, found: Map<string, Instance>): Promise<AwsFailure | undefined> {
    try {
      while (unread.size > 0) {
        const ids = [...unread].slice(0, MAX_FILTER_VALUES);
        await this.describe(ids, found);
        for (const id of ids) unread.delete(id);
      }
      return undefined;
    } catch (error) {
      return awsFailure(ACTION, error);
    }
  }

  private async describe(ids: string[], found: Map<string, Instance>): Promise<void> {
    // A filter leaves out an unknown id, where InstanceIds would fail the whole batch.
    const input = { Filters: [{ Name: 'instance-id', Values: ids }] };
    for await (const page of paginateDescribeInstances({ client: this.ec2.client, pageSize: 1000 }, input)) {
      for (const raw of page.Reservations?.flatMap(({ Instances = [] }) => Instances) ?? []) {
        const described = instanceSchema.parse(raw);
        found.set(described.InstanceId, this.present(described));
      }
    }
  }

  private present({ State, StateReason, Tags }: z.output<typeof instanceSchema>): Instance {
    const state = INSTANCE_STATES.find((known) => known === State.Name);
    if (!state)
      return unreadable(
        'UnknownState',
        `the instance is in the state ${quoted(State.Name)}, which Mortise does not know`,
      );
    return {
      state,
      inCluster: evidenceOf(Tags, { cluster: this.clusterName }).isInCluster,
      ...(Tags.has(TAGS.group) && { group: Tags.get(TAGS.group) }),
      ...(StateReason?.Code && { stateReason: StateReason.Code }),
    };
  }

  /** An instance that is not found because it is in another region must never be taken for gone. */
  private absent({ zone }: InstanceRef): Instance {
    const { region } = this.ec2;
    if (zone === '' || zone.startsWith(region)) return { state: 'not-found' };
    return unreadable(
      'WrongRegion',
      `the instance is in ${zone} but Mortise runs in ${region}; set AWS_REGION`,
    );
  }
}

function unreadable(code: string, message: string): Instance {
  return { state: 'unreadable', failure: { kind: 'rejected', action: ACTION, code, message } };
}

const detailsSchema = z
  .object({
    InstanceId: z.string(),
    State: z.object({ Name: z.enum(INSTANCE_STATES) }),
    InstanceType: z.string(),
    ImageId: z.string().default(''),
    Placement: z.object({ AvailabilityZone: z.string() }),
    VpcId: z.string().optional(),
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
    vpcId: raw.VpcId,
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

  /** The answer may be a few minutes old, which is enough for the instance's subnet, groups and tags. */
  async recently(id: string): Promise<InstanceDetails | undefined> {
    return this.recent.get(id) ?? this.withId(id);
  }

  /** The account that owns the instance, or undefined if EC2 does not know it. */
  async accountOf(id: string): Promise<string | undefined> {
    const command = new DescribeInstancesCommand({ Filters: [{ Name: 'instance-id', Values: [id] }] });
    return (await this.call('DescribeInstances', () => this.client.send(command))).Reservations?.[0]?.OwnerId;
  }

  /** Finds the instances with these tags that are pending or running. */
  running(tags: Record<string, string>): Promise<InstanceDetails[]> {
    return this.describe([
      ...tagFilters(tags),
      { Name: 'instance-state-name', Values: ['pending', 'running'] },
    ]);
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
