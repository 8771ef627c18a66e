import { TerminateInstancesCommand } from '@aws-sdk/client-ec2';
import DataLoader from 'dataloader';
import { LRUCache } from 'lru-cache';
import type { AwsFailure } from '../../domain/aws/instance.js';
import { HOUR_MS } from '../../domain/primitives/time.js';
import { fullBucket } from '../token-bucket.js';
import { awsFailure, type Ec2 } from './call.js';
import { Pacer } from './pacer.js';

const ACTION = 'ec2:TerminateInstances';
const MAX_BATCH = 500;

interface TerminateRequest {
  id: string;
  /** This is asked just before each call, since a request can wait in a batch while its node changes. */
  isStillWanted: () => boolean;
}

export type Termination = { outcome: 'accepted' | 'withdrawn' } | { outcome: 'failed'; failure: AwsFailure };

/** TerminateInstances, batched across every workflow of the process. One bad id fails only its own request. */
export class InstanceTerminator {
  /** This is EC2's default resource rate limit. The pacers stay under its limit of five calls a second. */
  // https://docs.aws.amazon.com/ec2/latest/devguide/ec2-api-throttling.html
  private readonly instanceAllowance = fullBucket(1000, 20);
  /** Both batchers share this. With a backoff of their own, hopeless retries would take every call that EC2 allows. */
  private readonly pacer = new Pacer(10, 0.5);
  private readonly splitPacer = new Pacer(20, 2);
  /** Ids that have failed are batched separately, so that their retries do not fail other nodes' batches. */
  private readonly suspects = new LRUCache<string, true>({ max: 20_000, ttl: HOUR_MS });
  private readonly ordinary = this.batcher();
  private readonly suspected = this.batcher();

  constructor(private readonly ec2: Ec2) {}

  terminate(request: TerminateRequest): Promise<Termination> {
    return (this.suspects.has(request.id) ? this.suspected : this.ordinary).load(request);
  }

  private batcher(): DataLoader<TerminateRequest, Termination> {
    const run = async (requests: readonly TerminateRequest[]): Promise<Termination[]> => {
      await this.instanceAllowance.removeTokens(requests.length);
      const results = new Map<string, Termination>();
      await this.send(requests, results);
      return requests.map(({ id }) => results.get(id) ?? { outcome: 'withdrawn' });
    };
    return new DataLoader(run, {
      cache: false,
      maxBatchSize: MAX_BATCH,
      batchScheduleFn: this.pacer.schedule,
    });
  }

  private async send(
    requests: readonly TerminateRequest[],
    results: Map<string, Termination>,
  ): Promise<void> {
    let wanted = requests;
    const failure = await this.pacer.call(() => {
      wanted = wanted.filter((request) => request.isStillWanted());
      return this.call(idsOf(wanted));
    });
    const ids = idsOf(wanted);
    if (!failure || failure.kind === 'throttled' || failure.kind === 'unavailable') {
      for (const id of ids)
        results.set(id, failure ? { outcome: 'failed', failure } : { outcome: 'accepted' });
      return;
    }

    // EC2 usually names the id that it objects to. Where it does not, halving finds it.
    const culprits = ids.length === 1 ? ids : ids.filter((id) => failure.message.includes(id));
    for (const id of culprits) {
      this.suspects.set(id, true);
      results.set(id, { outcome: 'failed', failure });
    }
    const rest = wanted.filter(({ id }) => !culprits.includes(id));
    const half = Math.ceil(rest.length / 2);
    for (const part of [rest.slice(0, half), rest.slice(half)].filter(({ length }) => length > 0)) {
      await this.splitPacer.turn();
      await this.send(part, results);
    }
  }

  private async call(ids: string[]): Promise<AwsFailure | 'unsent' | undefined> {
    if (ids.length === 0) return 'unsent';
    try {
      await this.ec2.client.send(new TerminateInstancesCommand({ InstanceIds: ids }));
      return undefined;
    } catch (error) {
      return awsFailure(ACTION, error);
    }
  }
}

function idsOf(requests: readonly TerminateRequest[]): string[] {
  return [...new Set(requests.map(({ id }) => id))];
}
