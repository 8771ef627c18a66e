import {
  type EC2Client,
  type Filter,
  paginateDescribeSecurityGroups,
  paginateDescribeSubnets,
} from '@aws-sdk/client-ec2';
import { LRUCache } from 'lru-cache';
import * as z from 'zod';
import type { SecurityGroup, Subnet } from '../../domain/node-class/status.js';
import { byText } from '../../domain/primitives/text.js';
import { SECOND_MS } from '../../domain/primitives/time.js';
import { callerFor } from './call.js';
import { tagFilters } from './tags.js';

export interface NetworkTerm {
  id?: string;
  name?: string;
  tags?: Record<string, string>;
}

const subnetSchema = z.object({
  SubnetId: z.string(),
  AvailabilityZone: z.string(),
  AvailabilityZoneId: z.string().optional(),
  AvailableIpAddressCount: z.number().default(0),
});
const groupSchema = z.object({ GroupId: z.string(), GroupName: z.string().optional() });

/** Subnets and security groups: whatever matches any one term. */
export class Network {
  private readonly call = callerFor('ec2', 20);
  private readonly paging: { client: EC2Client; pageSize: number };

  private readonly rankings = new LRUCache<string, Subnet[]>({
    max: 100,
    ttl: 10 * SECOND_MS,
    fetchMethod: (ids) => this.subnets(ids.split(',').map((id) => ({ id }))),
  });

  constructor(client: EC2Client) {
    this.paging = { client, pageSize: 1000 };
  }

  /** Those with the most free addresses come first. */
  async subnets(terms: readonly NetworkTerm[]): Promise<Subnet[]> {
    const lists = queriesOf(terms, 'subnet-id').map((Filters) =>
      this.call.list('DescribeSubnets', paginateDescribeSubnets(this.paging, { Filters }), 'Subnets'),
    );
    const found = (await Promise.all(lists)).flat();
    return uniqueById(
      found
        .map((raw) => subnetSchema.parse(raw))
        .sort(
          (a, b) => b.AvailableIpAddressCount - a.AvailableIpAddressCount || byText(a.SubnetId, b.SubnetId),
        )
        .map((subnet) => ({
          id: subnet.SubnetId,
          zone: subnet.AvailabilityZone,
          zoneID: subnet.AvailabilityZoneId,
        })),
    );
  }

  /** Orders the subnets by their free addresses as of the last few seconds. If EC2 cannot say, the order is kept. */
  async byRoom(subnets: readonly Subnet[]): Promise<readonly Subnet[]> {
    const ranked = await this.rankings.fetch(subnets.map(({ id }) => id).join()).catch(() => undefined);
    return ranked?.length ? ranked : subnets;
  }

  async securityGroups(terms: readonly NetworkTerm[]): Promise<SecurityGroup[]> {
    const lists = queriesOf(terms, 'group-id').map((Filters) =>
      this.call.list(
        'DescribeSecurityGroups',
        paginateDescribeSecurityGroups(this.paging, { Filters }),
        'SecurityGroups',
      ),
    );
    const found = (await Promise.all(lists)).flat();
    const groups = found
      .map((raw) => groupSchema.parse(raw))
      .map(({ GroupId, GroupName }) => ({ id: GroupId, name: GroupName }));
    return uniqueById(groups).sort((a, b) => byText(a.id, b.id));
  }
}

/** All ids share one query, and so do all names. */
function queriesOf(terms: readonly NetworkTerm[], idFilter: string): Filter[][] {
  const shared = [
    { Name: idFilter, Values: terms.flatMap(({ id }) => id ?? []) },
    { Name: 'group-name', Values: terms.flatMap(({ name }) => (name ? [name] : [])) },
  ];
  return [
    ...shared.filter(({ Values }) => Values.length > 0).map((filter) => [filter]),
    ...terms.map(({ tags }) => tagFilters(tags)).filter((filters) => filters.length > 0),
  ];
}

export function uniqueById<T extends { id: string }>(items: T[]): T[] {
  return [...new Map(items.map((item) => [item.id, item])).values()];
}
