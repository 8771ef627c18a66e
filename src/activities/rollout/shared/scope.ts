// What the steps of a rollout are given, and what they answer with.
import type { LRUCache } from 'lru-cache';
import pLimit, { type LimitFunction } from 'p-limit';
import type { EventType } from '../../../clients/kubernetes/events.js';
import { NODES, readNode } from '../../../clients/kubernetes/nodes.js';
import { markNode, type MarkOptions } from '../../../clients/kubernetes/rollout-marks.js';
import type { Policy } from '../../../domain/annotations/policy.js';
import { apiVersionOf, NODE_POOL, NODE_ROLLOUT } from '../../../domain/api/kinds.js';
import {
  type RecordedBlocker,
  type Replacement,
  REPLACEMENT_STEPS,
  type RolloutStatus,
} from '../../../domain/api/node-rollout.js';
import type { Finding } from '../../../domain/blockers/blocker.js';
import type { Harm } from '../../../domain/judge/facts.js';
import { HARMS } from '../../../domain/judge/healing.js';
import {
  type Identity,
  type Node,
  type Pod,
  type RolloutMark,
  type RolloutRef,
  rolloutTaintOf,
} from '../../../domain/kubernetes/objects.js';
import { describeWarning } from '../../../domain/kubernetes/pod-health.js';
import { subjectOfRollout } from '../../../domain/ownership/rollout-names.js';
import { allFinished } from '../../../domain/primitives/all-finished.js';
import type { Selector } from '../../../domain/primitives/label-selectors.js';
import { oneLine } from '../../../domain/primitives/text.js';
import { MINUTE_MS } from '../../../domain/primitives/time.js';
import type { ProbeSettings } from '../../../domain/probe/manifest.js';
import { isDueForRepair } from '../../../domain/repair/plan.js';
import type { RepairSettings } from '../../../domain/repair/settings.js';
import {
  isGoingBack,
  isStopping,
  type Obstacle,
  type ReplacementSet,
  versionOfReplacement,
  whyNoStart,
  withReplacement,
} from '../../../domain/replacement/replacement.js';
import { adviceOnHalt } from '../../../domain/rollout/plan.js';
import { milestonesOf, type NodeRollout } from '../../../domain/rollout/rollout.js';
import type { ReplacementTarget, RolloutTarget } from '../../../domain/rollout/step.js';
import { assertInCharge, type Services } from '../../shared/services.js';
import { Conflict, unlessConflict } from '../../shared/writers.js';
import type { PlacementCache } from './placement-cache.js';

export interface RolloutServices extends Services {
  policy: Policy;
  nodeSelector: Selector;
  placement: PlacementCache;
  /** The Auto Scaling groups that a replacement in this process is asking for a node just now. */
  groupsBeingAsked: Set<string>;
  /** By rollout. One step at a time taints or untaints its old nodes, since all that are under way want the same writes. */
  taintTurns: LRUCache<string, LimitFunction>;
  /** Absent while repair is off. */
  repair?: RepairSettings;
  /** Absent while the network probe is off. */
  probe?: ProbeSettings;
}

export interface NotYet {
  status: 'not-yet';
  findings: readonly Finding[];
  /** Set if only time or an edit of the rollout can help. The workflow then sleeps on a timer of its own. */
  sleepMs?: number;
  /** The least time before the next reconcile, for one that costs requests or a simulation. */
  gapMs?: number;
  /** The step waits to be let begin, so the status goes on showing the one before it. */
  hasNotBegun?: boolean;
}

/** One reconcile of a step. It is repeated until it is done or stopped, so it must be safe to repeat. */
export type StepState<Value = object> =
  ({ status: 'done' } & Value) | typeof UNDONE | typeof STOPPED | NotYet;

export const DONE = { status: 'done' } as const;
export const UNDONE = { status: 'undone' } as const;
export const STOPPED = { status: 'stopped' } as const;

/** With no finding, the step is moving, and is looked at again at the next change. */
export function notYet(...findings: (Finding | undefined)[]): NotYet {
  return { status: 'not-yet', findings: findings.filter((finding) => finding !== undefined) };
}

