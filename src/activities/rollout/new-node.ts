// The steps that bring up a new node.
import { ACCESS_ENTRY_ADVICE, type BlockerKind, type Finding } from '../../domain/blockers/blocker.js';
import type { JudgeFacts } from '../../domain/judge/facts.js';
import { lacksCni, missingDaemons, whyUnfit } from '../../domain/judge/fitness.js';
import { joiningSinceMs } from '../../domain/judge/joining.js';
import type { Node } from '../../domain/kubernetes/objects.js';
import { describePods } from '../../domain/kubernetes/pod-health.js';
import { isLeaving } from '../../domain/ownership/owner.js';
import { allFinished } from '../../domain/primitives/all-finished.js';
import { formatDuration } from '../../domain/primitives/time.js';
import {
  awaitsTurn,
  hasBegunToDrain,
  isGoingBack,
  isStopping,
  versionOfReplacement,
} from '../../domain/replacement/replacement.js';
import { holdOn } from '../../domain/rollout/order.js';
import { isTerminating } from '../../domain/rollout/plan.js';
import { successorsOf } from '../../domain/rollout/versions.js';
import { whyNotInService } from './groups/supplier.js';
import { tryNetwork } from './probe.js';
import { checkWanted, requesterOf } from './requesters/index.js';
import { judge } from './shared/judging.js';
import { DONE, type NotYet, notYet, type ReplacementScope, type StepState, STOPPED } from './shared/scope.js';
import { noteLoss } from './shared/supplier.js';
import { supplierOf } from './suppliers.js';

export async function addNewNode(scope: ReplacementScope): Promise<StepState> {
  const isAsked = scope.replacement.askedAtMs !== undefined;
  if (!isAsked && !isStopping(scope.rollout) && !isGoingBack(scope.replacement))
    await requesterOf(scope).takeOldNode(scope);
  const stopped = await checkWanted(scope);
  if (stopped ?? isAsked) return stopped ?? DONE;
  // Every write to the record wakes all that wait, and each would read its Node again.
  if (supplierOf(scope).isBusy?.(scope)) return notYet();

  const { replacement } = scope;
  const old = await scope.readOldNode();
  // The old node is already terminating, so its group launches a replacement without being asked.
  if (!scope.hasMarked(old) || isTerminating(old)) return STOPPED;

  const isAsking =
    replacement.surge !== undefined ||
    scope.rollout.status.groups.some(({ change }) => change?.nodeUid === replacement.uid);
  const [obstacle, hold] = isAsking ? [] : [scope.obstacleFor(old), holdOn(old)];
  if (obstacle) return scope.asleep(obstacle);
  // Nothing has been added for the node yet, so it goes back to those that are passed over.
  if (hold) return replacement.claimName === undefined ? STOPPED : notYet(hold);

  const asked = await supplierOf(scope).ask(scope, old);
  if (asked.status !== 'done') return asked;
  await scope.recordProgress({ askedAtMs: scope.nowMs });
  return (await checkWanted(scope)) ?? DONE;
}

export async function awaitNewNode(scope: ReplacementScope): Promise<StepState> {
  const stopped = await checkWanted(scope);
  if (stopped ?? hasBegunToDrain(scope.replacement)) return stopped ?? DONE;
  const facts = await judge(scope);
  return facts ? checkNewNode(scope, facts) : STOPPED;
}

/** Every later step calls this too, since a new node can be lost or turn bad at any time. It is done while that node is fit for pods. */
export async function checkNewNode(scope: ReplacementScope, facts: JudgeFacts): Promise<StepState> {
  const supplier = supplierOf(scope);
  const followed = await supplier.follow(scope);
  if (followed.status === 'stopped') return followed;
  if (followed.status === 'not-yet') return awaitJoining(scope, followed);

  const { name, newInstanceId, joinedAtMs } = scope.replacement;
  const old = facts.cluster.nodeNamed(name);
  if (newInstanceId === undefined) return checkSuccessors(scope, facts, old);
  const node = scope.newNode;
  const waitingFor = (kind: BlockerKind, message: string): Finding => ({
    kind,
    subject: `instance/${newInstanceId}`,
    message,
    clearsByItself: true,
  });
  // A spot reclaim or a deletion is no harm: its owner launches another, which the supplier then finds.
  if (!node && joinedAtMs !== undefined) return noteLoss(scope, {});
  if (node && isLeaving(node))
    return notYet(
      waitingFor(
        'NodeRemains',
        `New instance ${newInstanceId} is being ended, and another will take its place.`,
      ),
    );
  if (!node)
    return awaitJoining(
      scope,
      notYet(waitingFor('NodeNotJoined', `Instance ${newInstanceId} has not joined the cluster.`)),
    );

  if (!scope.hasMarked(node) && !node.released) await scope.mark(node, { role: 'new' }, { isUnderWay: true });
  const problem = whyUnfit(facts, node, old) ?? (await supplier.whyNotReady(scope, node));
  if (problem !== undefined) {
    const finding = waitingFor('NodeNotInitialized', problem);
    if (joinedAtMs === undefined && lacksCni(facts, node, old)) {
      const pods = facts.cluster.podsOn(node.name).filter(({ restarts, waiting }) => restarts ?? waiting);
      return scope.halt({ reason: 'NetworkBroken', message: `${problem} ${describePods(pods)}`, pods });
    }
    return joinedAtMs === undefined
      ? awaitJoining(scope, notYet(finding))
      : awaitFit(scope, 'NodeNotReady', [finding], scope.rollout.settings.healthTimeoutMs);
  }
  const newNode = { name: node.name, instanceId: newInstanceId, kubeletVersion: node.kubeletVersion };
  if (joinedAtMs === undefined) await scope.record({ joinedAtMs: scope.nowMs, newNode });

  // A DaemonSet's pod that is there and fails is judged with every other pod. One that is absent has no clock of its own.
  const daemons = missingDaemons(facts, node, old);
  const absent = daemons.flatMap(({ finding, isAbsent }) => (isAbsent ? finding : []));
  const state = await awaitFit(scope, 'WorkloadUnhealthy', absent, scope.rollout.settings.healthTimeoutMs);
  if (state.status === 'stopped') return state;
  const findings = [...daemons.map(({ finding }) => finding), ...(await heldByLaunchHooks(scope))];
  return findings.length > 0 ? notYet(...findings) : tryNetwork(scope, facts, node, old);
}

