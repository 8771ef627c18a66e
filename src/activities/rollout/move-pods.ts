// The steps that move an old node's pods and judge how they fare. The drain itself is the node's own `terminateNode`.
import { NODE_POOLS, readCustom } from '../../clients/kubernetes/karpenter.js';
import type { Replacement } from '../../domain/api/node-rollout.js';
import { stallFinding } from '../../domain/explain/stall.js';
import { NODE_POOL_LABEL } from '../../domain/kubernetes/names.js';
import type { Node } from '../../domain/kubernetes/objects.js';
import type { Finding } from '../../domain/lifecycle/blocker.js';
import { isLeaving } from '../../domain/ownership/owner.js';
import type { PlacementFacts } from '../../domain/placement/cluster.js';
import { isRecreated, nowhereFinding, simulateDrains } from '../../domain/placement/drains.js';
import { formatTimestamp, SECOND_MS } from '../../domain/primitives/time.js';
import { baselinesOf, isService, isTried, judgeWorkloads } from '../../domain/rollout/health.js';
import {
  holdOn,
  isToBePassedOver,
  replacementOf,
  turnFinding,
  waitingAmong,
  zoneOf,
} from '../../domain/rollout/order.js';
import { isPastSaving } from '../../domain/rollout/plan.js';
import {
  awaitingNode,
  holdsTurn,
  isPast,
  isStopping,
  whyNoStart,
  withReplacement,
} from '../../domain/rollout/rollout.js';
import { soakEndsAtMs } from '../../domain/rollout/status.js';
import { passHooks } from './between-nodes.js';
import { hasNothingToTry } from './callers.js';
import { checkNewNode, healthFactsOf, shortcut } from './new-node.js';
import { asleep, DONE, notYet, type ReplacementScope, type StepState, STOPPED } from './scope.js';

const FIT_POLL_MS = 2 * SECOND_MS;

export async function awaitDrainTurn(scope: ReplacementScope): Promise<StepState> {
  const state = (await shortcut(scope, 'Ready')) ?? (await checkNewNode(scope));
  if (state.status !== 'done' || isPast(scope.replacement, 'Ready')) return state;

  const seen = await scope.oldNode();
  const old = seen && !isPastSaving(seen) ? seen : undefined;
  const obstacle = old && whyNoStart(scope.rollout, Date.now());
  if (obstacle) {
    // What a query has seen will be out of date by the time that the node may drain.
    const hooks = scope.replacement.hooks?.filter(({ kind }) => kind !== 'promql');
    await scope.record({ hooks: hooks?.length ? hooks : undefined });
    return asleep(obstacle);
  }
  // Its new node goes again, so that its place is free for another.
  if (old && isToBePassedOver(old)) return STOPPED;
  const wait =
    (old?.retire === undefined ? old && holdOn(old) : undefined) ??
    turnFinding(scope.rollout, scope.target.node);
  if (wait) return notYet(wait);

  const homeless = old ? await findHomelessPods(scope, old) : [];
  if (homeless.length > 0) {
    if (old) await handOverNewNode(scope, old);
    return { ...notYet(...homeless), gapMs: FIT_POLL_MS };
  }

  // A gate that waits for the cluster to be whole would never open for a repair.
  const hooks = old && scope.rollout.kind !== 'Repair' ? await passHooks(scope, old) : DONE;
  if (hooks.status !== 'done') return hooks;

  const pods = old ? scope.services.cache.pods.group(old.name) : [];
  await scope.update((rollout) => {
    const { status } = rollout;
    const { uid, step } = scope.replacementIn(rollout);
    if (
      step !== 'Ready' ||
      isStopping(rollout) ||
      turnFinding(rollout, scope.target.node) ||
      (old && whyNoStart(rollout, Date.now()))
    )
      return status;
    const workloads = baselinesOf(pods, status.underWay.filter(holdsTurn), healthFactsOf(scope));
    return withReplacement(status, uid, {
      step: 'Draining',
      isCanary: !status.canaryPassed,
      drainBeganAtMs: Date.now(),
      workloads,
      blockers: [],
    });
  });
  return (await shortcut(scope, 'Ready')) ?? notYet();
}

/**
 * A group whose capacity was raised may launch in another zone, where the old node's volumes cannot follow. An old node
 * of that zone then takes over the new one, and this one goes back to those that are waiting.
 */
