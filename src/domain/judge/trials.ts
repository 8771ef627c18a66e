// Rule 1: each service is proven on each version before it depends on it.
import type { Replacement, ServiceRecord, Trial } from '../api/node-rollout.js';
import type { Finding } from '../blockers/blocker.js';
import { isLive, type Node, type Pod, workloadKeyOf } from '../kubernetes/objects.js';
import { hasReplicaSet } from '../kubernetes/operators.js';
import { changedAtMs, isService, unreadySinceMs } from '../kubernetes/pod-health.js';
import { isLeaving } from '../ownership/owner.js';
import { earliest, formatTimestamp, SECOND_MS } from '../primitives/time.js';
import { versionOfReplacement } from '../replacement/replacement.js';
import { podsOnOldVersion } from './baselines.js';
import { isUnstable } from './breaks.js';
import type { JudgeFacts, NewNode, ServiceState } from './facts.js';
import { describeWorkload, servicesAmong, subjectOfWorkload } from './workload.js';

/** A version's nodes are on trial under this key, so that even a version that runs no pod is soaked. */
export const NODES_KEY = 'nodes';

/** A service that has breaks on the old version too may never get through a soak without one, so it is watched for this many. */
const UNSTABLE_SOAKS = 3;

/** The trials that have not ended, and those that have passed and are not in the record yet. */
export interface Trials {
  open: Trial[];
  passed: Trial[];
}

/** With no version, as for a node that has no replacement, any will do. */
export function isProven(record: ServiceRecord | undefined, version: string | undefined): boolean {
  const { provenOn = [] } = record ?? {};
  return version === undefined ? provenOn.length > 0 : provenOn.includes(version);
}

/** Whether the pod's failure says nothing of its node: the service had as many failing before, or a deploy has brought it. */
export function isPassedOver(facts: JudgeFacts, service: ServiceState, pod: Pod): boolean {
  const { key, record, live, available, isShort, failing } = service;
  if (available.includes(pod)) return false;
  if (failing > 0 && !isShort) return true;
  const worksOnOld = ({ revision }: Pod): boolean =>
    record?.revisions?.includes(revision ?? '') === true ||
    available.some((other) => other.revision === revision && facts.versionOf(other) === undefined);
  // A service that only its drain has recorded has no revisions, and is taken to have had this one.
  if (worksOnOld(pod) || (record !== undefined && record.revisions === undefined)) return false;

  // A ReplicaSet recreates an evicted pod as it was. Other controllers give it their newest template.
  const mayBeMoved =
    !hasReplicaSet(pod) &&
    facts.status.underWay.some(({ workloads }) => workloads.some((one) => one.key === key));
  // With nothing to compare, the version is blamed only if the service is down, and going back is the way to find out.
  const failingAlike = live.filter((other) => other.revision === pod.revision && !available.includes(other));
  const isDown =
    mayBeMoved || !live.some(worksOnOld) || failingAlike.length > Math.max(1, service.expected / 2);
  return !(isShort && isDown && !isProven(record, facts.versionOf(pod)));
}

/** The service's pods that run on a version that it is not proven on. */
export function podsOnTrial(facts: JudgeFacts, key: string): Pod[] {
  const versions = trialsOf(facts, key).open.map(({ version }) => version);
  return candidatesOf(facts, key).filter((pod) => versions.includes(facts.versionOf(pod) ?? ''));
}

function candidatesOf(facts: JudgeFacts, key: string): Pod[] {
  const service = facts.service(key);
  return service.live.filter((pod) => {
    const version = facts.versionOf(pod);
    if (version === undefined || isProven(facts.recordOf(key), version)) return false;
    return facts.cluster.nodeNamed(pod.nodeName ?? '')?.ready === true && !isPassedOver(facts, service, pod);
  });
}

function isInUse(node: Node): boolean {
  return node.ready && !isLeaving(node);
}

export function trialsOf(facts: JudgeFacts, key: string): Trials {
  const endsAtMs = new Map<string, number | undefined>();
  const note = (version: string, atMs: number | undefined): void =>
    void endsAtMs.set(version, earliest(endsAtMs.get(version), atMs));

  if (key === NODES_KEY)
    for (const { node, version } of untriedNodes(facts)) note(version, nodeProvenAtMs(facts, node));
  else
    for (const pod of candidatesOf(facts, key))
      note(facts.versionOf(pod) ?? '', podProvenAtMs(facts, facts.service(key), pod));

  const all = [...endsAtMs].map(([version, atMs]) => ({ key, version, endsAtMs: atMs }));
  const hasPassed = ({ endsAtMs = Infinity }: Trial): boolean => facts.nowMs >= endsAtMs;
  return { open: all.filter((trial) => !hasPassed(trial)), passed: all.filter(hasPassed) };
}

function untriedNodes(facts: JudgeFacts): NewNode[] {
  const record = facts.recordOf(NODES_KEY);
  return [...facts.newNodes.values()].filter(
    ({ node, version, isOnlyDestination }) =>
      !isOnlyDestination && isInUse(node) && !isProven(record, version),
  );
}

