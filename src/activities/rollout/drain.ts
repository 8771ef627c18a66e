// The step that moves an old node's pods. The drain itself is the node's own `terminateNode`, which is told what it may evict.
import type { Replacement } from '../../domain/api/node-rollout.js';
import type { Finding } from '../../domain/blockers/blocker.js';
import { stallFinding } from '../../domain/explain/stall.js';
import { isMovingPods } from '../../domain/judge/borrowing.js';
import { type Evictions, evictionsFrom } from '../../domain/judge/drains.js';
import { isDead } from '../../domain/judge/facts.js';
import { servicesLeftOn, unrecordedServices } from '../../domain/judge/late-pods.js';
import { isLive, type Node, type Pod, type RolloutMark } from '../../domain/kubernetes/objects.js';
import { isService } from '../../domain/kubernetes/pod-health.js';
import { formatTimestamp } from '../../domain/primitives/time.js';
import { awaitingNode } from '../../domain/replacement/replacement.js';
import { windowAt } from '../../domain/replacement/window.js';
import { isTerminating } from '../../domain/rollout/plan.js';
import { checkHealth, type Health, recordLateServices } from './prove.js';
import { checkWanted } from './requesters/index.js';
import { syncOldTaints } from './shared/judging.js';
import { findUnschedulablePods } from './shared/placement.js';
import { DONE, notYet, type ReplacementScope, type StepState, STOPPED } from './shared/scope.js';

export async function drainOldNode(scope: ReplacementScope): Promise<StepState> {
  const stopped = await checkWanted(scope);
  if (stopped ?? scope.replacement.drainedAtMs) return stopped ?? DONE;

  // A PDB keeps the drain from ending if the pods that have left do not start, so they are judged from the first one on.
  const health = await checkHealth(scope);
  if (!health) return STOPPED;
  const old = await scope.oldNode();
  if (scope.hasMarked(old) && !isTerminating(old)) {
    const state = await steerDrain(scope, health, old);
    if (state.status !== 'done') return state;
  }
  const isDrained = (node: Node): boolean =>
    (node.progress.drainedAtMs ?? node.progress.shutdownAtMs) !== undefined &&
    servicesLeftOn(health.facts, health.facts.cluster.nodeNamed(node.name)).length === 0;
  if (old && !isDrained(old))
    return notYet(...awaitingNode(old), unstartedDrain(old, scope.replacement.drainBeganAtMs, scope.nowMs));

  const hasPodsLeft =
    old && !isDead(old, health.facts) && scope.services.cache.pods.group(old.name).some(isService);
  await scope.recordProgress({ drainedAtMs: scope.nowMs, hasPodsLeft: hasPodsLeft ? true : undefined });
  return DONE;
}

/** The step is done once the drain may evict every pod that is left. */
async function steerDrain(
  scope: ReplacementScope,
  { facts, ofNewNode }: Health,
  old: Node & { rollout: RolloutMark },
): Promise<StepState> {
  const { replacement, rollout } = scope;
  const obstacle = scope.obstacleFor(old);
  const stops = obstacle
    ? [obstacle.finding]
    : ofNewNode.status === 'not-yet'
      ? ofNewNode.findings
      : undefined;
  const evictions = evictionsFrom(facts, replacement, old);
  const hasPods = evictions.allowed.length + evictions.findings.length > 0;
  const { allowed, findings } =
    stops && hasPods ? { allowed: [], findings: stops } : await ifThereIsRoom(scope, old, evictions);

  const late = unrecordedServices(facts, replacement, allowed);
  if (late.length > 0) await recordLateServices(scope, late);

  const isMoving = isMovingPods(facts, replacement, old, allowed);
  if (isMoving !== (replacement.isMoving ?? false)) await scope.record({ isMoving });
  const isLimited = findings.length > 0 || (stops !== undefined && hasPods);
  // The old nodes have to be tainted before a pod is evicted, and evictions have to stop without waiting for that.
  if (allowed.length > 0 && !(await syncOldTaints(scope))) return notYet();

  const { window } = rollout.settings;
  const isTimed = window !== undefined && !scope.isDueForRepair(old);
  const isChanged = await allowEvictions(scope, old, isLimited ? allowed : undefined, {
    isDrainOnly: rollout.settings.drainOnly ? true : undefined,
    evictsUntilMs: isTimed ? windowAt(window, scope.nowMs).closesAtMs : undefined,
    // Time that a pod has spent waiting for a soak does not count against a pool's `terminationGracePeriod`.
    deadline:
      (replacement.cause?.reason === 'Unhealthy' ? old.rollout.deadline : undefined) ??
      deadlineFor(replacement, old, scope.nowMs),
  });
  if (isChanged || !(await syncOldTaints(scope))) return notYet();
  if (!isLimited) return DONE;
  return obstacle && !isMoving
    ? scope.asleep(obstacle)
    : notYet(...awaitingNode(old), ...findings, unstartedDrain(old, replacement.drainBeganAtMs, scope.nowMs));
}

