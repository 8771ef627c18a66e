// Starting a pod's replacement before the pod goes. The pod is taken out of its ReplicaSet, which replaces it while
// it still serves. So `replicas` is never written, and the one write, being to the old pod, cannot count twice.
import type { Finding } from '../blockers/blocker.js';
import { type Command, command } from '../blockers/fix.js';
import { type Deployment, isLive, type Pod, qualifiedName, selects } from '../kubernetes/objects.js';
import { SURGE, TEMPLATE_HASH_LABEL } from '../names/names.js';
import { quoted } from '../primitives/text.js';
import { formatTimestamp, MINUTE_MS, SECOND_MS } from '../primitives/time.js';
import type { ClusterFacts, Facts, Surging } from './facts.js';
import { about, type Remedy } from './pod-findings.js';

/** How long a ReplicaSet waits to see a pod that it has created. */
const EXPECTATIONS_TIMEOUT_MS = 5 * MINUTE_MS;

export type Surge =
  | { step: 'start'; deployment: Deployment }
  /** The pod is put back into its ReplicaSet, and evicted from there. */
  | { step: 'abandon' }
  | { step: 'wait'; finding: Finding; untilMs: number }
  /** `shortfall` says why a pod that asked for a replacement goes without one. */
  | { step: 'evict'; shortfall?: string };

type SurgeFacts = Pick<ClusterFacts, 'node' | 'surging' | 'pdbs' | 'services'>;

/** Decides for a pod that is due for eviction. `refusal` is the API server's answer to our attempt to surge it. */
export function decideSurge(pod: Pod, facts: Facts, nowMs: number, refusal?: string): Surge {
  const { node, policy } = facts;
  const surging = surgingOf(pod, facts);
  if (!surging || policy.surgeTimeoutMs === undefined) return { step: 'evict' };
  const isWanted = surging.deployment.wantsSurge && pod.ready && node.ready;

  if (pod.surge) {
    // After the second of these times, EC2 would reclaim the instance before the pod's grace period ends.
    const timeoutAtMs = Math.min(
      pod.surge.atMs + policy.surgeTimeoutMs,
      (node.notices.reclaimAtMs ?? Infinity) - pod.graceMs,
    );
    const replacedAtMs = replacedAtMsOf(surging, facts);
    if (isWanted && nowMs < Math.min(replacedAtMs, timeoutAtMs))
      return {
        step: 'wait',
        untilMs: Math.min(replacedAtMs, timeoutAtMs),
        finding: pendingFinding(pod, surging, timeoutAtMs),
      };
    // A PDB cannot count pods that have no controller, and would never let this one go.
    if (surging.pods.every(({ surge, deletion }) => surge ?? deletion)) return { step: 'abandon' };
    const isLate = isWanted && nowMs < replacedAtMs;
    return { step: 'evict', shortfall: isLate ? 'its replacement did not become Ready in time' : undefined };
  }

  if (pod.surgeFailed) return { step: 'evict', shortfall: 'its ReplicaSet created none' };
  if (!isWanted) return { step: 'evict' };
  if (isStrayReplacement(pod, surging)) return { step: 'evict' };
  const obstacle =
    whyNoExtraPod(pod, surging, facts) ?? (refusal && `Kubernetes refused it: ${quoted(refusal, 300)}`);
  const untilMs = (node.progress.cordonedAtMs ?? nowMs) + policy.surgeTimeoutMs;
  if (!obstacle)
    return (
      awaitCounted(pod, surging, facts, { nowMs, timeoutAtMs: untilMs }) ?? {
        step: 'start',
        deployment: surging.deployment,
      }
    );
  if (nowMs >= untilMs || node.notices.reclaimAtMs !== undefined)
    return { step: 'evict', shortfall: obstacle };
  return { step: 'wait', untilMs, finding: refusedFinding(pod, surging.deployment, obstacle, untilMs) };
}

/**
 * A ReplicaSet creates no pod while it waits to see one that it has created. If its watch is down until that pod has
 * been taken out, it never sees it, and the replacement comes five minutes late.
 */
// https://github.com/kubernetes/kubernetes/blob/master/pkg/controller/replicaset/replica_set.go
function awaitCounted(
  pod: Pod,
  { deployment, pods }: Surging,
  { node }: SurgeFacts,
  { nowMs, timeoutAtMs }: { nowMs: number; timeoutAtMs: number },
): Surge | undefined {
  const untilMs = Math.min(pod.createdAtMs + EXPECTATIONS_TIMEOUT_MS, timeoutAtMs);
  const live = pods.filter((other) => !other.surge && isLive(other));
  const isCounted =
    deployment.countedPods >= live.filter(({ createdAtMs }) => createdAtMs <= pod.createdAtMs).length;
  if (isCounted || nowMs >= untilMs || node.notices.reclaimAtMs !== undefined) return undefined;
  const predicate = `is new, and stays until its Deployment counts it, or until ${formatTimestamp(untilMs)}. Its replacement is started then`;
  return { step: 'wait', untilMs, finding: about(pod, 'SurgePending', predicate, true, optOut(deployment)) };
}

