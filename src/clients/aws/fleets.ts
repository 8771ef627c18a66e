// Launching instances: fleets, and the launch templates that they use.
import {
  type _InstanceType,
  CreateFleetCommand,
  type CreateFleetRequest,
  type CreateFleetResult,
  CreateLaunchTemplateCommand,
  CreateTagsCommand,
  DeleteLaunchTemplateCommand,
  DescribeLaunchTemplatesCommand,
  type EC2Client,
  paginateDescribeLaunchTemplates,
} from '@aws-sdk/client-ec2';
import { LRUCache } from 'lru-cache';
import pLimit from 'p-limit';
import * as z from 'zod';
import type { AwsFailure } from '../../domain/aws/instance.js';
import { offerKey } from '../../domain/launch/offers.js';
import type { ListedTemplate, Template } from '../../domain/launch/template.js';
import { type FleetRequest, isNoCapacity } from '../../domain/node-claim/launch-record.js';
import { MINUTE_MS } from '../../domain/primitives/time.js';
import { fullBucket } from '../token-bucket.js';
import { awsFailure, callerFor, codedFailure, tagFilters, tagList, tagMap, unless } from './call.js';

const ACTION = 'ec2:CreateFleet';

type FleetAnswer =
  | { outcome: 'launched'; id: string; type: string; subnetId?: string }
  /** The fleet of this token was made, and is empty. */
  | { outcome: 'refused'; failure: AwsFailure }
  /** The call failed, which says nothing of an earlier one with the same token. */
  | { outcome: 'failed'; failure: AwsFailure };

/** Each instance has a fleet of its own, because a batch could carry neither a claim's token nor its tag. */
export class Fleets {
  /** This is EC2's default rate limit: https://docs.aws.amazon.com/ec2/latest/devguide/ec2-api-throttling.html */
  private readonly allowance = fullBucket(50, 5);
  /** When EC2 is slow, more requests would only time out, and each that does has to be replayed. */
  private readonly inFlight = pLimit(16);
  private readonly call = callerFor('ec2', 10);
  private readonly soldOut = new LRUCache<string, true>({ max: 50_000, ttl: 3 * MINUTE_MS });

  constructor(private readonly client: EC2Client) {}

  readonly isSoldOut = (key: string): boolean => this.soldOut.has(key);

  /** Holds a turn for all of `attempt`, so that nothing waits between recording a request and sending it. */
  inTurn<T>(attempt: () => Promise<T>): Promise<T> {
    return this.inFlight(async () => {
      await this.allowance.removeTokens(1);
      return attempt();
    });
  }

  async launch(request: FleetRequest, ClientToken: string): Promise<FleetAnswer> {
    const answer = await this.client
      .send(new CreateFleetCommand({ ...inputOf(request), ClientToken }))
      .then(answerOf, (error: unknown): FleetAnswer => ({
        outcome: 'failed',
        failure: awsFailure(ACTION, error),
      }));
    if (answer.outcome !== 'launched' && isNoCapacity(answer.failure)) {
      for (const [subnetId, types] of Object.entries(request.typesBySubnet))
        for (const type of types)
          this.soldOut.set(offerKey(request.recipe.capacityType, type, subnetId), true);
    }
    return answer;
  }

  async tag(instanceId: string, tags: Record<string, string>): Promise<void> {
    await this.call('CreateTags', () =>
      this.client.send(new CreateTagsCommand({ Resources: [instanceId], Tags: tagList(tags) })),
    );
  }
}

function inputOf({ templateName, recipe, typesBySubnet, tags }: FleetRequest): CreateFleetRequest {
  return {
    Type: 'instant',
    TargetCapacitySpecification: { TotalTargetCapacity: 1, DefaultTargetCapacityType: recipe.capacityType },
    ...(recipe.capacityType === 'spot'
      ? { SpotOptions: { AllocationStrategy: 'price-capacity-optimized' } }
      : { OnDemandOptions: { AllocationStrategy: 'lowest-price' } }),
    LaunchTemplateConfigs: [
      {
        // The template is given by name, so that the request stays the same after it has been created again.
        LaunchTemplateSpecification: { LaunchTemplateName: templateName, Version: '1' },
        Overrides: Object.entries(typesBySubnet).flatMap(([SubnetId, types]) =>
          types.map((type) => ({ SubnetId, InstanceType: type as _InstanceType })),
        ),
      },
    ],
    TagSpecifications: (['instance', 'volume', 'fleet'] as const).map((ResourceType) => ({
      ResourceType,
      Tags: tagList(tags),
    })),
  };
}

function answerOf({ Instances = [], Errors = [] }: CreateFleetResult): FleetAnswer {
  for (const { InstanceIds: [id] = [], InstanceType = '', LaunchTemplateAndOverrides } of Instances)
    if (id)
      return {
        outcome: 'launched',
        id,
        type: InstanceType,
        subnetId: LaunchTemplateAndOverrides?.Overrides?.SubnetId,
      };

  const failures = Errors.map(({ ErrorCode = '', ErrorMessage = '' }) =>
    codedFailure(ACTION, ErrorCode, ErrorMessage),
  );
  const failure = failures.find((candidate) => !isNoCapacity(candidate)) ?? failures[0];
  if (failure) return { outcome: 'refused', failure };
  const message = 'no instance and no error';
  return {
    outcome: 'failed',
    failure: { kind: 'unavailable', action: ACTION, code: 'EmptyAnswer', message },
  };
}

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