/** A soak lies between a drain's first evictions and its later ones, and the room that they counted on may have been taken. */
async function ifThereIsRoom(
  scope: ReplacementScope,
  old: Node & { rollout: RolloutMark },
  evictions: Evictions,
): Promise<Evictions> {
  const { evictable } = old.rollout;
  const isNew = (pod: Pod): boolean => pod.ready && isService(pod) && evictable?.includes(pod.uid) === false;
  const { findings } = evictions.allowed.some(isNew) ? await findUnschedulablePods(scope, old) : notYet();
  return findings.length === 0
    ? evictions
    : {
        allowed: evictions.allowed.filter((pod) => !isNew(pod)),
        findings: [...findings, ...evictions.findings],
      };
}

/** Asks for the node's drain, of these pods or of all. It writes only if that changes anything, and resolves to whether it has. */
export async function allowEvictions(
  scope: ReplacementScope,
  node: Node & { rollout: RolloutMark },
  allowed: readonly Pod[] | undefined,
  fields: Partial<RolloutMark>,
): Promise<boolean> {
  const { isDraining, evictable: before, evictsUntilMs } = node.rollout;
  const evictable = allowed?.map(({ uid }) => uid);
  const isSame = scope.services.cache.pods
    .group(node.name)
    .filter((pod) => isLive(pod) && !pod.isDaemon && !pod.isStatic)
    .every(({ uid }) => (before?.includes(uid) ?? true) === (evictable?.includes(uid) ?? true));
  // A list that is left behind would keep a pod that lands late from being evicted.
  const isLifted = before !== undefined && evictable === undefined;
  if (isDraining && isSame && !isLifted && evictsUntilMs === fields.evictsUntilMs) return false;
  await scope.mark(node, { ...node.rollout, ...fields, isDraining: true, evictable }, { isUnderWay: true });
  return true;
}

/** A deadline that someone else has set is left as it is. */
export function deadlineFor(
  { drainTimeoutMs }: Replacement,
  { deadline, rollout }: Node,
  nowMs: number,
): string | undefined {
  return drainTimeoutMs === undefined || deadline?.text !== rollout?.deadline
    ? undefined
    : formatTimestamp(nowMs + drainTimeoutMs);
}

/** The operator starts a node's drain, so a drain that has not begun suggests that no operator runs. */
export function unstartedDrain(
  { name, progress, blocked }: Node,
  drainBeganAtMs: number | undefined,
  nowMs: number,
): Finding | undefined {
  if (progress.cordonedAtMs ?? blocked) return undefined;
  const stall = stallFinding('NotStarted', `node/${name}`, drainBeganAtMs, nowMs);
  // The Event that carries this is on the pool or the rollout, so the message has to name the node.
  return (
    stall && {
      ...stall,
      message: `Mortise has not begun to drain node ${name}. Its operator is down or is behind.`,
    }
  );
}
