// What people have asked of a Node, as it is recorded on the Node.
import * as z from 'zod';
import type { Node } from './objects.js';
import { formatTimestamp } from './time.js';

const MAX_ENTRIES = 20;

const entry = z.object({
  action: z.enum(['hold', 'resume', 'force', 'retire', 'cancel', 'release']),
  /** Absent, like `by`, for an annotation that was written by hand. */
  atMs: z.number().min(0).max(8e15).optional(),
  by: z.string().max(300).optional(),
  reason: z.string().max(500).optional(),
  /** The deadline that `force` set. */
  deadline: z.string().max(100).optional(),
});

export const steeringLog = z.array(entry).transform((entries) => entries.slice(-MAX_ENTRIES));
export type Override = z.output<typeof entry>;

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
