import type { NodeClassSpec } from '../api/ec2-node-class.js';
import { conditionOf } from '../kubernetes/conditions.js';
import type { NodeClass } from '../node-class/node-class.js';

export type ClassReadiness =
  | { state: 'ready'; nodeClass: NodeClass; spec: NodeClassSpec }
  /** `unknown` passes by itself: the class is new, was just edited, or AWS is slow. */
  | { state: 'unknown' | 'unusable'; reason: string; message: string };

/** Whether a launch may start from this class. */
export function readinessOf(name: string, nodeClass: NodeClass | undefined): ClassReadiness {
  const subject = `EC2NodeClass ${name}`;
  if (!nodeClass)
    return { state: 'unusable', reason: 'NodeClassNotFound', message: `${subject} does not exist.` };
  if (nodeClass.deleting)
    return { state: 'unusable', reason: 'NodeClassTerminating', message: `${subject} is being deleted.` };

  const found = conditionOf(nodeClass.status, 'Ready');
  const ready = found?.observedGeneration === nodeClass.generation ? found : undefined;
  // Karpenter may have called a class Ready that has fields which we would ignore.
  if (ready?.status === 'True' && nodeClass.spec && nodeClass.problems.length === 0)
    return { state: 'ready', nodeClass, spec: nodeClass.spec };
  const detail = ready?.message ? `: ${ready.message}` : '.';
  return ready?.status === 'False'
    ? { state: 'unusable', reason: 'NodeClassNotReady', message: `${subject} is not Ready${detail}` }
    : {
        state: 'unknown',
        reason: 'NodeClassReadinessUnknown',
        message: `${subject} is not resolved yet${detail}`,
      };
}
