// Why a Node is where it is, whoever is draining it.
import { INSTANCE_PROTECTIONS, type InstanceProtection, isStopped } from '../aws/instance.js';
import {
  type AnyFinding,
  type Blocker,
  distinct,
  type Finding,
  isKnownOnlyByTrying,
  type Printable,
} from '../blockers/blocker.js';
import { command, commandLine } from '../blockers/fix.js';
import { ceilingOf, describeNotices } from '../interruptions/notices.js';
import { conditionOf, holds } from '../kubernetes/conditions.js';
import { hasDisruptedTaint, isFinished, type Node, qualifiedName } from '../kubernetes/objects.js';
import { SAFE_TO_EVICT } from '../names/names.js';
import { sinceMs as conditionSinceMs } from '../node-claim/node-claim.js';
import { supersedes } from '../ownership/current-node.js';
import { cordonedSinceMs, leftCordonedBy, otherDrainOf } from '../ownership/other-drains.js';
import { asksForTermination, isLeaving, mortiseMayEnd, ownerOf } from '../ownership/owner.js';
import { describeRollout, rolloutCommand } from '../ownership/rollout-names.js';
import { oneLine, quoted, shell } from '../primitives/text.js';
import { MINUTE_MS, parseTimestamp, SECOND_MS } from '../primitives/time.js';
import { isStartingUp } from '../repair/unhealthy.js';
import { drainContextOf } from '../termination/assessment/assess.js';
import { asCordoned, forecast, forecastPods, recordedPhase } from '../termination/assessment/forecast.js';
import { forcing } from '../termination/deadline.js';
import type { Facts } from '../termination/facts.js';
import { openNotices, terminateRetainedFix } from '../termination/group.js';
import { hooksAhead } from '../termination/hook-time.js';
import { fullQueue, isPacedRetirement, requestedAtMs } from '../termination/pacing.js';
import { waitsForSafeToEvict } from '../termination/pods.js';
import { unmetPreconditions } from '../termination/preconditions.js';
import { describeSurvival, sharedInstanceFindings } from '../termination/shared-instance.js';
import { protectedInstanceFinding } from '../termination/stages/terminate-instance.js';
import { planLocalVolumes } from '../termination/volumes.js';
import { type Explanation, needingPeopleFirst, OWNERS, podViews, type Summary } from './explanation.js';
import { explainHealth, type Repairs } from './health.js';
import { explainOtherDrain, UNTRIED_EVICTIONS } from './other-drains.js';
import { stallFinding } from './stall.js';

/** A new Node that is not Ready for longer than this is not merely starting. */
const START_UP_MS = 5 * MINUTE_MS;
const KARPENTERS_POLICY = { minDrainMs: 5 * SECOND_MS, volumeDetachTimeoutMs: Infinity };

export interface NodeFacts extends Facts {
  /** Absent if EC2 was not asked, or could not say. */
  protections?: readonly InstanceProtection[];
  /** Absent if the reader does not know how repair stands. */
  repairs?: Repairs;
}

export function explainNode(facts: NodeFacts, nowMs: number): Explanation {
  const { node, target } = facts;
  const summary =
    underMortise(facts, nowMs) ??
    underKarpenter(facts, nowMs) ??
    underAnother(facts, nowMs) ??
    dryRun(facts, nowMs);
  const health = explainHealth(facts, summary, nowMs);
  const { pods } = { ...summary, ...health };
  return {
    kind: 'Node',
    name: node.name,
    uid: node.uid,
    instanceId: target.instance.id || undefined,
    isDryRun: false,
    queued: [],
    unchecked: [],
    waitsFor: [],
    ...summary,
    ...health,
    notes: [
      ...(health.notes ?? []),
      ...(summary.notes ?? []),
      ...instanceNotes(facts, summary),
      ...rolloutNotes(node),
    ],
    blockers: needingPeopleFirst(distinct(health.blockers ?? summary.blockers)),
    pods: pods && podViews(pods),
  };
}

