import { terminationSpec } from '../clients/temporal/workflow-client.js';
import { WorkQueue } from '../clients/work-queue.js';
import type { OperatorContext } from '../controllers/context.js';
import { type Instance, parseProviderId } from '../domain/aws/instance.js';
import type { Node } from '../domain/kubernetes/objects.js';
import { decideOptIn } from '../domain/ownership/opt-in.js';
import { asksForTermination, isKeptByRollout, isLeaving } from '../domain/ownership/owner.js';
import { MINUTE_MS, SECOND_MS } from '../domain/primitives/time.js';
import { assess } from '../domain/termination/assessment/assess.js';
import type { Target } from '../domain/termination/facts.js';
import { Starter } from './starter.js';

/** In a mass deletion every Node change may move the queue, so queued Nodes are checked in batches. */
const QUEUE_CHECK_DELAY_MS = 100;
/** While no worker runs, signals pile up in a history. */
const MAX_SIGNAL_GAP_MS = 10 * MINUTE_MS;

interface Due {
  node: Node;
  target: Target;
}

interface Tracked {
  target: Target;
  /** The disagreement that we last signalled, and when to repeat it: the worker's watch may have been behind ours. */
  signalled?: { disagreement: string; gapMs: number; againAtMs: number };
  /** EC2's last answer, which holds for as long as `node.blocked` has this digest. */
  polled?: { digest: string; instance: Instance };
}

/** Starts `terminateNode`, of `workflows/terminate-node.ts`, for each deleted or retired Node, and wakes it when what blocks it changes. */
export class TerminationStarter {
  private readonly tracked = new Map<string, Tracked>();
  private readonly starter: Starter<Due>;
  private readonly reconciles: WorkQueue<string>;
  /** Karpenter's Nodes that were deleted while Mortise stood by. */
  private readonly deferred = new Set<string>();
  private queueTimer: NodeJS.Timeout | undefined;

  constructor(private readonly operator: OperatorContext) {
    const { cache } = operator;
    this.starter = new Starter<Due>(
      operator,
      ({ target, node }) => terminationSpec(target, node.notices.reclaimAtMs !== undefined),
      ({ node }) =>
        cache.nodes.problem !== undefined || this.due(node.name)?.node.uid === node.uid ? 'managed' : 'gone',
    );
    this.reconciles = new WorkQueue(operator, 'assess a node', 1, (name) => {
      this.reconcile(name);
      return Promise.resolve();
    });

    // A deletion arrives here, as does every other change to a Node or its pods.
    cache.on('touched', (name) => this.consider(cache.nodes.get(name)));
    cache.nodes.on('change', (before, after) => this.nodeChanged(before, after));
    for (const node of cache.nodes.group('leaving')) this.consider(node);
  }

  /** Brings back runs that were lost. */
  resync(): void {
    for (const [uid, entry] of this.tracked) {
      const due = this.due(entry.target.node.name);
      if (due) this.starter.ensureRunning(due);
      this.reconciles.add(uid, entry.target.node.name);
    }
  }

  /** Handles the deferred Nodes, once Mortise may be in charge of Karpenter's Nodes again. */
  catchUp(): void {
    for (const name of this.deferred) this.consider(this.operator.cache.nodes.get(name));
    this.deferred.clear();
  }

  /** No watch shows an instance dying, so EC2 is asked about all sleeping workflows' instances together. */
  async pollInstances(): Promise<void> {
    const polls = this.operator.cache.nodes.group('leaving').map(async (node) => {
      const entry = this.tracked.get(node.uid);
      // A workflow that cannot read its instance is polling for itself.
      if (!entry || !node.blocked || node.blocked.instance.state === 'unreadable') return;
      const instance = await this.operator.instances.read(entry.target.instance);
      if (instance.state === 'unreadable') return;
      entry.polled = { digest: node.blocked.digest, instance };
      this.consider(node);
    });
    await Promise.all(polls);
  }

  private consider(node: Node | undefined): void {
    if (node && isLeaving(node)) this.reconciles.add(node.uid, node.name);
  }

  private nodeChanged(before: Node | undefined, after: Node | undefined): void {
    const { cache } = this.operator;
    if (before && asksForTermination(before) && !(after?.uid === before.uid && cache.isOursToEnd(after))) {
      const wasTracked = this.tracked.delete(before.uid);
      const target = this.targetOf(before);
      if (target && before.blocked && (wasTracked || cache.isOursToEnd(before)))
        this.starter.wake({ node: before, target });
    }
    this.queueTimer ??= setTimeout(() => {
      this.queueTimer = undefined;
      for (const node of this.operator.cache.nodes.group('leaving'))
        if (node.blocked && !node.progress.cordonedAtMs) this.consider(node);
    }, QUEUE_CHECK_DELAY_MS).unref();
  }

  /** The named Node, if it is one to terminate. A cache that is behind calls back when it has caught up. */
  private due(name: string): Due | undefined {
    const { cache, nodeSelector } = this.operator;
    const node = cache.nodes.get(name);
    const target = node && this.targetOf(node);
    if (cache.nodes.problem || !node || !target) return undefined;
    if (cache.ownerOf(node).hasNodeClaim) {
      if (cache.karpenter && asksForTermination(node) && !cache.isOursToEnd(node)) this.deferred.add(name);
      if (!cache.isOursToEnd(node)) return undefined;
    } else if (!isKeptByRollout(node) && decideOptIn(node, nodeSelector).action !== 'terminate')
      return undefined;
    return { node, target };
  }

  private targetOf({ name, uid, providerId }: Node): Target | undefined {
    const instance = parseProviderId(providerId);
    return instance && { cluster: this.operator.clusterName, node: { name, uid }, instance };
  }

  private reconcile(name: string): void {
    const { node, target } = this.due(name) ?? {};
    if (!node || !target) return;

    const entry = this.tracked.get(node.uid);
    if (!entry) {
      // The start includes a signal, so that a workflow that is asleep is assessed again under the worker's current flags.
      this.starter.wake({ node, target });
      this.tracked.set(node.uid, { target });
      return;
    }
    const disagreement = this.disagreement(node, entry);
    const last = entry.signalled?.disagreement === disagreement ? entry.signalled : undefined;
    entry.signalled = last;
    if (!disagreement || Date.now() < (last?.againAtMs ?? 0)) return;

    this.starter.wake({ node, target });
    const gapMs = last ? Math.min(last.gapMs * 2, MAX_SIGNAL_GAP_MS) : SECOND_MS;
    entry.signalled = { disagreement, gapMs, againAtMs: Date.now() + gapMs };
    setTimeout(() => this.consider(node), gapMs + 1).unref();
  }

  /** How our assessment differs from the one that the workflow went to sleep on, if it sleeps. */
  private disagreement(node: Node, { target, polled }: Tracked): string | undefined {
    if (!node.blocked || this.operator.cache.problem) return undefined;
    const { digest, policy } = node.blocked;
    const { instance } = polled?.digest === digest ? polled : node.blocked;
    const ours = assess(
      { ...this.operator.cache.factsOf(node), target, policy, instance },
      Date.now(),
    ).digest;
    return ours === digest ? undefined : `${digest} ${ours}`;
  }
}
