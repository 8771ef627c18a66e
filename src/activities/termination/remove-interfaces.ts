// The VPC CNI removes its detached interfaces from the nodes that remain, so those of the last nodes would stay for good.
import { AwsError, findingOf } from '../../clients/aws/call.js';
import type { EventType } from '../../clients/kubernetes/events.js';
import { pause, within } from '../../clients/retry.js';
import { commandToDeleteInterface, type NetworkInterface } from '../../domain/leaks/interfaces.js';
import { backoffMs, MINUTE_MS, SECOND_MS } from '../../domain/primitives/time.js';
import type { Target } from '../../domain/termination/facts.js';
import type { Services } from '../shared/services.js';

/** EC2 detaches an interface as its instance ends, but may take a while to say so. */
const TIMEOUT_MS = 2 * MINUTE_MS;

const QUICK_CHECK_MS = 3 * SECOND_MS;

/** Most instances leave none, which saves Temporal an activity. Any doubt is left to `removeInterfaces`. */
export function leftNoInterfaces({ aws }: Services, { instance }: Target): Promise<boolean> {
  return within(QUICK_CHECK_MS, aws.interfaces.madeFor(instance.id)).then(
    (left) => left.length === 0,
    () => false,
  );
}

/** Gives up after a while, and reports the interfaces that remain. `mortise audit` lists them too. */
export async function removeInterfaces(
  services: Services,
  { node, instance }: Target,
  signal: AbortSignal,
): Promise<void> {
  const {
    aws: { interfaces, region },
    instances,
    events,
    log,
  } = services;
  const record = (type: EventType, reason: string, message: string): void =>
    events.recordAndLog({ kind: 'Node', ...node }, type, reason, message, { node: node.name });
  let left: NetworkInterface[] = [];

  /** Resolves to whether there is no more to do. */
  async function tryOnce(): Promise<boolean> {
    left = await interfaces.madeFor(instance.id);
    if (left.length === 0) return true;
    // A stale Node goes while its instance runs on, and the CNI may be about to attach an interface to that.
    const now = await instances.read(instance);
    if (now.state === 'unreadable') throw new AwsError(now.failure);
    if (now.state !== 'terminated') return true;

    for (const { id } of left.filter(({ isDetached }) => isDetached)) {
      await interfaces.delete(id);
      left = left.filter((other) => other.id !== id);
      record('Normal', 'InterfaceDeleted', `Deleted network interface ${id}, which the VPC CNI had left.`);
    }
    return left.length === 0;
  }

  const untilMs = services.clock.now() + TIMEOUT_MS;
  let cause = 'EC2 still shows it as attached.';
  for (let tries = 1; services.clock.now() < untilMs; tries++) {
    try {
      if (await tryOnce()) return;
    } catch (error) {
      const finding = findingOf(error, `the interfaces of ${instance.id}`);
      cause = finding.message;
      if (!finding.clearsByItself) break;
    }
    await pause(backoffMs(tries, SECOND_MS, Math.random()), signal);
    signal.throwIfAborted();
  }

  if (left.length === 0)
    log.warn(
      { node: node.name, error: cause },
      'Cannot look for network interfaces that the VPC CNI has left',
    );
  for (const { id } of left)
    record(
      'Warning',
      'InterfaceLeft',
      `Network interface ${id} of instance ${instance.id} was left. ${cause} Fix: ${commandToDeleteInterface(id, region)}`,
    );
}
