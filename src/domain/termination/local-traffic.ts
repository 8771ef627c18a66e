// A load balancer reaches a pod of an `externalTrafficPolicy: Local` Service only through the pod's own node.
import type { Finding } from '../blockers/blocker.js';
import { type Node, type Pod, qualifiedName, selects, type Service } from '../kubernetes/objects.js';
import { SECOND_MS } from '../primitives/time.js';
import type { Facts } from './facts.js';
import { pdbCoverageOf } from './pdbs.js';
import { decidePod, type DrainContext } from './pods.js';
import { decideSurge } from './surge.js';

const DEREGISTRATION_MS = 30 * SECOND_MS;

interface Backend {
  pod: Pod;
  service: Service;
}

/** The pods for whose sake the node must stay in its load balancers. None, once it has been taken out. */
export function neededBackends(facts: Facts, context: DrainContext): Backend[] {
  const local = facts.services.filter(({ isLocal }) => isLocal);
  if (local.length === 0 || facts.node.progress.excludedAtMs !== undefined) return [];
  if (context.nowMs >= (excludeByMs(facts.node) ?? Infinity)) return [];
  return facts.pods.flatMap((pod) => {
    const service = local.find((candidate) => selects(candidate, pod));
    return service && isProtected(pod, facts, context) ? { pod, service } : [];
  });
}

/** A spot instance that died as a healthy target would cost every other Service its requests. */
export function excludeByMs({ notices: { reclaimAtMs } }: Node): number | undefined {
  return reclaimAtMs === undefined ? undefined : reclaimAtMs - DEREGISTRATION_MS;
}

/** A PDB that allows the eviction still counts until it is accepted, as another node's drain may use it up first. */
function isProtected(pod: Pod, facts: Facts, context: DrainContext): boolean {
  const verdict = decidePod(pod, context);
  if (verdict.action === 'wait') return verdict.reason === 'do-not-disrupt' || verdict.reason === 'rollout';
  return (
    verdict.action === 'evict' &&
    (pdbCoverageOf(pod, facts.pdbs).state !== 'none' ||
      decideSurge(pod, facts, context.nowMs).step !== 'evict')
  );
}

export function backendFinding({ pod, service }: Backend): Finding {
  return {
    kind: 'TrafficStillNeeded',
    subject: `service/${qualifiedName(service)}`,
    message: `Pod ${qualifiedName(pod)} backs Service ${service.name}, whose externalTrafficPolicy is Local. Until the pod may go the node is only cordoned, without the label and the taint that take it out of load balancers.`,
    clearsByItself: true,
  };
}
