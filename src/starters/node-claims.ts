import type { OperatorContext } from '../controllers/context.js';
import { isDying, parseProviderId } from '../domain/aws/instance.js';
import { holds } from '../domain/kubernetes/conditions.js';
import { isClaimManaged, type NodeClaim } from '../domain/node-claim/node-claim.js';
import type { ClaimStage } from '../domain/node-claim/stage.js';
import { planClaim } from '../domain/node-claim/stages/plan.js';
import { MINUTE_MS, SECOND_MS } from '../domain/primitives/time.js';
import type { KarpenterCache } from '../inspect/karpenter-cache.js';
import { KarpenterStarter } from './karpenter-objects.js';
import { hasClassChanged } from './node-classes.js';

/** The operator ignores timeouts, because the workflow has timers for them. */
const NO_TIMEOUTS = { launchMs: Infinity, registrationMs: Infinity, initializationMs: Infinity };
type Stage = ClaimStage<string, unknown>;

const FIRST_GAP_MS = 2 * SECOND_MS;
/** A worker reads the Node that a claim names from the API server, so a claim that stays undone is only queued behind others. */
const FIRST_GAP_ONCE_INITIALIZED_MS = 10 * SECOND_MS;
const MAX_GAP_MS = 10 * MINUTE_MS;

/**
 * Wakes a claim's workflow when its plan has something to do. It signals again, ever more rarely, while that
 * stays undone, because the worker's watch may be behind ours. So a pool's claim at rest costs nothing, even on a restart.
 */
export function watchClaims(
  operator: OperatorContext,
  { claims, classes }: KarpenterCache,
): KarpenterStarter<NodeClaim> {
  const { cache } = operator;
  const starter = new KarpenterStarter(operator, 'NodeClaim', claims, isClaimManaged);
  /** The stage that was last signalled, by the name of the claim. */
  const signalled = new Map<string, { uid: string; stage: Stage; timer?: NodeJS.Timeout }>();

  /** The stage that has something to do, if one has. */
  function dueStage(claim: NodeClaim): Stage | undefined {
    if (!isClaimManaged(claim, claim) || cache.nodes.problem) return undefined;
    const { stage, action } = planClaim(
      { claim, nodes: cache.nodesOf(claim), timeouts: NO_TIMEOUTS },
      Date.now(),
    );
    return action && stage;
  }

  function signal(claim: NodeClaim, stage: Stage, gapMs: number): void {
    starter.wake(claim);
    signalLater(claim, stage, gapMs);
  }

  function signalLater(claim: NodeClaim, stage: Stage, gapMs: number): void {
    const timer = stage.retriesItself
      ? undefined
      : setTimeout(() => signal(claim, stage, Math.min(gapMs * 2, MAX_GAP_MS)), gapMs).unref();
    signalled.set(claim.name, { uid: claim.uid, stage, timer });
  }

  function consider(name: string): void {
    const claim = claims.get(name);
    const stage = claim && dueStage(claim);
    const last = signalled.get(name);
    if (stage && stage === last?.stage && claim.uid === last.uid) return;
    clearTimeout(last?.timer);
    signalled.delete(name);
    if (!stage) return;
    // A workflow that has just finished one stage goes on to the next by itself, and a signal would have it repeat that.
    const isAwake = claim.uid === last?.uid && !stage.retriesItself;
    if (isAwake) signalLater(claim, stage, FIRST_GAP_MS);
    else
      signal(claim, stage, holds(claim.status, 'Initialized') ? FIRST_GAP_ONCE_INITIALIZED_MS : FIRST_GAP_MS);
  }

  const considerAll = (): void => claims.all().forEach(({ name }) => consider(name));
  claims.on('change', (before, after) => {
    if (after && !before && isClaimManaged(after, after)) starter.ensureRunning(after);
    if (after && before && after.unreadable?.problem !== before.unreadable?.problem) starter.wake(after);
    consider((after ?? before)?.name ?? '');
  });
  cache.nodes.on('change', (before, after) => {
    for (const { name } of [...cache.claimsOf(before), ...cache.claimsOf(after)]) consider(name);
  });
  // A class's change may make its claims drift. Those of a pool are checked by the pool.
  classes.on('change', (before, after) => {
    if (!after || !hasClassChanged(before, after)) return;
    for (const claim of claims.all()) if (!claim.pool && claim.className === after.name) starter.wake(claim);
  });
  cache.nodes.on('current', considerAll);
  considerAll();
  return starter;
}

/** EC2 can accept a launch and then end the instance, which no watch shows. All that have yet to join share one call. */
export async function wakeFailedLaunches(
  { cache, instances }: OperatorContext,
  { claims }: KarpenterCache,
  starter: KarpenterStarter<NodeClaim>,
): Promise<void> {
  const polls = claims.all().map(async (claim) => {
    const ref = parseProviderId(claim.status.providerID);
    const isAwaited =
      ref &&
      claim.deletedAtMs === undefined &&
      !holds(claim.status, 'Registered') &&
      cache.nodesOf(claim).length === 0;
    if (isAwaited && cache.ownsKarpenterNodes && isDying(await instances.read(ref))) starter.wake(claim);
  });
  await Promise.all(polls);
}
