// What a drain would get through, and hurt on the way.
import { command } from '../blockers/fix.js';
import {
  isFinished,
  isJobPod,
  type Pod,
  qualifiedName,
  type Service,
  tolerates,
  workloadKeyOf,
} from '../kubernetes/objects.js';
import { isKnownController } from '../kubernetes/operators.js';
import { CORDON_TAINT } from '../names/names.js';
import { listed, sample } from '../primitives/text.js';
import type { Facts } from '../termination/facts.js';
import { scalingTo } from '../termination/pdb-findings.js';
import { canSurge, whyNoExtraPod } from '../termination/surge.js';
import { type Cause, type PreflightFacts, subjectOf } from './report.js';

function risk(
  pod: Pod,
  kind: string,
  message: string,
  remedy: string | Pick<Cause, 'fix' | 'advice'>,
): Cause {
  return {
    verdict: 'risky',
    kind,
    ...subjectOf(pod),
    message,
    ...(typeof remedy === 'string' ? { advice: remedy } : remedy),
  };
}

function isMoved(pod: Pod): boolean {
  return !pod.isDaemon && !pod.isStatic && !pod.endsWithNode && !isFinished(pod) && !pod.deletion;
}

export function podRisks(pod: Pod, facts: Facts, cluster: PreflightFacts): Cause[] {
  if (!isMoved(pod)) return [];
  const { emptyDirs = [] } = pod;
  const name = qualifiedName(pod);
  const risks = [
    availabilityRisk(pod, facts, cluster) ?? requestRisk(pod, cluster),
    emptyDirs.length > 0 &&
      risk(
        pod,
        'EmptyDirData',
        `Pod ${name} would lose what is in its emptyDir ${listed(sample(emptyDirs, 3))}. kubectl drain refuses that without --delete-emptydir-data.`,
        'If that data matters, put it on a PersistentVolume.',
      ),
    pod.controller &&
      pod.tolerations.some((toleration) => tolerates(toleration, CORDON_TAINT)) &&
      risk(
        pod,
        'PodRecreated',
        `Pod ${name} tolerates the cordon, so it can come straight back. EKS then evicts it again and again, until it gives up.`,
        'Replace the toleration that matches every taint with the ones that it needs.',
      ),
  ];
  return risks.filter((cause) => typeof cause === 'object');
}

function availabilityRisk(
  pod: Pod,
  facts: Facts,
  { workloadOf, servicesOf }: PreflightFacts,
): Cause | undefined {
  const [key, name] = [workloadKeyOf(pod), qualifiedName(pod)];
  if (!key)
    return risk(
      pod,
      'BarePod',
      `Pod ${name} has no controller, so nothing would start it again. kubectl drain refuses it without --force.`,
      'Run it from a Deployment or a Job.',
    );
  if (isJobPod(pod))
    return risk(
      pod,
      'JobRestarts',
      `Pod ${name} would start over from the beginning, and that can count against its Job's backoffLimit.`,
      'Let it finish first.',
    );

  const replicas = workloadOf(key).pods.filter((other) => isMoved(other) && other.nodeName);
  if (replicas.some(({ nodeName }) => nodeName !== pod.nodeName)) return undefined;
  if (canSurge(pod, facts) && facts.policy.surgeTimeoutMs !== undefined) return undefined;
  const audience = audienceOf(pod, servicesOf(pod));
  if (replicas.length > 1) {
    const effect =
      facts.pdbs.length > 0
        ? 'only its PDB keeps them from going down together'
        : "any drain but Mortise's takes them down together";
    const message = `All ${replicas.length} replicas are on this node, so ${effect}.`;
    const advice = 'Give it a topology spread constraint over kubernetes.io/hostname, and a PDB.';
    return { ...risk(pod, 'AllReplicasOnOneNode', message, advice), audience };
  }
  const exposure = audience === 'outside' ? ' and takes traffic from outside the cluster' : '';
  const message = `Pod ${name} is the only replica${exposure}, so it would be down until it has started elsewhere.`;
  return { ...risk(pod, 'SingleReplica', message, secondReplica(pod, facts)), audience };
}

