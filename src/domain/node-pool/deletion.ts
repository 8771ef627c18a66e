// A deleted pool stays, under a finalizer, until its claims have gone. It deletes them at its budget's pace.
import type { Finding } from '../blockers/blocker.js';
import { command } from '../blockers/fix.js';
import type { Identity } from '../kubernetes/objects.js';
import { FINALIZER } from '../names/names.js';
import { isReleased } from '../ownership/owner.js';
import { counted } from '../primitives/text.js';
import { allowanceOf } from './budgets.js';
import { inScaleDownOrder, type Member } from './members.js';
import { isPoolManaged, type NodePool } from './node-pool.js';
import { MAX_AT_ONCE } from './scaling.js';

/** `kubectl delete --cascade=orphan` adds this finalizer, and the garbage collector then takes the claims' owner off. */
const ORPHAN_FINALIZER = 'orphan';

export function hasPoolFinalizer({ finalizers }: Pick<NodePool, 'finalizers'>): boolean {
  return finalizers.includes(FINALIZER);
}

/** Whether the pool has a workflow: it is managed, or is deleted and still has claims to see off. */
export function hasPoolWorkflow(read: NodePool | undefined, seen: Identity): read is NodePool {
  return isPoolManaged(read && { ...read, deleting: read.deleting && !hasPoolFinalizer(read) }, seen);
}

/**
 * Whether the finalizer has to come off a pool that is no longer Mortise's. A deleted pool that is released keeps it,
 * since the garbage collector would delete its claims before `mortise release` had got to them.
 */
export function isFinalizerLeftOver(pool: NodePool, isHandedBack: boolean): boolean {
  return hasPoolFinalizer(pool) && (isHandedBack || (!pool.deleting && !isPoolManaged(pool, pool)));
}

export interface PoolDeletion {
  /** The pool waits for these. */
  remaining: Member[];
  /** The ones to delete now. */
  next: Member[];
  /** How many more wait for the budget. */
  waiting: number;
}

export function planDeletion(pool: NodePool, members: readonly Member[], nowMs: number): PoolDeletion {
  // These are the claims that the garbage collector would delete.
  const remaining = pool.finalizers.includes(ORPHAN_FINALIZER)
    ? []
    : members.filter(({ claim }) => claim.pool?.uid === pool.uid && !isReleased(claim));
  const live = remaining.filter(({ claim }) => claim.deletedAtMs === undefined);
  const draining = remaining.filter(({ claim, facts }) => facts && claim.deletedAtMs !== undefined);

  const { replicas = remaining.length, disruption } = pool.spec ?? {};
  const allowance = disruption && allowanceOf(disruption.budgets, replicas, nowMs);
  // A budget of zero stops replacements. It would keep a deleted pool for ever.
  const atOnce = allowance && 'nodes' in allowance ? Math.max(1, allowance.nodes) : 1;

  // A node whose replacement was under way may be cordoned already.
  const isUnderWay = ({ facts }: Member): boolean => facts?.node.rollout?.role === 'old';
  const joined = inScaleDownOrder(
    live.filter(({ facts }) => facts),
    nowMs,
  ).sort((a, b) => Number(isUnderWay(b)) - Number(isUnderWay(a)));
  // A claim with no Node has nothing to drain, and takes no share of the budget.
  const next = [
    ...live.filter(({ facts }) => !facts),
    ...joined.slice(0, Math.max(0, atOnce - draining.length)),
  ].slice(0, MAX_AT_ONCE);
  return { remaining, next, waiting: live.length - next.length };
}

export function describeDeletion({ remaining, waiting }: PoolDeletion): string {
  return `It is deleted, and stays until its ${counted(remaining.length, 'NodeClaim')} and their instances have gone. ${waiting} of them wait for its disruption budget.`;
}

/** For a deleted pool whose finalizer no Mortise is going to remove. */
export function leftOverFinding(pool: NodePool): Finding {
  const index = pool.finalizers.indexOf(FINALIZER);
  const path = `/metadata/finalizers/${index}`;
  const patch = [
    { op: 'test', path, value: FINALIZER },
    { op: 'remove', path },
  ];
  return {
    kind: 'NodeFinalizer',
    subject: `nodepool/${pool.name}`,
    message: `The pool has the finalizer ${FINALIZER}, and Mortise no longer manages it.`,
    clearsByItself: false,
    fix: {
      effect: 'After the fix, Kubernetes deletes all of its NodeClaims at once.',
      run: [command`kubectl patch nodepool ${pool.name} --type json -p ${JSON.stringify(patch)}`],
    },
  };
}

/** For a pool that is not safe to delete yet. */
export function unguardedFinding({ name }: Identity): Finding {
  return {
    kind: 'NotStarted',
    subject: `nodepool/${name}`,
    message: `NodePool ${name} lacks the finalizer ${FINALIZER}, so deleting it would drain all of its nodes at once. Check that Mortise is running, in this version.`,
    clearsByItself: true,
  };
}
