// A pool's claims with their nodes: which count, which are due for replacement, and what protects them.
import { holds } from '../kubernetes/conditions.js';
import {
  hasDisruptedTaint,
  isFinished,
  type Pod,
  qualifiedName,
  type ReplacementCause,
} from '../kubernetes/objects.js';
import { amountOf } from '../kubernetes/quantity.js';
import { DO_NOT_DISRUPT, OVERRIDES, ROLLOUT, ROLLOUT_MARK, SAFE_TO_EVICT } from '../names/names.js';
import { driftReasonOf } from '../node-claim/drift.js';
import type { NodeClaim } from '../node-claim/node-claim.js';
import { expiredAt } from '../node-claim/stage.js';
import { byText } from '../primitives/text.js';
import type { ClusterFacts } from '../termination/facts.js';
import { pdbCoverageOf } from '../termination/pdbs.js';
import { decidePod, waitsForSafeToEvict } from '../termination/pods.js';
import { canSurge } from '../termination/surge.js';
import type { NodePoolSpec } from './node-pool.js';
import type { RolloutFacts } from './revision.js';

export interface Member {
  claim: NodeClaim;
  /** Absent until its Node has joined. */
  facts?: Pick<ClusterFacts, 'node' | 'pods' | 'pdbs' | 'services' | 'surging'>;
}

export function isInitialized({ claim }: Member): boolean {
  return holds(claim.status, 'Initialized');
}

/** A timeout will end it if it does not come up. A node of Karpenter's that never initialized has none. */
export function isStarting(member: Member): boolean {
  const { launch, status } = member.claim;
  return !isInitialized(member) && (launch !== undefined || !holds(status, 'Registered'));
}

/** A Karpenter that was stopped may have left its taint on a node, which keeps pods off until Mortise removes it. */
export function isServing(member: Member): boolean {
  const node = member.facts?.node;
  return (
    isInitialized(member) &&
    node?.ready === true &&
    node.deletedAtMs === undefined &&
    !hasDisruptedTaint(node)
  );
}

export function whyDue({ claim }: Member, nowMs: number): ReplacementCause | undefined {
  const drift = driftReasonOf(claim);
  if (drift) return { reason: 'Drifted', message: `It has drifted (${drift}).` };
  const { expiresAtMs = Infinity } = claim;
  return nowMs >= expiresAtMs ? expiredAt(expiresAtMs) : undefined;
}

/** Says why the node should not be disrupted. A PDB that is only exhausted for now is left to the drain. */
export function protectionOf(
  { facts }: Pick<Member, 'facts'>,
  nowMs: number,
  { triesPdbs = false } = {},
): { message: string; byPod: boolean } | undefined {
  if (!facts) return undefined;
  const { node, pods, pdbs } = facts;
  const annotation = [
    node.doNotDisrupt && DO_NOT_DISRUPT,
    node.hold !== undefined && OVERRIDES.hold,
    node.released && OVERRIDES.released,
    node.rollout?.role === 'old' && node.rollout.kind !== 'NodePool' && ROLLOUT_MARK,
  ].find(Boolean);
  if (annotation) return { message: `Node ${node.name} has ${annotation}.`, byPod: false };

  for (const pod of pods.toSorted((a, b) => byText(a.name, b.name))) {
    const verdict = decidePod(pod, { nowMs, node, pdbs });
    const subject = `Pod ${qualifiedName(pod)} on node ${node.name}`;
    if (verdict.action === 'wait' && verdict.reason === 'do-not-disrupt')
      return {
        message: `${subject} has ${waitsForSafeToEvict(pod, node) ? `${SAFE_TO_EVICT}=false` : DO_NOT_DISRUPT}.`,
        byPod: true,
      };
    const { state } = pdbCoverageOf(pod, pdbs);
    const isShut =
      state === 'unsatisfiable'
        ? !triesPdbs && !canSurge(pod, facts)
        : state === 'uncountable' || state === 'overlap';
    if (verdict.action === 'evict' && isShut)
      return { message: `${subject} has a PDB that can allow no eviction.`, byPod: true };
  }
  return undefined;
}

