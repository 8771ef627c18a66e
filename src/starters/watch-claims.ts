import { isClaimManaged, type NodeClaim } from '../domain/node-claim/node-claim.js';
import { planClaim } from '../domain/node-claim/plan.js';
import { MINUTE_MS, SECOND_MS } from '../domain/time.js';
import type { KarpenterView } from '../inspect/karpenter-view.js';
import type { Shim } from './shim.js';
import { claimSpec } from './specs.js';
import { Waker } from './waker.js';
import { isClassNews } from './watch-classes.js';

/** Timeouts are the workflow's own timers. */
const NO_TIMEOUTS = { launchMs: Infinity, registrationMs: Infinity, initializationMs: Infinity };
const FIRST_GAP_MS = 2 * SECOND_MS;
const MAX_GAP_MS = 10 * MINUTE_MS;

/**
 * Wakes a claim's workflow when its plan has something to do. It signals again, ever more rarely, while that
 * stays undone, because the worker's watch may be behind ours. So a pool's claim at rest costs nothing, even on a restart.
 */
export function watchClaims(shim: Shim, { claims, classes }: KarpenterView): Waker<NodeClaim> {
  const { view } = shim;
  const waker = new Waker(shim, { mirror: claims, specOf: claimSpec, isManaged: isClaimManaged });
  /** By name: the need that was last signalled. */
  const signalled = new Map<string, { need: string; timer?: NodeJS.Timeout }>();

  function needOf(claim: NodeClaim | undefined): string | undefined {
    if (!claim || !isClaimManaged(claim, claim) || view.nodes.problem) return undefined;
    const { phase, action } = planClaim(
      { claim, nodes: view.nodesOf(claim), timeouts: NO_TIMEOUTS },
      Date.now(),
    );
    return action && `${claim.uid} ${phase}`;
  }

  function signal(claim: NodeClaim, need: string, gapMs: number): void {
    waker.wake(claim);
    // These two ask EC2, and keep trying by themselves.
    const retries = /(Launching|Terminating)$/.test(need);
    const timer = retries
      ? undefined
      : setTimeout(() => signal(claim, need, Math.min(gapMs * 2, MAX_GAP_MS)), gapMs).unref();
    signalled.set(claim.name, { need, timer });
  }

  function consider(name: string): void {
    const claim = claims.get(name);
    const need = needOf(claim);
    const last = signalled.get(name);
    if (need === last?.need) return;
    clearTimeout(last?.timer);
    signalled.delete(name);
    if (claim && need) signal(claim, need, FIRST_GAP_MS);
  }

  const considerAll = (): void => claims.all().forEach(({ name }) => consider(name));
  claims.on('change', (before, after) => {
    if (after && !before && isClaimManaged(after, after)) waker.ensureRunning(after);
    consider((after ?? before)?.name ?? '');
  });
  view.nodes.on('change', (before, after) => {
    for (const { name } of [...view.claimsOf(before), ...view.claimsOf(after)]) consider(name);
  });
  // For their drift. A pool's claims are judged by their pool.
  classes.on('change', (before, after) => {
    if (!after || !isClassNews(before, after)) return;
    for (const claim of claims.all()) if (!claim.pool && claim.className === after.name) waker.wake(claim);
  });
  view.nodes.on('current', considerAll);
  considerAll();
  return waker;
}
