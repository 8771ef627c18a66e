import { DescribeInstanceAttributeCommand, paginateDescribeInstances } from '@aws-sdk/client-ec2';
import DataLoader from 'dataloader';
import { LRUCache } from 'lru-cache';
import * as z from 'zod';
import {
  type AwsFailure,
  belongsToCluster,
  type Instance,
  INSTANCE_STATES,
  type InstanceRef,
  isDying,
} from '../../domain/aws/instance.js';
import { TAGS } from '../../domain/kubernetes/names.js';
import { quoted } from '../../domain/primitives/text.js';
import { HOUR_MS } from '../../domain/primitives/time.js';
import { awsFailure, callerFor } from './call.js';
import type { Ec2 } from './ec2.js';
import { Pacer } from './pacer.js';
import { MAX_FILTER_VALUES, tagMap } from './tags.js';

const ACTION = 'ec2:DescribeInstances';

const instanceSchema = z.object({
  InstanceId: z.string(),
  State: z.object({ Name: z.string() }),
  StateReason: z.object({ Code: z.string().optional() }).optional(),
  Tags: tagMap,
});

/** DescribeInstances, batched across every workflow of the process. */
export class InstanceReader {
  private readonly pacer = new Pacer(5, 1);
  private readonly call = callerFor('ec2', 10);
  private readonly seen = new LRUCache<string, Instance>({ max: 20_000, ttl: HOUR_MS });
  private readonly loader = new DataLoader((refs: readonly InstanceRef[]) => this.readBatch(refs), {
    cache: false,
    batchScheduleFn: this.pacer.schedule,
  });

  constructor(
    private readonly ec2: Ec2,
    private readonly clusterName: string,
  ) {}

  /** Never rejects: a failed call is the state `unreadable`. */
  read(ref: InstanceRef): Promise<Instance> {
    return this.loader.load(ref);
  }

  async isProtected(InstanceId: string): Promise<boolean> {
    const command = new DescribeInstanceAttributeCommand({ InstanceId, Attribute: 'disableApiTermination' });
    const reply = await this.call('DescribeInstanceAttribute', () => this.ec2.client.send(command));
    return reply.DisableApiTermination?.Value ?? false;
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
    if ('inCluster' in instance) this.seen.set(id, instance);
    else if (instance.state === 'not-found') this.seen.delete(id);
    return instance;
  }

  private async readBatch(refs: readonly InstanceRef[]): Promise<Instance[]> {
    const unread = new Set(refs.map(({ id }) => id));
    const found = new Map<string, Instance>();
    const failure = await this.pacer.call(() => this.readRest(unread, found), unread.size === 1);
    return refs.map((ref) =>
      this.remember(
        ref.id,
        found.get(ref.id) ??
          (failure && unread.has(ref.id) ? { state: 'unreadable', failure } : this.absent(ref)),
      ),
    );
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
      inCluster: belongsToCluster(Tags, this.clusterName),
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
