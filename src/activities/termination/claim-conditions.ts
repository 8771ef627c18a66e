import { withDeadline } from '../../clients/retry.js';
import { isClaimManaged } from '../../domain/node-claim/node-claim.js';
import { drainConditions } from '../../domain/node-claim/stages/delete-node.js';
import { messageOf } from '../../domain/primitives/errors.js';
import { SECOND_MS } from '../../domain/primitives/time.js';
import { successorOf } from '../../domain/termination/shared-instance.js';
import { ClaimWriter, unlessConflict } from '../shared/writers.js';
import type { NodeState } from './node-state.js';

const WRITE_TIMEOUT_MS = 3 * SECOND_MS;

/** Shows a deleted Node's progress in Karpenter's conditions on its NodeClaim. The termination does not depend on them. */
export async function reportToClaim(state: NodeState): Promise<void> {
  const { services, signal } = state.scope;
  const { own, log } = services;
  const facts = own && state.facts();
  if (!own || facts?.owner.kind !== 'node-claim' || facts.node.deletedAtMs === undefined) return;
  const { node, claim } = facts;
  // If the instance runs on under another Node, the claim is that Node's.
  if (!claim || !isClaimManaged(claim, claim) || successorOf(facts)) return;

  try {
    await withDeadline(WRITE_TIMEOUT_MS, signal, (bounded) => {
      const writer = new ClaimWriter(own, claim, bounded);
      return unlessConflict(
        writer.retryOnFreshRead(() => writer.setConditions(drainConditions(writer.claim, node))),
      );
    });
  } catch (error) {
    signal.throwIfAborted();
    log.warn({ node: node.name, error: messageOf(error) }, "Cannot write the NodeClaim's conditions");
  }
}