async function handOverNewNode(scope: ReplacementScope, old: Node): Promise<void> {
  const { newNode, replacement, rollout } = scope;
  const zone = newNode && zoneOf(newNode);
  if (rollout.kind || replacement.hooks || replacement.surge !== 'Raised' || zone === replacement.zone)
    return;
  const heir = waitingAmong(scope.markedNodes, rollout.status.underWay).find(
    (node) => zoneOf(node) === zone && node.rollout?.group === replacement.group && !holdOn(node),
  );
  if (!heir) return;

  if (old.rollout?.disabledScaleDown) await scope.mark(old, old.rollout);
  await scope.update((now) => {
    const own = scope.replacementIn(now);
    if (own.step !== 'Ready' || isStopping(now) || waitingAmong([heir], now.status.underWay).length === 0)
      return now.status;
    const { name, uid, instanceId } = replacementOf(heir, own.isCanary);
    return withReplacement(now.status, own.uid, { name, uid, instanceId, zone, blockers: [] });
  });
  // This throws once the entry is the heir's, which ends the step.
  scope.replacementIn(scope.rollout);
}

/** The pods that would have nowhere to go. One whose place cannot be told is let through, and its health then tells. */
async function findHomelessPods(scope: ReplacementScope, old: Node): Promise<Finding[]> {
  const { cache, placement } = scope.services;
  const { kind, spec, status } = scope.rollout; // A deadline is the user's word that the node has to go, whatever becomes of its pods.
  if (old.deadline || !cache.pods.group(old.name).some(isRecreated)) return [];
  // The pods of a dead node have nothing to lose.
  if (kind === 'Repair' && !old.ready) return [];

  const facts = await placement.facts(scope.signal);
  const draining = status.underWay
    .filter((one) => holdsTurn(one) && one.uid !== old.uid)
    .flatMap(({ name }) => cache.nodes.get(name) ?? []);
  // Pods that went to another old node would have nowhere to go when its own turn came.
  const leaving = spec.drainOnly ? waitingAmong(scope.markedNodes, status.underWay) : [];
  const nodes = facts.nodes.map((node) => (leaving.includes(node) ? { ...node, unschedulable: true } : node));
  const moves = simulateDrains(
    { ...facts, nodes, autoscaler: await autoscalerFor(scope, old, facts) },
    [...draining, old],
    () => false,
  );

  const findings = moves.flatMap((move) => (move.from === old.name ? (nowhereFinding(move) ?? []) : []));
  return findings.map((finding) => ({
    ...finding,
    message: `${finding.message} Add a node that it fits.`,
    fix: undefined,
  }));
}

/** Karpenter launches for pending pods, but not in a pool that has `replicas`. */
async function autoscalerFor(
  { services, signal }: ReplacementScope,
  old: Node,
  { autoscaler }: PlacementFacts,
): Promise<string | undefined> {
  const poolName = old.labels[NODE_POOL_LABEL];
  if (poolName === undefined || services.cache.ownsKarpenterNodes) return autoscaler;
  const pool = await readCustom(services.api, NODE_POOLS, poolName, signal);
  if (pool?.spec?.replicas === undefined) return 'Karpenter';
  return autoscaler === 'Karpenter' ? undefined : autoscaler;
}

/** It is done while the new node and the workloads that have moved are healthy. */
export async function checkHealth(scope: ReplacementScope): Promise<StepState> {
  const ofNode = await checkNewNode(scope);
  if (ofNode.status === 'stopped') return ofNode;

  const { replacement } = scope;
  const facts = healthFactsOf(scope);
  const { harm, findings } = judgeWorkloads(replacement, facts);
  // The pods of a new node that was lost have the whole timeout again, from when its successor is Ready.
  const { newInstanceId, joinedAtMs } = replacement;
  const node = scope.newNode;
  const lacksNode = ofNode.status === 'not-yet' && (!node || isLeaving(node) || joinedAtMs === undefined);
  const isExcused =
    lacksNode || (newInstanceId !== undefined && facts.nowMs < (joinedAtMs ?? 0) + facts.timeoutMs);
  if (harm && (harm.reason === 'PodsCrashing' || !isExcused)) return scope.halt(harm);

  if (ofNode.status === 'not-yet') return { ...ofNode, findings: [...ofNode.findings, ...findings] };
  return findings.length > 0 || harm ? notYet(...findings) : DONE;
}

