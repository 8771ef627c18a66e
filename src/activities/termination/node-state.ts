import { readNode } from '../../clients/kubernetes/nodes.js';
import { within } from '../../clients/retry.js';
import type { Policy } from '../../domain/annotations/policy.js';
import type { Instance, JoiningInstance } from '../../domain/aws/instance.js';
import type { Blocker } from '../../domain/blockers/blocker.js';
import type { Node } from '../../domain/kubernetes/objects.js';
import { asksForTermination } from '../../domain/ownership/owner.js';
import { SECOND_MS } from '../../domain/primitives/time.js';
import { assess } from '../../domain/termination/assessment/assess.js';
import type { Facts, PodAnswer, Target } from '../../domain/termination/facts.js';
import { joiningAmong } from '../../domain/termination/joining.js';
import type { NodeAction, TerminationStage } from '../../domain/termination/stage.js';
import { searchFor } from '../../domain/termination/stages/await-load-balancers.js';
import type { Phase } from '../../domain/termination/stages/index.js';
import { terminateInstanceStage } from '../../domain/termination/stages/terminate-instance.js';
import type { TerminationRecord } from '../../domain/termination/step.js';
import type { Services } from '../shared/services.js';

/** How long an answer stands before the request is worth making again. */
const ANSWER_LIFETIME_MS = 1.5 * SECOND_MS;
const TICK_MS = 500;
const JOINING_TIMEOUT_MS = 5 * SECOND_MS;

type Answers = Pick<Facts, 'podAnswers' | 'terminateFailure' | 'awaitedGroup' | 'unrecovered' | 'askedHook'>;

export interface StepScope {
  services: Services;
  policy: Policy;
  target: Target;
  signal: AbortSignal;
}

/** What one activity knows of its node: the shared cache, overlaid with its own newer reads and answers. */
export class NodeState {
  instance: Instance = { state: 'not-found' };
  /** Whether EC2 has been asked since this step began. */
  instanceIsFresh = false;
  earlierBlockers: readonly Blocker[] = [];
  /** What this step has to add to the termination's record. */
  record: TerminationRecord = {};
  /** As last read, whether or not it still asks for termination. */
  node: Node | undefined;
  /** Undefined until EC2 has been asked. */
  joining: readonly JoiningInstance[] | undefined;
  private instanceDueAtMs = 0;
  private answers?: Answers;
  private answersExpireAtMs = 0;
  private changed = false;
  private wake?: () => void;
  private readonly unfollow: () => void;

  constructor(
    readonly scope: StepScope,
    readonly stage: TerminationStage<Phase, NodeAction>,
  ) {
    this.unfollow = scope.services.cache.follow(scope.target.node.name, this.notify);
    scope.signal.addEventListener('abort', this.notify);
  }

  /** Evictions need only the instance's tags, so they do not wait for EC2 once it has shown them. */
  async open(): Promise<void> {
    const known = this.scope.services.instances.lastSeen(this.scope.target.instance.id);
    const canReuse = known && 'inCluster' in known && known.inCluster && !this.needsFreshInstance;
    if (canReuse) {
      this.instance = known;
      this.instanceDueAtMs = this.nowMs + this.pollIntervalMs;
    }
    await Promise.all([this.rereadNode(), canReuse ? undefined : this.rereadInstance()]);
  }

  close(): void {
    this.unfollow();
    this.scope.signal.removeEventListener('abort', this.notify);
  }

  /** Returns undefined once the Node is gone, replaced or no longer asks for termination. */
  facts(): Facts | undefined {
    const { services, target, policy } = this.scope;
    const cached = services.cache.nodes.get(target.node.name);
    if (this.node && cached?.uid === this.node.uid) this.adopt(cached);
    if (!this.node || !asksForTermination(this.node)) return undefined;
    if (this.nowMs >= this.answersExpireAtMs) this.answers = undefined;
    const { instance, earlierBlockers } = this;
    const ofCluster = services.cache.factsOf(this.node, instance);
    // `targetsOf` starts the search of the target groups in the background, so that it overlaps the drain.
    const search = searchFor(ofCluster, policy);
    return {
      ...ofCluster,
      ...this.answers,
      target,
      policy,
      instance,
      earlierBlockers,
      joining: this.joining,
      targets: search && services.targetGroups.targetsOf(target.instance.id, search),
    };
  }

  get nowMs(): number {
    return this.scope.services.clock.now();
  }

  /** The action that the whole assessment calls for at this moment, with these facts in place of the cache's. */
  dueAction(others?: Partial<Facts>): NodeAction | undefined {
    const facts = this.facts();
    if (!facts || this.scope.signal.aborted || this.scope.services.cache.problem || !this.isInCharge)
      return undefined;
    return assess({ ...facts, ...others }, this.nowMs).action;
  }

