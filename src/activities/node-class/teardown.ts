// The steps that tear down a deleted class.
import { findingOf } from '../../clients/aws/call.js';
import { evidenceOf } from '../../domain/aws/evidence.js';
import { dated, type Finding } from '../../domain/blockers/blocker.js';
import type { ListedTemplate } from '../../domain/launch/template.js';
import { BLOCKED, NODE_CLASS_FINALIZER, NODE_CLASS_LABEL, TAGS } from '../../domain/names/names.js';
import { claimFinding, unconfirmedFinding } from '../../domain/node-class/findings.js';
import { teardownStatus } from '../../domain/node-class/status.js';
import type { ClassRequest, ClassStepResult } from '../../domain/node-class/step.js';
import { allFinished } from '../../domain/primitives/all-finished.js';
import { listed, sample } from '../../domain/primitives/text.js';
import type { Waiting } from '../../domain/temporal/step.js';
import { blockedOn } from '../shared/temporal.js';
import { ClassWriter } from '../shared/writers.js';
import { deleteAllProfiles } from './profiles.js';

export async function awaitNodeClaims(writer: ClassWriter, request: ClassRequest): Promise<ClassStepResult> {
  const claims = await writer.claims();
  if (claims.length === 0) return { status: 'done' };
  const names = listed(sample(claims.map(({ name }) => name)));
  writer.event('Normal', 'WaitingOnNodeClaimTermination', `Waiting for NodeClaims ${names}.`);
  return reportBlocked(writer, request, claims.map(claimFinding));
}

/** The step is done only once reads show that nothing is left. */
export async function deleteProfilesAndTemplates(
  writer: ClassWriter,
  request: ClassRequest,
): Promise<ClassStepResult> {
  // This step may have been blocked for a long time since the claims were last counted.
  const claims = await awaitNodeClaims(writer, request);
  if (claims.status !== 'done') return claims;

  // The two run side by side, so that trouble with one holds up nothing of the other.
  const findings = (await allFinished([deleteTemplates(writer), deleteAllProfiles(writer)])).flat();
  if (findings.length === 0) return { status: 'done' };
  writer.warnOfLasting(findings, 'CleanupBlocked');
  return reportBlocked(writer, request, findings);
}

/** Nothing would clean up after a class that has gone, so this checks again, whichever steps the workflow has run. */
export async function removeClassFinalizer(
  writer: ClassWriter,
  request: ClassRequest,
): Promise<ClassStepResult> {
  const resources = await deleteProfilesAndTemplates(writer, request);
  if (resources.status !== 'done') return resources;
  await writer.setFinalizers(writer.nodeClass.finalizers.filter((name) => name !== NODE_CLASS_FINALIZER));
  return { status: 'done' };
}

async function reportBlocked(
  writer: ClassWriter,
  { shown }: ClassRequest,
  findings: Finding[],
): Promise<Waiting> {
  const nowMs = writer.services.clock.now();
  await writer.setStatus(teardownStatus(writer.nodeClass, findings, nowMs));
  const blockers = dated(findings, [...writer.nodeClass.blockers, ...shown], nowMs);
  await writer.annotate({ [BLOCKED]: JSON.stringify(sample(blockers).first) });
  return blockedOn(blockers, shown);
}

/** Each template's own workflow deletes it, and a final list confirms that none is left. */
async function deleteTemplates(writer: ClassWriter): Promise<Finding[]> {
  const { aws, templateWorkflows, account } = writer.services;
  const list = async (): Promise<ListedTemplate[]> =>
    (
      await aws.templates.tagged({
        [TAGS.cluster]: account.cluster,
        [NODE_CLASS_LABEL]: writer.nodeClass.name,
      })
    ).filter(({ tags }) => evidenceOf(tags, account).isOfOurClass);
  try {
    const templates = await list();
    if (templates.length === 0) return [];
    writer.assertInCharge();
    const answers = await allFinished(templates.map(({ name }) => templateWorkflows.retire(name)));
    const findings = answers.filter((finding) => finding !== undefined);
    return findings.length > 0
      ? findings
      : (await list()).map(({ id }) => unconfirmedFinding(`launch-template/${id}`));
  } catch (error) {
    return [findingOf(error, 'launch-templates')];
  }
}
