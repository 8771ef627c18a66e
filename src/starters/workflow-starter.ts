import type { Informer } from '../clients/kubernetes/informer.js';
import { type LifecycleKind, lifecycleSpec } from '../clients/temporal/workflow-specs.js';
import { WorkQueue } from '../clients/work-queue.js';
import type { Identity } from '../domain/kubernetes/objects.js';
import type { OperatorContext } from './context.js';

export interface WorkflowStarterSpec<T> {
  informer: Informer<T>;
  kind: LifecycleKind;
  isManaged: (read: T | undefined, seen: Identity) => boolean;
}

/** Keeps a workflow open for each of one kind of Karpenter's objects, unless Mortise is standing by. */
export class WorkflowStarter<T extends Identity> {
  private readonly wakes: WorkQueue<Identity>;
  private readonly resyncs: WorkQueue<Identity>;
  /** Wake-ups that fell while standing by. */
  private readonly owed = new Map<string, Identity>();

  constructor(
    private readonly operator: OperatorContext,
    private readonly spec: WorkflowStarterSpec<T>,
  ) {
    const { log, signal } = operator;
    this.wakes = new WorkQueue({
      purpose: 'signal a workflow',
      concurrency: 8,
      handle: (seen) => this.reach(seen, 'wake'),
      log,
      signal,
    });
    this.resyncs = new WorkQueue({
      purpose: 'resync a workflow',
      concurrency: 2,
      handle: (seen) => this.reach(seen, 'ensureRunning'),
      log,
      signal,
    });
    spec.informer.on('change', (before, after) => {
      // Its run has to learn that it is gone, replaced or released.
      const isLost = before && spec.isManaged(before, before) && !spec.isManaged(after, before);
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
    for (const object of this.spec.informer.all())
      if (this.spec.isManaged(object, object)) this.ensureRunning(object);
  }

  /** For when Mortise may be in charge again. */
  catchUp(): void {
    for (const seen of this.owed.values()) this.wake(seen);
    this.owed.clear();
  }

  private async reach(seen: Identity, how: 'wake' | 'ensureRunning'): Promise<void> {
    const { workflows, clusterName, cache } = this.operator;
    const spec = lifecycleSpec(clusterName, this.spec.kind, seen);
    if (!this.spec.isManaged(this.spec.informer.get(seen.name), seen))
      await workflows.wakeIfRunning(spec.workflowId);
    else if (cache.ownsKarpenterNodes) await workflows[how](spec);
    else if (how === 'wake') this.owed.set(seen.uid, seen);
  }
}