/** Whether `status` should list it: it is on its way out, or is in a state that someone should know of. */
export function needsAttention(facts: Pick<Facts, 'node' | 'claim'>, nowMs: number): boolean {
  const { node, claim } = facts;
  return (
    asksForTermination(node) ||
    (node.deletedAtMs ?? claim?.deletedAtMs) !== undefined ||
    isTaintedByKarpenter(node) ||
    otherDrainOf(node) !== undefined ||
    node.unschedulable ||
    (node.deadline ?? claim?.deadline) !== undefined ||
    node.instanceStatus !== undefined ||
    node.rollout?.kind === 'Repair' ||
    (node.unhealthy !== undefined && !isStartingUp(node, START_UP_MS, nowMs)) ||
    (!node.ready && nowMs >= notReadySinceMs(node) + START_UP_MS)
  );
}

function notReadySinceMs({ readyChangedAtMs, createdAtMs }: Node): number {
  return readyChangedAtMs ?? createdAtMs;
}

function isTaintedByKarpenter(node: Node): boolean {
  return ownerOf(node).hasNodeClaim && hasDisruptedTaint(node);
}

function protection({ protections = [], target }: NodeFacts): Finding[] {
  return protections.slice(0, 1).map((attribute) => protectedInstanceFinding(target.instance.id, attribute));
}

function instanceNotes(facts: Facts, { isDryRun }: Summary): string[] {
  const { instance, target, node, owner, siblings } = facts;
  const successor = owner.mortiseTerminates
    ? siblings.find((other) => supersedes(other.node, node))
    : undefined;
  return [
    ...(isStopped(instance) ? [`Its instance is ${instance.state}, so nothing runs there.`] : []),
    ...(successor
      ? [
          `${isDryRun ? 'Deleting it would end no instance. ' : ''}${describeSurvival(target.instance.id, successor.node)}`,
        ]
      : []),
  ];
}

function rolloutNotes({ rollout }: Node): string[] {
  if (!rollout) return [];
  return [
    `It is ${rollout.role === 'old' ? 'an old' : 'a new'} node of ${describeRollout(rollout)}. See: ${rolloutCommand(rollout)}`,
  ];
}

function underMortise(facts: NodeFacts, nowMs: number): Summary | undefined {
  const { node, owner } = facts;
  if (!asksForTermination(node) || !mortiseMayEnd(node, owner)) return undefined;
  const sinceMs = requestedAtMs(node) ?? node.overrides.findLast(({ action }) => action === 'retire')?.atMs;
  const notices = openNotices(node);
  const recorded = node.blocked?.blockers ?? [];
  const { phase, action, blockers, queued, deadlineMs } = forecast(
    { ...facts, earlierBlockers: recorded },
    nowMs,
  );
  // Some blockers show only when a request is tried, so those come from the worker's record on the Node.
  const found: AnyFinding[] = [
    ...recorded.filter(isKnownOnlyByTrying).map((blocker) => withOwnFix(blocker, facts)),
    ...blockers,
    ...(phase === 'Terminating' ? protection(facts) : []),
  ];

  const isUnstarted = node.progress.cordonedAtMs === undefined && !node.blocked;
  const subject = `node/${node.name}`;

  const stall = isUnstarted
    ? stallFinding('NotStarted', subject, sinceMs, nowMs)
    : found.length === 0 && stallFinding('NotMoving', subject, lastMovedAtMs(facts), nowMs);
  if (stall) found.unshift(stall);
  const queue =
    phase === 'Queued' && blockers.some(({ kind }) => kind === 'WaitingForTurn')
      ? fullQueue(facts)
      : undefined;
  return {
    owner: OWNERS.mortise,
    phase: action?.type === 'cordon' || isUnstarted ? recordedPhase(node) : phase,
    sinceMs,
    deadlineMs,
    blockers: found,
    queued,
    pods: forecastPods(facts, nowMs),
    waitsFor: queue?.holders.map(({ name }) => name) ?? [],
    reclaimAtMs: notices.reclaimAtMs,
    hookCeilingMs: notices.hook && ceilingOf(notices.hook),
    notes: [
      ...(isPacedRetirement(node)
        ? [`It is being retired. ${shell`mortise cancel ${node.name}`} undoes that.`]
        : []),
      ...describeNotices(notices),
    ],
  };
}

/** A kubelet can annotate its Node, so a recorded command is shown only if it is one that we would write ourselves. */
function withOwnFix(blocker: Blocker, { node, target: { instance } }: Facts): Printable {
  const own = [
    ...INSTANCE_PROTECTIONS.map((attribute) => protectedInstanceFinding(instance.id, attribute).fix),
    terminateRetainedFix(instance.id),
    forcing(node),
  ].find((fix) => fix && commandLine(fix.run) === blocker.fix);
  return { ...blocker, fix: own && blocker.fix, undo: own?.undo && commandLine(own.undo) };
}

