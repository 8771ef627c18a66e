import type { TokenBucket } from 'limiter';
import type { AwsFailure } from '../../domain/aws/instance.js';
import { backoffMs, MINUTE_MS } from '../../domain/primitives/time.js';
import { pause } from '../retry.js';
import { fullBucket } from '../token-bucket.js';

/** Long enough for callers that were woken together to share a call. */
const GATHER_MS = 10;
/** Waiting adds nobody to a lone caller's batch, so its turn costs only this much of a token. */
const LONE_COST = 0.25;
/** After a throttle, a lone caller pays in full for this long. */
const WARY_MS = 10 * MINUTE_MS;
/** More throttles in a row than this are the callers' to hear of. */
const PASSING_THROTTLES = 3;

/**
 * Spaces the calls of one batcher. A lone caller goes at once; under load the wait for a token is what
 * makes batches large, so the number of calls follows the time spent and not the number of nodes.
 */
export class Pacer {
  private readonly bucket: TokenBucket;
  private throttles = 0;
  private resumeAtMs = 0;
  private throttledAtMs = 0;

  constructor(burst: number, perSecond: number) {
    this.bucket = fullBucket(burst, perSecond);
  }

  async turn(): Promise<void> {
    await this.bucket.removeTokens(1);
    await pause(GATHER_MS);
    while (Date.now() < this.resumeAtMs) await pause(this.resumeAtMs - Date.now());
    this.backOff(); // Otherwise all who waited out one backoff would call together.
  }

  /** In the shape of DataLoader's `batchScheduleFn`. */
  readonly schedule = (dispatch: () => void): void => void this.turn().then(dispatch);

  /**
   * Makes the call of a turn, and repeats it through a brief throttle. Left to the callers, each would add a
   * backoff of its own, and a longer one. A call left `unsent` says nothing of the throttle.
   */
  async call(
    send: () => Promise<AwsFailure | 'unsent' | undefined>,
    wasLone = false,
  ): Promise<AwsFailure | undefined> {
    for (let calls = 1; ; calls++) {
      const failure = await send();
      if (failure === 'unsent') return undefined;
      const throttled = failure?.kind === 'throttled';
      this.learn(throttled, wasLone);
      // Another batch's success resets the count, and must not keep this one trying unseen.
      if (!throttled || Math.max(calls, this.throttles) > PASSING_THROTTLES) return failure;
      await this.turn();
    }
  }

  /** Settles a turn once its call is answered. The account's limit is shared, so others' calls can slow ours. */
  private learn(throttled: boolean, wasLone: boolean): void {
    if (throttled) this.throttledAtMs = Date.now();
    if (wasLone && Date.now() >= this.throttledAtMs + WARY_MS)
      this.bucket.content = Math.min(this.bucket.bucketSize, this.bucket.content + 1 - LONE_COST);
    this.throttles = throttled ? this.throttles + 1 : 0;
    this.backOff();
  }

  private backOff(): void {
    if (this.throttles > 0) this.resumeAtMs = Date.now() + backoffMs(this.throttles, 500, Math.random());
  }
}
