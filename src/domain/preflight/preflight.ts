// What would block, or be hurt by, draining these nodes one after another.
import type { Finding } from '../blockers/blocker.js';
import { type Node, type Pdb, type Pod, selects, workloadKeyOf } from '../kubernetes/objects.js';
import { isManaged } from '../ownership/owner.js';
import { awaitsRemovalFinding, type Move, simulateDrainsInSlices } from '../placement/drains.js';
import { KeyIndex, keysOfPod, keysOfScope } from '../placement/scope-index.js';
import { runAtOnce, type Sliced } from '../primitives/sliced.js';
import type { Facts } from '../termination/facts.js';
import { protectionOf } from '../termination/pods.js';
import { nodeBlockers, placementCause, podBlockers } from './blockers.js';
import { type DrainTime, drainTimeOf, EKS_DRAIN_LIMIT_MS, slowDrainRisk, startTimeMsOf } from './duration.js';
import { type Cause, Findings, type PreflightFacts, type PreflightFinding } from './report.js';
import { podRisks, webhookRisks } from './risks.js';
import { skewRisk } from './skew.js';

export interface Forecast {
  nodes: number;
  /** For all the drains in turn. It leaves out the time to boot replacements, and to clear what blocks. */
  atMostMs: number;
  /** The nodes that could outlast EKS's limit, slowest first. */
  slowNodes: { name: string; atMostMs: number }[];
}

export interface Preflight {
  findings: PreflightFinding[];
  /** The workloads that would be down for a moment, and that nobody calls. */
  minor: PreflightFinding[];
  forecast: Forecast;
  /** Why a rollout of these nodes could never finish, with one finding for each workload. */
  refusals: Finding[];
}

interface PreflightOptions {
  isReplaced: (node: Node) => boolean;
  /** The machines are kept, so nothing on them is lost. */
  isDrainOnly?: boolean;
  nowMs: number;
}

/** This blocks for seconds on a large cluster, which suits a command but not a worker. */
export function preflight(
  cluster: PreflightFacts,
  nodes: readonly Node[],
  options: PreflightOptions,
): Preflight {
  return runAtOnce(preflightInSlices(cluster, nodes, options));
}

export function* preflightInSlices(
  cluster: PreflightFacts,
  nodes: readonly Node[],
  { isReplaced, isDrainOnly, nowMs }: PreflightOptions,
): Sliced<Preflight> {
  const findings = new Findings();
  const pdbsOf = pdbFinder(cluster.pdbs);
  const causesOf = podCauseFinder(cluster, pdbsOf, nowMs);
  const startTimes = new Map<string, number>();
  const startTimeMs = (pod: Pod): number => {
    const key = workloadKeyOf(pod) ?? '';
    return getOrCompute(startTimes, key, () => startTimeMsOf(cluster.workloadOf(key)));
  };

  const times: DrainTime[] = [];
  for (const node of nodes) {
    const facts = asDrainedByAnyone({ ...cluster.factsOf(node), isDrainOnly });
    const time = drainTimeOf(node, facts.pods, (pod) => pdbsOf(pod)[0], startTimeMs);
    const causes = [
      ...nodeBlockers(facts, nowMs),
      ...facts.pods.flatMap((pod) => causesOf(pod, facts)),
      slowDrainRisk(time),
      skewRisk(node, cluster.serverMinor),
    ];
    for (const cause of causes) if (cause) findings.add(cause, node.name);
    times.push(time);
    yield;
  }

  const moves = (
    cluster.placement ? yield* simulateDrainsInSlices(cluster.placement, nodes, isReplaced) : []
  ).filter(({ placement, isDelayed }) => isDelayed || placement.outcome !== 'fits');
  yield* addMoves(findings, moves, (pod) => pdbsOf(pod)[0]);
  const stranded = new Set(
    moves.flatMap(({ pod, placement }) => (placement.outcome === 'nowhere' ? pod : [])),
  );
  for (const { cause, nodeName } of webhookRisks(cluster, new Set(nodes.map(({ name }) => name)), stranded))
    findings.add(cause, nodeName);

  const slow = times
    .filter(({ atMostMs }) => atMostMs > EKS_DRAIN_LIMIT_MS)
    .sort((a, b) => b.atMostMs - a.atMostMs);
  return {
    ...findings.sorted(),
    forecast: {
      nodes: nodes.length,
      atMostMs: times.reduce((total, { atMostMs }) => total + atMostMs, 0),
      slowNodes: slow.map(({ node, atMostMs }) => ({ name: node, atMostMs })),
    },
    refusals: refusalsOf(moves),
  };
}

