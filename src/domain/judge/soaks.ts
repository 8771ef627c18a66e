// Rule 1: which nodes to take, so that few soaks prove everything.
import type { Replacement, RolloutStatus, Trial } from '../api/node-rollout.js';
import type { Node, Pod } from '../kubernetes/objects.js';
import { versionOfReplacement } from '../replacement/replacement.js';
import { isProven, NODES_KEY } from './trials.js';
import { servicesAmong } from './workload.js';

export interface Candidate {
  node: Node;
  pods: readonly Pod[];
  /** The version of the node's replacement. It is absent if nothing will launch one. */
  version?: string;
  /** A pod of its cannot be evicted as things stand, so its drain would wait. */
  wouldBlock: boolean;
}

/** A service on a version, as one string. */
const idOf = (version: string | undefined, key: string): string => `${version ?? ''} ${key}`;

interface Needs {
  candidate: Candidate;
  /** The keys of what the node's replacement would put on trial. */
  keys: string[];
}

export function runsMortise(pods: readonly Pod[]): boolean {
  return pods.some(({ labels }) => labels['app.kubernetes.io/name'] === 'mortise');
}

/** A node that would block goes after the others, and the one that runs Mortise goes last of all. */
export function rankOf({ wouldBlock, pods }: Candidate): number {
  return Number(wouldBlock) + 2 * Number(runsMortise(pods));
}

function needsOf(candidates: readonly Candidate[], { services = [], canaryPassed }: RolloutStatus): Needs[] {
  const records = new Map(services.map((record) => [record.key, record]));
  return candidates.map((candidate) => {
    const { pods, version } = candidate;
    const keys = servicesAmong(pods.filter(({ ready }) => ready)).filter(
      (key) => !isProven(records.get(key), version),
    );
    const isSoaked = version === undefined ? canaryPassed : isProven(records.get(NODES_KEY), version);
    return { candidate, keys: isSoaked ? keys : [NODES_KEY, ...keys] };
  });
}

/** A greedy cover: each node in turn is the one that tries the most of what is left. A tie goes to the earlier one. */
function coverOf(all: readonly Needs[], tried: ReadonlySet<string>): Needs[] {
  const covered = new Set(tried);
  const cover: Needs[] = [];
  for (let left = all.map((needs) => ({ needs, rank: rankOf(needs.candidate), gain: 0 })); ;) {
    for (const one of left)
      one.gain = one.needs.keys.filter((key) => !covered.has(idOf(one.needs.candidate.version, key))).length;
    left = left.filter(({ gain }) => gain > 0);
    if (left.length === 0) return cover;

    const { needs } = left.reduce((a, b) => ((b.rank - a.rank || a.gain - b.gain) < 0 ? b : a));
    cover.push(needs);
    for (const key of needs.keys) covered.add(idOf(needs.candidate.version, key));
  }
}

/** What the replacements under way are trying, or are about to. `podsOn` gives the pods of their old nodes. */
export function triedBy(
  status: RolloutStatus,
  podsOn: (replacement: Replacement) => readonly Pod[],
): Trial[] {
  const ofNodes = status.underWay.flatMap((one) => {
    const version = versionOfReplacement(one);
    const keys = [...servicesAmong(podsOn(one)), ...one.workloads.map(({ key }) => key), NODES_KEY];
    const isOpen = (key: string): boolean =>
      key === NODES_KEY ||
      (one.healthyAtMs === undefined &&
        !isProven(
          status.services?.find((record) => record.key === key),
          version,
        ));
    return keys.filter(isOpen).map((key) => ({ key, version: version ?? '' }));
  });
  return [...ofNodes, ...(status.trials ?? []).filter(({ key }) => key !== NODES_KEY)];
}

export interface SoakPlan {
  /** The nodes that may start now, in order. */
  starts: { candidate: Candidate; isCanary: boolean }[];
  /** How many soaks have yet to begin, and in how many rounds, since some can overlap. */
  soaks: NonNullable<RolloutStatus['soaks']>;
}

/** The candidates come in the order that is wanted once everything is proven. `surge` is how many may be under way. */
export function planSoaks(
  candidates: readonly Candidate[],
  status: RolloutStatus,
  tried: readonly Trial[],
  surge: number,
): SoakPlan {
  const all = needsOf(candidates, status);
  const cover = coverOf(all, new Set(tried.map(({ key, version }) => idOf(version, key))));
  const proven = all.filter(({ keys }) => keys.length === 0);
  const canaries = sideBySide(cover, tried, Infinity);

  let rounds = 0;
  for (let left = cover; left.length > 0; rounds++) {
    const round = sideBySide(left, [], surge);
    left = left.filter((needs) => !round.includes(needs));
  }

  const last = (needs: Needs): boolean => runsMortise(needs.candidate.pods);
  const isOnlyLastLeft = all.every(last);
  const starts = [...canaries, ...proven]
    .filter((needs) => isOnlyLastLeft || !last(needs))
    .sort((a, b) => rankOf(a.candidate) - rankOf(b.candidate))
    .map(({ candidate, keys }) => ({ candidate, isCanary: keys.length > 0 }));
  return { starts, soaks: { left: cover.length, rounds } };
}

/** Two soaks may overlap unless they try the same service, which moves from only one node until it is proven. */
function sideBySide(cover: readonly Needs[], tried: readonly Trial[], limit: number): Needs[] {
  const busy = new Set(tried.map(({ key }) => key));
  const chosen: Needs[] = [];
  for (const needs of cover) {
    const services = needs.keys.filter((key) => key !== NODES_KEY);
    if (chosen.length >= limit || services.some((key) => busy.has(key))) continue;
    chosen.push(needs);
    for (const key of services) busy.add(key);
  }
  return chosen;
}
