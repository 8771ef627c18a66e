// Finds the cause of work that is due and not being done: from the worker's Events, or else from Temporal.
import { readUnrecordedBlockers } from '../clients/kubernetes/events.js';
import {
  type AnyFinding,
  blockerKey,
  type Finding,
  printable,
  withoutCommands,
} from '../domain/blockers/blocker.js';
import { type Explanation, OWNERS } from '../domain/explain/explanation.js';
import { diagnosed, isStall } from '../domain/explain/stall.js';
import { SECOND_MS } from '../domain/primitives/time.js';
import type { Snapshot } from './snapshot.js';

/** Each query makes a worker replay a history, and a stall of many objects has one cause. */
const MAX_QUERIES = 20;

/** With no write to the Node, one whose instance is terminated looks as if it were still shutting down. */
function mayHideAFailure(finding: AnyFinding): boolean {
  return isStall(finding) || finding.kind === 'InstanceShuttingDown';
}

export async function withCausesOfStalls<T extends Explanation>(
  snapshot: Snapshot,
  items: readonly T[],
): Promise<T[]> {
  const isSuspect = ({ owner, blockers }: T): boolean =>
    owner === OWNERS.mortise && blockers.some(mayHideAFailure);
  if (!items.some(isSuspect)) return [...items];

  const unrecorded = await readUnrecordedBlockers(snapshot.api).catch(() => undefined);
  const told = items.map((item) => {
    const event = isSuspect(item) ? unrecorded?.get(item.uid) : undefined;
    // An Event's time is in whole seconds.
    const isCurrent =
      event &&
      item.blockers.filter(mayHideAFailure).every(({ sinceMs = 0 }) => sinceMs < event.atMs + SECOND_MS);
    return isCurrent ? replacingStall(item, () => event.blockers.map(withoutCommands)) : item;
  });

  const stalled = told.filter(({ blockers }) => blockers.some(isStall)).slice(0, MAX_QUERIES);
  if (stalled.length === 0) return told;
  const { readWorkflowStates } = await import('./workflow-states.js');
  const states = await readWorkflowStates(snapshot, stalled);
  return told.map((item) => {
    const state = states[stalled.indexOf(item)];
    return state ? replacingStall(item, (stall) => (stall ? diagnosed(stall, state) : [])) : item;
  });
}

function replacingStall<T extends Explanation>(
  item: T,
  causes: (stall: Finding | undefined) => Finding[],
): T {
  const others = item.blockers.filter((finding) => !isStall(finding));
  const known = new Set(others.map(blockerKey));
  const stall = item.blockers.find(isStall);
  const added = causes(stall && withoutCommands(stall))
    .map(printable)
    .filter((finding) => !known.has(blockerKey(finding)));
  return { ...item, blockers: [...added, ...others] };
}
