// What is wrong with a node, and what repair makes of that.
import { type Finding, withoutCommands } from '../blockers/blocker.js';
import type { Node } from '../kubernetes/objects.js';
import { describeRollout } from '../ownership/rollout-names.js';
import { shell } from '../primitives/text.js';
import { formatDuration, formatTimestamp } from '../primitives/time.js';
import type { RepairSettings } from '../repair/settings.js';
import { describeScheduledEvent, describeUnhealthy } from '../repair/unhealthy.js';
import { isFreeFor } from '../replacement/choice.js';
import type { ReplacementSet } from '../replacement/replacement.js';
import { holdOn } from '../rollout/order.js';
import type { Facts } from '../termination/facts.js';
import { OWNERS, type Summary } from './explanation.js';

export interface Repairs {
  /** Absent while repair is off. */
  settings?: RepairSettings;
  records: readonly ReplacementSet[];
}

/** What to lay over the rest of a Node's explanation. */
export function explainHealth(
  facts: Facts & { repairs?: Repairs },
  summary: Summary,
  nowMs: number,
): Partial<Summary> {
  const { node, repairs } = facts;
  const { unhealthy, instanceStatus } = node;
  const scheduledEvents = instanceStatus?.events.length ? instanceStatus.events : undefined;
  const notes = [
    ...(unhealthy ? [describeUnhealthy(unhealthy)] : []),
    ...(scheduledEvents ?? []).map(describeScheduledEvent),
  ];
  const found = { ...(unhealthy && { unhealthy }), ...(scheduledEvents && { scheduledEvents }), notes };
  // A drain that has begun is explained as any other.
  if (!unhealthy || !summary.isDryRun) return found;

  const sick = {
    ...found,
    sinceMs: summary.sinceMs ?? unhealthy.sinceMs,
    phase: summary.phase === 'Running' ? 'Unhealthy' : summary.phase,
  };
  if (!repairs || summary.owner !== OWNERS.mortise) return sick;
  const own = repairs.records.flatMap(({ status }) => status.underWay).find(({ uid }) => uid === node.uid);
  const stopped = repairs.records.find(({ status }) => status.waiting?.includes(node.uid));
  const blockers = own?.blockers ?? stopped?.status.blockers;
  if (blockers)
    return {
      ...sick,
      phase: own ? 'Repairing' : sick.phase,
      isDryRun: false,
      pods: undefined,
      deadlineMs: undefined,
      blockers: (blockers as Finding[]).map(withoutCommands),
    };
  return { ...sick, notes: [...notes, outlookOf(node, repairs.settings, nowMs)] };
}

function outlookOf(node: Node, settings: RepairSettings | undefined, nowMs: number): string {
  if (!settings)
    return `Repair is off. --repair-after turns it on, and ${shell`mortise retire ${node.name}`} ends this one node.`;
  const hold = holdOn(node);
  if (hold) return `Repair leaves it alone. ${hold.message}`;
  if (node.rollout && !isFreeFor('Repair', node))
    return `Repair leaves it to ${describeRollout(node.rollout)}.`;
  const dueAtMs = (node.unhealthy?.sinceMs ?? nowMs) + settings.afterMs;
  return `If it is in a self-managed Auto Scaling group or a pool with replicas, it is repaired from ${formatTimestamp(dueAtMs)}, or once Mortise has watched it for ${formatDuration(settings.afterMs)}.`;
}
