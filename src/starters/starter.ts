import type { Informer } from '../clients/kubernetes/informer.js';
import { type LifecycleKind, lifecycleSpec } from '../clients/temporal/workflow-client.js';
import { WorkQueue } from '../clients/work-queue.js';
import type { OperatorContext } from '../controllers/context.js';
import type { Identity } from '../domain/kubernetes/objects.js';
import { workflowIdOf } from '../domain/temporal/names.js';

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
  problem: string | undefined;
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
  for (const [kind, objects] of Object.entries(byKind)) {
    const queue = (): void => checks.add(kind, [kind, objects]);
    if (objects.problem === undefined) queue();
    else objects.once('current', queue);
  }
}