function nodeProvenAtMs(facts: JudgeFacts, node: Node): number | undefined {
  const { unhealthy, pressure, readyChangedAtMs = node.createdAtMs } = node;
  return (unhealthy ?? pressure) ? undefined : soakEndMs(facts, readyChangedAtMs);
}

/** Returns undefined while the pod is not available, since its soak restarts when it becomes available. */
function podProvenAtMs(facts: JudgeFacts, service: ServiceState, pod: Pod): number | undefined {
  const { available, minReadyMs = 0, record } = service;
  if (!available.includes(pod)) return undefined;
  const unbrokenAtMs = soakEndMs(facts, Math.max(changedAtMs(pod), unreadySinceMs(pod) + minReadyMs));
  const watchedAtMs = pod.createdAtMs + UNSTABLE_SOAKS * facts.settings.soakMs;
  if (unbrokenAtMs <= watchedAtMs) return unbrokenAtMs;

  const old = podsOnOldVersion(facts, service);
  return (old.length > 0 ? isUnstable(facts, old) : record?.wasUnstable) ? watchedAtMs : unbrokenAtMs;
}

/** Kubernetes rounds its times down to the second. With no soak, a kubelet's clock plays no part. */
function soakEndMs({ settings: { soakMs } }: JudgeFacts, sinceMs: number): number {
  return soakMs === 0 ? 0 : sinceMs + soakMs + SECOND_MS;
}

/** The services and the DaemonSets that have a pod on this new node. */
export function workloadsOn(facts: JudgeFacts, { node, isOnlyDestination }: NewNode): string[] {
  const isJudged = (pod: Pod): boolean =>
    isOnlyDestination
      ? isService(pod) && facts.recordOf(workloadKeyOf(pod) ?? '') !== undefined
      : isService(pod) || (pod.isDaemon && isLive(pod));
  return facts.cluster
    .podsOn(node.name)
    .filter(isJudged)
    .flatMap((pod) => workloadKeyOf(pod) ?? []);
}

/** The trials that keep an old machine: those of the services that have left it, and of its new node with its DaemonSets. */
export function trialsAwaitedBy(facts: JudgeFacts, own: Replacement, newNode: Node | undefined): Trial[] {
  const daemons = facts.cluster.podsOn(newNode?.name ?? '').filter((pod) => pod.isDaemon && isLive(pod));
  const newVersion = facts.newNodes.get(newNode?.name ?? '')?.version;
  const ofVersion = [NODES_KEY, ...daemons.flatMap((pod) => workloadKeyOf(pod) ?? [])]
    .flatMap((key) => trialsOf(facts, key).open)
    .filter(({ version }) => (newVersion ?? version) === version);
  const keys = [...own.workloads.map(({ key }) => key), ...servicesWithNoWayBack(facts)];
  return [...keys.flatMap((key) => trialsOf(facts, key).open), ...ofVersion];
}

/** A service may be on trial with no old machine kept for it, as when that has died. The last old machines then stay for it. */
function servicesWithNoWayBack({ oldNodes, status: { services = [], underWay } }: JudgeFacts): string[] {
  const isToCome = (node: Node): boolean => isInUse(node) && !underWay.some(({ uid }) => uid === node.uid);
  if (oldNodes.some(isToCome)) return [];
  const kept = new Set(underWay.flatMap(({ workloads }) => workloads.map(({ key }) => key)));
  return services.flatMap(({ key, ready }) => (ready === undefined || kept.has(key) ? [] : key));
}

export function describeTried(key: string): string {
  return key === NODES_KEY ? 'The new node' : describeWorkload(key);
}

export function trialFinding({ key, version, endsAtMs }: Trial): Finding {
  const outlook =
    endsAtMs === undefined
      ? ', and its soak begins once it is available there'
      : ` until ${formatTimestamp(endsAtMs)}`;
  return {
    kind: 'OnTrial',
    subject: key === NODES_KEY ? version : subjectOfWorkload(key),
    message: `${describeTried(key)} is on trial on ${version}${outlook}.`,
    clearsByItself: true,
  };
}

/** Whether draining the old node would put a service, or the version itself, on trial. */
export function hasAnythingToProve(facts: JudgeFacts, replacement: Replacement, old: Node): boolean {
  const version = versionOfReplacement(replacement);
  const keys = servicesAmong(facts.cluster.podsOn(old.name).filter(({ ready }) => ready));
  return [...keys, ...(version ? [NODES_KEY] : [])].some((key) => !isProven(facts.recordOf(key), version));
}

export function hasProvenAnything(facts: JudgeFacts, replacement: Replacement): boolean {
  const version = versionOfReplacement(replacement);
  return [NODES_KEY, ...replacement.workloads.map(({ key }) => key)].some((key) =>
    isProven(facts.recordOf(key), version),
  );
}
