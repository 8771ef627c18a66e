import { isDeepStrictEqual } from 'node:util';
import { NODE_CLAIMS, patchCustom, readCustom } from '../clients/kubernetes/karpenter.js';
import { markNode } from '../clients/kubernetes/rollout-marks.js';
import { NODE_ROLLOUTS, unlessRolloutGone } from '../clients/kubernetes/rollouts.js';
import { rolloutSpec } from '../clients/temporal/workflow-client.js';
import { WorkQueue } from '../clients/work-queue.js';
import type { OperatorContext } from '../controllers/context.js';
import type { Identity, Node, RolloutRef } from '../domain/kubernetes/objects.js';
import { ROLLOUT_MARK } from '../domain/names/names.js';
import { allFinished } from '../domain/primitives/all-finished.js';
import { replacementWith } from '../domain/replacement/record.js';
import { isPastSaving } from '../domain/rollout/plan.js';
import { hasWorkLeft, isToBeRetried, type NodeRollout } from '../domain/rollout/rollout.js';
import { replacementWorkflowIdOf } from '../domain/temporal/names.js';

/** Keeps a `rollOutNodes` open for each rollout that has work left, and wakes it and its children when it is edited. */
export class RolloutStarter {
  private readonly wakes: WorkQueue<NodeRollout>;
  private readonly resyncs: WorkQueue<NodeRollout>;
  private readonly orphans: WorkQueue<RolloutRef>;

  constructor(private readonly operator: OperatorContext) {
    const { workflows, clusterName, rollouts } = operator;
    this.wakes = new WorkQueue(operator, 'signal a workflow', 4, (rollout) => this.wake(rollout));
    this.resyncs = new WorkQueue(operator, 'resync a workflow', 2, (rollout) =>
      workflows.ensureRunning(rolloutSpec(clusterName, rollout)),
    );
    this.orphans = new WorkQueue(operator, "erase a lost rollout's marks", 1, (rollout) =>
      this.eraseMarks(rollout),
    );

    rollouts.informer.on('change', (before, after) => {
      if (before && before.uid !== after?.uid) {
        this.wakes.add(before.uid, before);
        this.orphans.add(before.uid, before);
      }
      if (after && hasWorkLeft(after) && !isDeepStrictEqual(before && inputsOf(before), inputsOf(after)))
        this.wakes.add(after.uid, after);
    });
    for (const rollout of rollouts.informer.all().filter(hasWorkLeft)) this.wakes.add(rollout.uid, rollout);
  }

  /** Brings back runs that were lost, and looks for the marks of a rollout whose finalizer was taken off by hand. */
  resync(): void {
    const { cache, rollouts } = this.operator;
    for (const rollout of rollouts.informer.all().filter(hasWorkLeft)) this.resyncs.add(rollout.uid, rollout);
    for (const { rollout: mark } of cache.nodes.all())
      if (mark && (mark.kind || !isUnfinished(rollouts.informer.get(mark.name), mark)))
        this.orphans.add(mark.uid, mark);
  }

  private async wake(seen: NodeRollout): Promise<void> {
    const { workflows, clusterName, rollouts } = this.operator;
    const spec = rolloutSpec(clusterName, seen);
    await (rollouts.informer.get(seen.name)?.uid === seen.uid
      ? workflows.wake(spec)
      : workflows.wakeIfRunning(spec.workflowId));
    await allFinished(
      seen.status.underWay.map((node) =>
        workflows.wakeIfRunning(replacementWorkflowIdOf(clusterName, seen, node)),
      ),
    );
  }

  /** A node that it was draining is thereby uncordoned. What it had changed in AWS was recorded only in its status. */
  private async eraseMarks(lost: RolloutRef): Promise<void> {
    const { api, cache, signal } = this.operator;
    const nodes = cache.nodes.group(`rollout/${lost.uid}`).filter((node) => !isPastSaving(node));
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

/** The changes that a sleeping workflow has to hear of. */
function inputsOf(rollout: NodeRollout): unknown {
  const { uid, generation, settings, status } = rollout;
  return [uid, generation, settings.isAborted, status.halt?.atMs, isToBeRetried(rollout)];
}
