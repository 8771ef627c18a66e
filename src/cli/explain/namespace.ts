// `status -n` and `history -n`, for the team whose pods are in a namespace.
import { type Move, movesOf } from '../../domain/explain/namespace.js';
import { describeStage } from '../../domain/policy/decide.js';
import { messageOf, UserError } from '../../domain/primitives/errors.js';
import { formatTimestamp } from '../../domain/primitives/time.js';
import { describeDowntime, type WorkloadReport, workloadsOf } from '../../domain/rollout/report.js';
import { Snapshot } from '../../inspect/snapshot.js';
import type { ReadingFlags } from '../shared/flags.js';
import { missingLines, printAs, table, titled } from '../shared/print.js';

const MAX_TERMINATIONS = 200;

export interface NamespaceStatus {
  namespace: string;
  items: Move[];
  /** A sentence on each stage of a policy that has a rollout yet to start. */
  upcoming: string[];
  missing: string[];
}

export async function readNamespaceStatus(flags: ReadingFlags, namespace: string): Promise<NamespaceStatus> {
  const snapshot = await Snapshot.connect(flags);
  const { cache, rollouts, policies } = snapshot;
  try {
    await Promise.all([
      snapshot.loadNodesAndPodsOf(namespace),
      snapshot.loadRollouts(),
      snapshot.loadPolicies(),
    ]);
    const items = movesOf(
      cache.pods.all(),
      (name) => cache.nodes.get(name),
      (name) => rollouts.get(name),
      snapshot.now(),
    );
    const upcoming = policies
      .all()
      .flatMap(({ name, status }) =>
        status.stages
          .filter(({ rollout, phase, outdated }) => !rollout && (phase === 'Waiting' || outdated > 0))
          .map((stage) => `Policy ${name}: ${describeStage(stage)}`),
      );
    return { namespace, items, upcoming, missing: snapshot.missing };
  } finally {
    snapshot.api.close();
  }
}

export function namespaceStatusLines({ namespace, items, upcoming, missing }: NamespaceStatus): string[] {
  const rows = items.map(({ pod, node, by, when }) => [pod, node, by, when]);
  return [
    ...(rows.length > 0
      ? table([['POD', 'NODE', 'MOVED BY', 'WHEN'], ...rows])
      : [`No pod of namespace ${namespace} is about to move.`]),
    ...titled('Not planned yet, and may move more', upcoming),
    ...missingLines(missing),
  ];
}

interface Eviction {
  pod: string;
  node: string;
  trigger: string;
  /** When its node's drain began. */
  atMs: number;
}

/** The rollouts' records need only Kubernetes. Temporal adds each pod, and the nodes that no rollout took. */
export async function printNamespaceHistory(flags: ReadingFlags, namespace: string): Promise<void> {
  const snapshot = await Snapshot.connect(flags);
  await snapshot.loadRollouts();
  const { rollouts } = snapshot;
  const workloads = rollouts
    .all()
    .flatMap(({ name, status }): (WorkloadReport & { rollout: string; halt?: string })[] =>
      workloadsOf(status, snapshot.now())
        .filter((workload) => workload.namespace === namespace)
        .map((workload) => {
          const isHarmed = status.healing?.workloads.includes(`${namespace}/${workload.workload}`);
          return { ...workload, rollout: name, halt: isHarmed ? status.halt?.message : undefined };
        }),
    )
    .sort((a, b) => (a.lastEvictedAtMs ?? 0) - (b.lastEvictedAtMs ?? 0));
  const missing = rollouts.problem ? [`Kubernetes: ${rollouts.problem}`] : [];
  const evictions = await evictionsIn(snapshot, namespace).catch((error: unknown) => {
    if (rollouts.problem)
      throw new UserError(
        `Cannot list NodeRollouts (${rollouts.problem}), nor read Temporal (${messageOf(error)}).`,
      );
    missing.push(`Temporal, so only the evictions of rollouts are counted: ${messageOf(error)}`);
    return [];
  });

  const ofWorkloads = workloads.map(
    ({ lastEvictedAtMs, workload, rollout, evictions, fewestReady, unavailableMs }) => [
      lastEvictedAtMs === undefined ? '<none>' : formatTimestamp(lastEvictedAtMs),
      ...[workload, rollout, String(evictions), String(fewestReady), describeDowntime(unavailableMs)],
    ],
  );
  const ofPods = evictions.map(({ atMs, pod, node, trigger }) => [formatTimestamp(atMs), pod, node, trigger]);
  const withHeader = (header: string[], rows: string[][]): string[] =>
    rows.length > 0 ? table([header, ...rows]) : [];
  printAs(flags.output, { namespace, workloads, items: evictions, missing }, () => [
    ofWorkloads.length + ofPods.length > 0
      ? `Namespace ${namespace}`
      : `No eviction in namespace ${namespace} is on record.`,
    ...titled(
      'Workloads',
      withHeader(
        ['LAST EVICTED', 'WORKLOAD', 'ROLLOUT', 'EVICTIONS', 'FEWEST READY', 'WITH NONE READY'],
        ofWorkloads,
      ),
    ),
    ...titled('Halts', [
      ...new Set(workloads.flatMap(({ rollout, halt }) => (halt ? `${rollout}: ${halt}` : []))),
    ]),
    ...titled('Pods', withHeader(['DRAIN BEGAN', 'POD', 'NODE', 'TRIGGER'], ofPods)),
    ...missingLines(missing),
  ]);
}

async function evictionsIn({ installation, clusterName }: Snapshot, namespace: string): Promise<Eviction[]> {
  const { reachTemporal } = await import('../../inspect/temporal.js');
  const { latestStories } = await import('../../inspect/history.js');
  const { stories } = await latestStories(
    (await reachTemporal(installation)).client,
    clusterName,
    MAX_TERMINATIONS,
  );
  return stories.flatMap(({ name: node, trigger, startedAtMs: atMs, pods }) =>
    [...(pods?.evicted ?? []), ...(pods?.deleted ?? [])]
      .filter((pod) => pod.startsWith(`${namespace}/`))
      .map((pod) => ({ pod: pod.slice(namespace.length + 1), node, trigger, atMs })),
  );
}
