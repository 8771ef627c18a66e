// The interruption notices for an instance, as they are recorded on its Node.
import type { Hook, Notices } from '../annotations/notices.js';
import type { InstanceStatus } from '../kubernetes/objects.js';
import { oneLine } from '../primitives/text.js';
import { formatDuration, formatTimestamp, HOUR_MS, MINUTE_MS } from '../primitives/time.js';

export const SPOT_WARNING_MS = 2 * MINUTE_MS;
const MAX_HOOK_TIMEOUTS = 100;
const MAX_HOOK_WAIT_MS = 48 * HOUR_MS;

/** When Auto Scaling stops waiting despite heartbeats, which it calls the hook's `GlobalTimeout`. */
// https://docs.aws.amazon.com/goto/WebAPI/autoscaling-2011-01-01/LifecycleHook
export function ceilingOf({ sinceMs, timeoutMs = Infinity }: Hook): number {
  return sinceMs + Math.min(MAX_HOOK_TIMEOUTS * timeoutMs, MAX_HOOK_WAIT_MS);
}

/** Describes the deadlines that AWS has set, which no override can move. */
export function describeNotices({ reclaimAtMs, hook }: Notices): string[] {
  return [
    reclaimAtMs !== undefined &&
      `EC2 reclaims the instance at ${formatTimestamp(reclaimAtMs)}, whatever is still on it.`,
    hook && describeHook(hook),
    hook?.problem && `The hook's heartbeats fail, so it may time out first: ${oneLine(hook.problem)}`,
  ].filter((sentence) => typeof sentence === 'string');
}

function describeHook(hook: Hook): string {
  const timeouts = hook.timeoutMs === undefined ? '' : ` of ${formatDuration(hook.timeoutMs)}`;
  return `Hook ${oneLine(hook.name)} of Auto Scaling group ${oneLine(hook.group)} waits for the drain, but no longer than its ceiling, ${formatTimestamp(ceilingOf(hook))}: ${MAX_HOOK_TIMEOUTS} heartbeat timeouts${timeouts}, and at most ${formatDuration(MAX_HOOK_WAIT_MS)}.`;
}

/** The machine comes back from a reboot, and from work on its network or power, but not from these. */
export function endsInstance({ code }: InstanceStatus['events'][number]): boolean {
  return code === 'instance-retirement' || code === 'instance-stop';
}
