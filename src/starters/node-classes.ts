import { isDeepStrictEqual } from 'node:util';
import type { OperatorContext } from '../controllers/context.js';
import { AMI_MIN_AGE, NODE_CLASS_FINALIZER } from '../domain/names/names.js';
import { isStillManaged, type NodeClass } from '../domain/node-class/node-class.js';
import { isReleased } from '../domain/ownership/owner.js';
import type { KarpenterCache } from '../inspect/karpenter-cache.js';
import { KarpenterStarter } from './karpenter-objects.js';

/** Wakes a class's workflow for an edit, a deletion or a claim that has gone. */
export function watchClasses(
  operator: OperatorContext,
  { classes, claims }: KarpenterCache,
): KarpenterStarter<NodeClass> {
  const starter = new KarpenterStarter(operator, 'EC2NodeClass', classes, isStillManaged);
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
    before.annotations[AMI_MIN_AGE] !== after.annotations[AMI_MIN_AGE] ||
    !after.finalizers.includes(NODE_CLASS_FINALIZER)
  );
}

/** Whether the class's claims and pools may have to be judged again. */
export function hasClassChanged(before: NodeClass | undefined, after: NodeClass | undefined): boolean {
  return !isDeepStrictEqual(
    [before?.uid, before?.generation, before?.status],
    [after?.uid, after?.generation, after?.status],
  );
}
