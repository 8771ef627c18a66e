import {
  CreateLaunchTemplateCommand,
  DeleteLaunchTemplateCommand,
  DescribeLaunchTemplatesCommand,
  type EC2Client,
  paginateDescribeLaunchTemplates,
} from '@aws-sdk/client-ec2';
import * as z from 'zod';
import type { ListedTemplate, Template } from '../../domain/launch/template.js';
import { callerFor, unless } from './call.js';
import { tagFilters, tagList, tagMap } from './tags.js';

const NOT_FOUND = ['InvalidLaunchTemplateId.NotFound', 'InvalidLaunchTemplateName.NotFoundException'];

const templateSchema = z
  .object({
    LaunchTemplateId: z.string(),
    LaunchTemplateName: z.string(),
    CreateTime: z.date().optional(),
    Tags: tagMap,
  })
  .transform(({ LaunchTemplateId, LaunchTemplateName, CreateTime, Tags }): ListedTemplate => ({
    id: LaunchTemplateId,
    name: LaunchTemplateName,
    createdAtMs: CreateTime?.getTime(),
    tags: Tags,
  }));

export class LaunchTemplates {
  private readonly callToRead = callerFor('ec2', 15);
  private readonly callToWrite = callerFor('ec2', 5, 50);

  constructor(private readonly client: EC2Client) {}

  /** A filter would take `*` and `?` for wildcards, so the tags are compared again here. */
  async tagged(wanted: Record<string, string>): Promise<ListedTemplate[]> {
    const pages = paginateDescribeLaunchTemplates(
      { client: this.client, pageSize: 200 },
      { Filters: tagFilters(wanted) },
    );
    const found = await this.callToRead.list('DescribeLaunchTemplates', pages, 'LaunchTemplates');
    return found
      .map((raw) => templateSchema.parse(raw))
      .filter(({ tags }) => Object.entries(wanted).every(([key, value]) => tags.get(key) === value));
  }

  async named(name: string): Promise<ListedTemplate | undefined> {
    const call = this.callToRead('DescribeLaunchTemplates', () =>
      this.client.send(new DescribeLaunchTemplatesCommand({ LaunchTemplateNames: [name] })),
    );
    const [found] = (await unless(call, ...NOT_FOUND))?.LaunchTemplates ?? [];
    return found && templateSchema.parse(found);
  }

  /** Returns the template's id, or undefined if the name is taken. */
  async create({ name, tags, data }: Template): Promise<string | undefined> {
    const command = new CreateLaunchTemplateCommand({
      LaunchTemplateName: name,
      LaunchTemplateData: data,
      TagSpecifications: [{ ResourceType: 'launch-template', Tags: tagList(tags) }],
    });
    const call = this.callToWrite('CreateLaunchTemplate', () => this.client.send(command));
    return (await unless(call, 'InvalidLaunchTemplateName.AlreadyExistsException'))?.LaunchTemplate
      ?.LaunchTemplateId;
  }

  async delete(LaunchTemplateId: string): Promise<void> {
    const call = this.callToWrite('DeleteLaunchTemplate', () =>
      this.client.send(new DeleteLaunchTemplateCommand({ LaunchTemplateId })),
    );
    await unless(call, ...NOT_FOUND);
  }
}
