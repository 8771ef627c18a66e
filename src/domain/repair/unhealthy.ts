// What makes a node unhealthy.
import type { InstanceStatus, Node, Unhealthy } from '../kubernetes/objects.js';
import { oneLine, quoted } from '../primitives/text.js';
import { formatTimestamp } from '../primitives/time.js';

/** `Ready`, and the conditions of the EKS node monitoring agent. Pressure on disk, memory or PIDs is the pods' doing. */
// https://docs.aws.amazon.com/eks/latest/userguide/node-health.html
const BAD_STATUSES = new Map([
  ['Ready', ['False', 'Unknown']],
  ['AcceleratedHardwareReady', ['False']],
  ['ContainerRuntimeReady', ['False']],
  ['KernelReady', ['False']],
  ['NetworkingReady', ['False']],
  ['StorageReady', ['False']],
]);

const PRESSURES = new Map(
  ['DiskPressure', 'MemoryPressure', 'PIDPressure', 'NetworkUnavailable'].map((type) => [type, ['True']]),
);

interface NodeCondition {
  type: string;
  status: string;
  reason: string;
  message?: string;
  lastTransitionTime?: number | null;
}

function badAmong(
  conditions: readonly NodeCondition[],
  badStatuses: ReadonlyMap<string, string[]>,
  createdAtMs: number,
): Unhealthy[] {
  return conditions
    .filter(({ type, status }) => badStatuses.get(type)?.includes(status))
    .map(({ type, status, reason, message, lastTransitionTime }) => ({
      reason: `${type}=${status}`,
      message: `its ${type} condition is ${status}${reason ? ` (${oneLine(reason, 100)})` : ''}`,
      ...(message && { detail: oneLine(message) }),
      sinceMs: lastTransitionTime ?? createdAtMs,
    }));
}

export function pressureOf(conditions: readonly NodeCondition[], createdAtMs: number): Unhealthy | undefined {
  return badAmong(conditions, PRESSURES, createdAtMs)[0];
}

export function unhealthyOf(
  conditions: readonly NodeCondition[],
  status: InstanceStatus | undefined,
  createdAtMs: number,
): Unhealthy | undefined {
  const found = badAmong(conditions, BAD_STATUSES, createdAtMs);
  if (status?.impaired) {
    const { check, sinceMs } = status.impaired;
    found.push({
      reason: `${check}StatusCheck=impaired`,
      message: `it fails EC2's ${check === 'AttachedEbs' ? 'attached EBS' : check.toLowerCase()} status check`,
      sinceMs,
    });
  }
  return found.sort((a, b) => a.sinceMs - b.sinceMs)[0];
}

/** Some agents write a condition's `lastTransitionTime` anew at every check, so a node that has not recovered keeps the first. */
export function withUnhealthySince(before: Node, after: Node): Node {
  const [was, is] = [before.unhealthy, after.unhealthy];
  return before.uid === after.uid && was && is && was.sinceMs < is.sinceMs
    ? { ...after, unhealthy: { ...is, sinceMs: was.sinceMs } }
    : after;
}

export function describeUnhealthy({ message, sinceMs }: Unhealthy): string {
  return `It has been unhealthy since ${formatTimestamp(sinceMs)}: ${message}.`;
}

/** Every kubelet reports `Ready=False` while it starts, so that means nothing until the Node is this old. */
export function isStartingUp({ unhealthy, createdAtMs }: Node, startUpMs: number, nowMs: number): boolean {
  return unhealthy?.reason === 'Ready=False' && nowMs < createdAtMs + startUpMs;
}

export function describeScheduledEvent({ code, notBeforeMs }: InstanceStatus['events'][number]): string {
  return `AWS has scheduled ${quoted(code)} for its instance${notBeforeMs === undefined ? '' : `, from ${formatTimestamp(notBeforeMs)}`}.`;
}
