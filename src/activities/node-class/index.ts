import { findingOf } from '../../clients/aws/call.js';
import { readCustom } from '../../clients/kubernetes/custom.js';
import { NODE_CLASSES } from '../../clients/kubernetes/node-classes.js';
import { BLOCKED, NODE_CLASS_FINALIZER, NODE_CLASS_LABEL, TAGS } from '../../domain/kubernetes/names.js';
import { isClusterResource, type ListedTemplate } from '../../domain/launch/template.js';
import { dated, type Finding } from '../../domain/lifecycle/blocker.js';
import { unconfirmedFinding } from '../../domain/node-class/findings.js';
import { isStillManaged } from '../../domain/node-class/node-class.js';
import { CLASS_STAGES, type ClassOperations } from '../../domain/node-class/stages.js';
import { teardownStatus } from '../../domain/node-class/status.js';
import type { ClassStepInput, ClassStepResult } from '../../domain/node-class/step.js';
import { NOT_OWN_MODE } from '../../domain/ownership/standby.js';
import { allFinished } from '../../domain/primitives/all-finished.js';
import { sample } from '../../domain/primitives/text.js';
import { retryOnConflict } from '../handle.js';
import type { OwnServices } from '../services.js';
import { blockedOn, stageActivities } from '../temporal.js';
import { ClassHandle } from './class-handle.js';
import { deleteAllProfiles } from './delete-profiles.js';
import { refresh } from './refresh.js';

/** Without `services`, in observe mode, each activity ends a run that an earlier own mode left open. */
export function nodeClassActivities(services: OwnServices | undefined): object {
  return stageActivities(
    CLASS_STAGES,
    async (stage, input: ClassStepInput, signal): Promise<ClassStepResult> => {
      if (!services) return { status: 'ended', finalizerIsOff: false, message: NOT_OWN_MODE };
      const { nodeClass: target } = input.target;
      return retryOnConflict(`ec2nodeclass/${target.name}`, input.shown, async () => {
        const nodeClass = await readCustom(services.api, NODE_CLASSES, target.name, signal);
        if (!isStillManaged(nodeClass, target)) {
          const message = 'The class went, or lost its finalizer, without a teardown by this run.';
          return { status: 'ended', finalizerIsOff: true, message };
        }
        const handle = new ClassHandle(services, nodeClass, signal);
        handle.assertInCharge();
        return stage.run(classOperations(handle, input));
      });
    },
  );
}

function classOperations(handle: ClassHandle, input: ClassStepInput): ClassOperations {
  return {
    event: (type, reason, message) => handle.announce(type, reason, message),
    refresh: () => refresh(handle, input),
    listClaims: () => handle.claims(),
    deleteTemplates: () => deleteTemplates(handle),
    deleteProfiles: () => deleteAllProfiles(handle),
    removeFinalizer: () =>
      handle.setFinalizers(handle.nodeClass.finalizers.filter((name) => name !== NODE_CLASS_FINALIZER)),

    async reportBlocked(findings) {
      await handle.setStatus(teardownStatus(handle.nodeClass, findings, Date.now()));
      const blockers = dated(findings, [...handle.nodeClass.blockers, ...input.shown], Date.now());
      await handle.annotate({ [BLOCKED]: JSON.stringify(sample(blockers).first) });
      return blockedOn(blockers, input.shown);
    },
  };
}

/** Each template's own workflow deletes it. The last word is a list's. */
async function deleteTemplates(handle: ClassHandle): Promise<Finding[]> {
  const { aws, templateWorkflows, account } = handle.services;
  const list = async (): Promise<ListedTemplate[]> =>
    (
      await aws.templates.tagged({
        [TAGS.cluster]: account.cluster,
        [NODE_CLASS_LABEL]: handle.nodeClass.name,
      })
    ).filter(({ tags }) => isClusterResource(tags, account));
  try {
    const templates = await list();
    if (templates.length === 0) return [];
    handle.assertInCharge();
    const answers = await allFinished(templates.map(({ name }) => templateWorkflows.retire(name)));
    const findings = answers.filter((finding) => finding !== undefined);
    return findings.length > 0
      ? findings
      : (await list()).map(({ id }) => unconfirmedFinding(`launch-template/${id}`));
  } catch (error) {
    return [findingOf(error, 'launch-templates')];
  }
}