/** A pod that can surge gets past a PDB that needs every replica. */
export function canSurge(pod: Pod, facts: SurgeFacts): boolean {
  const surging = surgingOf(pod, facts);
  return surging?.deployment.wantsSurge === true && whyNoExtraPod(pod, surging, facts) === undefined;
}

function surgingOf(pod: Pod, { surging }: SurgeFacts): Surging | undefined {
  return surging.find(({ pods }) => pods.some(({ uid }) => uid === pod.uid));
}

/** The time from which the Deployment has all its replicas without the surged pods, or Infinity if too few are Ready. */
function replacedAtMsOf(
  { deployment: { replicas, minReadyMs }, pods }: Surging,
  { node }: SurgeFacts,
): number {
  const serving = pods.filter(({ ready, deletion, surge }) => ready && !deletion && !surge);
  // A protected pod on this node goes on serving, but a replacement that landed here is about to leave.
  const staying = serving.filter((pod) => pod.nodeName !== node.name || pod.doNotDisrupt !== undefined);
  const availableAtMs = staying.map(({ readySinceMs = 0 }) =>
    minReadyMs > 0 ? readySinceMs + minReadyMs : 0,
  );
  return replicas === 0 ? 0 : (availableAtMs.sort((a, b) => a - b)[replicas - 1] ?? Infinity);
}

/** A workload that is pinned to the node would otherwise be surged without end. Creation times are whole seconds. */
function isStrayReplacement({ nodeName, createdAtMs }: Pod, { pods }: Surging): boolean {
  return pods.some(
    ({ surge, nodeName: other }) => surge && other === nodeName && createdAtMs > surge.atMs - SECOND_MS,
  );
}

export function whyNoExtraPod(
  pod: Pod,
  { deployment, exclusiveClaims }: Surging,
  facts: SurgeFacts,
): string | undefined {
  if (deployment.forbidsSurge) return `its strategy, ${deployment.forbidsSurge}, allows no extra pod`;
  const claim = pod.claimNames.find((name) => exclusiveClaims.includes(name));
  if (claim) return `only one node at a time can mount its volume claim ${claim}`;
  const dependent = [...facts.services, ...facts.pdbs].find(
    (object) => selects(object, pod) && object.selector?.some(({ key }) => key === TEMPLATE_HASH_LABEL),
  );
  return (
    dependent && `${qualifiedName(dependent)} selects it by ${TEMPLATE_HASH_LABEL}, which a surge takes off`
  );
}

export function surgeOptInCommand({ namespace, name }: Deployment): Command {
  return command`kubectl -n ${namespace} annotate deployment ${name} --overwrite ${`${SURGE}=true`}`;
}

export function surgeOptOutCommand({ namespace, name }: Deployment): Command {
  return command`kubectl -n ${namespace} annotate deployment ${name} ${`${SURGE}-`}`;
}

function pendingFinding(pod: Pod, { deployment, pods }: Surging, untilMs: number): Finding {
  const awaited = pods.find(({ ready, deletion, surge }) => !ready && !deletion && !surge);
  const state = awaited?.unschedulable
    ? `cannot be scheduled (${quoted(awaited.unschedulable, 300)})`
    : 'is not Ready';
  const progress = awaited ? `${awaited.name} ${state}` : 'none has been running elsewhere for long enough';
  const predicate = `stays until its replacement is Ready; ${progress}. At ${formatTimestamp(untilMs)} it is evicted like any other pod`;
  return {
    ...about(pod, 'SurgePending', predicate, true, optOut(deployment)),
    sinceMs: pod.surge?.atMs,
  };
}

function refusedFinding(pod: Pod, deployment: Deployment, obstacle: string, untilMs: number): Finding {
  const predicate = `asks for a replacement first and cannot have one, because ${obstacle}. At ${formatTimestamp(untilMs)} it is evicted like any other pod`;
  return about(pod, 'SurgeRefused', predicate, true, optOut(deployment));
}

function optOut(deployment: Deployment): Remedy {
  return {
    fix: {
      effect:
        'With the fix, the pods of the Deployment are evicted at once with no replacement Ready, here and on any other node.',
      run: [surgeOptOutCommand(deployment)],
      undo: [surgeOptInCommand(deployment)],
    },
  };
}