const MAX_HARMED = 50;
const MAX_QUOTED_PODS = 3;

/** The operator signals every edit. This timer matters only while no operator runs. */
const FALLBACK_MS = 30 * MINUTE_MS;

/** `Set` is what asks for the replacements: a NodeRollout, or the record of a pool or a repair. */
export class Scope<Set extends ReplacementSet = ReplacementSet> {
  /** Where a NodeRollout stood when this reconcile began, or after its own last write. */
  private milestones?: string;

  constructor(
    readonly services: RolloutServices,
    readonly target: RolloutTarget,
    readonly signal: AbortSignal,
  ) {}

  get rollout(): Set {
    return this.services.rollouts.latest(this.target.rollout) as Set;
  }

  /** Only a NodeRollout fixes its old nodes beforehand. One of them can then take over a new node, or go without one. */
  get isPlanned(): boolean {
    return this.target.rollout.kind === undefined;
  }

  get nowMs(): number {
    return this.services.clock.now();
  }

  /** With repair on it wakes in time to see an unhealthy node, which it then replaces whatever the obstacle. */
  asleep({ finding, untilMs = Infinity }: Obstacle): NotYet {
    const { afterMs = Infinity } = this.services.repair ?? {};
    return { ...notYet(finding), sleepMs: Math.max(1, Math.min(untilMs - this.nowMs, FALLBACK_MS, afterMs)) };
  }

  isDueForRepair(node: Node): boolean {
    return isDueForRepair(node, () => this.markedNodes, this.services.repair, this.nowMs);
  }

  /** Whether the status has yet to acknowledge an edit of the spec, which a command may be waiting for. */
  get hasUnseenEdit(): boolean {
    const { generation, status } = this.rollout;
    return generation !== undefined && generation !== status.observedGeneration;
  }

  get subject(): string {
    return subjectOfRollout(this.target.rollout);
  }

  /** The blockers that the status has for this step. */
  get blockers(): readonly RecordedBlocker[] {
    return this.rollout.status.blockers;
  }

  async setBlockers(blockers: RecordedBlocker[]): Promise<void> {
    await this.update(({ status }) => ({ ...status, blockers }));
  }

  /** Puts the workflow's name for the step on the status, where a replacement has one. */
  showStep: (phase: string) => Promise<void> = () => Promise.resolve();

  /** A pool's record is on one of Karpenter's objects, to which nothing is written while Mortise stands by. */
  assertInCharge(): void {
    const { own } = this.services;
    if (own && this.target.rollout.kind === 'NodePool') assertInCharge(own, this.signal);
  }

  beginReconcile(): void {
    if (this.isPlanned) this.milestones = milestonesOf(this.rollout.status);
  }

