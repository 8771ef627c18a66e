// Instances that no claim stands for: ending those that leaked, and sparing those that were released.
import type { AwsClients } from '../../clients/aws/resources.js';
import { deleteObject } from '../../clients/kubernetes/karpenter.js';
import { addKarpenterFinalizer, NODES } from '../../clients/kubernetes/nodes.js';
import { evidenceOf } from '../../domain/aws/evidence.js';
import { type InstanceDetails, parseProviderId } from '../../domain/aws/instance.js';
import type { Finding } from '../../domain/blockers/blocker.js';
import type { Node } from '../../domain/kubernetes/objects.js';
import { NODE_CLASS_LABEL, TAGS } from '../../domain/names/names.js';
import { remainingNodeFinding } from '../../domain/node-claim/stages/delete-node.js';
import { currentFirst } from '../../domain/ownership/current-node.js';
import { neverManaged } from '../../domain/ownership/owner.js';
import { messageOf } from '../../domain/primitives/errors.js';
import { notInClusterFinding } from '../../domain/termination/preconditions.js';
import { terminateFinding } from '../../domain/termination/stages/terminate-instance.js';
import { assertInCharge, type OwnServices } from './services.js';

/** This reads the API server and not the cache, because a Node that we missed would go undrained. */
export async function listNodes({ api }: OwnServices, signal: AbortSignal): Promise<Node[]> {
  return (await api.list(NODES.path, NODES.parse, { signal })).items;
}

export async function terminate(
  services: OwnServices,
  id: string,
  signal: AbortSignal,
): Promise<Finding | undefined> {
  assertInCharge(services, signal);
  const isStillWanted = (): boolean => !signal.aborted && services.cache.ownsKarpenterNodes;
  const termination = await services.terminator.terminate({ id, isStillWanted });
  if (termination.outcome === 'failed') return terminateFinding(termination.failure, id);
  if (termination.outcome === 'withdrawn') assertInCharge(services, signal);
  else services.instances.remember(id, { state: 'shutting-down', inCluster: true });
  return undefined;
}

/** Without a finding, the instance has been terminated. */
interface StrayEnd {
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
  if (!evidenceOf(tags, { cluster }).isInCluster)
    return { acted: false, finding: notInClusterFinding(id, cluster) };
  const [node] = currentFirst(nodes.filter(({ providerId }) => parseProviderId(providerId)?.id === id));
  if (!node) {
    const finding = await terminate(services, id, signal);
    return { acted: !finding, finding };
  }

  assertInCharge(services, signal);
  const mayDelete = node.deletedAtMs === undefined && !node.released && !neverManaged(node);
  const written =
    mayDelete && (await addKarpenterFinalizer(services.api, node, tags.get(NODE_CLASS_LABEL) ?? '', signal));
  const acted = Boolean(written) && (await deleteObject(services.api, NODES, node, signal));
  return { acted, finding: remainingNodeFinding(node) };
}

/** Tags a released instance, so that the sweep leaves it. A release must work without AWS, so a failure only warns. */
export async function spareInstance(
  { aws, instances }: AwsClients,
  providerId: string | undefined,
  warn: (reason: string, message: string) => void,
): Promise<void> {
  const ref = parseProviderId(providerId);
  if (!ref) return;
  const instance = await instances.read(ref);
  if ('inCluster' in instance && !instance.inCluster) return;
  try {
    await aws.fleets.tag(ref.id, { [TAGS.released]: 'true' });
  } catch (error) {
    warn(
      'ReleaseNotTagged',
      `Without its claim and Node, the sweep may end the instance: ${messageOf(error)}`,
    );
  }
}
