import { findingOf } from '../../clients/aws/call.js';
import { dated, explain, type Finding } from '../../domain/blocker.js';
import { isClusterResource, type ListedTemplate } from '../../domain/launch/template.js';
import { BLOCKED, NODE_CLASS_FINALIZER, NODE_CLASS_LABEL, TAGS } from '../../domain/names.js';
import { claimFinding, unconfirmedFinding } from '../../domain/node-class/findings.js';
import { teardownStatus } from '../../domain/node-class/status.js';
import type { ClassStepInput, ClassStepResult } from '../../domain/node-class/step.js';
import { listed, sample } from '../../domain/text.js';
import { allFinished } from '../all-finished.js';
import { blockedOn } from '../temporal.js';
import type { ClassHandle } from './class-handle.js';
import { deleteAllProfiles } from './delete-profiles.js';

export async function awaitClaims(handle: ClassHandle, input: ClassStepInput): Promise<ClassStepResult> {
  const claims = await handle.claims();
  if (claims.length === 0) return { status: 'done' };
  handle.announce(
    'Normal',
    'WaitingOnNodeClaimTermination',
    `Waiting for NodeClaims ${listed(sample(claims.map(({ name }) => name)))}.`,
  );
  return blocked(handle, input, claims.map(claimFinding));
}

export async function deleteResources(handle: ClassHandle, input: ClassStepInput): Promise<ClassStepResult> {
  // This step may have been blocked for a long time since the claims were last counted.
  const claims = await awaitClaims(handle, input);
  if (claims.status !== 'done') return claims;

  // Side by side, so that trouble with one holds up nothing of the other.
  const findings = (await allFinished([deleteTemplates(handle), deleteAllProfiles(handle)])).flat();
  if (findings.length === 0) return { status: 'done' };
  for (const finding of findings)
    if (!finding.clearsByItself) handle.announce('Warning', 'CleanupBlocked', explain(finding));
  return blocked(handle, input, findings);
}

export async function release(handle: ClassHandle): Promise<ClassStepResult> {
  await handle.setFinalizers(
    handle.nodeClass.finalizers.filter((finalizer) => finalizer !== NODE_CLASS_FINALIZER),
  );
  return { status: 'done' };
}

/** Each template's own workflow deletes it. The last word is a list's. */
async function deleteTemplates(handle: ClassHandle): Promise<Finding[]> {
  const { aws, desk, account } = handle.services;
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
    const answers = await allFinished(templates.map(({ name }) => desk.retire(name)));
    const findings = answers.filter((finding) => finding !== undefined);
    return findings.length > 0
      ? findings
      : (await list()).map(({ id }) => unconfirmedFinding(`launch-template/${id}`));
  } catch (error) {
    return [findingOf(error, 'launch-templates')];
  }
}

async function blocked(
  handle: ClassHandle,
  { shown }: ClassStepInput,
  findings: Finding[],
): Promise<ClassStepResult> {
  await handle.setStatus(teardownStatus(handle.nodeClass, findings, Date.now()));
  const blockers = dated(findings, [...handle.nodeClass.blockers, ...shown], Date.now());
  await handle.annotate({ [BLOCKED]: JSON.stringify(sample(blockers).first) });
  return blockedOn(blockers, shown);
}
