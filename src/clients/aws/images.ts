import { type EC2Client, type Filter, paginateDescribeImages } from '@aws-sdk/client-ec2';
import { GetParameterCommand, type SSMClient } from '@aws-sdk/client-ssm';
import { LRUCache } from 'lru-cache';
import * as z from 'zod';
import type { Image } from '../../domain/node-class/amis.js';
import { UserError } from '../../domain/primitives/errors.js';
import { quoted } from '../../domain/primitives/text.js';
import { parseTimestamp, SECOND_MS } from '../../domain/primitives/time.js';
import { callerFor, unless } from './call.js';
import { tagFilters } from './tags.js';

const imageSchema = z.object({
  ImageId: z.string(),
  Name: z.string().default(''),
  Architecture: z.string().default(''),
  CreationDate: z.string().default(''),
  DeprecationTime: z.string().default(''),
});

export interface ImageSearch {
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