function lastMovedAtMs({ node, pods }: Facts): number {
  const deletions = pods.flatMap(({ deletion }) => (deletion ? deletion.dueAtMs - deletion.graceMs : []));
  const recorded = Object.values({ ...node.progress, overridden: node.overrides.at(-1)?.atMs }).filter(
    (atMs) => atMs !== undefined,
  );
  return Math.max(node.deletedAtMs ?? 0, ...recorded, ...deletions);
}

function underKarpenter(facts: NodeFacts, nowMs: number): Summary | undefined {
  const { node, claim } = facts;
  const sinceMs = node.deletedAtMs ?? claim?.deletedAtMs;
  if (facts.owner.mortiseTerminates || (sinceMs === undefined && !isTaintedByKarpenter(node)))
    return undefined;
  if (sinceMs === undefined) {
    const reason = claim && conditionOf(claim.status, 'DisruptionReason');
    const notes = [
      `Karpenter has chosen it (${reason?.reason ?? 'reason unknown'}), and drains it once its replacement is ready.`,
    ];
    return {
      ...dryRun(facts, nowMs),
      phase: 'Disrupting',
      sinceMs: parseTimestamp(reason?.lastTransitionTime ?? ''),
      notes,
    };
  }

  const heldSince = (type: string): number | undefined =>
    claim && holds(claim.status, type) ? conditionSinceMs(claim, type) : undefined;
  const progress = { drainedAtMs: heldSince('Drained'), shutdownAtMs: heldSince('InstanceTerminating') };
  // Karpenter knows none of our annotations, evicts DaemonSet pods, and waits for volumes without end.
  const asKarpenter: Facts = {
    ...facts,
    node: asCordoned(
      { ...node, deletedAtMs: sinceMs, hold: undefined, deadline: undefined, notices: {}, progress },
      sinceMs,
    ),
    policy: KARPENTERS_POLICY,
    instance:
      progress.shutdownAtMs === undefined || facts.protections !== undefined
        ? facts.instance
        : { state: 'shutting-down', inCluster: true },
  };
  const { phase, blockers, queued, deadlineMs } = forecast(asKarpenter, nowMs);
  const isDrained = phase === 'Terminating';
  return {
    owner: OWNERS.karpenter,
    phase,
    sinceMs,
    deadlineMs,
    // Karpenter does not record when a blocker began, so each is dated from the deletion.
    blockers: [
      ...blockers.map((blocker) => (blocker.sinceMs === nowMs ? { ...blocker, sinceMs } : blocker)),
      ...(isDrained ? protection(facts) : []),
    ],
    queued,
    pods: forecastPods(asKarpenter, nowMs),
    notes:
      isDrained && !facts.protections?.length
        ? ["It is drained. If it stays so, Karpenter is down or EC2 refuses it; Karpenter's log says which."]
        : [],
    unchecked: ['Whether Karpenter is running, or is denied a request', UNTRIED_EVICTIONS],
  };
}

function underAnother(facts: NodeFacts, nowMs: number): Summary | undefined {
  const { node } = facts;
  const drain = otherDrainOf(node);
  if (drain) return explainOtherDrain(facts, drain, nowMs);
  const sinceMs = node.deletedAtMs;
  if (sinceMs === undefined)
    return node.unschedulable ? (leftCordoned(facts, nowMs) ?? cordoned(facts, nowMs)) : undefined;

  const message = `The Node is kept by the finalizer ${quoted(node.finalizers.join(', '), 200)}, which is not Mortise's. Its controller has to remove it.`;
  const fix = {
    effect:
      "The fix does so by force: that controller's clean-up is never done, the node's pods are deleted with no drain, and no instance is ended.",
    run: [
      command`kubectl patch node ${node.name} --type merge -p ${JSON.stringify({ metadata: { finalizers: null } })}`,
    ],
  };
  const finding: Finding = {
    kind: 'NodeFinalizer',
    subject: `node/${node.name}`,
    message,
    sinceMs,
    clearsByItself: false,
    fix,
  };
  return { owner: 'unknown', phase: 'Deleting', sinceMs, blockers: [finding] };
}

