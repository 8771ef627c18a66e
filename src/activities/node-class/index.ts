import { NODE_CLASSES, readCustom } from '../../clients/kubernetes/karpenter.js';
import { EC2_NODE_CLASS } from '../../domain/api/kinds.js';
import { isStillManaged } from '../../domain/node-class/node-class.js';
import type { ClassRequest, ClassStepResult } from '../../domain/node-class/step.js';
import { NOT_OWN_MODE } from '../../domain/ownership/standby.js';
import type { OwnServices } from '../shared/services.js';
import { stepActivities } from '../shared/temporal.js';
import { ClassWriter, retryOnConflict } from '../shared/writers.js';
import { refreshNodeClass } from './refresh-node-class.js';
import { awaitNodeClaims, deleteProfilesAndTemplates, removeClassFinalizer } from './teardown.js';

/** By the names under which `manageNodeClass` calls them. */
const STEPS = { refreshNodeClass, awaitNodeClaims, deleteProfilesAndTemplates, removeClassFinalizer };

export type ClassSteps = {
  [Name in keyof typeof STEPS]: (request: ClassRequest) => Promise<ClassStepResult>;
};

/** Without `services`, in observe mode, each activity ends a run that an earlier own mode left open. */
export function nodeClassActivities(services: OwnServices | undefined): ClassSteps {
  return stepActivities(STEPS, async (step, request: ClassRequest, signal): Promise<ClassStepResult> => {
    if (!services) return { status: 'stopped', notes: [NOT_OWN_MODE] };
    const { nodeClass: target } = request.target;
    const subject = { kind: EC2_NODE_CLASS, object: target, shown: request.shown, signal };
    return retryOnConflict(services, subject, async (): Promise<ClassStepResult> => {
      const nodeClass = await readCustom(services.api, NODE_CLASSES, target.name, signal);
      // A retry of the last step finds that its first attempt has removed the finalizer.
      if (!isStillManaged(nodeClass, target))
        return step === removeClassFinalizer
          ? { status: 'done' }
          : {
              status: 'stopped',
              notes: ['The class went, or lost its finalizer, without a teardown by this run.'],
            };
      const writer = new ClassWriter(services, nodeClass, signal);
      writer.assertInCharge();
      return step(writer, request);
    });
  });
}