/** The scheduler would put evicted pods on another replacement's Ready node, which a launch hook may yet abandon. */
async function heldByLaunchHooks({ services, rollout, replacement }: ReplacementScope): Promise<Finding[]> {
  const joining = (replacement.drainedAtMs === undefined ? rollout.status.underWay : []).filter(
    (one) =>
      one.joinedAtMs === undefined &&
      !isGoingBack(one) &&
      services.cache.nodesOn(one.newInstanceId)[0]?.ready,
  );
  const findings = joining.map(async (other): Promise<Finding[]> => {
    const message = other.group && (await whyNotInService({ services, replacement: other }, other.group));
    const subject = `instance/${other.newInstanceId ?? ''}`;
    return message ? [{ kind: 'NodeNotInitialized', subject, message, clearsByItself: true }] : [];
  });
  return (await allFinished(findings)).flat();
}

/** Where Mortise launches nothing, a node that has come in place of an earlier one has to be fit. */
function checkSuccessors(
  scope: ReplacementScope,
  facts: JudgeFacts,
  old: Node | undefined,
): Promise<StepState> {
  const isAsked =
    old && versionOfReplacement(scope.replacement) === undefined && awaitsTurn(scope.replacement);
  const problems = (isAsked ? successorsOf(old, facts.newNodes) : []).map((node): Finding[] => {
    const message = whyUnfit(facts, node, old);
    return message
      ? [{ kind: 'NodeNotInitialized', subject: `node/${node.name}`, message, clearsByItself: true }]
      : missingDaemons(facts, node, old).map(({ finding }) => finding);
  });
  // In a busy group some node is always booting, and one that is fit shows that the version can be.
  const findings = problems.some(({ length }) => length === 0) ? [] : problems.flat();
  return awaitFit(scope, 'NodeNotJoined', findings, scope.rollout.settings.joinTimeoutMs);
}

/** The step is done if there is no finding. It halts the rollout once findings have lasted for the whole timeout. */
async function awaitFit(
  scope: ReplacementScope,
  reason: string,
  findings: readonly Finding[],
  timeoutMs: number,
): Promise<StepState> {
  const { unfitSinceMs: before } = scope.replacement;
  const unfitSinceMs = findings.length > 0 ? (before ?? scope.nowMs) : undefined;
  if (unfitSinceMs !== before) await scope.record({ unfitSinceMs });
  if (unfitSinceMs === undefined) return DONE;
  if (scope.nowMs < unfitSinceMs + timeoutMs) return notYet(...findings);
  const evidence = findings.map(({ message }) => message).join(' ');
  return scope.halt({ reason, message: `${evidence} That has lasted ${formatDuration(timeoutMs)}.` });
}

async function awaitJoining(scope: ReplacementScope, waiting: NotYet): Promise<StepState> {
  const { replacement, rollout } = scope;
  const { joinTimeoutMs } = rollout.settings;
  if (waiting.findings.length === 0 || scope.nowMs < joiningSinceMs(replacement) + joinTimeoutMs)
    return waiting;

  // The halt must not wait for a permission that only improves its message.
  const cause = await supplierOf(scope)
    .whyLate(scope)
    .catch(() => undefined);
  const evidence = [
    ...waiting.findings.map(({ message }) => message),
    cause ? `The last launch failed: ${cause}` : !scope.newNode && (await describeLaunch(scope)),
  ];
  return scope.halt({
    reason: 'NodeNotJoined',
    message: [
      `No new node for ${replacement.name} was Ready within ${formatDuration(joinTimeoutMs)}.`,
      ...evidence,
    ]
      .filter(Boolean)
      .join(' '),
  });
}

/** For an instance that was launched and never joined. Auto Scaling forgets its activity some weeks after the rollback. */
async function describeLaunch({ services, replacement }: ReplacementScope): Promise<string | undefined> {
  const { group, newInstanceId } = replacement;
  if (newInstanceId === undefined) return undefined;
  const activity =
    group && (await services.groupCapacity.launchOf(group, newInstanceId).catch(() => undefined));
  return activity ? `Its scaling activity was ${activity}. ${ACCESS_ENTRY_ADVICE}` : ACCESS_ENTRY_ADVICE;
}
