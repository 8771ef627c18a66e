// AWS is always listed before Kubernetes, so that a resource's owner is never the newer of the two.
import { findingOf } from '../../clients/aws/call.js';
import { NODE_CLAIMS } from '../../clients/kubernetes/node-claims.js';
import { lifecycleSpec } from '../../clients/temporal/workflow-specs.js';
import { parseProviderId } from '../../domain/aws/instance.js';
import { NODE_CLASS_LABEL, TAGS } from '../../domain/kubernetes/names.js';
import { isClusterResource } from '../../domain/launch/template.js';
import {
  isClusterProfile,
  isInstanceGone,
  isOrphanedProfile,
  judgeInstances,
  MAX_TERMINATIONS,
  mayHaveLostInstance,
} from '../../domain/leaks/sweep.js';
import { explain } from '../../domain/lifecycle/blocker.js';
import { allFinished } from '../../domain/primitives/all-finished.js';
import { listed, sample } from '../../domain/primitives/text.js';
import { endStray, listNodes } from '../end-stray.js';
import { assertInCharge, unlessConflict } from '../handle.js';
import { ClaimHandle } from '../node-claim/claim-handle.js';
import type { AwsServices, OwnServices } from '../services.js';
import type { Tally } from './tally.js';

export interface Round<S = AwsServices> {
  services: S;
  signal: AbortSignal;
  tally: Tally;
  /** What this part suspected in the sweep before. */
  suspects: string[];
}

/** Starting a workflow that is open already changes nothing, its idle timer included. */
export async function adoptTemplates({
  services: { aws, account, templateWorkflows },
  tally,
}: Round): Promise<void> {
  const templates = await aws.templates.tagged({ [TAGS.cluster]: account.cluster });
  for (const { name, tags } of templates)
    if (tags.has(NODE_CLASS_LABEL) && !isClusterResource(tags, account))
      tally.report(`Launch template ${name} was left, because it was made for another cluster of this name.`);
  await allFinished(
    templates
      .filter(({ tags }) => isClusterResource(tags, account))
      .map(({ name }) => templateWorkflows.adopt(name)),
  );
}

export async function sweepClaims({ services, signal, tally, suspects }: Round<OwnServices>): Promise<void> {
  const { cache, karpenter, instances } = services;
  if (cache.nodes.problem) throw new Error(cache.nodes.problem);
  const checks = karpenter.claims.all().map(async (claim) => {
    const ref = parseProviderId(claim.status.providerID);
    if (!ref || !mayHaveLostInstance(claim, cache.nodesOf(claim))) return;
    const instance = await instances.read(ref);
    if (instance.state === 'unreadable')
      tally.report(`Could not read instance ${ref.id}: ${instance.failure.message}`);
    if (instance.state === 'not-found') tally.suspects.push(ref.id);

    if (!isInstanceGone(instance, suspects.includes(ref.id))) return;

    const cause = { reason: 'InstanceGone', message: `Its instance ${ref.id} is gone.` };
    if (await unlessConflict(new ClaimHandle(services, claim, signal).delete('Warning', cause)))
      tally.did(`Deleted NodeClaim ${claim.name}, whose instance ${ref.id} is gone.`);
  });
  await allFinished(checks);
}

export async function sweepInstances({
  services,
  signal,
  tally,
  suspects,
}: Round<OwnServices>): Promise<void> {
  const { account, api, aws, workflows } = services;
  const instances = await aws.finder.tagged({ [TAGS.cluster]: account.cluster, [NODE_CLASS_LABEL]: '*' });
  if (instances.length === 0) return;
  // A missing CRD fails this list, since "no claims" would mean "end everything".
  const { items: claims } = await api.list(NODE_CLAIMS.path, NODE_CLAIMS.parse, { signal });
  const nodes = await listNodes(services, signal);

  // Only what is ended counts, so that a few which EC2 refuses to end cannot shield the rest.
  let ended = 0;
  for (const verdict of judgeInstances({ account, instances, claims, nodes }, suspects, Date.now())) {
    const { id } = verdict.instance;
    if (verdict.action === 'tell-owner') {
      await workflows.wake(lifecycleSpec(account.cluster, 'NodeClaim', verdict.claim));
      continue;
    }
    const leave = (reason: string): void =>
      tally.report(`Instance ${id} has no NodeClaim, and was left because ${reason}.`);
    if (verdict.action !== 'report') tally.suspects.push(id);
    if (verdict.action !== 'end' || ended >= MAX_TERMINATIONS) {
      leave(verdict.action === 'end' ? `a sweep ends at most ${MAX_TERMINATIONS}` : verdict.reason);
      continue;
    }
    const { acted, finding } = await endStray(services, verdict.instance, nodes, signal);
    if (acted) ended++;
    if (!finding) tally.did(`Terminated instance ${id}, which had no NodeClaim.`);
    else if (acted) tally.did(`Deleted ${finding.subject}, whose instance ${id} had no NodeClaim.`);
    else if (finding.kind === 'NodeRemains') leave('its Node had just changed');
    else tally.report(explain(finding));
  }
}

export async function sweepProfiles(round: Round): Promise<void> {
  const { account, aws } = round.services;
  const candidates = (await aws.profiles.list()).filter((profile) => isOrphanedProfile(profile, account, []));
  if (candidates.length === 0) return;
  const classes = await round.services.listNodeClasses(round.signal);
  for (const { name } of candidates.filter((profile) => isOrphanedProfile(profile, account, classes))) {
    await deleteOrphan(round, name).catch((error: unknown) =>
      round.tally.report(explain(findingOf(error, `instance-profile/${name}`))),
    );
  }
}

async function deleteOrphan({ services, signal, tally }: Round, name: string): Promise<void> {
  const { profiles } = services.aws;
  const profile = await profiles.get(name);
  if (!profile) return;
  const isOurs = isClusterProfile(profile, services.account);
  const users = isOurs ? await profiles.instancesUsing(profile) : [];
  if (!isOurs || users.length > 0) {
    const reason = isOurs ? `it is used by ${listed(sample(users))}` : "its tags are not this cluster's";
    tally.report(`Instance profile ${name} has no class, and was left because ${reason}.`);
    return;
  }

  assertInCharge(services, signal);
  await profiles.delete(profile);
  if (!(await profiles.get(name))) tally.did(`Deleted instance profile ${name}, whose class is gone.`);
}
