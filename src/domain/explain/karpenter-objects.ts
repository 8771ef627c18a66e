// Why a NodeClaim, a NodePool or an EC2NodeClass is where it is.
import { withTrustedFix } from '../annotations/blocked-record.js';
import { parseProviderId } from '../aws/instance.js';
import { type AnyFinding, type BlockerKind, distinct, type Finding, printable } from '../blockers/blocker.js';
import { type Condition, conditionOf, holds } from '../kubernetes/conditions.js';
import type { Identity, Node } from '../kubernetes/objects.js';
import { unreadableFinding } from '../kubernetes/unreadable.js';
import { DELETION_CAUSE, ROLLOUT } from '../names/names.js';
import { driftReasonOf } from '../node-claim/drift.js';
import type { NodeClaim } from '../node-claim/node-claim.js';
import { deleteNodeStage } from '../node-claim/stages/delete-node.js';
import { endInstancesStage } from '../node-claim/stages/end-instances.js';
import { CLAIM_STAGES } from '../node-claim/stages/index.js';
import { runUntilExpiryStage } from '../node-claim/stages/run-until-expiry.js';
import { claimFinding } from '../node-class/findings.js';
import { AMIS_WAITING } from '../node-class/min-age.js';
import type { NodeClass } from '../node-class/node-class.js';
import { LOOKUP_FAILED } from '../node-class/status.js';
import { describeDeletion, hasPoolFinalizer, leftOverFinding, planDeletion } from '../node-pool/deletion.js';
import { rollbackOf } from '../node-pool/halt.js';
import { groupMembers, type Member, type PoolFacts } from '../node-pool/members.js';
import { type NodePool, rolloutOfPool } from '../node-pool/node-pool.js';
import { planReplacing } from '../node-pool/replacing.js';
import { isCurrent, rolloutFactsOf } from '../node-pool/revision.js';
import { planScaling } from '../node-pool/scaling.js';
import { isReleased } from '../ownership/owner.js';
import { counted } from '../primitives/text.js';
import { parseTimestamp } from '../primitives/time.js';
import { type Explanation, needingPeopleFirst, OWNERS } from './explanation.js';
import { blockersUnderWay, describeUnderWay, drainingIn, lastMovesAtMs } from './rollout.js';
import { stallFinding } from './stall.js';

/** `lastMovesAtMs` is when it last moved, or when a soak ends, where that is later than `sinceMs`. */
type Moving = Explanation & { lastMovesAtMs?: number };

function explanation(
  kind: Explanation['kind'],
  { name, uid }: Identity,
  owner: string,
  rest: Pick<Explanation, 'phase'> & Partial<Omit<Moving, 'blockers'>> & { blockers?: AnyFinding[] },
): Moving {
  return {
    kind,
    name,
    uid,
    owner,
    isDryRun: false,
    queued: [],
    notes: [],
    unchecked: [],
    waitsFor: [],
    ...rest,
    blockers: needingPeopleFirst(rest.blockers ?? []),
  };
}

function sinceOf(condition: Condition | undefined): number | undefined {
  return parseTimestamp(condition?.lastTransitionTime ?? '');
}

/** A condition's message is all that an object keeps of some blockers. */
function findingFrom(
  condition: Condition,
  kind: BlockerKind,
  subject: string,
  clearsByItself: boolean,
): Finding {
  const { type, status, reason = 'no reason' } = condition;
  const message = condition.message?.length ? condition.message : `${type} is ${status}: ${reason}.`;
  return { kind, subject, message, sinceMs: sinceOf(condition), clearsByItself };
}

const TRANSIENT_REASON =
  /^(RequestLimitExceeded|InternalError|InstanceProfileNameInvalid|NodeClassReadinessUnknown)$/;

export function explainClaim(claim: NodeClaim, nodes: readonly Node[], owner: string): Explanation {
  const { status, deletedAtMs, annotations } = claim;
  const drift = driftReasonOf(claim);
  const common = {
    instanceId: parseProviderId(status.providerID)?.id,
    notes: [annotations[DELETION_CAUSE], drift && `It has drifted (${drift}).`].flatMap((note) =>
      note ? [note] : [],
    ),
  };
  const waitsFor = nodes.map(({ name }) => name);
  if (claim.unreadable)
    return explanation('NodeClaim', claim, owner, {
      ...common,
      phase: 'Unreadable',
      blockers: [unreadableFinding(claim.unreadable)],
    });
  if (deletedAtMs !== undefined) {
    return explanation('NodeClaim', claim, owner, {
      ...common,
      phase: (nodes.length > 0 ? deleteNodeStage : endInstancesStage).phase,
      sinceMs: deletedAtMs,
      waitsFor,
      blockers: claim.blockers.map(withTrustedFix),
    });
  }

  const { phase, awaits } =
    CLAIM_STAGES.find((stage) => stage.awaits && !holds(status, stage.awaits.condition)) ??
    runUntilExpiryStage;
  if (!awaits) return explanation('NodeClaim', claim, owner, { ...common, phase, isDryRun: true, waitsFor });
  const condition = conditionOf(status, awaits.condition);
  const { reason = 'AwaitingReconciliation' } = condition ?? {};
  const kind = reason.startsWith('NodeClass') ? 'NodeClassNotReady' : awaits.kind;
  const clearsByItself = awaits.condition !== 'Launched' || TRANSIENT_REASON.test(reason);
  const blockers =
    condition && reason !== 'AwaitingReconciliation'
      ? [findingFrom(condition, kind, `nodeclaim/${claim.name}`, clearsByItself)]
      : [];
  return explanation('NodeClaim', claim, owner, { ...common, phase, sinceMs: claim.createdAtMs, blockers });
}

