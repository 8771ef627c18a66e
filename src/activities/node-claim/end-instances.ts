import { findingOf } from '../../clients/aws/call.js';
import { karpenterMetrics, placeOf, secondsSince } from '../../clients/metrics.js';
import {
  type InstanceDetails,
  type InstanceRef,
  isDying,
  NOT_FOUND_PERSISTS_MS,
  parseProviderId,
} from '../../domain/aws/instance.js';
import { awsFinding, dated, type Finding } from '../../domain/blockers/blocker.js';
import { holds, trueCondition } from '../../domain/kubernetes/conditions.js';
import { BLOCKED, KARPENTER_FINALIZER, PROGRESS, TAGS } from '../../domain/names/names.js';
import { settlesAtMs, unansweredFinding } from '../../domain/node-claim/launch-record.js';
import { type NodeClaim, sinceMs } from '../../domain/node-claim/node-claim.js';
import type { ClaimPlan } from '../../domain/node-claim/stage.js';
import { endInstancesStage } from '../../domain/node-claim/stages/end-instances.js';
import { sample } from '../../domain/primitives/text.js';
import { formatTimestamp, parseTimestamp } from '../../domain/primitives/time.js';
import { notInClusterFinding } from '../../domain/termination/preconditions.js';
import { shuttingDownFinding } from '../../domain/termination/stages/await-terminated.js';
import { endStray, listNodes, terminate } from '../shared/stray-instances.js';
import type { ClaimWriter } from '../shared/writers.js';
import { adoptLaunched } from './launch-instance.js';
import type { ClaimStep } from './reconcile.js';

export const endInstances: ClaimStep<{ type: 'end-instances' }> = {
  stage: endInstancesStage,
  removesFinalizer: true,
  perform: terminateInstances,

  // With its Node gone, the claim itself has to say what keeps it.
  async beforeSleep(writer, findings, shown) {
    writer.warnOfLasting(findings);
    const blockers = dated(findings, [...writer.claim.blockers, ...shown], writer.services.clock.now());
    await writer.annotate({ [BLOCKED]: JSON.stringify(sample(blockers).first) });
    return blockers;
  },
};

/** Ends any instance that carries the claim's UID and is not its own. */
export async function endDuplicates(
  writer: ClaimWriter,
): Promise<{ duplicates: InstanceDetails[]; findings: Finding[] }> {
  const { services, claim, signal } = writer;
  const ownId = parseProviderId(claim.status.providerID)?.id;
  const tagged = claim.launch ? await services.aws.finder.launchedFor(claim.uid) : [];
  const duplicates = tagged.filter(
    ({ id, state, tags }) => id !== ownId && state !== 'terminated' && !tags.has(TAGS.released),
  );
  const living = duplicates.filter((duplicate) => !isDying(duplicate));
  const nodes = living.length > 0 ? await listNodes(services, signal) : [];
  const findings: Finding[] = [];
  for (const duplicate of living) {
    writer.event(
      'Warning',
      'ExtraInstance',
      `Ending instance ${duplicate.id}, which was launched for this claim but is not its instance.`,
    );
    const { finding } = await endStray(services, duplicate, nodes, signal);
    if (finding) findings.push(finding);
  }
  return { duplicates, findings };
}

/** Resolves to undefined once it has changed the claim. The finalizer goes when reads show that no instance is left. */
async function terminateInstances(writer: ClaimWriter): Promise<ClaimPlan | undefined> {
  const subject = `nodeclaim/${writer.claim.name}`;
  try {
    if (await adoptLaunched(writer)) return undefined;
    const wakeAtMs = settlesAtMs(writer.claim.launch);
    if (writer.services.clock.now() < wakeAtMs)
      return { findings: [unansweredFinding(subject, wakeAtMs)], wakeAtMs };

    const instance = parseProviderId(writer.claim.status.providerID);
    const own = instance && (await endOwn(writer, instance));
    const { duplicates, findings } = await endDuplicates(writer);
    const awaited = duplicates.map(({ id }) =>
      shuttingDownFinding(id, sinceMs(writer.claim, 'InstanceTerminating')),
    );
    if (own ?? duplicates.length > 0)
      return { findings: [...(own ? [own] : []), ...(findings.length > 0 ? findings : awaited)] };
  } catch (error) {
    return { findings: [findingOf(error, subject)] };
  }
  await writer.patch({
    metadata: { finalizers: writer.claim.finalizers.filter((name) => name !== KARPENTER_FINALIZER) },
  });
  writer.event('Normal', 'Finalized', 'No instance is left; removed the finalizer.');
  countTerminated(writer.claim);
  return undefined;
}

function countTerminated(claim: NodeClaim): void {
  const place = placeOf(claim);
  const { nodepool } = place;
  karpenterMetrics.claimsTerminated.inc(place);
  karpenterMetrics.claimTermination.observe(
    { nodepool },
    claim.deletedAtMs === undefined ? 0 : secondsSince(claim.deletedAtMs),
  );
  if (holds(claim.status, 'InstanceTerminating'))
    karpenterMetrics.instanceTermination.observe(
      { nodepool },
      secondsSince(sinceMs(claim, 'InstanceTerminating')),
    );
}

/** Returns undefined once it is gone. */
async function endOwn(writer: ClaimWriter, ref: InstanceRef): Promise<Finding | undefined> {
  const { services, signal } = writer;
  const subject = `instance/${ref.id}`;
  const instance = await services.instances.read(ref);
  if (instance.state === 'terminated') return undefined;
  if (instance.state === 'unreadable') return awsFinding(instance.failure, subject);

  if (instance.state === 'not-found') {
    const missingSinceMs =
      parseTimestamp(writer.claim.annotations[PROGRESS.missingSinceMs] ?? '') ?? writer.services.clock.now();
    if (writer.services.clock.now() >= missingSinceMs + NOT_FOUND_PERSISTS_MS) return undefined;
    await writer.annotate({ [PROGRESS.missingSinceMs]: formatTimestamp(missingSinceMs) });
    const message = `EC2 does not know instance ${ref.id}. The claim is released once that answer has lasted five minutes.`;
    return { kind: 'InstanceNotFound', subject, message, clearsByItself: true };
  }
  await writer.annotate({ [PROGRESS.missingSinceMs]: null });

  if (instance.state !== 'shutting-down') {
    const refusal = instance.inCluster
      ? await terminate(services, ref.id, signal)
      : notInClusterFinding(ref.id, services.account.cluster);
    if (refusal) return refusal;
    writer.event('Normal', 'InstanceTerminating', `EC2 accepted the termination of instance ${ref.id}.`);
  }
  await writer.setConditions([trueCondition('InstanceTerminating')]);
  return shuttingDownFinding(ref.id, sinceMs(writer.claim, 'InstanceTerminating'));
}