function leftCordoned(facts: NodeFacts, nowMs: number): Summary | undefined {
  const { node } = facts;
  const drain = leftCordonedBy(node);
  if (!drain) return undefined;
  const note = `Rollout ${oneLine(drain.rollout)} drained it and left it cordoned, with its machine and its disks as they were. ${shell`kubectl uncordon ${node.name}`} puts it back in service.`;
  // A repair or another rollout may end the machine after all, so what would block that matters again.
  if (node.unhealthy ?? node.rollout) {
    const ahead = dryRun(facts, nowMs);
    return { ...ahead, notes: [note, ...(ahead.notes ?? [])] };
  }
  return { owner: OWNERS.mortise, phase: 'Drained', sinceMs: drain.atMs, blockers: [], notes: [note] };
}

/** `kubectl drain` leaves nothing but the cordon, so this names what would block either that or a drain of ours. */
function cordoned(facts: NodeFacts, nowMs: number): Summary {
  const sinceMs = cordonedSinceMs(facts.node);
  const ours = dryRun(facts, nowMs);
  const { blockers, unchecked } = explainOtherDrain(facts, { owner: 'a kubectl drain', sinceMs }, nowMs);
  const notes = ['Someone has cordoned it, and may be draining it with kubectl.', ...(ours.notes ?? [])];
  return { ...ours, sinceMs, blockers: [...blockers, ...ours.blockers], notes, unchecked };
}

function dryRun(facts: NodeFacts, nowMs: number): Summary {
  const { node, owner } = facts;
  const isManaged = owner.hasNodeClaim ? !node.released : owner.isFinalizerOn(node);
  // The Node is treated as if it had just been deleted, so that a grace period counts.
  const policy = owner.mortiseTerminates ? facts.policy : KARPENTERS_POLICY;
  const deleted = { ...facts, policy, isDrainedByOthers: !isManaged, node: { ...node, deletedAtMs: nowMs } };
  const pods = forecastPods(deleted, nowMs);
  const ours =
    isManaged && owner.mortiseTerminates
      ? [
          ...unmetPreconditions(deleted, nowMs),
          ...sharedInstanceFindings(facts, nowMs),
          ...(planLocalVolumes(deleted, drainContextOf(deleted, nowMs))?.findings ?? []),
        ]
      : [];
  const hasFixedDeadline = (node.deadline ?? facts.claim?.deadline) && true;
  const idleRetirement = isLeaving(node) ? ' So its retire annotation does nothing.' : '';
  return {
    owner: isManaged ? OWNERS[owner.mortiseTerminates ? 'mortise' : 'karpenter'] : OWNERS.nobody,
    phase: node.unschedulable ? 'Cordoned' : node.ready ? 'Running' : 'NotReady',
    isDryRun: true,
    hasFixedDeadline,
    sinceMs: node.ready ? undefined : notReadySinceMs(node),
    deadlineMs: drainContextOf(deleted, nowMs).deadlineMs,
    blockers: [...ours, ...pods.flatMap(({ finding }) => finding ?? []), ...protection(facts)],
    pods,
    notes: [
      ...(isManaged
        ? []
        : [
            `Nothing manages this node: deleting it would drain nothing and leave its instance running.${idleRetirement}`,
          ]),
      ...(hasFixedDeadline
        ? [
            `It has a deadline, which overrides its pods' protections whenever it is deleted or retired. ${shell`mortise cancel ${node.name}`} removes that.`,
          ]
        : []),
      ...(isManaged ? hookNotes(facts) : []),
      ...unsafeToEvictWarnings(facts),
    ],
  };
}

function hookNotes(facts: Facts): string[] {
  const when = facts.owner.mortiseTerminates
    ? ''
    : ' in a retirement or a rollout, and not once Karpenter is deleting the node';
  return hooksAhead(facts).map(({ description }) => `${description} would be waited for${when}.`);
}

export function unsafeToEvictWarnings({ node, pods }: Facts): string[] {
  const marked = pods.filter((pod) => waitsForSafeToEvict(pod, node) && !isFinished(pod) && !pod.deletion);
  return marked.map(
    (pod) =>
      `Pod ${qualifiedName(pod)} has ${SAFE_TO_EVICT}=false. A retirement or a rollout waits for it, and deleting the Node evicts it.`,
  );
}
