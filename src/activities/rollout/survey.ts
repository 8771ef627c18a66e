// Keeps a NodeRollout's picture of its groups true while nodes come and go.
import type { GroupRecord } from '../../domain/api/node-rollout.js';
import { isDying, parseProviderId } from '../../domain/aws/instance.js';
import type { Finding } from '../../domain/blockers/blocker.js';
import type { JudgeFacts } from '../../domain/judge/facts.js';
import type { Node } from '../../domain/kubernetes/objects.js';
import { isLeaving, isManaged } from '../../domain/ownership/owner.js';
import { allFinished } from '../../domain/primitives/all-finished.js';
import { matches, parseSelector } from '../../domain/primitives/label-selectors.js';
import { oneLine } from '../../domain/primitives/text.js';
import { SECOND_MS } from '../../domain/primitives/time.js';
import {
  type GroupMember,
  instancesOf,
  isActive,
  isOnVersion,
  isShort,
} from '../../domain/replacement/group.js';
import { replacementWith } from '../../domain/replacement/record.js';
import { versionOfReplacement, withGroup } from '../../domain/replacement/replacement.js';
import { sortOut } from '../../domain/rollout/plan.js';
import type { RolloutScope, Scope, STOPPED } from './shared/scope.js';

const SURVEY_MS = 2 * SECOND_MS;
/** Auto Scaling's reads may lag, so a Node that is in none of the groups is asked about for this long. */
const YOUNG_MS = 30 * SECOND_MS;

/** One bad machine is bad luck, and a large fleet has more of it. */
const MAX_LOSSES = 3;
const NODES_A_LOSS = 10;

/**
 * Records which members are on the new version, and adds to the old nodes any that is not. It resolves to a finding for each
 * outdated member that is still booting. With `isFinal` it reads the groups whether or not a Node has joined.
 */
export async function surveyGroups(scope: RolloutScope, { isFinal = false } = {}): Promise<Finding[]> {
  const { cache } = scope.services;
  const { groups } = scope.rollout.status;
  const known = new Set(groups.flatMap(({ upToDate = [] }) => upToDate));
  const isUnknown = (node: Node): boolean =>
    (scope.nowMs < node.createdAtMs + YOUNG_MS || (!node.rollout && node.unhealthy !== undefined)) &&
    node.rollout?.role !== 'old' &&
    !known.has(parseProviderId(node.providerId)?.id ?? '');
  if (!isFinal && scope.hasSurveyed && !cache.nodes.all().some(isUnknown)) return [];

  const findings = await allFinished(
    groups.map((record) => surveyGroup(scope, record, isFinal ? 0 : SURVEY_MS)),
  );
  scope.hasSurveyed = true;
  return findings.flat();
}

/** After a halt the groups still launch the new version, and a pod that is moved back must not land on it. */
export async function surveyNewMembers(scope: Scope): Promise<void> {
  const planned = scope.rollout.status.groups.filter(({ version }) => version);
  await allFinished(planned.map((record) => recordUpToDate(scope, record, SURVEY_MS)));
}

/** Resolves to the members that are not on the new version, which is all of them in a group that is being emptied. */
async function recordUpToDate(scope: Scope, record: GroupRecord, maxAgeMs: number): Promise<GroupMember[]> {
  const { aws, groupCapacity } = scope.services;
  const { name, version } = record;
  const members = ((await groupCapacity.read(name, maxAgeMs))?.members ?? []).filter(isActive);
  const instances = version.includes(' with ')
    ? await allFinished(members.map(({ id }) => aws.finder.recently(id)))
    : [];
  const current = members.filter(
    (member, index) => record.into === undefined && isOnVersion(member, instances[index]?.imageId, version),
  );

  const upToDate = current.map(({ id }) => id).sort();
  if (upToDate.some((id) => !record.upToDate?.includes(id)))
    await scope.update((now) => withGroup(now.status, name, { upToDate }));
  return members.filter((member) => !current.includes(member));
}