/** This long covers kube-proxy, and an ingress controller's watch of the endpoints. */
const PRE_STOP_SECONDS = 10;

/** A pod gets its SIGTERM at the same time as the Service's proxies are told, so they go on sending it connections. */
// https://kubernetes.io/docs/concepts/workloads/pods/pod-lifecycle/#pod-termination
function requestRisk(pod: Pod, { servicesOf }: PreflightFacts): Cause | undefined {
  const { server: name, hasPreStop, namespace, controller, labels } = pod;
  const service = servicesOf(pod).find(({ callers }) => callers !== 'scrapers');
  if (hasPreStop || !service || !controller || isKnownController(labels)) return undefined;
  const message = `Pod ${qualifiedName(pod)} is behind Service ${service.name} and has no preStop hook, so requests can fail between its SIGTERM and its removal from the Service.`;
  const lifecycle = { preStop: { sleep: { seconds: PRE_STOP_SECONDS } } };
  const patch = JSON.stringify({ spec: { template: { spec: { containers: [{ name, lifecycle }] } } } });
  const fix = ['Deployment', 'StatefulSet'].includes(controller.kind)
    ? {
        run: [
          command`kubectl -n ${namespace} patch ${controller.kind.toLowerCase()} ${controller.name} -p ${patch}`,
        ],
      }
    : undefined;
  const advice = `Have it sleep for ${PRE_STOP_SECONDS} s in a preStop hook, unless it goes on serving after SIGTERM. That restarts its pods.`;
  return risk(pod, 'NoPreStopHook', message, { fix, advice });
}

/** A workload with a volume is taken to have users, even if no Service shows them. */
function audienceOf(
  { scheduling, claimNames, labels }: Pod,
  services: readonly Service[],
): Cause['audience'] {
  const has = (wanted: Service['callers']): boolean => services.some(({ callers }) => callers === wanted);
  if (has('outside') || scheduling?.hostPorts.length) return 'outside';
  return (has('cluster') && !isKnownController(labels)) || claimNames.length > 0 ? 'cluster' : 'nobody';
}

function secondReplica(pod: Pod, facts: Facts): string | Pick<Cause, 'fix' | 'advice'> {
  const workload = facts.deploymentOf(pod);
  if (workload?.deployment.replicas !== 1 || whyNoExtraPod(pod, workload, facts))
    return 'Run a second replica if it can have one, or plan for the downtime.';
  return {
    fix: scalingTo(workload.deployment, 2),
    advice: 'If it can run two.',
  };
}

/** A webhook that fails closed rejects whatever it guards while it is down, which may include its own replacement. */
export function webhookRisks(
  { webhooks, podsBehind }: PreflightFacts,
  drained: ReadonlySet<string>,
  stranded: ReadonlySet<Pod>,
): { cause: Cause; nodeName: string }[] {
  return webhooks.flatMap(({ name, service }) => {
    const serving = podsBehind(service).filter(({ ready, deletion }) => ready && !deletion);
    const [pod] = serving;
    const isOnOneNode = serving.every(({ nodeName }) => nodeName === pod?.nodeName);
    if (
      !pod?.nodeName ||
      !drained.has(pod.nodeName) ||
      !(isOnOneNode || serving.every((one) => stranded.has(one)))
    )
      return [];
    const message = `It serves the admission webhook ${name}, which fails closed, and all its pods could be down at once. The API server would then reject the requests that it guards, which may include the pods that replace it.`;
    return {
      cause: {
        ...risk(pod, 'WebhookDown', message, 'Run two replicas on different nodes, with a PDB.'),
        audience: 'api-server',
      },
      nodeName: pod.nodeName,
    };
  });
}
