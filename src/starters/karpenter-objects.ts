import type { Informer } from '../clients/kubernetes/informer.js';
import { type LifecycleKind, lifecycleSpec } from '../clients/temporal/workflow-client.js';
import type { OperatorContext } from '../controllers/context.js';
import type { Identity } from '../domain/kubernetes/objects.js';
import { Starter } from './starter.js';

/** Keeps a workflow open for each of one kind of Karpenter's objects, unless Mortise is standing by. */
export class KarpenterStarter<T extends Identity> extends Starter<Identity> {
  constructor(
    operator: OperatorContext,
    kind: LifecycleKind,
    private readonly informer: Informer<T>,
    private readonly isManaged: (read: T | undefined, seen: Identity) => boolean,
  ) {
    super(
      operator,
      (seen) => lifecycleSpec(operator.clusterName, kind, seen),
      (seen) => {
        if (!isManaged(informer.get(seen.name), seen)) return 'gone';
        return operator.cache.ownsKarpenterNodes ? 'managed' : 'standing-by';
      },
    );
    informer.on('change', (before, after) => {
      // The object's run has to learn that the object is gone, replaced or released.
      const isLost = before && isManaged(before, before) && !isManaged(after, before);
      if (isLost || (before && before.uid !== after?.uid)) this.wake(before);
    });
  }

  /** Brings back runs that were lost. */
  resync(): void {
    for (const object of this.informer.all()) if (this.isManaged(object, object)) this.ensureRunning(object);
  }
}
