// What the steps of a rollout are given, and what they answer with.
import pLimit from 'p-limit';
import type { EventType } from '../../clients/kubernetes/events.js';
import { NODES, readNode } from '../../clients/kubernetes/nodes.js';
import { markNode, type MarkOptions } from '../../clients/kubernetes/rollout-marks.js';
import { apiVersionOf, NODE_POOL, NODE_ROLLOUT } from '../../domain/api/kinds.js';
import type {
  RecordedBlocker,
  Replacement,
  ReplacementStep,
  RolloutStatus,
} from '../../domain/api/node-rollout.js';
import { hookWorkflowOf } from '../../domain/hooks/payload.js';
import type { HookWorkflow } from '../../domain/hooks/run.js';
import type { Identity, Node, RolloutMark, RolloutRef } from '../../domain/kubernetes/objects.js';
import type { Selector } from '../../domain/kubernetes/selectors.js';
import type { Finding } from '../../domain/lifecycle/blocker.js';
import { allFinished } from '../../domain/primitives/all-finished.js';
import { oneLine } from '../../domain/primitives/text.js';
import { MINUTE_MS } from '../../domain/primitives/time.js';
import type { RepairSettings } from '../../domain/repair/settings.js';
import type { Harm } from '../../domain/rollout/health.js';
import { subjectOfRollout } from '../../domain/rollout/names.js';
import { adviceOnHalt } from '../../domain/rollout/plan.js';
import { isPast, isStopping, type NodeRollout, withReplacement } from '../../domain/rollout/rollout.js';
import type { ReplacementTarget, RolloutTarget } from '../../domain/rollout/step.js';
import type { Policy } from '../../domain/termination/policy.js';
import { assertInCharge, type Services } from '../services.js';
import { Conflict } from '../writers.js';
import type { PlacementCache } from './placement-cache.js';

export interface RolloutServices extends Services {
  policy: Policy;
  nodeSelector: Selector;
  placement: PlacementCache;
  /** Absent while repair is off. */
  repair?: RepairSettings;
}

export interface NotYet {
  status: 'not-yet';
  findings: readonly Finding[];
  /** Set if only time or an edit of the rollout can help. The workflow then sleeps on a timer of its own. */
  sleepMs?: number;
  /** The least time before the next look, for one that costs requests or a simulation. */
  gapMs?: number;
}

/** One look at a step. It is repeated until it is done or stopped, so it must be safe to repeat. */
export type StepState<Value = object> = ({ status: 'done' } & Value) | { status: 'stopped' } | NotYet;

export const DONE = { status: 'done' } as const;
export const STOPPED = { status: 'stopped' } as const;

/** With no finding, the step is moving, and is looked at again at the next change. */
export function notYet(...findings: (Finding | undefined)[]): NotYet {
  return { status: 'not-yet', findings: findings.filter((finding) => finding !== undefined) };
}

/** The operator signals every edit. This timer matters only while no operator runs. */
const FALLBACK_MS = 30 * MINUTE_MS;

export function asleep({ finding, untilMs = Infinity }: { finding: Finding; untilMs?: number }): NotYet {
  return { ...notYet(finding), sleepMs: Math.max(1, Math.min(untilMs - Date.now(), FALLBACK_MS)) };
}

export class RolloutScope {
  constructor(
    readonly services: RolloutServices,
    readonly target: RolloutTarget,
    readonly signal: AbortSignal,
  ) {}

  get rollout(): NodeRollout {
    return this.services.rollouts.latest(this.target.rollout);
  }

  get subject(): string {
    return subjectOfRollout(this.target.rollout);
  }

  /** The blockers that the status has for this step. */
  get blockers(): readonly RecordedBlocker[] {
    return this.rollout.status.blockers;
  }

  /** The child workflow that this step waits for. */
  hookWorkflow(): HookWorkflow | undefined {
    return undefined;
  }

  async setBlockers(blockers: RecordedBlocker[]): Promise<void> {
    await this.update(({ status }) => ({ ...status, blockers }));
  }

  /** A pool's record is on one of Karpenter's objects, to which nothing is written while Mortise stands by. */
  assertInCharge(): void {
    const { own } = this.services;
    if (own && this.target.rollout.kind === 'NodePool') assertInCharge(own, this.signal);
  }

  async update(change: (rollout: NodeRollout) => RolloutStatus): Promise<NodeRollout> {
    this.assertInCharge();
    return this.services.rollouts.update(this.target.rollout, change, this.signal);
  }

  event(type: EventType, reason: string, message: string): void {
    const subject = this.eventSubject;
    this.services.events.recordAndLog(subject, type, reason, message, {
      [subject.kind.toLowerCase()]: subject.name,
    });
  }

  protected get eventSubject(): Identity & { apiVersion?: string; kind: string } {
    const { kind, name, uid } = this.target.rollout;
    const type = kind === 'NodePool' ? NODE_POOL : NODE_ROLLOUT;
    return { apiVersion: apiVersionOf(type), kind: type.kind, name, uid };
  }

  /** The Nodes that have this rollout's mark, from the cache. */
  get markedNodes(): Node[] {
    return this.services.cache.nodes.group(`rollout/${this.target.rollout.uid}`);
  }

