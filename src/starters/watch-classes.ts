import { isDeepStrictEqual } from 'node:util';
import { NODE_CLASS_FINALIZER } from '../domain/names.js';
import { isReleased } from '../domain/node-claim/node-claim.js';
import { isStillManaged, type NodeClass } from '../domain/node-class/node-class.js';
import type { KarpenterView } from '../inspect/karpenter-view.js';
import type { Shim } from './shim.js';
import { classSpec } from './specs.js';
import { Waker } from './waker.js';

/** Wakes a class's workflow for an edit, a deletion or a claim that has gone. */
export function watchClasses(shim: Shim, { classes, claims }: KarpenterView): Waker<NodeClass> {
  const waker = new Waker(shim, { mirror: classes, specOf: classSpec, isManaged: isStillManaged });
  for (const nodeClass of classes.all()) waker.wake(nodeClass);
  classes.on('change', (before, after) => {
    if (after && isNews(before, after)) waker.wake(after);
  });
  claims.on('change', (before, after) => {
    const nodeClass = classes.get(before?.className ?? '');
    if (nodeClass && !after && (nodeClass.deleting || nodeClass.ledger?.retired.length))
      waker.wake(nodeClass);
  });
  return waker;
}

/** Deletion raises the generation too. The workflow's own writes do not, and so wake nothing. */
function isNews(before: NodeClass | undefined, after: NodeClass): boolean {
  return (
    before?.uid !== after.uid ||
    before.generation !== after.generation ||
    isReleased(before) !== isReleased(after) ||
    !after.finalizers.includes(NODE_CLASS_FINALIZER)
  );
}

/** Whether the class's claims and pools may have to be judged again. */
export function isClassNews(before: NodeClass | undefined, after: NodeClass | undefined): boolean {
  return !isDeepStrictEqual(
    [before?.uid, before?.generation, before?.status],
    [after?.uid, after?.generation, after?.status],
  );
}
