import { type LifecycleKind, lifecycleSpec } from '../clients/temporal/workflow-client.js';
import { WorkQueue } from '../clients/work-queue.js';
import { workflowIdOf } from '../domain/lifecycle/temporal-names.js';
import { isDeepStrictEqual } from 'node:util';
import { NODE_CLASS_FINALIZER, OVERRIDES, ROLLOUT } from '../domain/kubernetes/names.js';
import { driftReasonOf } from '../domain/node-claim/drift.js';
import { isClaimManaged, isReleased, type NodeClaim } from '../domain/node-claim/node-claim.js';
import { planClaim } from '../domain/node-claim/plan.js';
import { isStillManaged, type NodeClass } from '../domain/node-class/node-class.js';
import { isInitialized, isServing, whyDue, whyNotReplaced } from '../domain/node-pool/members.js';
import { isPoolManaged, type NodePool } from '../domain/node-pool/node-pool.js';
import { MINUTE_MS, SECOND_MS } from '../domain/primitives/time.js';
import type { Informer } from '../clients/kubernetes/informer.js';
import type { Identity } from '../domain/kubernetes/objects.js';
import type { OperatorContext } from './context.js';
import type { ClaimStage } from '../domain/node-claim/stage.js';
import type { KarpenterCache } from '../inspect/cluster-cache.js';

/** Keeps a workflow open for each of one kind of Karpenter's objects, unless Mortise is standing by. */
export class WorkflowStarter<T extends Identity> {
  private readonly wakes: WorkQueue<Identity>;
  private readonly resyncs: WorkQueue<Identity>;
  /** Wake-ups that came due while Mortise stood by. */
  private readonly deferred = new Map<string, Identity>();

  constructor(
    private readonly operator: OperatorContext,
    private readonly kind: LifecycleKind,
    private readonly informer: Informer<T>,
    private readonly isManaged: (read: T | undefined, seen: Identity) => boolean,
  ) {
    this.wakes = new WorkQueue(operator, 'signal a workflow', 8, (seen) => this.reach(seen, 'wake'));
    this.resyncs = new WorkQueue(operator, 'resync a workflow', 2, (seen) =>
      this.reach(seen, 'ensureRunning'),
    );
    informer.on('change', (before, after) => {
      // Its run has to learn that it is gone, replaced or released.
      const isLost = before && isManaged(before, before) && !isManaged(after, before);
      if (isLost || (before && before.uid !== after?.uid)) this.wake(before);
    });
  }

  wake({ name, uid }: Identity): void {
    this.wakes.add(uid, { name, uid });
  }

  ensureRunning({ name, uid }: Identity): void {
    this.resyncs.add(uid, { name, uid });
  }

  /** Brings back runs that were lost. */
  resync(): void {
    for (const object of this.informer.all()) if (this.isManaged(object, object)) this.ensureRunning(object);
  }

  /** Sends the deferred wake-ups, once Mortise may be in charge again. */
  catchUp(): void {
    for (const seen of this.deferred.values()) this.wake(seen);
    this.deferred.clear();
  }

  private async reach(seen: Identity, how: 'wake' | 'ensureRunning'): Promise<void> {
    const { workflows, clusterName, cache } = this.operator;
    const spec = lifecycleSpec(clusterName, this.kind, seen);
    if (!this.isManaged(this.informer.get(seen.name), seen)) await workflows.wakeIfRunning(spec.workflowId);
    else if (cache.ownsKarpenterNodes) await workflows[how](spec);
    else if (how === 'wake') this.deferred.set(seen.uid, seen);
  }
}

interface Watched {
  all(): Identity[];
  once(event: 'current', listener: () => void): unknown;
}

/** No watch reports an object that went while no operator ran, so its run would sleep on until its timer. */
export function wakeOrphanedRuns({ workflows, cache, clusterName, log, signal }: OperatorContext): void {
  const { nodes, karpenter } = cache;
  const byKind: Record<string, Watched> = {
    node: nodes,
    ...(karpenter && {
      ec2nodeclass: karpenter.classes,
      nodeclaim: karpenter.claims,
      nodepool: karpenter.pools,
    }),
  };
  async function check([kind, objects]: [string, Watched]): Promise<void> {
    const running = await workflows.runningIds(`${clusterName}/${kind}/`);
    const expected = new Set(objects.all().map((object) => workflowIdOf(clusterName, kind, object)));
    for (const id of running) if (!expected.has(id)) await workflows.wakeIfRunning(id);
  }
  const checks = new WorkQueue({ log, signal }, 'wake the workflows of objects that are gone', 1, check);
  for (const [kind, objects] of Object.entries(byKind))
    objects.once('current', () => checks.add(kind, [kind, objects]));
}

// When the workflows of EC2NodeClasses, NodeClaims and NodePools are woken.

/** Wakes a class's workflow for an edit, a deletion or a claim that has gone. */
export function watchClasses(
  operator: OperatorContext,
  { classes, claims }: KarpenterCache,
): WorkflowStarter<NodeClass> {
  const starter = new WorkflowStarter(operator, 'EC2NodeClass', classes, isStillManaged);
  for (const nodeClass of classes.all()) starter.wake(nodeClass);
  classes.on('change', (before, after) => {
    if (after && needsReconcile(before, after)) starter.wake(after);
  });
  claims.on('change', (before, after) => {
    const nodeClass = classes.get(before?.className ?? '');
    if (nodeClass && !after && (nodeClass.deleting || nodeClass.ledger?.retired.length))
      starter.wake(nodeClass);
  });
  return starter;
}