export async function drainOldNode(scope: ReplacementScope): Promise<StepState> {
  const ended = await shortcut(scope, 'Draining');
  if (ended) return ended;

  const old = await scope.oldNode();
  if (scope.hasMarked(old) && !old.rollout.isDraining && !isPastSaving(old)) {
    await scope.mark(
      old,
      {
        ...old.rollout,
        isDraining: true,
        isDrainOnly: scope.rollout.spec.drainOnly || undefined,
        deadline: deadlineFor(scope.replacement, old),
      },
      { isUnderWay: true },
    );
    return notYet();
  }

  // A PDB keeps the drain from ending if the pods that have left do not start, so they are judged from the first one on.
  const health = await checkHealth(scope);
  if (health.status === 'stopped') return health;
  if (old && (old.progress.drainedAtMs ?? old.progress.shutdownAtMs) === undefined)
    return notYet(...awaitingNode(old), unstartedDrain(old, scope.replacement));

  const hasPodsLeft = old && scope.services.cache.pods.group(old.name).some(isService);
  await scope.advance('Verifying', { drainedAtMs: Date.now(), hasPodsLeft: hasPodsLeft ? true : undefined });
  return DONE;
}

/** A deadline that someone else has set is left as it is. */
export function deadlineFor(
  { drainTimeoutMs }: Replacement,
  { deadline, rollout }: Node,
): string | undefined {
  return drainTimeoutMs === undefined || deadline?.text !== rollout?.deadline
    ? undefined
    : formatTimestamp(Date.now() + drainTimeoutMs);
}

/** It is the operator that starts a drain. */
function unstartedDrain(
  { name, progress, blocked }: Node,
  { drainBeganAtMs }: Replacement,
): Finding | undefined {
  if (progress.cordonedAtMs ?? blocked) return undefined;
  const stall = stallFinding('NotStarted', `node/${name}`, drainBeganAtMs, Date.now());
  // The Event that carries this is on the pool or the rollout, so the message has to name the node.
  return (
    stall && {
      ...stall,
      message: `Mortise has not begun to drain node ${name}. Its operator is down or is behind.`,
    }
  );
}

export async function awaitHealthyWorkloads(
  scope: ReplacementScope,
): Promise<StepState<{ soakMs?: number }>> {
  const state = (await shortcut(scope, 'Verifying')) ?? (await checkHealth(scope));
  if (state.status !== 'done') return state;

  const { isCanary, newInstanceId, step, name } = scope.replacement;
  const isOnTrial = (nodeName: string): boolean =>
    newInstanceId === undefined
      ? scope.services.cache.nodes.get(nodeName)?.rollout?.role !== 'old'
      : nodeName === scope.newNode?.name;
  const isProof =
    isCanary && (isTried(scope.replacement, isOnTrial, healthFactsOf(scope)) || hasNothingToTry(scope));
  if (step === 'Verifying')
    await scope.advance(isProof ? 'Soaking' : 'Terminating', { healthyAtMs: Date.now() });
  if (step === 'Verifying' && isCanary && !isProof)
    scope.event(
      'Normal',
      'CanaryUntried',
      `No pod of ${name} moved to a new node, so the next node is a canary too.`,
    );

  const endsAtMs = soakEndsAtMs(scope.replacement, scope.rollout.spec);
  return { ...DONE, soakMs: endsAtMs === undefined ? undefined : Math.max(0, endsAtMs - Date.now()) };
}

export async function watchWorkloads(scope: ReplacementScope): Promise<StepState> {
  const state = (await shortcut(scope, 'Soaking')) ?? (await checkHealth(scope));
  const isSoaking =
    scope.replacement.step === 'Soaking' &&
    Date.now() < (soakEndsAtMs(scope.replacement, scope.rollout.spec) ?? 0) + SECOND_MS;
  return state.status === 'done' && isSoaking ? notYet() : state;
}

export async function concludeSoak(scope: ReplacementScope): Promise<StepState<{ isOver: boolean }>> {
  const state = (await shortcut(scope, 'Soaking')) ?? (await checkHealth(scope));
  if (state.status !== 'done') return state;

  const nowMs = Date.now();
  const before = scope.rollout.status.canaryPassed;
  await scope.update((rollout) => {
    const { spec, status } = rollout;
    const replacement = scope.replacementIn(rollout);
    // The soak may have been made longer meanwhile.
    if (isStopping(rollout) || nowMs < (soakEndsAtMs(replacement, spec) ?? Infinity)) return status;

    return {
      ...withReplacement(status, replacement.uid, { step: 'Terminating' }),
      canaryPassed: { atMs: nowMs, resumedAt: spec.resumedAt ?? '', revision: replacement.revision },
    };
  });

  const { step, name } = scope.replacement;
  if (!before && scope.rollout.status.canaryPassed)
    scope.event(
      'Normal',
      'CanaryPassed',
      `The workloads from ${name} stayed healthy for ${scope.rollout.spec.soak}.`,
    );
  return { ...DONE, isOver: step === 'Terminating' };
}
