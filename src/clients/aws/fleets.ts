import {
  type _InstanceType,
  CreateFleetCommand,
  type CreateFleetRequest,
  type CreateFleetResult,
  CreateTagsCommand,
  type EC2Client,
} from '@aws-sdk/client-ec2';
import { LRUCache } from 'lru-cache';
import pLimit from 'p-limit';
import type { AwsFailure } from '../../domain/aws/instance.js';
import { offerKey } from '../../domain/launch/offers.js';
import type { FleetRequest } from '../../domain/launch/record.js';
import { isNoCapacity } from '../../domain/launch/refusals.js';
import { MINUTE_MS } from '../../domain/primitives/time.js';
import { fullBucket } from '../token-bucket.js';
import { awsFailure, callerFor, codedFailure } from './call.js';
import { tagList } from './tags.js';

const ACTION = 'ec2:CreateFleet';

export type FleetAnswer =
  | { outcome: 'launched'; id: string; type: string; subnetId?: string }
  /** The fleet of this token was made, and is empty. */
  | { outcome: 'refused'; failure: AwsFailure }
  /** The call failed, which says nothing of an earlier one with the same token. */
  | { outcome: 'failed'; failure: AwsFailure };

/** One fleet for each instance: a batch could carry neither a claim's token nor its tag. */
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
        // By name, so that the request stays the same when its template has been made again.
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
  return failure
    ? { outcome: 'refused', failure }
    : {
        outcome: 'failed',
        failure: {
          kind: 'unavailable',
          action: ACTION,
          code: 'EmptyAnswer',
          message: 'no instance and no error',
        },
      };
}