  /** The same from the API server, for a conclusion that a cache which is behind would get wrong. */
  async listMarkedNodes(): Promise<Node[]> {
    const { items } = await this.services.api.list(NODES.path, NODES.parse, { signal: this.signal });
    return items.filter((node) => this.hasMarked(node));
  }

  hasMarked(node: Node | undefined): node is Node & { rollout: RolloutMark } {
    return node?.rollout?.uid === this.target.rollout.uid;
  }

  /** Changes this rollout's mark on a Node. It throws `Conflict` if the Node has changed since it was read. */
  async mark(
    node: Node,
    fields: Omit<RolloutMark, keyof RolloutRef> | undefined,
    options?: MarkOptions,
  ): Promise<Node> {
    const written = await markNode(
      this.services.api,
      node,
      fields && { ...fields, kind: undefined, ...this.target.rollout },
      options,
      this.signal,
    );
    if (!written) throw new Conflict();
    return written;
  }
}

/** The node is no longer one of those under way, so its workflow has nothing left to do. */
export class ReplacementEnded extends Error {}

export class ReplacementScope extends RolloutScope {
  constructor(
    services: RolloutServices,
    override readonly target: ReplacementTarget,
    signal: AbortSignal,
  ) {
    super(services, target, signal);
  }

  get replacement(): Replacement {
    return this.replacementIn(this.rollout);
  }

  override get blockers(): readonly RecordedBlocker[] {
    return this.rollout.status.underWay.find(({ uid }) => uid === this.target.node.uid)?.blockers ?? [];
  }

  /** A repair has no object of its own. */
  protected override get eventSubject(): Identity & { apiVersion?: string; kind: string } {
    return this.target.rollout.kind === 'Repair' ? { kind: 'Node', ...this.target.node } : super.eventSubject;
  }

  override hookWorkflow(): HookWorkflow | undefined {
    const { cache, policy } = this.services;
    const { cluster, node } = this.target;
    const { step, hooks } = this.rollout.status.underWay.find(({ uid }) => uid === node.uid) ?? {};
    const old = cache.nodes.get(node.name);
    return step === 'Ready' && old?.uid === node.uid
      ? hookWorkflowOf(cluster, old, hooks, policy.hooks)
      : undefined;
  }

  override setBlockers(blockers: RecordedBlocker[]): Promise<void> {
    return this.record({ blockers });
  }

  replacementIn({ status }: NodeRollout): Replacement {
    const replacement = status.underWay.find(({ uid }) => uid === this.target.node.uid);
    if (!replacement) throw new ReplacementEnded();
    return replacement;
  }

  async record(change: Partial<Replacement>): Promise<void> {
    await this.update(({ status }) => withReplacement(status, this.target.node.uid, change));
  }

  /** Goes on to a later step, unless the rollout has been stopped or a late attempt has gone further already. */
  async advance(step: ReplacementStep, change: Partial<Replacement> = {}): Promise<void> {
    await this.update((rollout) => {
      const replacement = this.replacementIn(rollout);
      if (isStopping(rollout) || replacement.step === step || isPast(replacement, step))
        return rollout.status;
      return withReplacement(rollout.status, replacement.uid, { ...change, step, blockers: [] });
    });
  }

  /** It is undefined once the Node has gone. The cache is not believed about that, nor about a missing mark. */
  async oldNode(): Promise<Node | undefined> {
    const cached = this.services.cache.nodes.get(this.target.node.name);
    return cached?.uid === this.target.node.uid && this.hasMarked(cached) ? cached : this.readOldNode();
  }

  async readOldNode(): Promise<Node | undefined> {
    const node = await readNode(this.services.api, this.target.node.name, this.signal);
    return node?.uid === this.target.node.uid ? node : undefined;
  }

  /** The Node of the new instance, once it has registered. */
  get newNode(): Node | undefined {
    return this.services.cache.nodesOn(this.replacement.newInstanceId)[0];
  }

  /** Only the first harm is recorded. Every replacement then stops, and puts back what it has changed. */
  async halt({ reason, message }: Harm): Promise<typeof STOPPED> {
    const { name, group, revision, claimName, cause } = this.replacement;
    const advice = reason === 'TargetChanged' || this.rollout.kind ? '' : adviceOnHalt(this.rollout, group);
    const halt = {
      reason,
      message: oneLine(message, 2000) + advice,
      node: name,
      atMs: Date.now(),
      ...(revision && { revision, claim: claimName, isRollback: cause?.reason === 'RolledBack' }),
    };
    const { status } = await this.update((rollout) =>
      isStopping(rollout)
        ? rollout.status
        : { ...rollout.status, halt: { ...halt, resumedAt: rollout.spec.resumedAt ?? '' } },
    );
    if (status.halt?.atMs === halt.atMs) this.event('Warning', 'Halted', halt.message);
    return STOPPED;
  }
}

/** Writes a few objects at a time, and throws only once every write has ended. */
export async function writeEach<T>(items: readonly T[], write: (item: T) => Promise<unknown>): Promise<void> {
  const limit = pLimit(16);
  await allFinished(items.map((item) => limit(write, item)));
}