/** This uses the planners of a static pool. For a pool that Karpenter runs, the result is only an estimate. */
export function explainPool(
  pool: NodePool,
  nodeClass: NodeClass | undefined,
  members: readonly Member[],
  owner: string,
  nowMs: number,
): Moving {
  if (pool.deleting && hasPoolFinalizer(pool)) return explainDeletedPool(pool, members, owner, nowMs);
  const { spec, status } = pool;
  const ready = conditionOf(status, 'Ready');
  const notes = ready && ready.status !== 'True' && ready.message ? [ready.message] : [];
  if (!spec) return explanation('NodePool', pool, owner, { phase: 'NotManaged', notes });

  const known = { ...rolloutFactsOf(pool, nodeClass), members };
  const { counted: present } = groupMembers({ ...known, spec: { ...spec, replicas: 0 } });
  const facts: PoolFacts = { ...known, spec: { ...spec, replicas: spec.replicas ?? present.length } };
  const groups = groupMembers(facts);
  const { finding } = planScaling(facts, groups, nowMs);
  const { due, findings } = planReplacing(facts, groups, nowMs);
  const rollout = rolloutOfPool(pool);
  const nodeNamed = (name: string): Node | undefined =>
    members.find((member) => member.facts?.node.name === name)?.facts?.node;
  const isIdle = ready?.reason === 'SchedulerRequired';

  const scaling = conditionOf(status, 'ScalingBlocked');
  const refused =
    scaling?.reason === 'KubernetesDenied'
      ? [findingFrom(scaling, scaling.reason, `nodepool/${pool.name}`, false)]
      : [];
  const dated = (found: readonly Finding[], type: string): Finding[] =>
    found.map((each) => ({ sinceMs: sinceOf(conditionOf(status, type)), ...each }));
  const isScaling =
    groups.counted.length !== facts.spec.replicas ||
    groups.counted.some(({ claim }) => !holds(claim.status, 'Initialized'));
  const phase = isIdle
    ? 'NotManaged'
    : due > 0 || rollout?.status.underWay.length
      ? 'Replacing'
      : isScaling
        ? 'Scaling'
        : 'Steady';
  return explanation('NodePool', pool, owner, {
    phase,
    sinceMs:
      sinceOf(conditionOf(status, 'RollingOut') ?? scaling) ??
      (isScaling ? members.map(({ claim }) => claim.createdAtMs).sort((a, b) => b - a)[0] : undefined),
    blockers: isIdle
      ? []
      : distinct([
          ...refused,
          ...dated(finding ? [finding] : [], 'ScalingBlocked'),
          ...(rollout ? blockersUnderWay(rollout, nodeNamed) : []),
          ...dated(findings, 'RolloutBlocked'),
          // A pool whose plan has nothing in its way is waiting for its claims.
          ...members.flatMap(
            ({ claim, facts: joined }) => explainClaim(claim, joined ? [joined.node] : [], owner).blockers,
          ),
        ]),
    notes: [
      ...notes,
      `${counted(groups.counted.length, 'node')}, ${due} to replace, ${counted(groups.pairs.length, 'replacement')} starting, ${groups.leaving.length} leaving.`,
      ...describeImages(facts, nodeClass),
      ...(rollout ? describeUnderWay(rollout) : []),
    ],
    waitsFor: [
      ...new Set([
        ...(rollout ? drainingIn(rollout) : []),
        ...groups.leaving.flatMap(({ facts: leaving }) => leaving?.node.name ?? []),
      ]),
    ],
    lastMovesAtMs: rollout && lastMovesAtMs(rollout),
  });
}

function explainDeletedPool(
  pool: NodePool,
  members: readonly Member[],
  owner: string,
  nowMs: number,
): Moving {
  const common = { phase: 'Deleting', sinceMs: pool.deletedAtMs };
  if (owner !== OWNERS.mortise || isReleased(pool))
    return explanation('NodePool', pool, owner, { ...common, blockers: [leftOverFinding(pool)] });

  const deletion = planDeletion(pool, members, nowMs);
  const leaving = deletion.remaining.filter(({ claim }) => claim.deletedAtMs !== undefined);
  return explanation('NodePool', pool, owner, {
    ...common,
    notes: [describeDeletion(deletion)],
    blockers: leaving.flatMap(({ claim, facts }) => (facts ? [] : explainClaim(claim, [], owner).blockers)),
    waitsFor: leaving.flatMap(({ facts }) => facts?.node.name ?? []),
    lastMovesAtMs: Math.max(pool.deletedAtMs ?? 0, ...leaving.map(({ claim }) => claim.deletedAtMs ?? 0)),
  });
}

