// What there is to tell, from the operator's caches.
import { LRUCache } from 'lru-cache';
import type { StoredLedger } from '../../clients/kubernetes/notifications.js';
import { settlesWithin } from '../../clients/retry.js';
import type { Policy } from '../../domain/annotations/policy.js';
import { isDying } from '../../domain/aws/instance.js';
import { type Blocker, blockerKey } from '../../domain/blockers/blocker.js';
import type { Explanation } from '../../domain/explain/explanation.js';
import { explainNode } from '../../domain/explain/node.js';
import { explainRollout, isOpen } from '../../domain/explain/rollout.js';
import { summaryOfNode } from '../../domain/hooks/payload.js';
import type { Node } from '../../domain/kubernetes/objects.js';
import {
  leakEvents,
  type Links,
  poolEvents,
  repairEvents,
  rolloutEvents,
  terminatedEvent,
  TERMINATION_NEWS_MS,
  troubledNode,
  troubledPolicy,
  troubledRollout,
  unstuckReport,
} from '../../domain/notifications/events.js';
import type { Ledger, NotifiedEvent, Observation, Troubled } from '../../domain/notifications/ledger.js';
import type { Report } from '../../domain/notifications/message.js';
import { isLeaving } from '../../domain/ownership/owner.js';
import { SECOND_MS } from '../../domain/primitives/time.js';
import type { ClusterContext } from '../context.js';

type NodeSummary = NonNullable<Report['node']>;

export class Observer {
  /** The Nodes that have gone, by UID, for as long as that is news. */
  private readonly gone = new LRUCache<string, { node: NodeSummary; atMs: number; isTerminated?: boolean }>({
    max: 20_000,
    ttl: TERMINATION_NEWS_MS,
  });
  /** By UID. While no worker runs, nothing else records when a blocker began. */
  private blockers = new Map<string, Blocker[]>();

  /** The UIDs of the Nodes that Mortise has begun to end. Karpenter, or another finalizer, may have the last word on one. */
  private readonly ending = new Set<string>();

  constructor(
    private readonly context: ClusterContext,
    private readonly policy: Policy,
    private readonly links: Links,
  ) {
    context.cache.nodes.on('change', (before, after) => {
      if (before && before.uid !== after?.uid && this.ending.delete(before.uid))
        this.gone.set(before.uid, { node: summaryOfNode(before), atMs: Date.now() });
      if (after && context.cache.isOursToEnd(after)) this.ending.add(after.uid);
      else if (after && (!isLeaving(after) || after.released)) this.ending.delete(after.uid);
    });
  }

  /** The nodes on their way out, as the ledger keeps them. */
  leaving(): Ledger['leaving'] {
    const unsettled = [...this.gone.values()].flatMap(({ node, isTerminated }) =>
      isTerminated === undefined ? node : [],
    );
    const nodes = [
      ...this.context.cache.nodes
        .group('leaving')
        .filter(({ uid }) => this.ending.has(uid))
        .map(summaryOfNode),
      ...unsettled,
    ];
    return Object.fromEntries(nodes.map(({ uid, name, instanceId }) => [uid, `${name} ${instanceId}`]));
  }

  async observe({ ledger, sweeps, repairs }: StoredLedger, wantsTerminations: boolean): Promise<Observation> {
    const { cache, rollouts } = this.context;
    const { links } = this;
    const events = [
      ...(wantsTerminations ? await this.terminations(ledger) : []),
      ...rollouts.informer.all().flatMap((rollout) => rolloutEvents(rollout, links)),
      ...(cache.karpenter?.pools.all() ?? []).flatMap((pool) => poolEvents(pool, links)),
      ...repairs.flatMap((repair) => repairEvents(repair, links)),
      ...[...sweeps.values()].flatMap(leakEvents),
    ];
    const unstuck: Observation['unstuck'] = (uid, subject) => {
      const node = cache.nodes.get(subject.replace('node/', ''));
      return unstuckReport(
        uid,
        subject,
        node?.uid === uid ? summaryOfNode(node) : this.gone.get(uid)?.node,
        links,
      );
    };
    return { troubled: this.troubled(ledger), events, unstuck };
  }

  private troubled({ channels }: Ledger): Troubled[] {
    const { cache, rollouts, clusterName } = this.context;
    const nowMs = Date.now();
    const earlier = this.blockers;
    this.blockers = new Map();
    const blockersOf = ({ uid, blockers }: Explanation): Blocker[] => {
      const firstSeen = new Map(earlier.get(uid)?.map((blocker) => [blockerKey(blocker), blocker.sinceMs]));
      const dated = blockers.map((blocker) => ({
        ...blocker,
        // A stall is dated from the last progress, and so would include a deliberate wait that has only just ended.
        sinceMs: Math.min(
          blocker.kind === 'NotMoving' ? nowMs : (blocker.sinceMs ?? nowMs),
          firstSeen.get(blockerKey(blocker)) ?? nowMs,
        ),
      }));
      this.blockers.set(uid, dated);
      return dated;
    };

    const ours = cache.nodes.group('leaving').filter((node) => cache.isOursToEnd(node));
    for (const { uid } of ours) this.ending.add(uid);
    const ofNodes = ours.flatMap(
      (node) =>
        troubledNode(
          node,
          blockersOf(explainNode(cache.recordedFactsOf(node, clusterName, this.policy), nowMs)),
          this.links,
        ) ?? [],
    );
    const nodeNamed = (name: string): Node | undefined => cache.nodes.get(name);
    const ofRollouts = rollouts.informer
      .all()
      .filter(isOpen)
      .flatMap(
        (rollout) =>
          troubledRollout(
            rollout,
            blockersOf(explainRollout(rollout, nodeNamed, nowMs)),
            nodeNamed,
            this.links,
          ) ?? [],
      );

    // While rollouts cannot be watched, none of them is taken to have come unstuck.
    const told = rollouts.informer.problem
      ? Object.values(channels).flatMap(({ stuck }) => Object.entries(stuck))
      : [];
    return [
      ...ofNodes,
      ...ofRollouts,
      ...this.context.policies.all().flatMap((policy) => troubledPolicy(policy, this.links) ?? []),
      ...told.flatMap(([uid, subject]) => (subject.startsWith('noderollout/') ? { uid, subject } : [])),
    ];
  }

  /** A Node also goes when it is released, so EC2 is asked what became of its instance. */
  private async terminations({ leaving }: Ledger): Promise<NotifiedEvent[]> {
    const { cache, instances } = this.context;
    for (const [uid, text] of Object.entries(leaving)) {
      const [name = '', instanceId = ''] = text.split(' ');
      if (cache.nodes.get(name)?.uid !== uid && !this.gone.has(uid))
        this.gone.set(uid, { node: { name, uid, instanceId, labels: {} }, atMs: Date.now() });
    }

    const asking = [...this.gone.values()]
      .filter(({ isTerminated }) => isTerminated === undefined)
      .map(async (entry) => {
        const instance = await instances.read({ id: entry.node.instanceId, zone: '' });
        if (instance.state !== 'unreadable')
          entry.isTerminated = isDying(instance) || instance.state === 'not-found';
      });
    // An outage of AWS must not hold up the news that nodes are stuck on it.
    await settlesWithin(2 * SECOND_MS, Promise.all(asking));
    return [...this.gone.values()].flatMap(({ node, atMs, isTerminated }) =>
      isTerminated ? terminatedEvent(node, atMs, this.links) : [],
    );
  }
}
