import { LRUCache } from 'lru-cache';
import { spareInstance } from '../activities/spare-instance.js';
import type { EventType } from '../clients/kubernetes/events.js';
import { addFinalizer, removeFinalizer } from '../clients/kubernetes/node-writes.js';
import { releaseNode, undoTermination } from '../clients/kubernetes/steering.js';
import { FINALIZER } from '../domain/names.js';
import { isGuarded } from '../domain/node-claim/registration.js';
import type { Node } from '../domain/objects.js';
import { decideOwnership, needsUndoing } from '../domain/ownership.js';
import { formatSelector } from '../domain/selector.js';
import { MINUTE_MS } from '../domain/time.js';
import type { Shim } from './shim.js';
import { WorkQueue } from './work-queue.js';

/** Keeps our finalizer on exactly the Nodes that opted in. */
export class NodeClaimer {
  private readonly queue: WorkQueue<Node>;
  /** Nodes that we edited over a difference of selectors. If another operator undoes that, we let it be for a while. */
  private readonly contested = new LRUCache<string, true>({ max: 20_000, ttl: 5 * MINUTE_MS });

  constructor(private readonly shim: Shim) {
    const { view, log, signal } = shim;
    this.queue = new WorkQueue({
      purpose: "edit a Node's finalizer",
      concurrency: 8,
      handle: (node) => this.settle(node),
      log,
      signal,
    });
    view.nodes.on('change', (_before, after) => after && this.queue.add(after.uid, after));
    this.resync();
  }

  resync(): void {
    for (const node of this.shim.view.nodes.all()) this.queue.add(node.uid, node);
  }

  /** A write that was overtaken needs no retry: whatever overtook it is on its way through the watch. */
  private async settle(node: Node): Promise<void> {
    const { api, view, log, nodeSelector, signal } = this.shim;
    // A retirement that was cancelled by taking its annotation off.
    if (needsUndoing(node)) {
      await undoTermination(api, node, {}, signal);
      return;
    }
    // A Node with a claim is released by the claim's workflow.
    if (node.released && isGuarded(node) && view.ownsKarpenterNodes && view.claimsOf(node).length === 0) {
      await spareInstance(this.shim, node.providerId, (reason, message) =>
        this.announce(node, 'Warning', reason, message),
      );
      await releaseNode(api, node, {}, true, signal);
      return;
    }
    const ownership = decideOwnership(node, nodeSelector);
    switch (ownership.action) {
      case 'claim':
        if (await addFinalizer(api, node, formatSelector(nodeSelector), signal)) {
          log.info({ node: node.name }, 'Claimed a node; deleting it now terminates its instance');
        }
        return;
      case 'reclaim':
        if (this.contested.has(node.uid)) return;
        if (await addFinalizer(api, node, formatSelector(nodeSelector), signal))
          this.contested.set(node.uid, true);
        return;
      case 'decline':
        this.announce(
          node,
          'Warning',
          'NotClaimed',
          `Mortise will not manage this node: ${ownership.reason}.`,
        );
        return;
      case 'contest':
        if (this.contested.has(node.uid)) {
          this.announce(
            node,
            'Warning',
            'SelectorsDisagree',
            'Two operators disagree on --node-selector. The node stays claimed.',
          );
        } else if (await this.unclaim(node, ownership.reason)) {
          this.contested.set(node.uid, true);
        }
        return;
      case 'unclaim':
        await this.unclaim(node, ownership.reason);
        return;
      default:
    }
  }

  private async unclaim(node: Node, reason: string): Promise<boolean> {
    const written = await removeFinalizer(this.shim.api, node, FINALIZER, this.shim.signal);
    if (written)
      this.announce(
        node,
        'Normal',
        'Unclaimed',
        `Took the finalizer off and left the instance alone, because ${reason}.`,
      );
    return written !== undefined;
  }

  private announce(node: Node, type: EventType, reason: string, message: string): void {
    this.shim.events.announce({ kind: 'Node', ...node }, type, reason, message, { node: node.name });
  }
}