/** Deletion raises the generation too. The workflow's own writes do not, and so wake nothing. */
function needsReconcile(before: NodeClass | undefined, after: NodeClass): boolean {
  return (
    before?.uid !== after.uid ||
    before.generation !== after.generation ||
    isReleased(before) !== isReleased(after) ||
    !after.finalizers.includes(NODE_CLASS_FINALIZER)
  );
}

/** Whether the class's claims and pools may have to be judged again. */
function hasClassChanged(before: NodeClass | undefined, after: NodeClass | undefined): boolean {
  return !isDeepStrictEqual(
    [before?.uid, before?.generation, before?.status],
    [after?.uid, after?.generation, after?.status],
  );
}

/** The operator ignores timeouts, because the workflow has timers for them. */
const NO_TIMEOUTS = { launchMs: Infinity, registrationMs: Infinity, initializationMs: Infinity };
const FIRST_GAP_MS = 2 * SECOND_MS;
const MAX_GAP_MS = 10 * MINUTE_MS;

/**
 * Wakes a claim's workflow when its plan has something to do. It signals again, ever more rarely, while that
 * stays undone, because the worker's watch may be behind ours. So a pool's claim at rest costs nothing, even on a restart.
 */
export function watchClaims(
  operator: OperatorContext,
  { claims, classes }: KarpenterCache,
): WorkflowStarter<NodeClaim> {
  const { cache } = operator;
  const starter = new WorkflowStarter(operator, 'NodeClaim', claims, isClaimManaged);
  /** The stage that was last signalled, by the name of the claim. */
  const signalled = new Map<string, { uid: string; stage: ClaimStage; timer?: NodeJS.Timeout }>();

  /** The stage that has something to do, if one has. */
  function dueStage(claim: NodeClaim): ClaimStage | undefined {
    if (!isClaimManaged(claim, claim) || cache.nodes.problem) return undefined;
    const { stage, action } = planClaim(
      { claim, nodes: cache.nodesOf(claim), timeouts: NO_TIMEOUTS },
      Date.now(),
    );
    return action && stage;
  }

  function signal(claim: NodeClaim, stage: ClaimStage, gapMs: number): void {
    starter.wake(claim);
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
    if (stage) signal(claim, stage, FIRST_GAP_MS);
  }

  const considerAll = (): void => claims.all().forEach(({ name }) => consider(name));
  claims.on('change', (before, after) => {
    if (after && !before && isClaimManaged(after, after)) starter.ensureRunning(after);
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

/** Wake-ups are batched, since a large pool's claims change all the time and each reconcile lists them all. */
const GATHER_MS = 200;
const GATHER_MS_PER_CLAIM = 5;

/** Wakes a pool's workflow when the pool or its class is edited, or the state of one of its claims changes. */
export function watchPools(
  operator: OperatorContext,
  { pools, classes, claims }: KarpenterCache,
): WorkflowStarter<NodePool> {
  const { cache } = operator;
  const starter = new WorkflowStarter(operator, 'NodePool', pools, isPoolManaged);
  const gathering = new Set<string>();
  /** By claim name. */
  const signatures = new Map<string, string>();

  function wake(name: string | undefined): void {
    if (name === undefined || gathering.has(name)) return;
    gathering.add(name);
    setTimeout(
      () => {
        gathering.delete(name);
        const pool = pools.get(name);
        if (pool && isPoolManaged(pool, pool)) starter.wake(pool);
      },
      GATHER_MS + GATHER_MS_PER_CLAIM * (pools.get(name)?.status.nodes ?? 0),
    ).unref();
  }

  function consider(claim: NodeClaim): void {
    if (!claim.pool) return;
    const member = cache.memberOf(claim);
    const signature = JSON.stringify([
      [claim.uid, claim.pool.name, claim.status.providerID, claim.deletedAtMs, driftReasonOf(claim)],
      [
        isInitialized(member),
        isServing(member),
        (whyDue(member, Date.now()) ?? claim.annotations[ROLLOUT.replaces]) &&
          whyNotReplaced(member, Date.now()),
      ],
    ]);
    if (signatures.get(claim.name) !== signature) wake(claim.pool.name);
    signatures.set(claim.name, signature);
  }

  for (const { name } of pools.all()) wake(name);
  pools.on('change', (before, after) => {
    if (after && !isDeepStrictEqual(before && inputsOf(before), inputsOf(after))) starter.wake(after);
  });
  classes.on('change', (before, after) => {
    if (!hasClassChanged(before, after)) return;
    for (const { name, className } of pools.all()) if (className === (after ?? before)?.name) wake(name);
  });
  claims.on('change', (before, after) => {
    if (before && before.pool?.name !== after?.pool?.name) {
      signatures.delete(before.name);
      wake(before.pool?.name);
    }
    if (after) consider(after);
  });
  cache.on('touched', (nodeName) => cache.claimsOf(cache.nodes.get(nodeName)).forEach(consider));
  return starter;
}

/** The parts of a pool that others write, and so the changes that call for a reconcile. */
function inputsOf({ uid, generation, deleting, launches, annotations }: NodePool): unknown {
  return [uid, generation, deleting, launches, annotations[ROLLOUT.halted], annotations[OVERRIDES.released]];
}
