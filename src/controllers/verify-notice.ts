// Anyone who can write to the queue can send any message, and a replayed archive sends old ones. A notice that would
// end a node is believed at once only if it is recent and from here. Any other has to be confirmed by AWS.
import type { Instance, Membership } from '../domain/aws/instance.js';
import type { Notice } from '../domain/interruptions/message.js';
import { SPOT_WARNING_MS } from '../domain/interruptions/notices.js';
import { oneLine, quoted } from '../domain/primitives/text.js';
import { formatTimestamp, HOUR_MS, MINUTE_MS } from '../domain/primitives/time.js';

/** SQS keeps no message for longer. */
const MAX_AGE_MS = 14 * 24 * HOUR_MS;
/** By this time a spot warning has been carried out, and EC2's reads show that. */
const BELIEVED_FOR_MS = SPOT_WARNING_MS + 2 * MINUTE_MS;

export interface Home {
  region: string;
  /** The queue's. The instances may be in another. */
  account?: string;
}

/** What AWS says of the notice's instance. Each is asked only if it is needed. */
export interface Witnesses {
  accountOf: (instanceId: string) => Promise<string | undefined>;
  instanceOf: (instanceId: string) => Promise<Instance>;
  membershipOf: (instanceId: string) => Promise<Membership | undefined>;
}

/** Why the notice is to be dropped, if it is. It rejects if AWS has to be asked and cannot be. */
export async function reasonToDrop(
  notice: Notice,
  home: Home,
  aws: Witnesses,
  nowMs: number,
): Promise<string | undefined> {
  const { instanceId: id, region = home.region, account = home.account, atMs } = notice;
  if (region !== home.region) return `it is for the region ${quoted(region)}`;
  if (account !== home.account && account !== (await aws.accountOf(id)))
    return `it is for the account ${quoted(account ?? '')}`;

  const ageMs = Math.abs(nowMs - atMs);
  const dated = `it is dated ${formatTimestamp(atMs)}`;
  if (ageMs > MAX_AGE_MS) return dated;
  if (ageMs <= BELIEVED_FOR_MS) return undefined;

  if (notice.kind === 'spot') {
    const instance = await aws.instanceOf(id);
    if (instance.state === 'unreadable') throw new Error(instance.failure.message);
    return instance.state === 'running' ? `${dated}, and the instance is still running` : undefined;
  }
  const lifecycle =
    notice.kind === 'hook' ? ((await aws.membershipOf(id))?.lifecycle ?? 'in no group') : undefined;
  return lifecycle && !/Terminat|Warmed/.test(lifecycle)
    ? `${dated}, and the instance is ${oneLine(lifecycle)}`
    : undefined;
}