  /** Gives the cache up to a second to catch up with the API server. */
  async awaitCache(): Promise<void> {
    // The wait ends early once the cached Node has caught up. A missing pod gives no such sign, and takes the whole second.
    const untilMs = this.nowMs + SECOND_MS;
    const hasArrived = this.isCached ? () => false : () => this.isCached;
    while (this.nowMs < untilMs && !hasArrived()) await this.nextChange(untilMs);
  }

  /** Returns false for a deleted Node of Karpenter's in observe mode, or while standing by. */
  get isInCharge(): boolean {
    return !this.node || this.scope.services.cache.isOursToEnd(this.node);
  }

  /** Whether the cache has the Node as we last read or wrote it. */
  get isCached(): boolean {
    const cached = this.scope.services.cache.nodes.get(this.scope.target.node.name);
    return BigInt(cached?.resourceVersion ?? 0) >= BigInt(this.node?.resourceVersion ?? 0);
  }

  /** This only improves a blocker's advice, so on a failure the last answer will do. */
  async findJoining(): Promise<void> {
    const { clusterInstances, cache } = this.scope.services;
    const running = await within(JOINING_TIMEOUT_MS, clusterInstances()).catch(() => undefined);
    this.joining = running
      ? joiningAmong(running, (id) => cache.nodesOn(id))
      : (this.node?.blocked?.joining ?? []);
  }

  /** Takes the reply to a write. No reply means that the write met a conflict. */
  async wrote(reply: Node | undefined): Promise<void> {
    if (reply) this.adopt(reply);
    else await this.rereadNode();
  }

  async rereadNode(): Promise<void> {
    const { services, target, signal } = this.scope;
    const node = await readNode(services.api, target.node.name, signal);
    this.node = node?.uid === target.node.uid ? node : undefined;
  }

  async rereadInstance(): Promise<void> {
    this.instanceDueAtMs = Infinity;
    const instance = await this.scope.services.instances.read(this.scope.target.instance);
    // A drain rides out an AWS outage on what it knew; terminating does not.
    const ridesOut = instance.state === 'unreadable' && 'inCluster' in this.instance && !this.stage.needsEc2;
    if (!ridesOut) this.instance = instance;
    this.instanceIsFresh = true;
    this.instanceDueAtMs = this.nowMs + this.pollIntervalMs;
    this.notify();
  }

  /** Starts a read unless one is under way, without waiting for it. */
  refreshInstance(): void {
    if (this.instanceDueAtMs !== Infinity) void this.rereadInstance();
  }

  notePodAnswers(answers: ReadonlyMap<string, PodAnswer>): void {
    this.noteAnswers({ podAnswers: new Map([...(this.answers?.podAnswers ?? []), ...answers]) });
  }

  noteAnswers(answers: Answers): void {
    this.answers = answers;
    this.answersExpireAtMs = this.nowMs + ANSWER_LIFETIME_MS;
  }

  /** Resolves when the facts may have changed, at `untilMs`, or within a tick. */
  async nextChange(untilMs = Infinity): Promise<void> {
    const { services, target, signal } = this.scope;
    if (this.nowMs >= this.instanceDueAtMs) this.refreshInstance();
    if (!this.changed) {
      const wakeAtMs = Math.min(untilMs, this.instanceDueAtMs, this.nowMs + TICK_MS);
      let timer: NodeJS.Timeout | undefined;
      await new Promise<void>((resolve) => {
        this.wake = resolve;
        timer = setTimeout(resolve, Math.max(1, wakeAtMs - this.nowMs));
      });
      clearTimeout(timer);
    }
    this.changed = false;
    signal.throwIfAborted();
    // The cache cannot tell "gone" from "not seen yet".
    const isCached = services.cache.nodes.get(target.node.name)?.uid === target.node.uid;
    if (this.node && !isCached) await this.rereadNode();
  }

  private adopt(node: Node): void {
    if (!this.node || BigInt(node.resourceVersion) > BigInt(this.node.resourceVersion)) this.node = node;
  }

  /** The terminate call is never sent on the strength of an earlier stage's read. */
  private get needsFreshInstance(): boolean {
    return this.stage === terminateInstanceStage;
  }

  /** The batcher allows a call a second, so a lone node that polls no faster never waits for its turn. */
  private get pollIntervalMs(): number {
    return this.stage.needsEc2 ? SECOND_MS : 5 * SECOND_MS;
  }

  private readonly notify = (): void => {
    this.changed = true;
    this.wake?.();
  };
}
