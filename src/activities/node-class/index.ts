import { readCustom } from '../../clients/kubernetes/custom.js';
import { NODE_CLASSES } from '../../clients/kubernetes/node-classes.js';
import { isStillManaged } from '../../domain/node-class/node-class.js';
import type { ClassStep, ClassStepInput, ClassStepResult } from '../../domain/node-class/step.js';
import { NOT_OWN_MODE } from '../../domain/standby.js';
import { untilSettled } from '../handle.js';
import type { OwnServices } from '../services.js';
import { heartbeating } from '../temporal.js';
import { ClassHandle } from './class-handle.js';
import { refresh } from './refresh.js';
import { awaitClaims, deleteResources, release } from './teardown.js';

export type NodeClassActivities = Record<
  'refreshNodeClass' | 'awaitNodeClaims' | 'deleteClassResources' | 'releaseNodeClass',
  ClassStep
>;

type Work = (handle: ClassHandle, input: ClassStepInput) => Promise<ClassStepResult>;

/** Without `services`, in observe mode, each one ends a run that an earlier own mode left open. */
export function nodeClassActivities(services: OwnServices | undefined): NodeClassActivities {
  const stepFor =
    (work: Work): ClassStep =>
    (input) =>
      services
        ? heartbeating((signal) => runStep(services, work, input, signal))
        : Promise.resolve({
            status: 'ended',
            finalizerIsOff: false,
            message: NOT_OWN_MODE,
          });
  return {
    refreshNodeClass: stepFor(refresh),
    awaitNodeClaims: stepFor(awaitClaims),
    deleteClassResources: stepFor(deleteResources),
    releaseNodeClass: stepFor(release),
  };
}

function runStep(
  services: OwnServices,
  work: Work,
  input: ClassStepInput,
  signal: AbortSignal,
): Promise<ClassStepResult> {
  const { nodeClass: target } = input.target;
  return untilSettled(`ec2nodeclass/${target.name}`, input.shown, async () => {
    const nodeClass = await readCustom(services.api, NODE_CLASSES, target.name, signal);
    if (!isStillManaged(nodeClass, target)) {
      return {
        status: 'ended',
        finalizerIsOff: true,
        message: 'The class went, or lost its finalizer, without a teardown by this run.',
      };
    }
    const handle = new ClassHandle(services, nodeClass, signal);
    handle.assertInCharge();
    return work(handle, input);
  });
}