async function surveyGroup(scope: RolloutScope, record: GroupRecord, maxAgeMs: number): Promise<Finding[]> {
  const { aws, cache } = scope.services;
  const { name } = record;
  const members = await recordUpToDate(scope, record, maxAgeMs);
  const { spec, status } = scope.rollout;
  const { autoScalingGroup, nodeGroup, nodeSelector } = spec.target;
  const isTarget = autoScalingGroup === name || (nodeGroup !== undefined && nodeGroup === record.nodeGroup);
  const isTargeted = ({ labels }: Node): boolean =>
    nodeSelector === undefined ? isTarget : matches(parseSelector(nodeSelector), labels);
  const isTaken = (id: string): boolean => status.underWay.some((one) => instancesOf(one).includes(id));
  const outdated = members.filter(({ id }) => !isTaken(id));
  const late = outdated
    .flatMap(({ id }) => cache.nodesOn(id).slice(0, 1))
    .filter((node) => !node.rollout && (isTargeted(node) || scope.isDueForRepair(node)));
  for (const node of sortOut(late).taken) await scope.mark(node, { role: 'old', group: record.into ?? name });

  if (!isTarget) return [];
  const { joinTimeoutMs } = scope.rollout.settings;
  const absent = outdated.filter(({ id }) => cache.nodesOn(id).length === 0);
  const instances = await allFinished(absent.map(({ id }) => aws.finder.recently(id)));
  // EC2 may not list an instance that has only just been launched.
  const mayJoin = (index: number): boolean =>
    scope.nowMs < (instances[index]?.launchedAtMs ?? scope.nowMs) + joinTimeoutMs;
  const booting = absent
    .filter((_member, index) => mayJoin(index))
    .map(({ id }): Finding => ({
      kind: 'NodeNotJoined',
      subject: `instance/${id}`,
      message: `Instance ${id} is on the old version and has yet to join, so that it can be replaced too.`,
      clearsByItself: true,
    }));
  if (maxAgeMs > 0 || record.into === undefined || !(await willLaunch(scope, name, outdated))) return booting;
  const message = `Auto Scaling group ${oneLine(name)} has lost a member, and has yet to launch its successor on the old version.`;
  return [...booting, { kind: 'GroupChanging', subject: `asg/${name}`, message, clearsByItself: true }];
}

/** A group lists a dead member until its health check has failed. */
async function willLaunch(
  { services }: Scope,
  name: string,
  members: readonly GroupMember[],
): Promise<boolean> {
  const group = await services.groupCapacity.read(name, SURVEY_MS);
  const instances = await allFinished(members.map((member) => services.instances.read(member)));
  return group !== undefined && (isShort(group) || instances.some(isDying));
}

/** A repair waits for a rollout, so a new node that has died, with too few others to blame the version, is replaced here. */
export async function takeDeadNewNodes(
  scope: RolloutScope,
  facts: JudgeFacts,
): Promise<typeof STOPPED | undefined> {
  const { status, settings, nowMs } = facts;
  for (const { node, version } of facts.newNodes.values()) {
    if (
      !node.unhealthy ||
      isLeaving(node) ||
      replacementWith(status, node) ||
      (node.rollout && !scope.hasMarked(node))
    )
      continue;
    const isDown =
      !node.ready &&
      nowMs >= node.unhealthy.sinceMs + Math.max(settings.healthTimeoutMs, settings.joinTimeoutMs);
    const group = status.groups.find(({ name }) => versionOfReplacement({ group: name }) === version)?.name;
    const pool = status.pools.find(({ name }) => versionOfReplacement({ pool: name }) === version)?.name;
    if (!(group ?? pool) || !isManaged(node) || !(isDown || scope.isDueForRepair(node))) continue;

    const losses = (status.losses ?? 0) + 1;
    if (losses >= Math.max(MAX_LOSSES, status.replaced / NODES_A_LOSS)) {
      const message = `${losses} new nodes have turned unhealthy. The last was ${node.name}: ${node.unhealthy.message}.`;
      return scope.halt({ reason: 'NodeNotReady', message, version });
    }
    await scope.mark(node, { role: 'old', group, pool });
    await scope.update((now) => ({ ...now.status, losses }));
    return undefined;
  }
  return undefined;
}
