import { findingOf } from '../../clients/aws/call.js';
import { NODE_CLASSES } from '../../clients/kubernetes/karpenter.js';
import { write } from '../../clients/kubernetes/nodes.js';
import { parseProviderId } from '../../domain/aws/instance.js';
import type { Finding } from '../../domain/blockers/blocker.js';
import type { Node } from '../../domain/kubernetes/objects.js';
import { CLAIM_TAGGED, DISRUPTED_TAINT, TAGS } from '../../domain/names/names.js';
import { runUntilExpiryStage } from '../../domain/node-claim/stages/run-until-expiry.js';
import { desiredStateOf, noteDrift } from '../shared/drift.js';
import type { ClaimWriter } from '../shared/writers.js';
import { endDuplicates } from './end-instances.js';
import { writeRefusedLabels } from './launch-instance.js';
import type { ClaimStep } from './reconcile.js';

export const runUntilExpiry: ClaimStep<{ type: 'remove-taint'; node: Node }> = {
  stage: runUntilExpiryStage,

  async perform(writer, { node }) {
    const taints = node.taints.filter(({ key }) => key !== DISRUPTED_TAINT.key);
    await writer.setConditions([], ['DisruptionReason']);
    const patch = { metadata: { resourceVersion: node.resourceVersion }, spec: { taints } };
    await write(writer.services.api, node, patch, writer.signal);
  },

  async beforeSleep(writer) {
    const { pool, className = '' } = writer.claim;
    // A pool judges the drift of its own claims.
    if (!pool) await noteDrift(writer, desiredStateOf(await writer.read(NODE_CLASSES, className)));
    const findings = await checkInstances(writer);
    // Another refusal is thrown, which would hide those findings.
    if (findings.length === 0) await writeRefusedLabels(writer);
    writer.warnOfLasting(findings);
    return findings;
  },
};

/** Names a running claim's instance after its Node, and ends any other that carries the claim's UID. */
async function checkInstances(writer: ClaimWriter): Promise<Finding[]> {
  try {
    const { findings } = await endDuplicates(writer);
    await nameInstance(writer);
    return findings.filter(({ kind }) => kind !== 'NodeRemains');
  } catch (error) {
    return [findingOf(error, `nodeclaim/${writer.claim.name}`)];
  }
}

async function nameInstance(writer: ClaimWriter): Promise<void> {
  const { name, annotations, status } = writer.claim;
  const { aws } = writer.services;
  const instance = parseProviderId(status.providerID);
  if (!instance || !status.nodeName || annotations[CLAIM_TAGGED] === 'true') return;
  const tags = (await aws.finder.recently(instance.id))?.tags;
  if (tags?.get(TAGS.cluster) !== writer.services.account.cluster) return;

  const missing = Object.entries({ Name: status.nodeName, [TAGS.claim]: name }).filter(
    ([key]) => !tags.has(key),
  );
  writer.assertInCharge();
  if (missing.length > 0) await aws.fleets.tag(instance.id, Object.fromEntries(missing));
  await writer.annotate({ [CLAIM_TAGGED]: 'true' });
}
