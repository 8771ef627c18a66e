// Why a Node is where it is, whoever is draining it.
import { ceilingOf, describeNotices } from '../interruptions/notices.js';
import { conditionOf, holds } from '../kubernetes/conditions.js';
import { DISRUPTED_TAINT } from '../kubernetes/names.js';
import type { Node } from '../kubernetes/objects.js';
import { blockerKey, type Finding, isPolled } from '../lifecycle/blocker.js';
import { sinceMs as conditionSinceMs } from '../node-claim/node-claim.js';
import { asksForTermination, isLeaving, mortiseMayEnd, ownerOf } from '../ownership/owner.js';
import { quoted, shell } from '../primitives/text.js';
import { parseTimestamp, SECOND_MS } from '../primitives/time.js';
import { clockOf } from '../termination/assess.js';
import type { Facts } from '../termination/facts.js';
import { asCordoned, forecast, forecastPods, recordedPhase } from '../termination/forecast.js';
import { openNotices } from '../termination/group.js';
import { fullQueue, requestedAtMs } from '../termination/pacing.js';
import { unmetPreconditions } from '../termination/preconditions.js';
import { protectedInstanceFinding } from '../termination/stages/terminate-instance.js';
import { planLocalVolumes } from '../termination/volumes.js';
import { type Explanation, needingPeopleFirst, OWNERS } from './explanation.js';

/** A worker that is alive has made its first write long before this. */
const START_TIMEOUT_MS = 15 * SECOND_MS;
const KARPENTERS_POLICY = { minDrainMs: 5 * SECOND_MS, volumeDetachTimeoutMs: Infinity };

export interface NodeFacts extends Facts {
  /** Absent if EC2 was not asked, or could not say. */
  isProtected?: boolean;
}

type Summary = Pick<Explanation, 'owner' | 'phase' | 'blockers'> & Partial<Explanation>;

export function explainNode(facts: NodeFacts, nowMs: number): Explanation {
  const { node, target } = facts;
  const summary =
    underMortise(facts, nowMs) ??
    underKarpenter(facts, nowMs) ??
    underAnother(facts, nowMs) ??
    dryRun(facts, nowMs);
  const blockers = new Map(summary.blockers.toReversed().map((finding) => [blockerKey(finding), finding]));
  return {
    kind: 'Node',
    name: node.name,
    uid: node.uid,
    instanceId: target.instance.id || undefined,
    isDryRun: false,
    queued: [],
    notes: [],
    waitsFor: [],
    ...summary,
    blockers: needingPeopleFirst([...blockers.values()].reverse()),
  };
}

/** Whether `status` should list it. */
export function isUnderWay(facts: Pick<Facts, 'node' | 'claim'>): boolean {
  const { node, claim } = facts;
  return (
    asksForTermination(node) ||
    (node.deletedAtMs ?? claim?.deletedAtMs) !== undefined ||
    isTaintedByKarpenter(node) ||
    foreignDrainOf(node) !== undefined
  );
}

function isTaintedByKarpenter(node: Node): boolean {
  return ownerOf(node).hasNodeClaim && node.taints.some(({ key }) => key === DISRUPTED_TAINT.key);
}

function protection({ isProtected, target }: NodeFacts): Finding[] {
  return isProtected ? [protectedInstanceFinding(target.instance.id)] : [];
}

function underMortise(facts: NodeFacts, nowMs: number): Summary | undefined {
  const { node, owner } = facts;
  if (!asksForTermination(node) || !mortiseMayEnd(node, owner)) return undefined;
  const sinceMs = requestedAtMs(node);
  const notices = openNotices(node);
  const recorded = node.blocked?.blockers ?? [];
  const { phase, action, blockers, queued, deadlineMs } = forecast(
    { ...facts, earlierBlockers: recorded },
    nowMs,
  );
  // Some blockers show only when a request is tried, so those come from the worker's record on the Node.
  const found: Finding[] = [
    ...recorded.filter(isPolled).map((blocker) => withOwnFix(blocker, facts)),
    ...blockers,
    ...(phase === 'Terminating' ? protection(facts) : []),
  ];

  const isUnstarted = node.progress.cordonedAtMs === undefined && !node.blocked;
  if (isUnstarted && nowMs >= (sinceMs ?? nowMs) + START_TIMEOUT_MS)
    found.unshift(notStartedFinding(node, sinceMs));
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
      ...(node.deletedAtMs === undefined
        ? [`It is being retired. ${shell`mortise cancel ${node.name}`} undoes that.`]
        : []),
      ...describeNotices(notices),
    ],
  };
}

/** A kubelet can annotate its Node, so no command to paste is taken from there. */
function withOwnFix(blocker: Finding, { target }: Facts): Finding {
  const isProtected = blocker.kind === 'TerminationProtected';
  return { ...blocker, fix: isProtected ? protectedInstanceFinding(target.instance.id).fix : undefined };
}

