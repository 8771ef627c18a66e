// Which old nodes go next.
import type { Replacement, RolloutStatus } from '../api/node-rollout.js';
import type { Finding } from '../blockers/blocker.js';
import { command } from '../blockers/fix.js';
import type { Node } from '../kubernetes/objects.js';
import { DO_NOT_DISRUPT } from '../names/names.js';
import { ownerOf } from '../ownership/owner.js';
import { byText, quoted, shell } from '../primitives/text.js';
import { zoneOf } from '../replacement/choice.js';
import { limitsOf, type ReplacementSet } from '../replacement/replacement.js';
import { isTerminating } from './plan.js';

/** Why a rollout passes over a node for now. */
export function holdOn(node: Node): Finding | undefined {
  const { name, hold, doNotDisrupt } = node;
  const subject = `node/${name}`;
  if (hold !== undefined)
    return {
      kind: 'Held',
      subject,
      message: `Node ${name} is on hold: ${quoted(hold)}.`,
      clearsByItself: false,
      fix: { run: [command`mortise resume ${name}`] },
    };
  if (node.retire !== undefined && !node.rollout?.isDraining)
    return {
      kind: 'NodeRemains',
      subject,
      message: `Node ${name} is being retired. See: ${shell`mortise why ${name}`}`,
      clearsByItself: true,
    };
  return doNotDisrupt && !(ownerOf(node).hasNodeClaim && node.rollout?.disabledScaleDown)
    ? {
        kind: 'NodeProtected',
        subject,
        message: `Node ${name} has ${DO_NOT_DISRUPT}.`,
        clearsByItself: false,
      }
    : undefined;
}

/** Takes each from the zone that has the most nodes left, which goes round the zones in turn. */
export function inZoneOrder(nodes: readonly Node[]): Node[] {
  const zones = new Map<string, Node[]>();
  for (const node of nodes.toSorted((a, b) => byText(a.name, b.name)))
    zones.set(zoneOf(node), [...(zones.get(zoneOf(node)) ?? []), node]);
  return [...zones.values()]
    .flatMap((members) => members.map((node, index) => ({ node, left: members.length - index })))
    .sort((a, b) => b.left - a.left || byText(a.node.name, b.node.name))
    .map(({ node }) => node);
}

/** The old nodes that have yet to start. */
export function waitingAmong(marked: readonly Node[], underWay: readonly Replacement[]): Node[] {
  const started = new Set(underWay.map(({ uid }) => uid));
  return marked.filter(
    (node) => node.rollout?.role === 'old' && !isTerminating(node) && !started.has(node.uid),
  );
}

/** How many more nodes may start. A rollout that is to pause after its canary has only one until then. */
export function roomIn({ settings, status }: ReplacementSet): number {
  const awaitsCanary = settings.pausesAfterCanary && !status.canaryPassed;
  return (awaitsCanary ? 1 : limitsOf(settings, status.total).underWay) - status.underWay.length;
}

/** An old node that someone else has ended or released was not replaced, and no longer counts at all. */
export function withCounts(status: RolloutStatus, marked: readonly Node[]): RolloutStatus {
  const remaining = waitingAmong(marked, status.underWay).length + status.underWay.length;
  return { ...status, remaining, total: status.replaced + remaining };
}

/** Whether someone wants this one node spared, so that the rollout should go on without it. `hold --all` stops everything. */
export function isToBePassedOver(node: Node): boolean {
  const isHeldWithAll =
    node.hold !== undefined && node.overrides.findLast(({ action }) => action === 'hold')?.all === true;
  return node.retire === undefined && !isHeldWithAll && holdOn(node) !== undefined;
}
