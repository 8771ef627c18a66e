import { DISRUPTED_TAINT, LOAD_BALANCER_EXCLUSION } from '../names.js';
import type { Node } from '../objects.js';

export type Mark = 'unschedulable' | 'taint' | 'label';

export function missingMarks({ unschedulable, taints, labels }: Node): Mark[] {
  const present: Record<Mark, boolean> = {
    unschedulable,
    taint: taints.some(({ key, effect }) => key === DISRUPTED_TAINT.key && effect === DISRUPTED_TAINT.effect),
    label: LOAD_BALANCER_EXCLUSION.key in labels,
  };
  return (Object.keys(present) as Mark[]).filter((mark) => !present[mark]);
}

export function isCordoned(node: Node): boolean {
  return node.progress.cordonedAtMs !== undefined && missingMarks(node).length === 0;
}