function notStartedFinding({ name }: Node, sinceMs: number | undefined): Finding {
  const message =
    'Mortise has not begun on this node: no worker or no operator is running, or they cannot reach Temporal. Start them.';
  return { kind: 'NotStarted', subject: `node/${name}`, message, sinceMs, clearsByItself: false };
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
      progress.shutdownAtMs === undefined || facts.isProtected !== undefined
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
      isDrained && !facts.isProtected
        ? ["It is drained. If it stays so, Karpenter is down or EC2 refuses it; Karpenter's log says which."]
        : [],
  };
}

/** Recognizes another tool's drain by the taints and labels that it puts on the Node. */
function foreignDrainOf(node: Node): { owner: string; sinceMs?: number } | undefined {
  const { taints, labels, unschedulable } = node;
  for (const { key, value, timeAdded = '' } of taints) {
    if (key === 'ToBeDeletedByClusterAutoscaler')
      return {
        owner: 'cluster-autoscaler',
        sinceMs: /^\d{9,11}$/.test(value ?? '') ? Number(value) * SECOND_MS : undefined,
      };
    if (key === 'eks.amazonaws.com/nodegroup' && value === 'unschedulable' && unschedulable)
      return { owner: 'EKS', sinceMs: parseTimestamp(timeAdded) };
    if (key.startsWith('aws-node-termination-handler/')) return { owner: 'aws-node-termination-handler' };
  }
  return unschedulable && 'eks.amazonaws.com/nodegroup' in labels ? { owner: 'EKS' } : undefined;
}

function underAnother(facts: NodeFacts, nowMs: number): Summary | undefined {
  const { node } = facts;
  const drain = foreignDrainOf(node);
  if (!drain) {
    if (node.deletedAtMs === undefined) return undefined;
    const message = `The Node is kept by the finalizer ${quoted(node.finalizers.join(', '), 200)}, which is not Mortise's. Its controller has to remove it; the fix does so by force, and ends no instance.`;
    const fix = shell`kubectl patch node ${node.name} --type merge -p ${JSON.stringify({ metadata: { finalizers: null } })}`;
    const subject = `node/${node.name}`;
    const sinceMs = node.deletedAtMs;
    const finding: Finding = { kind: 'NodeFinalizer', subject, message, sinceMs, clearsByItself: false, fix };
    return { owner: 'unknown', phase: 'Deleting', sinceMs, blockers: [finding] };
  }
  const pods = forecastPods(facts, nowMs, 'kubectl');
  // Other tools ignore our deadline, so a fix that sets one is left out.
  const blockers = pods.flatMap(({ finding }) => {
    const fix = finding?.kind === 'ReplacementUnschedulable' ? undefined : finding?.fix;
    return finding ? { sinceMs: drain.sinceMs, ...finding, fix } : [];
  });
  const notes =
    drain.owner === 'EKS'
      ? [
          'It is cordoned and in a managed node group. EKS does that for an update or a scale-in, but so may a person.',
        ]
      : [];
  const phase = pods.some(({ fate }) => fate !== 'stay') ? 'Draining' : 'Drained';
  return { ...drain, phase, blockers, pods, notes };
}

function dryRun(facts: NodeFacts, nowMs: number): Summary {
  const { node, owner } = facts;
  const isManaged = owner.hasNodeClaim ? !node.released : owner.isFinalizerOn(node);
  // The Node is treated as if it had just been deleted, so that a grace period counts.
  const policy = owner.mortiseTerminates ? facts.policy : KARPENTERS_POLICY;
  const deleted = { ...facts, policy, node: { ...node, deletedAtMs: nowMs } };
  const pods = forecastPods(deleted, nowMs);
  const ours =
    isManaged && owner.mortiseTerminates
      ? [
          ...unmetPreconditions(deleted),
          ...(planLocalVolumes(deleted, clockOf(deleted, nowMs))?.findings ?? []),
        ]
      : [];
  const idleRetirement = isLeaving(node) ? ' So its retire annotation does nothing.' : '';
  return {
    owner: isManaged ? OWNERS[owner.mortiseTerminates ? 'mortise' : 'karpenter'] : OWNERS.nobody,
    phase: node.unschedulable ? 'Cordoned' : node.ready ? 'Running' : 'NotReady',
    isDryRun: true,
    deadlineMs: clockOf(deleted, nowMs).deadlineMs,
    blockers: [...ours, ...pods.flatMap(({ finding }) => finding ?? []), ...protection(facts)],
    pods,
    notes: isManaged
      ? []
      : [
          `Nothing manages this node: deleting it would drain nothing and leave its instance running.${idleRetirement}`,
        ],
  };
}
