import type { TokenBucket } from 'limiter';
import type { AwsFailure } from '../../domain/aws/instance.js';
import { backoffMs } from '../../domain/primitives/time.js';
import { pause } from '../retry.js';
import { fullBucket } from '../token-bucket.js';

/** Long enough for callers that were woken together to share a call. */
const GATHER_MS = 10;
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
  async call(send: () => Promise<AwsFailure | 'unsent' | undefined>): Promise<AwsFailure | undefined> {
    for (let calls = 1; ; calls++) {
      const failure = await send();
      if (failure === 'unsent') return undefined;
      const throttled = failure?.kind === 'throttled';
      // The account's limit is shared, so others' calls can slow ours.
      this.throttles = throttled ? this.throttles + 1 : 0;
      this.backOff();
      // Another batch's success resets the count, and must not keep this one trying unseen.
      if (!throttled || Math.max(calls, this.throttles) > PASSING_THROTTLES) return failure;
      await this.turn();
    }
  }

  private backOff(): void {
    if (this.throttles > 0) this.resumeAtMs = Date.now() + backoffMs(this.throttles, 500, Math.random());
  }
}
