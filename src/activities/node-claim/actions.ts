import { deleteObject } from '../../clients/kubernetes/custom.js';
import { guard, mark, register } from '../../clients/kubernetes/node-writes.js';
import { NODES } from '../../clients/kubernetes/nodes.js';
import { releaseNode, releasePatch } from '../../clients/kubernetes/steering.js';
import { karpenterMetrics, placeOf } from '../../clients/metrics.js';
import { INITIALIZED_LABEL, KARPENTER_FINALIZER, STEERING, UNREGISTERED_TAINT } from '../../domain/names.js';
import { awaiting } from '../../domain/node-claim/conditions.js';
import type { ClaimAction, ClaimPlan } from '../../domain/node-claim/plan.js';
import { hasUnregisteredTaint, registrationOf } from '../../domain/node-claim/registration.js';
import type { Node } from '../../domain/objects.js';
import { Overtaken } from '../handle.js';
import type { ClaimHandle } from './claim-handle.js';
import { endInstances } from './instances.js';
import { launch } from './launch.js';
import { tellPool } from './tell-pool.js';

/** Resolves to nothing once something has changed. The two actions that call EC2 may come back with a plan instead. */
export async function perform(
  handle: ClaimHandle,
  action: ClaimAction,
): Promise<Omit<ClaimPlan, 'phase'> | undefined> {
  const { claim, signal } = handle;
  const { api } = handle.services;
  handle.assertInCharge();
  switch (action.type) {
    case 'launch':
      return launch(handle);
    case 'end-instances':
      return endInstances(handle);
    case 'release':
      await release(handle, action.nodes);
      break;
    case 'edit-claim':
      await handle.patch({
        metadata: { finalizers: action.finalizers, labels: action.labels, annotations: action.annotations },
      });
      break;
    case 'set-status':
      await handle.patch({ status: action.status });
      break;
    case 'register-node': {
      const { node } = action;
      const written = await register(api, node, claim, registrationOf(claim, node), signal);
      if (written)
        karpenterMetrics.nodesCreated.inc({ nodepool: placeOf(claim).nodepool, zone: placeOf(claim).zone });
      if (written && !hasUnregisteredTaint(node)) {
        const message = `Node ${node.name} joined without the taint ${UNREGISTERED_TAINT.key}, so pods may have landed before its own taints.`;
        handle.announce('Warning', 'UnregisteredTaintMissing', message);
      }
      break;
    }
    case 'guard-node':
      await guard(api, action.node, claim.className ?? '', signal);
      break;
    case 'mark-initialized':
      await tellPool(handle);
      await mark(api, action.node, { labels: { [INITIALIZED_LABEL]: 'true' } }, signal);
      break;
    case 'delete-node':
      await deleteObject(api, NODES, action.node, signal);
      break;
    case 'give-up':
      if (!claim.status.providerID)
        await handle.setConditions([awaiting('Launched', action.reason, action.message)]);
      await tellPool(handle, action);
      await handle.delete('Warning', action);
      break;
    case 'delete-claim':
      await handle.delete('Normal', action);
  }
  return undefined;
}

/** What `mortise release` does, for whoever wrote the annotation by hand. The claim is marked first, since its Node may vanish. */
async function release(handle: ClaimHandle, nodes: readonly Node[]): Promise<void> {
  const { api } = handle.services;
  await handle.annotate({ [STEERING.released]: handle.claim.annotations[STEERING.released] ?? '' });
  await handle.spareInstance();
  for (const node of nodes)
    if (
      !(await releaseNode(api, node, node.released ? {} : { [STEERING.released]: '' }, true, handle.signal))
    )
      throw new Overtaken();
  await handle.patch(releasePatch(handle.claim, KARPENTER_FINALIZER, ''));
}
