// Gives the judge its facts, and records what it finds.
import { LRUCache } from 'lru-cache';
import pLimit from 'p-limit';
import { wantsOldNodesTainted } from '../../../domain/judge/borrowing.js';
import { JudgeFacts } from '../../../domain/judge/facts.js';
import { watch } from '../../../domain/judge/watch.js';
import { describeWorkload } from '../../../domain/judge/workload.js';
import { type Node, type Pod, rolloutTaintOf } from '../../../domain/kubernetes/objects.js';
import type { NodeClaim } from '../../../domain/node-claim/node-claim.js';
import { isStopping, type ReplacementSet } from '../../../domain/replacement/replacement.js';
import { isTerminating } from '../../../domain/rollout/plan.js';
import { isWatched, SIGN_OF_LIFE_MS } from '../../../domain/rollout/status.js';
import { sortByVersion } from '../../../domain/rollout/versions.js';
import { type RolloutServices, type Scope, writeEach } from './scope.js';

/** Every step of a rollout asks at every change, so a large one is watched less often. */
const WATCH_GAP_MS_A_POD = 0.05;
const MAX_WARNINGS_READ = 5;
const nextWatches = new WeakMap<RolloutServices, LRUCache<string, number>>();

/** The function gives the facts as they are when it is called, with the record that it is given. */
export async function factsReader(scope: Scope): Promise<(set?: ReplacementSet) => JudgeFacts> {
  const { cache, controllers } = scope.services;
  const controllerOf = await controllers.current(scope.signal);
  return (set = scope.rollout) => {
    const claimOf = (node: Node): NodeClaim | undefined => cache.claimsOf(node)[0];
    const { old, fresh } = sortByVersion({ set, nodes: cache.nodes.all(), claimOf });
    return new JudgeFacts(cache.viewAt(scope.nowMs, controllerOf), set, fresh, old);
  };
}

/**
 * Watches the new version, and resolves to undefined if the rollout has halted or has been aborted.
 * What cannot be taken back has to pass `isFinal`, so that it never rests on an earlier check.
 */
export async function judge(scope: Scope, options?: { isFinal?: boolean }): Promise<JudgeFacts | undefined> {
  const facts = isStopping(scope.rollout) ? undefined : await watchNewVersion(scope, options);
  return isStopping(scope.rollout) ? undefined : facts;
}

/** Records how everything on the new version is faring, and halts at any harm, in which case it resolves to undefined. */
export async function watchNewVersion(
  scope: Scope,
  { isFinal = false } = {},
): Promise<JudgeFacts | undefined> {
  const factsOf = await factsReader(scope);
  const facts = factsOf();
  const { services, rollout } = scope;
  if (rollout.status.halt) return undefined;
  const dueAtMs = nextWatches.get(services) ?? new LRUCache<string, number>({ max: 100 });
  nextWatches.set(services, dueAtMs);
  if (!isFinal && facts.nowMs < (dueAtMs.get(rollout.uid) ?? 0)) return facts;

  await readWarnings(
    scope,
    facts,
    [...facts.newNodes.keys()].flatMap((name) => facts.cluster.podsOn(name)),
  );
  const { findings, harm, size } = watch(facts);
  dueAtMs.set(rollout.uid, facts.nowMs + Math.floor(size * WATCH_GAP_MS_A_POD));
  if (harm) return scope.halt(harm).then(() => undefined);
  const isRecorded = Object.entries(findings).every(([field, found]) => {
    const stored = facts.status[field as keyof typeof findings];
    return found === stored || JSON.stringify(found) === JSON.stringify(stored);
  });
  const { watchedAtMs = 0 } = facts.status;
  const isSignDue = isWatched(facts.status) && facts.nowMs >= watchedAtMs + SIGN_OF_LIFE_MS;
  if (isRecorded && !isSignDue) return facts;

  const written = await scope.update((set) =>
    set.status.halt
      ? set.status
      : { ...set.status, ...watch(factsOf(set)).findings, watchedAtMs: facts.nowMs },
  );
  for (const key of written.status.passedOver?.filter((key) => !facts.status.passedOver?.includes(key)) ?? [])
    scope.event(
      'Normal',
      'PassedOver',
      `${describeWorkload(key)} is failing on a new node, and is not known to work on an old one, so that is not taken for harm.`,
    );
  return written.status.halt ? undefined : factsOf(written);
}

/** Adds to the facts the last warning of the first few of these pods that are slow to start. */
export async function readWarnings(
  { services }: Scope,
  facts: JudgeFacts,
  pods: readonly Pod[],
): Promise<void> {
  const isSlow = ({ phase, createdAtMs }: Pod): boolean =>
    phase === 'Pending' && facts.nowMs >= createdAtMs + facts.startUpMs / 2;
  for (const pod of pods.filter(isSlow).slice(0, MAX_WARNINGS_READ)) {
    const warning = await services.podWarnings.lastOf(pod);
    if (warning) facts.warnings.set(pod.uid, warning);
  }
}

/** With the taint, the scheduler prefers the new nodes, so that a pod moves once. It resolves to whether all were right already. */
export async function syncOldTaints(scope: Scope): Promise<boolean> {
  const wanted = (): 'PreferNoSchedule' | null =>
    wantsOldNodesTainted(scope.rollout, scope.nowMs) ? 'PreferNoSchedule' : null;
  const lacking = (taint: string | null): Node[] =>
    scope.markedNodes.filter(
      (node) =>
        node.rollout?.role === 'old' && !isTerminating(node) && (rolloutTaintOf(node) ?? null) !== taint,
    );
  if (lacking(wanted()).length === 0) return true;

  const { taintTurns } = scope.services;
  const inTurn = taintTurns.get(scope.rollout.uid) ?? pLimit(1);
  taintTurns.set(scope.rollout.uid, inTurn);
  await inTurn(() => {
    const taint = wanted();
    // A thousand writes take long enough for the next drain to begin, which would have to undo the rest of them.
    return writeEach(lacking(taint), async (node) => taint === wanted() && scope.taint(node, taint));
  });
  return false;
}
