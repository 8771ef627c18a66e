// A claim's side of EC2 once it is launched: the instance's name, any twins, and the end of them all.
import { findingOf } from '../../clients/aws/call.js';
import { karpenterMetrics, placeOf, secondsSince } from '../../clients/metrics.js';
import {
  type InstanceDetails,
  type InstanceRef,
  isDying,
  NOT_FOUND_PERSISTS_MS,
  parseProviderId,
} from '../../domain/aws/instance.js';
import { holding, holds } from '../../domain/kubernetes/conditions.js';
import { CLAIM_TAGGED, KARPENTER_FINALIZER, PROGRESS, TAGS } from '../../domain/kubernetes/names.js';
import { settlesAtMs, unansweredFinding } from '../../domain/launch/record.js';
import { awsFinding, type Finding } from '../../domain/lifecycle/blocker.js';
import { type NodeClaim, sinceMs } from '../../domain/node-claim/node-claim.js';
import type { ClaimPlan } from '../../domain/node-claim/stage.js';
import { formatTimestamp, parseTimestamp } from '../../domain/primitives/time.js';
import { notInClusterFinding } from '../../domain/termination/preconditions.js';
import { shuttingDownFinding } from '../../domain/termination/stages/await-terminated.js';
import { endStray, listNodes, terminate } from '../stray-instances.js';
import type { ClaimHandle } from './claim-handle.js';
import { adoptLaunched } from './launch.js';

/** Names a running claim's instance after its Node, and ends any other that carries the claim's UID. */
export async function checkInstances(handle: ClaimHandle): Promise<Finding[]> {
  try {
    const { findings } = await endTwins(handle);
    await nameInstance(handle);
    return findings.filter(({ kind }) => kind !== 'NodeRemains');
  } catch (error) {
    return [findingOf(error, `nodeclaim/${handle.claim.name}`)];
  }
}

async function nameInstance(handle: ClaimHandle): Promise<void> {
  const { name, annotations, status } = handle.claim;
  const { aws } = handle.services;
  const instance = parseProviderId(status.providerID);
  if (!instance || !status.nodeName || annotations[CLAIM_TAGGED] === 'true') return;
  const tags = (await aws.finder.recently(instance.id))?.tags;
  if (tags?.get(TAGS.cluster) !== handle.services.account.cluster) return;

  const missing = Object.entries({ Name: status.nodeName, [TAGS.claim]: name }).filter(
    ([key]) => !tags.has(key),
  );
  handle.assertInCharge();
  if (missing.length > 0) await aws.fleets.tag(instance.id, Object.fromEntries(missing));
  await handle.annotate({ [CLAIM_TAGGED]: 'true' });
}

async function endTwins(handle: ClaimHandle): Promise<{ twins: InstanceDetails[]; findings: Finding[] }> {
  const { services, claim, signal } = handle;
  const ownId = parseProviderId(claim.status.providerID)?.id;
  const tagged = claim.launch ? await services.aws.finder.launchedFor(claim.uid) : [];
  const twins = tagged.filter(
    ({ id, state, tags }) => id !== ownId && state !== 'terminated' && !tags.has(TAGS.released),
  );
  const living = twins.filter((twin) => !isDying(twin));
  const nodes = living.length > 0 ? await listNodes(services, signal) : [];
  const findings: Finding[] = [];
  for (const twin of living) {
    handle.announce(
      'Warning',
      'ExtraInstance',
      `Ending instance ${twin.id}, which was launched for this claim but is not its instance.`,
    );
    const { finding } = await endStray(services, twin, nodes, signal);
    if (finding) findings.push(finding);
  }
  return { twins, findings };
}

/** Resolves to nothing once it has changed the claim. The finalizer goes when reads show that no instance is left. */
export async function terminateInstances(handle: ClaimHandle): Promise<ClaimPlan | undefined> {
  const subject = `nodeclaim/${handle.claim.name}`;
  try {
    if (await adoptLaunched(handle)) return undefined;
    const wakeAtMs = settlesAtMs(handle.claim.launch);
    if (Date.now() < wakeAtMs) return { findings: [unansweredFinding(subject, wakeAtMs)], wakeAtMs };

    const instance = parseProviderId(handle.claim.status.providerID);
    const own = instance && (await endOwn(handle, instance));
    const { twins, findings } = await endTwins(handle);
    const awaited = twins.map(({ id }) =>
      shuttingDownFinding(id, sinceMs(handle.claim, 'InstanceTerminating')),
    );
    if (own ?? twins.length > 0)
      return { findings: [...(own ? [own] : []), ...(findings.length > 0 ? findings : awaited)] };
  } catch (error) {
    return { findings: [findingOf(error, subject)] };
  }
  await handle.patch({
    metadata: { finalizers: handle.claim.finalizers.filter((name) => name !== KARPENTER_FINALIZER) },
  });
  handle.announce('Normal', 'Finalized', 'No instance is left; removed the finalizer.');
  countTerminated(handle.claim);
  return undefined;
}

function countTerminated(claim: NodeClaim): void {
  const place = placeOf(claim);
  const { nodepool } = place;
  karpenterMetrics.claimsTerminated.inc(place);
  karpenterMetrics.claimTermination.observe({ nodepool }, secondsSince(claim.deletedAtMs ?? Date.now()));
  if (holds(claim.status, 'InstanceTerminating'))
    karpenterMetrics.instanceTermination.observe(
      { nodepool },
      secondsSince(sinceMs(claim, 'InstanceTerminating')),
    );
}

/** Nothing once it is gone. */
async function endOwn(handle: ClaimHandle, ref: InstanceRef): Promise<Finding | undefined> {
  const { services, signal } = handle;
  const subject = `instance/${ref.id}`;
  const instance = await services.instances.read(ref);
  if (instance.state === 'terminated') return undefined;
  if (instance.state === 'unreadable') return awsFinding(instance.failure, subject);

  if (instance.state === 'not-found') {
    const missingSinceMs =
      parseTimestamp(handle.claim.annotations[PROGRESS.missingSinceMs] ?? '') ?? Date.now();
    if (Date.now() >= missingSinceMs + NOT_FOUND_PERSISTS_MS) return undefined;
    await handle.annotate({ [PROGRESS.missingSinceMs]: formatTimestamp(missingSinceMs) });
    const message = `EC2 does not know instance ${ref.id}. The claim is released once that answer has lasted five minutes.`;
    return { kind: 'InstanceNotFound', subject, message, clearsByItself: true };
  }
  await handle.annotate({ [PROGRESS.missingSinceMs]: null });

  if (instance.state !== 'shutting-down') {
    const refusal = instance.inCluster
      ? await terminate(services, ref.id, signal)
      : notInClusterFinding(ref.id, services.account.cluster);
    if (refusal) return refusal;
    handle.announce('Normal', 'InstanceTerminating', `EC2 accepted the termination of instance ${ref.id}.`);
  }
  await handle.setConditions([holding('InstanceTerminating')]);
  return shuttingDownFinding(ref.id, sinceMs(handle.claim, 'InstanceTerminating'));
}
