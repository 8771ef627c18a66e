import { isRefusal } from '../../clients/kubernetes/errors.js';
import { readNodeClass } from '../../clients/kubernetes/node-classes.js';
import { dated, kubernetesFinding, type Finding } from '../../domain/blocker.js';
import { standbyFinding } from '../../domain/node-class/findings.js';
import { isStillManaged } from '../../domain/node-class/node-class.js';
import type { ClassStep, ClassStepInput, ClassStepResult } from '../../domain/node-class/step.js';
import { blockedOn, heartbeating } from '../temporal.js';
import { ClassHandle, Overtaken, StandingBy, type ClassServices } from './class-handle.js';
import { refresh } from './refresh.js';
import { awaitClaims, deleteResources, release } from './teardown.js';

export type NodeClassActivities = Record<
  'refreshNodeClass' | 'awaitNodeClaims' | 'deleteClassResources' | 'releaseNodeClass',
  ClassStep
>;

type Work = (handle: ClassHandle, input: ClassStepInput) => Promise<ClassStepResult>;

/** Without `services`, in observe mode, each one ends a run that an earlier own mode left open. */
export function nodeClassActivities(services: ClassServices | undefined): NodeClassActivities {
  const stepFor =
    (work: Work): ClassStep =>
    (input) =>
      services
        ? heartbeating((signal) => runStep(services, work, input, signal))
        : Promise.resolve({
            status: 'ended',
            finalizerIsOff: false,
            message: 'The worker does not run with --karpenter-api=own.',
          });
  return {
    refreshNodeClass: stepFor(refresh),
    awaitNodeClaims: stepFor(awaitClaims),
    deleteClassResources: stepFor(deleteResources),
    releaseNodeClass: stepFor(release),
  };
}

async function runStep(
  services: ClassServices,
  work: Work,
  input: ClassStepInput,
  signal: AbortSignal,
): Promise<ClassStepResult> {
  const { cluster, nodeClass: target } = input.target;
  const blockedBy = (finding: Finding): ClassStepResult =>
    blockedOn(dated([finding], input.shown, Date.now()), input.shown);
  for (;;) {
    try {
      const nodeClass = await readNodeClass(services.api, target.name, signal);
      if (!isStillManaged(nodeClass, target)) {
        return {
          status: 'ended',
          finalizerIsOff: true,
          message: 'The class went, or lost its finalizer, without a teardown by this run.',
        };
      }
      const handle = new ClassHandle(services, { cluster, region: services.aws.region }, signal, nodeClass);
      handle.assertInCharge();
      return await work(handle, input);
    } catch (error) {
      if (error instanceof StandingBy) return blockedBy(standbyFinding(error.message));
      if (isRefusal(error)) return blockedBy(kubernetesFinding(error.message, `ec2nodeclass/${target.name}`));
      if (!(error instanceof Overtaken)) throw error;
    }
  }
}
