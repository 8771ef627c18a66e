// The sweep's activities. AWS is always listed before Kubernetes, so that a resource's owner is never the newer.
import { findingOf } from '../../clients/aws/call.js';
import { NODE_CLAIMS, NODE_CLASSES } from '../../clients/kubernetes/karpenter.js';
import type { Log } from '../../clients/log.js';
import { leakCounts, metrics } from '../../clients/metrics.js';
import { lifecycleSpec } from '../../clients/temporal/workflow-client.js';
import { evidenceOf } from '../../domain/aws/evidence.js';
import { parseProviderId } from '../../domain/aws/instance.js';
import { explain } from '../../domain/blockers/blocker.js';
import {
  isInstanceGone,
  isOrphanedProfile,
  judgeInstances,
  MAX_TERMINATIONS,
  mayHaveLostInstance,
} from '../../domain/leaks/leaks.js';
import { NODE_CLASS_LABEL, TAGS } from '../../domain/names/names.js';
import { NOT_OWN_MODE, standbyFinding } from '../../domain/ownership/standby.js';
import { allFinished } from '../../domain/primitives/all-finished.js';
import { messageOf } from '../../domain/primitives/errors.js';
import { listed, oneLine, type Sample, sample } from '../../domain/primitives/text.js';
import { assertInCharge, type OwnServices } from '../shared/services.js';
import { endStray, listNodes } from '../shared/stray-instances.js';
import { heartbeating } from '../shared/temporal.js';
import { ClaimWriter, unlessConflict } from '../shared/writers.js';

export type SweepActivities = Record<
  'adoptLaunchTemplates' | 'sweepNodeClaims' | 'sweepInstances' | 'sweepProfiles',
  (suspects: string[]) => Promise<SweepReport>
>;

export function sweepActivities(services: OwnServices | undefined): SweepActivities {
  return {
    adoptLaunchTemplates: activityFor(services, 'launch templates', 'launch_template', adoptTemplates),
    sweepProfiles: activityFor(services, 'instance profiles', 'instance_profile', sweepProfiles),
    sweepNodeClaims: activityFor(services, 'NodeClaims', 'nodeclaim', sweepClaims),
    sweepInstances: activityFor(services, 'instances', 'instance', sweepInstances),
  };
}

/** A part that fails reports it and holds up no other. The next sweep is its retry. */
function activityFor(
  services: OwnServices | undefined,
  what: string,
  kind: string,
  part: (scope: SweepScope) => Promise<void>,
): (suspects: string[]) => Promise<SweepReport> {
  return async (suspects) => {
    if (!services) return skipped(NOT_OWN_MODE);
    const { standbyReason } = services.karpenter;
    if (standbyReason) return skipped(standbyFinding(standbyReason).message);
    return heartbeating(async (signal) => {
      const reporter = new SweepReporter(services.log, kind);
      try {
        await part({ services, signal, reporter, suspects });
      } catch (error) {
        signal.throwIfAborted();
        reporter.report(`Could not sweep ${what}: ${oneLine(messageOf(error))}`);
      }
      reporter.countLeaks(services.sweepMs);
      await services
        .noteLeaks?.(kind, reporter.result.reported.first, signal)
        .catch(() => 'the next sweep tries again');
      return reporter.result;
    });
  };
}

function skipped(reason: string): SweepReport {
  return { done: sample([]), reported: sample([reason]), suspects: [] };
}

/** The list goes into a history. Suspects that are left out are found again once the first have gone. */
const MAX_SUSPECTS = 500;

export interface SweepReport {
  done: Sample<string>;
  /** What was found and left, and what could not be looked at. */
  reported: Sample<string>;
  /** For the next sweep. */
  suspects: string[];
}

/** What one part of a sweep did and saw. All of it is logged; the report has the first few. */
class SweepReporter {
  readonly suspects: string[] = [];
  private readonly done: string[] = [];
  private readonly reported: string[] = [];

  constructor(
    private readonly log: Log,
    private readonly kind: string,
  ) {}

  did(message: string): void {
    this.log.info({ reason: 'Swept' }, message);
    this.done.push(message);
    metrics.swept.inc({ kind: this.kind });
  }

  report(message: string): void {
    this.log.warn({ reason: 'SweepFinding' }, message);
    this.reported.push(message);
  }

  /** A part that failed counts as one leak, so that a sweep which could read nothing does not look clean. */
  countLeaks(sweepMs: number): void {
    leakCounts.set(this.kind, this.reported.length, { ttl: Math.ceil(2 * sweepMs) });
  }

  get result(): SweepReport {
    return {
      done: sample(this.done, 20),
      reported: sample(this.reported, 20),
      suspects: this.suspects.slice(0, MAX_SUSPECTS),
    };
  }
}

interface SweepScope {
  services: OwnServices;
  signal: AbortSignal;
  reporter: SweepReporter;
  /** What this part suspected in the sweep before. */
  suspects: string[];
}