/** Which images its nodes are on, and what each means to the pool. */
function describeImages(facts: PoolFacts, nodeClass: NodeClass | undefined): string[] {
  const { pool, members, amis } = facts;
  const { suspects = [] } = rollbackOf(facts) ?? {};
  const running = members.flatMap(({ claim }) =>
    claim.deletedAtMs === undefined ? (claim.status.imageID ?? []) : [],
  );
  const images = [
    ...new Set([...running, ...suspects.filter((id) => amis.length === 1 || running.includes(id))]),
  ].map((id) => {
    const traits = [
      pool.provenImages?.amis.some((ami) => ami.id === id) && 'proven',
      amis.some((ami) => ami.id === id) && "the class's",
      suspects.includes(id) && 'suspected of the halt',
    ].filter(Boolean);
    return `${counted(running.filter((other) => other === id).length, 'node')} on ${id}${traits.length > 0 ? ` (${traits.join(', ')})` : ''}`;
  });
  return [
    images.length > 0 && `Images: ${images.join('; ')}.`,
    isCurrent(pool.annotations[ROLLOUT.proven], facts) && 'The canary has passed.',
    nodeClass && conditionOf(nodeClass.status, AMIS_WAITING)?.message,
  ].filter((sentence) => typeof sentence === 'string');
}

export function explainClass(nodeClass: NodeClass, claims: readonly NodeClaim[], owner: string): Explanation {
  const { name, status, deletedAtMs } = nodeClass;
  const subject = `ec2nodeclass/${name}`;
  const cleanup = conditionOf(status, 'CleanupBlocked');
  const notes = [
    conditionOf(status, 'AMIsDeprecated')?.message ?? [],
    (status.conditions ?? []).flatMap((one) =>
      one.status === 'True' && one.reason === LOOKUP_FAILED ? (one.message ?? []) : [],
    ),
    (deletedAtMs === undefined ? cleanup?.message : undefined) ?? [],
  ].flat();
  if (deletedAtMs === undefined) {
    const unready = (status.conditions ?? []).filter(
      ({ type, status, reason }) =>
        status !== 'True' && type !== 'Ready' && reason !== 'DependenciesNotReady',
    );
    const waiting = conditionOf(status, AMIS_WAITING);
    const blockers = unready.map((condition) =>
      findingFrom(condition, 'NodeClassNotReady', subject, condition.status === 'Unknown'),
    );
    return explanation('EC2NodeClass', nodeClass, owner, {
      phase: holds(status, 'Ready') ? 'Ready' : 'NotReady',
      sinceMs: sinceOf(waiting ?? conditionOf(status, 'Ready')),
      blockers: [...blockers, ...(waiting ? [findingFrom(waiting, 'ImageTooYoung', subject, true)] : [])],
      notes,
    });
  }

  const recorded = nodeClass.blockers.filter(({ kind }) => kind !== 'NodeClaimRemains').map(withTrustedFix);
  const [going, staying] = [true, false].map((isGoing) =>
    claims.filter((claim) => (claim.deletedAtMs !== undefined) === isGoing),
  );
  return explanation('EC2NodeClass', nodeClass, owner, {
    phase: claims.length > 0 ? 'AwaitingNodeClaims' : 'DeletingResources',
    sinceMs: deletedAtMs,
    blockers:
      claims.length > 0
        ? (staying ?? []).map((claim) => ({ ...claimFinding(claim), sinceMs: deletedAtMs }))
        : recorded,
    waitsFor: going?.flatMap(({ status }) => status.nodeName ?? []),
    notes,
  });
}

/** Nothing is said to be free of blockers unless it is at rest, or waits for a Node, or has only just begun. */
export function withStall({ lastMovesAtMs, ...explained }: Moving, nowMs: number): Explanation {
  const { kind, name, owner, sinceMs, blockers, waitsFor } = explained;
  if (isAtRest(explained) || blockers.length + waitsFor.length > 0) return explained;
  if (owner !== OWNERS.mortise)
    return { ...explained, unchecked: [`Whether ${owner} is running, or is denied a request`] };
  const stall = stallFinding('NotMoving', `${kind.toLowerCase()}/${name}`, lastMovesAtMs ?? sinceMs, nowMs);
  return { ...explained, blockers: stall ? [printable(stall)] : [] };
}

export function isAtRest({ phase }: Explanation): boolean {
  return ['Running', 'Steady', 'Ready', 'NotManaged'].includes(phase);
}
