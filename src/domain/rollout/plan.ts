// Which nodes a rollout takes, and what keeps it from starting.
import type { GroupRecord, LaunchSource, RolloutStatus } from '../api/node-rollout.js';
import { parseProviderId } from '../aws/instance.js';
import type { Finding } from '../blockers/blocker.js';
import { command } from '../blockers/fix.js';
import type { Node, RolloutRef } from '../kubernetes/objects.js';
import { describeImage } from '../node-class/amis.js';
import type { NodeClass } from '../node-class/node-class.js';
import { classHashOf } from '../node-class/spec.js';
import { type NodePoolSpec, poolHashOf } from '../node-pool/node-pool.js';
import { isManaged, neverManaged, ownerOf } from '../ownership/owner.js';
import { describeRollout, subjectOfRollout } from '../ownership/rollout-names.js';
import type { Forecast } from '../preflight/preflight.js';
import { hashOf } from '../primitives/hash.js';
import { formatSelector, matches, type Selector } from '../primitives/label-selectors.js';
import { byText, capitalized, counted, listed, oneLine, sample, shell } from '../primitives/text.js';
import { MINUTE_MS } from '../primitives/time.js';
import { describeLaunch } from '../replacement/group.js';
import type { NodeGroup } from '../replacement/node-group.js';
import { emptyStatus } from '../replacement/record.js';
import { refusal, type ReplacementSet, versionOfReplacement } from '../replacement/replacement.js';
import type { NodeRollout } from './rollout.js';

export interface OldNode {
  node: Node;
  /** At most one of these two is set: who can add a node ahead of it. */
  group?: string;
  pool?: string;
}

export interface RolloutPlan {
  old: OldNode[];
  groups: GroupRecord[];
  pools: RolloutStatus['pools'];
  karpenterPools?: string[];
  /** While there is one, the rollout does not start. */
  refusals: Finding[];
  /** Sentences on what the target covers and the rollout leaves out. */
  leftOut: string[];
  warnings: string[];
}

const MAX_NAMED = 5;
const MAX_EARLIER_HALTS = 10;
const GUESSED_BOOT_MS = 3 * MINUTE_MS;

export function namesOf(nodes: readonly Pick<Node, 'name'>[]): string {
  return listed(
    sample(
      nodes.map(({ name }) => name),
      MAX_NAMED,
    ),
  );
}

/** Leaves out the nodes that are not Mortise's to touch, or that are going already. */
export function sortOut(nodes: readonly Node[]): { taken: Node[]; leftOut: string[] } {
  const reasonOf = (node: Node): string | undefined => {
    if (node.released) return 'it was released';
    if (!parseProviderId(node.providerId)) return 'it has no EC2 providerID';
    return neverManaged(node) ?? (isTerminating(node) ? 'it is being deleted' : undefined);
  };
  const reasons = [...new Set(nodes.flatMap((node) => reasonOf(node) ?? []))];
  return {
    taken: nodes.filter((node) => !reasonOf(node)).sort((a, b) => byText(a.name, b.name)),
    leftOut: reasons.map(
      (reason) => `Left out, since ${reason}: ${namesOf(nodes.filter((node) => reasonOf(node) === reason))}.`,
    ),
  };
}

/** Whether its termination can no longer be called off. */
export function isTerminating({ deletedAtMs, progress }: Node): boolean {
  return (deletedAtMs ?? progress.committedAtMs) !== undefined;
}