/** With a `terminationGracePeriod`, pods cannot stop a replacement, since the user has limited how long they block. */
// https://github.com/kubernetes-sigs/karpenter/blob/main/pkg/apis/v1/nodepool.go
export function whyNotReplaced(
  member: Member,
  { pool }: Pick<RolloutFacts, 'pool'>,
  nowMs: number,
): string | undefined {
  // A database's operator often opens its PDB only once it sees the cordon, so a node is tried before it is passed over.
  const wasTried = pool.record?.status.givenBack?.some(
    ({ uid, untilMs, isForPdb }) => uid === member.facts?.node.uid && isForPdb && nowMs < untilMs,
  );
  const protection = protectionOf(member, nowMs, { triesPdbs: !wasTried });
  return protection?.byPod && member.claim.terminationGraceMs !== undefined ? undefined : protection?.message;
}

function workloadPods({ facts }: Member): Pod[] {
  return facts?.pods.filter((pod) => !pod.isDaemon && !pod.isStatic && !isFinished(pod)) ?? [];
}

/** The order is: unlaunched, still starting, suspected of a halt, due for replacement, emptiest, being `replaced`, and protected last. */
export function inScaleDownOrder(
  members: readonly Member[],
  nowMs: number,
  replaced: Pick<Set<Member>, 'has'> = new Set(),
  isSuspect: (member: Member) => boolean = () => false,
): Member[] {
  const ranked = members.map((member) => ({
    member,
    ranks: [
      Number(protectionOf(member, nowMs) !== undefined),
      Number(replaced.has(member)),
      Number(member.claim.status.providerID !== undefined),
      Number(!isStarting(member)),
      Number(!isSuspect(member)),
      Number(whyDue(member, nowMs) === undefined),
      Number(isServing(member)),
      workloadPods(member).length,
      member.claim.createdAtMs,
    ],
  }));
  ranked.sort(
    (a, b) =>
      a.ranks.map((rank, index) => rank - (b.ranks[index] ?? 0)).find(Boolean) ??
      byText(a.member.claim.name, b.member.claim.name),
  );
  return ranked.map(({ member }) => member);
}

export interface PoolFacts extends RolloutFacts {
  spec: NodePoolSpec & { replicas: number };
  members: readonly Member[];
}

/** A claim and the one that was launched to replace it. */
export interface Pair {
  old: Member;
  fresh: Member;
}

/** A pool's claims, grouped by their role in scaling and replacement. */
export interface MemberGroups {
  /** The members that count toward `replicas`. A replacement joins them once the claim that it replaces is deleted. */
  counted: Member[];
  pairs: Pair[];
  leaving: Member[];
  limit: number;
  /** Claims that are leaving use up `limits.nodes` too. */
  headroom: number;
}

export function groupMembers({ members, spec }: PoolFacts): MemberGroups {
  const live = members.filter(({ claim }) => claim.deletedAtMs === undefined);
  const unpaired = new Map(live.map((member) => [member.claim.uid, member]));
  const pairs = live.flatMap((fresh) => {
    const old = unpaired.get(fresh.claim.annotations[ROLLOUT.replaces] ?? '');
    if (!old || old === fresh || !unpaired.has(fresh.claim.uid)) return [];
    for (const { claim } of [old, fresh]) unpaired.delete(claim.uid);
    return { old, fresh };
  });
  const limit = Math.floor(amountOf(spec.limits?.nodes ?? Infinity));
  return {
    counted: [...unpaired.values(), ...pairs.map(({ old }) => old)],
    pairs,
    leaving: members.filter(({ claim }) => claim.deletedAtMs !== undefined),
    limit,
    headroom: Math.max(0, limit - members.length),
  };
}
