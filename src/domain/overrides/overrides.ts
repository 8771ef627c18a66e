// What people have asked of a Node, as it is recorded on the Node.
import type { Node } from '../kubernetes/objects.js';
import { formatTimestamp } from '../primitives/time.js';
import type { Override } from './log.js';

/** Where a worker's acknowledgement has to stand for the last request to have been seen. */
export function receiptOf({ overrides }: Node): string | undefined {
  return overrides.at(-1)?.atMs?.toString();
}

/** The log, and whatever stands on the Node without an entry in it. `deadlineMs` is the one in force. */
export function overridesOf(node: Node, deadlineMs: number | undefined): Override[] {
  const deadline = deadlineMs === undefined ? undefined : formatTimestamp(deadlineMs);
  const standing: (Override | false)[] = [
    node.retire !== undefined && { action: 'retire', reason: node.retire.slice(0, 500) },
    node.hold !== undefined && { action: 'hold', reason: node.hold.slice(0, 500) },
    deadline !== undefined && { action: 'force', deadline },
  ];
  const isLogged = ({ action, reason, deadline }: Override): boolean =>
    node.overrides.some(
      (logged) =>
        logged.action === action &&
        (deadline ? logged.deadline === deadline : (logged.reason ?? '') === reason),
    );
  return [
    ...node.overrides,
    ...standing.filter((override): override is Override => override && !isLogged(override)),
  ];
}
