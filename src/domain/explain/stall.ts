// Work that is due and is not being done. The cluster shows only that; the cause is for the worker or Temporal to tell.
import { type AnyFinding, type Blocker, type Finding, withoutCommands } from '../blockers/blocker.js';
import { SECOND_MS } from '../primitives/time.js';

/** A worker that is alive takes a step that is due long before this. */
const STALL_MS = 15 * SECOND_MS;

/** What Temporal says of the object's workflow. */
export type WorkflowState =
  | { state: 'unknown'; problem: string }
  | { state: 'no-worker' | 'no-workflow' | 'silent' }
  | { state: 'running'; blockers: Blocker[] };

/** Returns undefined until nothing has moved for a while. `movedAtMs` is absent if nothing ever has. */
export function stallFinding(
  kind: 'NotStarted' | 'NotMoving',
  subject: string,
  movedAtMs: number | undefined,
  nowMs: number,
): Finding | undefined {
  if (movedAtMs !== undefined && nowMs < movedAtMs + STALL_MS) return undefined;
  const message =
    kind === 'NotStarted'
      ? 'Mortise has not begun on it.'
      : 'Its next step is due, and Mortise has not taken it.';
  return { kind, subject, message, sinceMs: movedAtMs, clearsByItself: false };
}

export function isStall({ kind }: AnyFinding): boolean {
  return kind === 'NotStarted' || kind === 'NotMoving';
}

/** Replaces a stall with the blockers that the worker reports, or else says what is known of the worker. */
export function diagnosed(stall: Finding, workflow: WorkflowState): Finding[] {
  const saying = (cause: string, clearsByItself = false): Finding[] => [
    { ...stall, message: `${stall.message} ${cause}`, clearsByItself },
  ];
  switch (workflow.state) {
    case 'running':
      return workflow.blockers.length > 0
        ? workflow.blockers.map(withoutCommands)
        : saying(
            'A worker is running and reports no blocker yet, so it is busy or is waiting for an answer.',
            true,
          );
    case 'no-worker':
      return saying('No worker is running: none has polled Temporal in the last minute. Start one.');
    case 'no-workflow':
      return saying("Its workflow has not been started. Start the operator, or read the operator's log.");
    case 'silent':
      return saying("A worker has polled Temporal lately, but none answers now. Read the worker's log.");
    case 'unknown':
      return saying(
        `Whether the worker, the operator and Temporal are running could not be checked (${workflow.problem}). Run: mortise doctor`,
      );
  }
}