/** Starting a workflow that is open already changes nothing, its idle timer included. */
export async function adoptTemplates(scope: SweepScope): Promise<void> {
  const {
    services: { aws, account, templateWorkflows },
    reporter,
  } = scope;
  const templates = await aws.templates.tagged({ [TAGS.cluster]: account.cluster });
  for (const { name, tags } of templates)
    if (tags.has(NODE_CLASS_LABEL) && !evidenceOf(tags, account).isOfOurClass)
      reporter.report(
        `Launch template ${name} was left, because it was made for another cluster of this name.`,
      );
  await allFinished(
    templates
      .filter(({ tags }) => evidenceOf(tags, account).isOfOurClass)
      .map(({ name }) => templateWorkflows.adopt(name)),
  );
}

async function sweepClaims({ services, signal, reporter, suspects }: SweepScope): Promise<void> {
  const { cache, karpenter, instances } = services;
  if (cache.nodes.problem) throw new Error(cache.nodes.problem);
  const checks = karpenter.claims.all().map(async (claim) => {
    const ref = parseProviderId(claim.status.providerID);
    if (!ref || !mayHaveLostInstance(claim, cache.nodesOf(claim))) return;
    const instance = await instances.read(ref);
    if (instance.state === 'unreadable')
      reporter.report(`Could not read instance ${ref.id}: ${instance.failure.message}`);
    if (instance.state === 'not-found') reporter.suspects.push(ref.id);

    if (!isInstanceGone(instance, suspects.includes(ref.id))) return;

    const cause = { reason: 'InstanceGone', message: `Its instance ${ref.id} is gone.` };
    if (await unlessConflict(new ClaimWriter(services, claim, signal).delete('Warning', cause)))
      reporter.did(`Deleted NodeClaim ${claim.name}, whose instance ${ref.id} is gone.`);
  });
  await allFinished(checks);
}

export async function sweepInstances(scope: SweepScope): Promise<void> {
  const { services, signal, reporter, suspects } = scope;
  const { account, api, aws, workflows } = services;
  const instances = await aws.finder.tagged({ [TAGS.cluster]: account.cluster, [NODE_CLASS_LABEL]: '*' });
  if (instances.length === 0) return;
  // A missing CRD fails this list, since "no claims" would mean "end everything".
  const { items: claims } = await api.list(NODE_CLAIMS.path, NODE_CLAIMS.parse, { signal });
  const nodes = await listNodes(services, signal);

  // Only what is ended counts, so that a few which EC2 refuses to end cannot shield the rest.
  let ended = 0;
  for (const verdict of judgeInstances(
    { account, instances, claims, nodes },
    suspects,
    services.clock.now(),
  )) {
    const { id } = verdict.instance;
    if (verdict.action === 'tell-owner') {
      await workflows.wake(lifecycleSpec(account.cluster, 'NodeClaim', verdict.claim));
      continue;
    }
    const leave = (reason: string): void =>
      reporter.report(`Instance ${id} has no NodeClaim, and was left because ${reason}.`);
    if (verdict.action !== 'report') reporter.suspects.push(id);
    if (verdict.action !== 'end' || ended >= MAX_TERMINATIONS) {
      leave(verdict.action === 'end' ? `a sweep ends at most ${MAX_TERMINATIONS}` : verdict.reason);
      continue;
    }
    const { acted, finding } = await endStray(services, verdict.instance, nodes, signal);
    if (acted) ended++;
    if (!finding) reporter.did(`Terminated instance ${id}, which had no NodeClaim.`);
    else if (acted) reporter.did(`Deleted ${finding.subject}, whose instance ${id} had no NodeClaim.`);
    else if (finding.kind === 'NodeRemains') leave('its Node had just changed');
    else reporter.report(explain(finding));
  }
}

export async function sweepProfiles(scope: SweepScope): Promise<void> {
  const { account, aws } = scope.services;
  const candidates = (await aws.profiles.list()).filter((profile) => isOrphanedProfile(profile, account, []));
  if (candidates.length === 0) return;
  // A missing CRD fails this list, since here "no classes" would mean "delete everything".
  const { items: classes } = await scope.services.api.list(NODE_CLASSES.path, NODE_CLASSES.parse, {
    signal: scope.signal,
  });
  for (const { name } of candidates.filter((profile) => isOrphanedProfile(profile, account, classes))) {
    await deleteOrphan(scope, name).catch((error: unknown) =>
      scope.reporter.report(explain(findingOf(error, `instance-profile/${name}`))),
    );
  }
}

async function deleteOrphan({ services, signal, reporter }: SweepScope, name: string): Promise<void> {
  const { profiles } = services.aws;
  const profile = await profiles.get(name);
  if (!profile) return;
  const isOurs = evidenceOf(profile.tags, services.account).isOwnedByThisCluster;
  const users = isOurs ? await profiles.instancesUsing(profile) : [];
  if (!isOurs || users.length > 0) {
    const reason = isOurs ? `it is used by ${listed(sample(users))}` : "its tags are not this cluster's";
    reporter.report(`Instance profile ${name} has no class, and was left because ${reason}.`);
    return;
  }

  assertInCharge(services, signal);
  await profiles.delete(profile);
  if (!(await profiles.get(name))) reporter.did(`Deleted instance profile ${name}, whose class is gone.`);
}