function refusalsOf(moves: readonly Move[]): Finding[] {
  const byWorkload = new Map<string, Finding>();
  for (const move of moves) {
    const key = workloadKeyOf(move.pod) ?? move.pod.uid;
    const finding = byWorkload.get(key) ?? awaitsRemovalFinding(move);
    if (finding) byWorkload.set(key, finding);
  }
  return [...byWorkload.values()];
}

/** A surge is Mortise's own, so it counts only on a node that Mortise manages. */
function asDrainedByAnyone(facts: Facts): Facts {
  const { node, owner, policy } = facts;
  return owner.mortiseTerminates && isManaged(node)
    ? facts
    : { ...facts, policy: { ...policy, surgeTimeoutMs: undefined } };
}

function pdbFinder(pdbs: readonly Pdb[]): (pod: Pod) => Pdb[] {
  const index = new KeyIndex<Pdb>();
  for (const pdb of pdbs)
    index.add(keysOfScope({ selector: pdb.selector, namespaces: [pdb.namespace] }), pdb);
  const found = new Map<Pod, Pdb[]>();
  return (pod) =>
    index.isEmpty
      ? []
      : getOrCompute(found, pod, () => index.candidates(keysOfPod(pod)).filter((pdb) => selects(pdb, pod)));
}

/** Pods of one workload that are alike have the same causes, so those are worked out for the first alone. */
function podCauseFinder(
  cluster: PreflightFacts,
  pdbsOf: (pod: Pod) => Pdb[],
  nowMs: number,
): (pod: Pod, facts: Facts) => Cause[] {
  const found = new Map<string, Cause[]>();
  return (pod, facts) => {
    const pdbs = pdbsOf(pod);
    const { phase, ready, doNotDisrupt, isUnsafeToEvict, emptyDirs, tolerations } = pod;
    // The time decides for these, so they are not like any other.
    const isOneOfAKind = pod.deletion !== undefined || protectionOf(pod).kind === 'timed';
    const likeness = JSON.stringify([
      (!isOneOfAKind && workloadKeyOf(pod)) || pod.uid,
      [phase, ready, doNotDisrupt, isUnsafeToEvict, emptyDirs, tolerations, pdbs.map(({ uid }) => uid)],
      [
        facts.policy.surgeTimeoutMs,
        facts.node.deletedAtMs,
        facts.node.deadline,
        facts.node.ready,
        facts.owner.mortiseTerminates,
      ],
    ]);
    return getOrCompute(found, likeness, () => {
      const own = { ...facts, pods: [pod], pdbs };
      return [...podBlockers(pod, own, nowMs), ...podRisks(pod, own, cluster)];
    });
  };
}

/** Follows the sequence: each pod that cannot start keeps its PDB spent, for its own drain or for all that follow. */
function* addMoves(
  findings: Findings,
  moves: readonly Move[],
  pdbOf: (pod: Pod) => Pdb | undefined,
): Sliced<void> {
  const stranded = new Map<string, number>();
  const keyOf = ({ pod, from, isDelayed }: Move): string =>
    `${pdbOf(pod)?.uid ?? ''} ${isDelayed ? from : ''}`;
  for (const move of moves)
    if (move.placement.outcome !== 'unknown') stranded.set(keyOf(move), (stranded.get(keyOf(move)) ?? 0) + 1);

  for (const move of moves) {
    const cause = placementCause(move, pdbOf(move.pod), stranded.get(keyOf(move)) ?? 0);
    // A pod on a local volume has nowhere to go because of that volume, which has its own row.
    if (cause && !findings.has({ ...cause, kind: 'LocalVolume' })) findings.add(cause, move.from);
    yield;
  }
}

function getOrCompute<Key, Value>(known: Map<Key, Value>, key: Key, compute: () => Value): Value {
  const value = known.get(key) ?? compute();
  known.set(key, value);
  return value;
}
