import {
  DescribeTargetGroupsCommand,
  DescribeTargetHealthCommand,
  ElasticLoadBalancingV2Client,
} from '@aws-sdk/client-elastic-load-balancing-v2';
import { LRUCache } from 'lru-cache';
import type { AwsFailure, Targets } from '../../domain/aws/instance.js';
import { backoffMs, MINUTE_MS, SECOND_MS } from '../../domain/primitives/time.js';
import type { Search } from '../../domain/termination/stages/await-load-balancers.js';
import { pause } from '../retry.js';
import { AwsError, awsFailure, callerFor, configOf, counted, type Ec2, unless } from './call.js';
import type { GroupCapacity } from './group-capacity.js';

/** The account's allowance is about ten, and the load balancer controller needs its share to deregister us. */
const CALLS_PER_SECOND = 4;
const POLL_MS = 2 * SECOND_MS;
const IDLE_MS = 100;
/** Longer than the backoff of an activity that keeps asking. */
const INTEREST_MS = 40 * SECOND_MS;

interface Group {
  name: string;
  readAtMs: number;
  /** The health of each instance that it sends traffic to, or is draining. */
  members: Map<string, string>;
}

/**
 * Which target groups hold which instances. AWS answers that only group by group, so one search serves every node of
 * the process, and after it only the groups that hold a waiting instance are read again.
 */
export class TargetGroups {
  private readonly client: ElasticLoadBalancingV2Client;
  private readonly call = callerFor('elasticloadbalancing', CALLS_PER_SECOND, 1);
  private readonly interests = new Map<string, Search & { expiresAtMs: number }>();
  /** By ARN. */
  private groups = new Map<string, Group>();
  /** By Auto Scaling group, the ARNs of the target groups that are attached to it. */
  private readonly attachments = new LRUCache<string, string[]>({ max: 1000, ttl: MINUTE_MS });
  private listedAtMs = -Infinity;
  private failure: AwsFailure | undefined;
  private isSearching = false;

  constructor(
    ec2: Ec2,
    private readonly autoScaling: Pick<GroupCapacity, 'read'>,
  ) {
    this.client = counted('elasticloadbalancing', new ElasticLoadBalancingV2Client(configOf(ec2)));
  }

  /** Answers from what is known, and keeps the search going for as long as it is asked. */
  targetsOf(instanceId: string, interest: Search): Targets {
    this.interests.set(instanceId, { ...interest, expiresAtMs: Date.now() + INTEREST_MS });
    if (!this.isSearching) void this.search();

    const attached = this.attachedTo(interest) ?? [];
    const all = [...this.groups].flatMap(([arn, group]) => (attached.includes(arn) ? [] : group));
    const groups = all.flatMap(({ name, members }) => {
      const health = members.get(instanceId);
      return health === undefined ? [] : { name, health };
    });
    const read = all.filter(({ readAtMs }) => readAtMs >= interest.sinceMs).length;
    const isSearched = this.listedAtMs >= interest.sinceMs && read === all.length;
    if (isSearched && groups.length === 0) {
      this.interests.delete(instanceId);
      return { state: 'left' };
    }
    if (this.failure) return { state: 'unreadable', failure: this.failure };
    return groups.length > 0
      ? { state: 'registered', groups }
      : { state: 'searching', read, total: all.length };
  }

  /** Returns undefined until the instance's Auto Scaling group has been read. */
  private attachedTo({ autoScalingGroup }: Search): readonly string[] | undefined {
    return autoScalingGroup === undefined ? [] : this.attachments.get(autoScalingGroup);
  }

  private async search(): Promise<void> {
    this.isSearching = true;
    for (let failures = 0; this.isWanted();) {
      try {
        await this.readNext();
        this.failure = undefined;
        failures = 0;
      } catch (error) {
        this.failure =
          error instanceof AwsError ? error.failure : awsFailure('elasticloadbalancing:*', error);
        await pause(backoffMs(++failures, 500, Math.random()));
      }
    }
    // The next node must not be judged by a failure that may have been mended since.
    this.failure = undefined;
    this.isSearching = false;
  }

  private isWanted(): boolean {
    for (const [id, { expiresAtMs }] of this.interests)
      if (Date.now() >= expiresAtMs) this.interests.delete(id);
    return this.interests.size > 0;
  }

  /** The stalest group is read first, so that neither the search nor any one poll starves. */
  private async readNext(): Promise<void> {
    const interests = [...this.interests];
    const waiting = interests.flatMap(([id, { isWaiting }]) => (isWaiting ? id : []));
    const sinceMs = Math.max(...interests.map(([, interest]) => interest.sinceMs));
    if (this.listedAtMs < sinceMs && Date.now() >= this.listedAtMs + POLL_MS) return this.list();
    const unread = interests.find(([, interest]) => this.groups.size > 0 && !this.attachedTo(interest));
    if (unread?.[1].autoScalingGroup) return this.readAttachments(unread[1].autoScalingGroup);

    const [stalest] = [...this.groups]
      .filter(
        ([, { readAtMs, members }]) =>
          readAtMs < sinceMs || (Date.now() >= readAtMs + POLL_MS && waiting.some((id) => members.has(id))),
      )
      .sort(([, a], [, b]) => a.readAtMs - b.readAtMs);
    return stalest ? this.read(...stalest) : pause(IDLE_MS);
  }

  private async list(): Promise<void> {
    const startedAtMs = Date.now();
    const groups = new Map<string, Group>();
    let Marker: string | undefined;
    do {
      const command = new DescribeTargetGroupsCommand({ Marker, PageSize: 400 });
      const page = await this.call('DescribeTargetGroups', () => this.client.send(command));
      for (const { TargetGroupArn: arn = '', TargetGroupName: name = '', TargetType } of page.TargetGroups ??
        [])
        if (TargetType === 'instance')
          groups.set(arn, this.groups.get(arn) ?? { name, readAtMs: 0, members: new Map() });
      Marker = page.NextMarker;
    } while (Marker);
    this.groups = groups;
    this.listedAtMs = startedAtMs;
  }

  private async readAttachments(name: string): Promise<void> {
    this.attachments.set(name, (await this.autoScaling.read(name))?.loadBalancers ?? []);
  }

  private async read(TargetGroupArn: string, group: Group): Promise<void> {
    const startedAtMs = Date.now();
    const reply = await unless(
      this.call('DescribeTargetHealth', () =>
        this.client.send(new DescribeTargetHealthCommand({ TargetGroupArn })),
      ),
      'TargetGroupNotFoundException',
    );
    const targets =
      reply?.TargetHealthDescriptions?.filter(({ TargetHealth }) => TargetHealth?.State !== 'unused') ?? [];
    group.members = new Map(
      targets.map(({ Target, TargetHealth }) => [Target?.Id ?? '', TargetHealth?.State ?? 'unknown']),
    );
    group.readAtMs = startedAtMs;
  }
}
