// Finds what an EC2NodeClass's selector terms match: AMIs, subnets and security groups.
import {
  type EC2Client,
  type Filter,
  paginateDescribeImages,
  paginateDescribeSecurityGroups,
  paginateDescribeSubnets,
} from '@aws-sdk/client-ec2';
import { GetParameterCommand, type SSMClient } from '@aws-sdk/client-ssm';
import { LRUCache } from 'lru-cache';
import * as z from 'zod';
import type { Image } from '../../domain/node-class/amis.js';
import type { SecurityGroup, Subnet } from '../../domain/node-class/status.js';
import { UserError } from '../../domain/primitives/errors.js';
import { byText, quoted } from '../../domain/primitives/text.js';
import { parseTimestamp, SECOND_MS } from '../../domain/primitives/time.js';
import { uniqueById } from '../../domain/primitives/unique.js';
import { callerFor, tagFilters, unless } from './call.js';

const imageSchema = z.object({
  ImageId: z.string(),
  Name: z.string().default(''),
  Architecture: z.string().default(''),
  CreationDate: z.string().default(''),
  DeprecationTime: z.string().default(''),
});

interface ImageSearch {
  name?: string;
  owner?: string;
  tags?: Record<string, string>;
}

/** AMIs, and the SSM parameters that point at them. */
export class Images {
  private readonly callEc2 = callerFor('ec2', 10);
  private readonly callSsm = callerFor('ssm', 20);

  private readonly deprecations = new LRUCache<string, boolean>({
    max: 1000,
    ttl: 10 * SECOND_MS,
    fetchMethod: async (id) =>
      (await this.byIds([id])).map(({ deprecatedAtMs = Infinity }) => deprecatedAtMs <= Date.now())[0],
  });

  private readonly images = new LRUCache<string, Image>({
    max: 1000,
    fetchMethod: async (id) => (await this.byIds([id]))[0],
  });

  constructor(
    private readonly ec2: EC2Client,
    private readonly ssm: SSMClient,
  ) {}

  /** Returns undefined if there is no such parameter. */
  async parameter(name: string): Promise<string | undefined> {
    const call = this.callSsm('GetParameter', () => this.ssm.send(new GetParameterCommand({ Name: name })));
    return (await unless(call, 'ParameterNotFound'))?.Parameter?.Value;
  }

  async byIds(ids: string[]): Promise<Image[]> {
    return ids.length > 0 ? this.describe([{ Name: 'image-id', Values: ids }]) : [];
  }

  /** For an image's name and date, which never change. */
  known(id: string): Promise<Image | undefined> {
    return this.images.fetch(id);
  }

  /** Returns undefined if EC2 does not show the image. */
  isDeprecated(id: string): Promise<boolean | undefined> {
    return this.deprecations.fetch(id);
  }

  search({ name, owner, tags }: ImageSearch): Promise<Image[]> {
    // Anyone can publish an image under any name, but tags are visible only to the account that set them.
    const trusted = name ? ['self', 'amazon'] : undefined;
    const filters = [...(name ? [{ Name: 'name', Values: [name] }] : []), ...tagFilters(tags)];
    return this.describe(filters, owner ? [owner] : trusted);
  }

  private async describe(filters: Filter[], owners?: string[]): Promise<Image[]> {
    // Without IncludeDeprecated a pinned image would vanish on its deprecation date, and scale-up with it.
    const input = {
      Filters: [...filters, { Name: 'state', Values: ['available'] }],
      Owners: owners,
      IncludeDeprecated: true,
    };
    const pages = paginateDescribeImages({ client: this.ec2, pageSize: 1000 }, input);
    const images = await this.callEc2.list('DescribeImages', pages, 'Images');
    return images.map(parseImage);
  }
}

function parseImage(raw: unknown): Image {
  const image = imageSchema.parse(raw);
  const timeOf = (field: 'CreationDate' | 'DeprecationTime'): number | undefined => {
    const timeMs = parseTimestamp(image[field]);
    if (timeMs !== undefined || image[field] === '') return timeMs;
    throw new UserError(
      `Image ${image.ImageId} has the ${field} ${quoted(image[field])}, which is not a date, so the images cannot be ranked.`,
    );
  };
  return {
    id: image.ImageId,
    name: image.Name,
    architecture: image.Architecture,
    createdAtMs: timeOf('CreationDate'),
    deprecatedAtMs: timeOf('DeprecationTime'),
  };
}

interface NetworkTerm {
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

  /** The subnets with the most free addresses come first. */
  async subnets(terms: readonly NetworkTerm[]): Promise<Subnet[]> {
    const lists = queriesOf(terms, 'subnet-id').map((Filters) =>
      this.call.list('DescribeSubnets', paginateDescribeSubnets(this.paging, { Filters }), 'Subnets'),
    );
    const found = (await Promise.all(lists)).flat();
    const ranked = found
      .map((raw) => subnetSchema.parse(raw))
      .sort(
        (a, b) => b.AvailableIpAddressCount - a.AvailableIpAddressCount || byText(a.SubnetId, b.SubnetId),
      );
    return uniqueById(
      ranked.map((one) => ({ id: one.SubnetId, zone: one.AvailabilityZone, zoneID: one.AvailabilityZoneId })),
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
