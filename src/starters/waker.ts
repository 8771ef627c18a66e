import type { Mirror } from '../clients/kubernetes/mirror.js';
import type { Identity } from '../domain/objects.js';
import type { WorkflowSpec } from './launcher.js';
import type { Shim } from './shim.js';
import { WorkQueue } from './work-queue.js';

export interface WakerSpec<T> {
  mirror: Mirror<T>;
  specOf: (cluster: string, object: Identity) => WorkflowSpec;
  isManaged: (read: T | undefined, seen: Identity) => boolean;
}

/** Keeps a workflow open for each of one kind of Karpenter's objects, unless Mortise is standing by. */
export class Waker<T extends Identity> {
  private readonly wakes: WorkQueue<Identity>;
  private readonly resyncs: WorkQueue<Identity>;
  /** Wake-ups that fell while standing by. */
  private readonly owed = new Map<string, Identity>();

  constructor(
    private readonly shim: Shim,
    private readonly spec: WakerSpec<T>,
  ) {
    const { log, signal } = shim;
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
    spec.mirror.on('change', (before, after) => {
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
    for (const object of this.spec.mirror.all())
      if (this.spec.isManaged(object, object)) this.ensureRunning(object);
  }

  /** For when Mortise may be in charge again. */
  catchUp(): void {
    for (const seen of this.owed.values()) this.wake(seen);
    this.owed.clear();
  }

  private async reach(seen: Identity, how: 'wake' | 'ensureRunning'): Promise<void> {
    const { launcher, clusterName, view } = this.shim;
    const spec = this.spec.specOf(clusterName, seen);
    if (!this.spec.isManaged(this.spec.mirror.get(seen.name), seen))
      await launcher.wakeIfRunning(spec.workflowId);
    else if (view.ownsKarpenterNodes) await launcher[how](spec);
    else if (how === 'wake') this.owed.set(seen.uid, seen);
  }
}
