import { deleteObject } from '../clients/kubernetes/custom.js';
import { guard } from '../clients/kubernetes/node-writes.js';
import { NODES } from '../clients/kubernetes/nodes.js';
import type { Finding } from '../domain/blocker.js';
import { belongsToCluster, type InstanceDetails, parseProviderId } from '../domain/instance.js';
import { NODE_CLASS_LABEL } from '../domain/names.js';
import { remainingNodeFinding } from '../domain/node-claim/plan.js';
import type { Node } from '../domain/objects.js';
import { neverManaged } from '../domain/ownership.js';
import { notInClusterFinding } from '../domain/termination/preconditions.js';
import { terminateFinding } from '../domain/termination/shutdown.js';
import { assertInCharge } from './handle.js';
import type { OwnServices } from './services.js';

/** From the API server, not the view: a Node that we missed would go undrained. */
export async function listNodes({ api }: OwnServices, signal: AbortSignal): Promise<Node[]> {
  return (await api.list(NODES.path, NODES.parse, { signal })).items;
}

export async function terminate(
  services: OwnServices,
  id: string,
  signal: AbortSignal,
): Promise<Finding | undefined> {
  assertInCharge(services, signal);
  const isStillWanted = (): boolean => !signal.aborted && services.view.ownsKarpenterNodes;
  const termination = await services.terminator.terminate({ id, isStillWanted });
  if (termination.outcome === 'failed') return terminateFinding(termination.failure, id);
  if (termination.outcome === 'withdrawn') assertInCharge(services, signal);
  else services.instances.remember(id, { state: 'shutting-down', inCluster: true });
  return undefined;
}

/** Without a finding, the instance is terminated. */
export interface StrayEnd {
  /** Whether this call terminated it, or deleted its Node. */
  acted: boolean;
  finding?: Finding;
}

/** Ends an instance that we launched and no claim stands for. With a Node, that Node's workflow does it, after a drain. */
export async function endStray(
  services: OwnServices,
  { id, tags }: InstanceDetails,
  nodes: readonly Node[],
  signal: AbortSignal,
): Promise<StrayEnd> {
  const { cluster } = services.account;
  if (!belongsToCluster(tags, cluster)) return { acted: false, finding: notInClusterFinding(id, cluster) };
  const node = nodes.find(({ providerId }) => parseProviderId(providerId)?.id === id);
  if (!node) {
    const finding = await terminate(services, id, signal);
    return { acted: !finding, finding };
  }

  assertInCharge(services, signal);
  const mayDelete = node.deletedAtMs === undefined && !node.released && !neverManaged(node);
  const guarded = mayDelete && (await guard(services.api, node, tags.get(NODE_CLASS_LABEL) ?? '', signal));
  const acted = Boolean(guarded) && (await deleteObject(services.api, NODES, node, signal));
  return { acted, finding: remainingNodeFinding(node) };
}