export function optInRefusal(nodes: readonly Node[], nodeSelector: Selector): Finding | undefined {
  const unmanaged = nodes.filter((node) => !isManaged(node));
  const [first] = unmanaged;
  if (!first) return undefined;

  const wanted = formatSelector(nodeSelector);
  const unlabelled = unmanaged.filter(
    (node) => ownerOf(node).hasNodeClaim || !matches(nodeSelector, node.labels),
  );
  if (unlabelled.length === 0) {
    const message = `The operator has not put Mortise's finalizer on ${namesOf(unmanaged)} yet. Check that it is running.`;
    return { ...refusal(`node/${first.name}`, message), clearsByItself: true };
  }

  const labels = nodeSelector.map(({ key, operator, values: [value = ''] }) =>
    operator === 'In' ? `${key}=${value}` : undefined,
  );
  const words = [...unlabelled.map(({ name }) => name), ...labels];
  const message = `${counted(unlabelled.length, 'node')} of the target did not opt in: ${namesOf(unlabelled)}. A node opts in by matching ${wanted}, and from then on deleting its Node terminates its instance. Add that to the kubelet's --node-labels too, so that new nodes have it.`;
  const fix = words.every((word) => word !== undefined)
    ? { run: [command`kubectl label nodes ${words}`] }
    : undefined;
  return { ...refusal(`node/${first.name}`, message), fix };
}

/** The other rollouts that have one of the plan's nodes, or that are changing one of its groups. */
export function rivalsOf(
  { old, groups }: Pick<RolloutPlan, 'old'> & { groups: readonly { name: string }[] },
  others: readonly NodeRollout[],
): NodeRollout[] {
  const marked = new Set(old.map(({ node }) => node.rollout?.uid));
  const names = new Set(groups.map(({ name }) => name));
  return others.filter(
    ({ uid, status }) =>
      status.endedAtMs === undefined &&
      (marked.has(uid) || status.groups.some(({ name }) => names.has(name))),
  );
}

/** Of two rollouts that were planned at the same moment, this decides which one gives way. */
export function outranks(rival: NodeRollout, own: NodeRollout): boolean {
  return (
    rival.status.plannedAtMs !== undefined ||
    (rival.createdAtMs - own.createdAtMs || byText(rival.uid, own.uid)) < 0
  );
}

/** The repairs that have one of the plan's nodes, or a node of one of its groups. */
export function repairsInTheWay({ old, groups }: RolloutPlan, nodes: readonly Node[]): RolloutRef[] {
  const isInTheWay = (node: Node): boolean =>
    old.some((one) => one.node.uid === node.uid) || groups.some(({ name }) => name === node.rollout?.group);
  return nodes
    .flatMap((node) => (node.rollout?.kind === 'Repair' && isInTheWay(node) ? node.rollout : []))
    .slice(0, 1);
}

export function overlapFinding(rival: RolloutRef): Finding {
  const message = `${capitalized(describeRollout(rival))} has some of the same nodes, or the same Auto Scaling group, and has to end first.`;
  return { kind: 'RolloutsOverlap', subject: subjectOfRollout(rival), message, clearsByItself: true };
}

/** Changes with what a pool would launch, and not with its size. */
export function poolVersionOf(spec: NodePoolSpec, nodeClass: NodeClass | undefined): string {
  const images = (nodeClass?.status.amis ?? []).map(({ id }) => id).sort();
  const hash = hashOf([poolHashOf(spec), nodeClass?.spec && classHashOf(nodeClass.spec), images]);
  return `template ${hash.slice(0, 8)}${images.length === 1 ? ` with ${images.join()}` : ''}`;
}

/** The groups that `undo` can point back: those whose old nodes came from another version than the rollout's. */
export function undoableGroups({
  groups,
  earlierGroups = [],
}: Pick<RolloutStatus, 'groups' | 'earlierGroups'>): (Pick<GroupRecord, 'name' | 'version'> & {
  previous: LaunchSource;
})[] {
  const finished = earlierGroups.filter(({ name }) => !groups.some((group) => group.name === name));
  return [...groups, ...finished].flatMap(({ previous, ...group }) =>
    previous && !group.version.split(/, | with /).includes(describeLaunch(previous))
      ? { ...group, previous }
      : [],
  );
}

