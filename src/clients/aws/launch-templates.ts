import {
  DeleteLaunchTemplateCommand,
  paginateDescribeLaunchTemplates,
  type EC2Client,
} from '@aws-sdk/client-ec2';
import { z } from 'zod';
import { allPages, callerFor, unless } from './call.js';
import { tagFilters, tagMap } from './tags.js';

const templateSchema = z.object({ LaunchTemplateId: z.string(), Tags: tagMap });

export class LaunchTemplates {
  private readonly callToRead = callerFor('ec2', 10);
  private readonly callToWrite = callerFor('ec2', 5);

  constructor(private readonly client: EC2Client) {}

  /** A filter would take `*` and `?` for wildcards, so the tags are compared again here. */
  async idsTagged(tags: Record<string, string>): Promise<string[]> {
    const pages = paginateDescribeLaunchTemplates(
      { client: this.client, pageSize: 200 },
      { Filters: tagFilters(tags) },
    );
    const found = await this.callToRead('DescribeLaunchTemplates', () =>
      allPages(pages, (page) => page.LaunchTemplates),
    );
    return found
      .map((raw) => templateSchema.parse(raw))
      .filter(({ Tags }) => Object.entries(tags).every(([key, value]) => Tags.get(key) === value))
      .map(({ LaunchTemplateId }) => LaunchTemplateId);
  }

  async delete(LaunchTemplateId: string): Promise<void> {
    const call = this.callToWrite('DeleteLaunchTemplate', () =>
      this.client.send(new DeleteLaunchTemplateCommand({ LaunchTemplateId })),
    );
    await unless(call, 'InvalidLaunchTemplateId.NotFound', 'InvalidLaunchTemplateName.NotFoundException');
  }
}
