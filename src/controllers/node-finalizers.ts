import { LRUCache } from 'lru-cache';
import { spareInstance } from '../activities/shared/stray-instances.js';
import type { EventType } from '../clients/kubernetes/events.js';
import { addFinalizer, removeNodeFinalizer } from '../clients/kubernetes/nodes.js';
import { annotateIfUnchanged, releaseNode, undoTermination } from '../clients/kubernetes/overrides.js';
import { WorkQueue } from '../clients/work-queue.js';
import type { Node } from '../domain/kubernetes/objects.js';
import { DRAINED_BY, FINALIZER } from '../domain/names/names.js';
import { decideOptIn } from '../domain/ownership/opt-in.js';
import { hasKarpenterFinalizer, needsUndoing } from '../domain/ownership/owner.js';
import { formatSelector } from '../domain/primitives/label-selectors.js';
import { MINUTE_MS } from '../domain/primitives/time.js';
import type { OperatorContext } from './context.js';

/** Keeps our finalizer on exactly the Nodes that opted in. */
export class FinalizerController {
  private readonly queue: WorkQueue<Node>;
  /** Nodes that we edited over a difference of selectors. If another operator undoes that, we let it be for a while. */
  private readonly contested = new LRUCache<string, true>({ max: 20_000, ttl: 5 * MINUTE_MS });

  constructor(private readonly operator: OperatorContext) {
    this.queue = new WorkQueue(operator, "edit a Node's finalizer", 8, (node) => this.settle(node));
    operator.cache.nodes.on('change', (_before, after) => after && this.queue.add(after.uid, after));
    this.resync();
  }

  resync(): void {
    for (const node of this.operator.cache.nodes.all()) this.queue.add(node.uid, node);
  }

  /** A conflict needs no retry, because the change that caused it is on its way through the watch. */
  private async settle(node: Node): Promise<void> {
    const { api, cache, log, nodeSelector, signal } = this.operator;
    // A retirement that was cancelled by taking its annotation off.
    if (needsUndoing(node)) {
      await undoTermination(api, node, {}, signal);
      return;
    }
    // The next cordon would otherwise be credited to the rollout that drained it before.
    if (node.drainedBy && !node.unschedulable) {
      await annotateIfUnchanged(api, node, { [DRAINED_BY]: null }, signal);
      return;
    }
    // A Node with a claim is released by the claim's workflow.
    if (
      node.released &&
      hasKarpenterFinalizer(node) &&
      cache.ownsKarpenterNodes &&
      cache.claimsOf(node).length === 0
    ) {
      await spareInstance(this.operator, node.providerId, (reason, message) =>
        this.event(node, 'Warning', reason, message),
      );
      await releaseNode(api, node, {}, true, signal);
      return;
    }
    const optIn = decideOptIn(node, nodeSelector);
    switch (optIn.action) {
      case 'manage':
        if (await addFinalizer(api, node, formatSelector(nodeSelector), signal)) {
          log.info({ node: node.name }, 'Managing a node; deleting it now terminates its instance');
        }
        return;
      case 'update-selector':
        if (this.contested.has(node.uid)) return;
        if (await addFinalizer(api, node, formatSelector(nodeSelector), signal))
          this.contested.set(node.uid, true);
        return;
      case 'decline':
        this.event(node, 'Warning', 'NotClaimed', `Mortise will not manage this node: ${optIn.reason}.`);
        return;
      case 'contest':
        if (this.contested.has(node.uid)) {
          const message = 'Two operators disagree on --node-selector. The node stays claimed.';
          this.event(node, 'Warning', 'SelectorsDisagree', message);
        } else if (await this.unmanage(node, optIn.reason)) {
          this.contested.set(node.uid, true);
        }
        return;
      case 'unmanage':
        await this.unmanage(node, optIn.reason);
        return;
      default:
    }
  }

  private async unmanage(node: Node, reason: string): Promise<boolean> {
    const written = await removeNodeFinalizer(this.operator.api, node, FINALIZER, this.operator.signal);
    if (written) {
      const message = `Took the finalizer off and left the instance alone, because ${reason}.`;
      this.event(node, 'Normal', 'Unclaimed', message);
    }
    return written !== undefined;
  }

  private event(node: Node, type: EventType, reason: string, message: string): void {
    this.operator.events.recordAndLog({ kind: 'Node', ...node }, type, reason, message, { node: node.name });
  }
}