/** The groups and pools that launch the new nodes. A group that a move empties launches none. */
export function suppliersOf(status: RolloutStatus): (GroupRecord | RolloutStatus['pools'][number])[] {
  return [...status.groups.filter(({ into }) => into === undefined), ...status.pools];
}

export function describeVersion({ version, image }: Pick<GroupRecord, 'version' | 'image'>): string {
  // A version names its image already if that comes from an SSM parameter.
  return image ? `${version.replace(/ with ami-\w+$/, '')} with ${image}` : version;
}

/** EKS names the Kubernetes version of a node group, unless that has a custom AMI. */
export function withKubelet(launch: string, nodeGroup: NodeGroup | undefined): string {
  const version = nodeGroup?.kubernetesVersion;
  return version ? `${launch} and kubelet ${oneLine(version)}` : launch;
}

/** A pool's version is compared, so the images that it leaves out are recorded beside it, for people to read. */
export function describeImagesOf(nodeClass: NodeClass | undefined): string | undefined {
  const images = [...new Set(nodeClass?.status.amis?.map(describeImage))];
  return images.length > 0 ? listed(sample(images, MAX_NAMED)) : undefined;
}

/** What a halt adds to its evidence: the group goes on launching the version that did the harm. */
export function adviceOnHalt({ name, status }: ReplacementSet, version: string | undefined): string {
  // A repair has planned for no version.
  const group = status.groups.find(
    (one) => one.version && versionOfReplacement({ group: one.name }) === version,
  );
  if (!group) return '';
  if (group.from !== undefined) return ` "${shell`mortise rollout undo ${name}`}" moves every node back.`;
  const opening = ` Auto Scaling group ${oneLine(group.name)} would still launch ${describeVersion(group)}.`;
  const [undoable] = undoableGroups({ groups: [group] });
  return undoable
    ? `${opening} "${shell`mortise rollout undo ${name}`}" points it back at ${describeLaunch(undoable.previous)}.`
    : opening;
}

/** The status from which a halted rollout is planned again. `undo` still goes to the version from before its first node. */
export function statusForRetry(status: RolloutStatus): RolloutStatus {
  const { replaced, hasDrained, groups, earlierGroups = [], nodeLog, builds, workloadLog, halt } = status;
  const earlierHalts = [...(status.earlierHalts ?? []), ...(halt ? [halt] : [])].slice(-MAX_EARLIER_HALTS);
  const earlier = [
    ...earlierGroups.filter(({ name }) => !groups.some((group) => group.name === name)),
    ...groups.map(({ name, previous, version }) => ({ name, previous, version })),
  ];
  return {
    ...emptyStatus(),
    replaced,
    hasDrained,
    earlierGroups: earlier,
    nodeLog,
    builds,
    workloadLog,
    earlierHalts,
  };
}

export function withPlan(
  status: RolloutStatus,
  { groups, pools, karpenterPools }: RolloutPlan,
): RolloutStatus {
  const previousOf = ({ name, previous }: GroupRecord): LaunchSource | undefined =>
    status.earlierGroups?.find((one) => one.name === name)?.previous ?? previous;
  return {
    ...status,
    groups: groups.map((group) => ({ ...group, previous: previousOf(group) })),
    pools,
    karpenterPools,
  };
}

/** Whether a node gets a new one before its drain. */
export function isReplacedIn(old: readonly OldNode[]): (node: Node) => boolean {
  const supplied = new Set(old.flatMap(({ node, group, pool }) => ((group ?? pool) ? node.uid : [])));
  return ({ uid }) => supplied.has(uid);
}

/** Until a node has been replaced, a boot is a guess, and a drain takes what the pre-flight allows for it. */
export function guessedPace({ old }: RolloutPlan, { atMostMs }: Forecast): RolloutStatus['pace'] {
  const bootMs = old.some(({ group, pool }) => group ?? pool) ? GUESSED_BOOT_MS : 0;
  return { bootMs, moveMs: Math.round(atMostMs / Math.max(1, old.length)), measured: 0 };
}