  /**
   * Temporal gives the step of a frozen worker to another, and the first goes on when it thaws. So this throws `Conflict`
   * if someone else has planned, ended or resumed the rollout since the reconcile began.
   */
  async update(change: (rollout: Set) => RolloutStatus): Promise<Set> {
    this.assertInCharge();
    const { services, target, signal } = this;
    const changeUnlessOvertaken = (set: ReplacementSet): RolloutStatus => {
      if (this.milestones !== undefined && milestonesOf(set.status) !== this.milestones) throw new Conflict();
      return change(set as Set);
    };
    const written = await services.rollouts.update(target.rollout, changeUnlessOvertaken, signal);
    this.milestones &&= milestonesOf(written.status);
    return written as Set;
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

  /** Changes only the taint of a Node that has this rollout's mark. It resolves to whether the taint was as wanted already. */
  async taint(node: Node, taint: NonNullable<MarkOptions['taint']> | null): Promise<boolean> {
    if ((rolloutTaintOf(node) ?? null) === taint) return true;
    const mark = this.hasMarked(node) ? node.rollout : { role: 'suspect' as const };
    await unlessConflict(this.mark(node, mark, { taint, isUnderWay: node.rollout?.disabledScaleDown }));
    return false;
  }

  /** Only the first harm is recorded. Every replacement then stops, and puts back what it has changed. */
  async halt({ reason, message, workloads = [], version, pods = [] }: Harm): Promise<typeof STOPPED> {
    const warnings = await this.warningsOf(pods.slice(0, MAX_QUOTED_PODS));
    const { name = '', revision, claimName, cause, ...supplier } = this.blamed ?? {};
    const advice =
      reason === 'TargetChanged' ? '' : adviceOnHalt(this.rollout, version ?? versionOfReplacement(supplier));
    const halt = {
      reason,
      message: oneLine([message, ...warnings].join(' '), 4000) + advice,
      node: name,
      atMs: this.nowMs,
      ...(revision && { revision, claim: claimName, isRollback: cause?.reason === 'RolledBack' }),
    };
    const healing = { workloads: [...new Set(workloads)].slice(0, MAX_HARMED), blockers: [] };
    const { status } = await this.update((set) =>
      set.status.halt !== undefined || (isStopping(set) && !HARMS.includes(reason))
        ? set.status
        : {
            ...set.status,
            halt: { ...halt, resumedAt: set.settings.resumedAt ?? '' },
            healing,
            trials: undefined,
          },
    );
    if (status.halt?.atMs === halt.atMs) this.event('Warning', 'Halted', halt.message);
    return STOPPED;
  }

  /** Pods that fail alike are quoted once. */
  private async warningsOf(pods: readonly Pod[]): Promise<string[]> {
    const byReason = new Map<string, string>();
    for (const pod of pods) {
      const warning = await this.services.podWarnings.lastOf(pod);
      if (warning && !byReason.has(warning.reason))
        byReason.set(warning.reason, describeWarning(pod, warning));
    }
    return [...byReason.values()];
  }

  /** The replacement that a halt is reported under. */
  protected get blamed(): Replacement | undefined {
    return this.rollout.status.underWay[0];
  }
}

export class RolloutScope extends Scope<NodeRollout> {
  /** Whether this activity has read its groups yet. */
  hasSurveyed = false;
  /** The groups that it has found uneven, and need not read again to learn that. */
  readonly unevenGroups = new Set<string>();
}

/** The node is no longer one of those under way, so its workflow has nothing left to do. */
export class ReplacementEnded extends Error {}

export class ReplacementScope extends Scope {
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

  override setBlockers(blockers: RecordedBlocker[]): Promise<void> {
    return this.record({ blockers });
  }

  replacementIn({ status }: ReplacementSet): Replacement {
    const replacement = status.underWay.find(({ uid }) => uid === this.target.node.uid);
    if (!replacement) throw new ReplacementEnded();
    return replacement;
  }

  async record(change: Partial<Replacement>): Promise<void> {
    await this.update(({ status }) => withReplacement(status, this.target.node.uid, change));
  }

  /** Going back records its own step, because other replacements act on that. */
  override showStep = async (phase: string): Promise<void> => {
    const step = REPLACEMENT_STEPS.find((known) => known === phase && known !== 'RollingBack');
    if (step && step !== this.replacement.step) await this.recordProgress({ step });
  };

  /** Records what a step has achieved, unless the replacement has been stopped meanwhile. */
  async recordProgress(change: Partial<Replacement>): Promise<void> {
    await this.update((set) =>
      isStopping(set) || isGoingBack(this.replacementIn(set))
        ? set.status
        : withReplacement(set.status, this.target.node.uid, change),
    );
  }

  /** Why nothing may be done to the old node just now. A pause or a window holds up no repair. */
  obstacleFor(old: Node, set = this.rollout): Obstacle | undefined {
    return this.isDueForRepair(old) ? undefined : whyNoStart(set, this.nowMs);
  }

  /** Resolves to undefined once the Node has gone. That, or a missing annotation, is confirmed with the API server. */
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

  protected override get blamed(): Replacement {
    return this.replacement;
  }
}

/** Writes a few objects at a time, and throws only once every write has ended. */
export async function writeEach<T>(items: readonly T[], write: (item: T) => Promise<unknown>): Promise<void> {
  const limit = pLimit(16);
  await allFinished(items.map((item) => limit(write, item)));
}
