import { NODE_CLAIMS, patchCustom, readCustom } from '../clients/kubernetes/karpenter.js';
import { markNode } from '../clients/kubernetes/rollout-marks.js';
import { NODE_ROLLOUTS, unlessRolloutGone } from '../clients/kubernetes/rollouts.js';
import { WorkQueue } from '../clients/work-queue.js';
import type { Identity, Node, RolloutRef } from '../domain/kubernetes/objects.js';
import { ROLLOUT_MARK } from '../domain/names/names.js';
import { allFinished } from '../domain/primitives/all-finished.js';
import { replacementWith } from '../domain/replacement/record.js';
import { isTerminating } from '../domain/rollout/plan.js';
import type { NodeRollout } from '../domain/rollout/rollout.js';
import type { ClusterContext } from './context.js';

/** Takes the annotations and taints of a rollout that has gone, or was ended by hand, off its Nodes and NodeClaims. */
export class LostRolloutController {
  private readonly lost: WorkQueue<RolloutRef>;

  constructor(private readonly operator: ClusterContext) {
    this.lost = new WorkQueue(operator, "erase a lost rollout's annotations", 1, (rollout) =>
      this.eraseMarks(rollout),
    );
    operator.rollouts.informer.on('change', (before, after) => {
      if (before && before.uid !== after?.uid) this.lost.add(before.uid, before);
    });
  }

  /** No watch reports a rollout whose finalizer was taken off while no operator ran. */
  resync(): void {
    const { cache, rollouts } = this.operator;
    for (const { rollout: mark } of cache.nodes.all())
      if (mark && (mark.kind || !isUnfinished(rollouts.informer.get(mark.name), mark)))
        this.lost.add(mark.uid, mark);
  }

  /** A node that it was draining is thereby uncordoned. What it had changed in AWS was recorded only in its status. */
  private async eraseMarks(lost: RolloutRef): Promise<void> {
    const { api, cache, signal } = this.operator;
    const nodes = cache.nodes.group(`rollout/${lost.uid}`).filter((node) => !isTerminating(node));
    if (lost.kind) return this.eraseStrayMarks(lost, nodes);
    const claims = cache.ownsKarpenterNodes
      ? (cache.karpenter?.claims.all() ?? []).filter(
          ({ annotations }) => annotations[ROLLOUT_MARK] === lost.uid,
        )
      : [];
    if (
      nodes.length + claims.length === 0 ||
      isUnfinished(await readCustom(api, NODE_ROLLOUTS, lost.name, signal), lost)
    )
      return;

    const written = await allFinished([
      ...nodes.map((node) => markNode(api, node, undefined, {}, signal)),
      ...claims.map((claim) =>
        patchCustom(api, NODE_CLAIMS, claim, { metadata: { annotations: { [ROLLOUT_MARK]: null } } }, signal),
      ),
    ]);
    if (!written.every(Boolean)) throw new Error('an object had changed');
  }

  /** A pool may have been deleted, released or handed back to Karpenter in mid-replacement. */
  private async eraseStrayMarks(ref: RolloutRef, nodes: readonly Node[]): Promise<void> {
    const { api, cache, rollouts, signal } = this.operator;
    const isHandedBack = ref.kind === 'NodePool' && cache.karpenter?.sign !== undefined;
    const rollout = isHandedBack ? undefined : await rollouts.read(ref, signal).catch(unlessRolloutGone);
    // A halt marks other nodes too, until its last replacement has ended.
    if (rollout?.status.halt && rollout.status.underWay.length > 0) return;
    for (const node of nodes)
      if (!rollout || !replacementWith(rollout.status, node))
        await markNode(api, node, undefined, {}, signal);
  }
}

function isUnfinished(read: NodeRollout | undefined, { uid }: Identity): boolean {
  return read?.uid === uid && read.status.endedAtMs === undefined;
}
