// Mortise as the world sees it. A step is looked at when something has changed, and on a coarse tick.
import { setImmediate as drainMicrotasks } from 'node:timers/promises';
import { Operator } from './operator.js';
import { servicesOf } from './services.js';
import { reconcileStep } from './steps.js';
import { Temporal } from './temporal.js';
import { advanceTermination, hasTermination } from './termination.js';

/** No step needs this many looks at one instant, unless two of them undo each other's writes. */
const MAX_ROUNDS = 1000;
export const TICK_MS = 30_000;

export class Mortise {
  readonly temporal;
  readonly services;
  private readonly watches;
  private readonly operator;
  private readonly signal = new AbortController().signal;
  /** Writes of blockers alone, which are no reason for another look. */
  private quietWrites = 0;
  private onSleep = undefined;
  private hasWoken = false;
  private turns = 0;

  constructor(private readonly world) {
    const { services, watches } = servicesOf(world, {
      onRolloutChange: (before, after) => this.operator.noteChange(before, after),
      sleep: (ms) => this.sleep(ms),
    });
    Object.assign(this, { services, watches, temporal: new Temporal(world) });
    this.operator = new Operator(world, services, this.temporal, this.signal);
  }

  apply(spec) {
    this.services.rollouts.apply(spec);
  }

  /** What a user could read of the NodeRollout, or else of the pool that replaces its own nodes. */
  get status() {
    if (!this.world.scenario.isDrift) return this.services.rollouts.rollout.status;
    const [pool] = this.services.cache.karpenter.pools.all();
    const { phase, blockers } = this.operator.poolResults.get(pool.name) ?? {};
    const { underWay = [], halt = pool.halt } = pool.record?.status ?? {};
    const isAtRest = underWay.length === 0 && this.world.claims.all().length === pool.spec.replicas;
    const isOver = isAtRest && (halt || phase === 'Steady');
    this.endedAtMs = isOver ? (this.endedAtMs ?? this.world.nowMs) : undefined;
    const isSoaking = underWay.some(({ step }) => step === 'Soaking');
    return {
      phase: (halt && 'Halted') ?? (isOver ? 'Complete' : isSoaking ? 'Soaking' : 'Progressing'),
      halt,
      underWay,
      blockers: blockers?.first.filter(({ kind }) => kind !== 'RolloutHalted' || pool.halt?.unhealed) ?? [],
      endedAtMs: this.endedAtMs,
    };
  }

  /** Runs Mortise and the cluster's controllers until neither has anything left to do at this instant. */
  async settle({ isTick }) {
    const { world, temporal, operator } = this;
    if (this.hasWoken) await drainMicrotasks();
    this.hasWoken = false;
    this.catchUp();
    if (world.isTemporalDown) {
      // Each activity misses its heartbeat, and its next attempt remembers nothing.
      for (const wait of temporal.waits) wait.stepScope = undefined;
      return;
    }
    if (isTick) await operator.reconcileRepairs();
    // A NodeRollout takes a pool's nodes only once the pool has noted their drift.
    if (this.turns === 0) await operator.reconcilePools();

    for (let round = 0; round < MAX_ROUNDS; round++) {
      this.catchUp();
      const version = this.version;
      operator.startWorkflows();
      await temporal.resume();
      const wait = this.nextToLookAt();
      if (wait) await this.look(wait);
      else await operator.reconcilePools();
      if (wait || version !== this.version) continue;
      // Drains come last, so they act on what the steps have made of this instant. The race between the two is not played.
      await this.advanceTerminations();
      if (version === this.version) return;
    }
    throw new Error('Mortise is in a busy loop.');
  }

  private get version() {
    return this.world.version - this.quietWrites;
  }

  private catchUp() {
    this.world.reconcile();
    this.watches.deliver();
  }

  /**
   * Most seeds let each replacement come to rest before the next step looks, which takes the fewest looks. The others
   * take the steps in turn, so that each also sees what the others have half done.
   */
  private nextToLookAt() {
    const { nowMs, scenario } = this.world;
    const due = this.temporal.activities.filter(
      (wait) => !wait.isLooking && (wait.seenVersion !== this.version || nowMs >= wait.seenAtMs + TICK_MS),
    );
    if (scenario.seed % 4 !== 0) return due.find(({ args }) => args[0].target.node) ?? due[0];
    return due.sort((a, b) => a.turn - b.turn)[0];
  }

  private look(wait) {
    wait.seenVersion = this.version;
    wait.seenAtMs = this.world.nowMs;
    wait.turn = ++this.turns;
    return this.untilDoneOrAsleep(wait, async () => {
      const value = await reconcileStep(wait, this.services, this.signal, (write) => this.quietly(write));
      if (value) wait.outcome ??= { value };
    });
  }

  private async advanceTerminations() {
    for (const machine of this.world.machines) {
      this.watches.deliver();
      if (!machine.node || machine.isLooking || !hasTermination(this.services.cache.nodes.get(machine.name)))
        continue;
      await this.untilDoneOrAsleep(machine, () =>
        advanceTermination(this.world, this.services, machine, this.signal),
      );
    }
  }

  private async quietly(write) {
    const { version } = this.world;
    await write();
    this.quietWrites += this.world.version - version;
  }

  /** Work that sleeps on the virtual clock can go on only if the simulation does. */
  private untilDoneOrAsleep(owner, work) {
    owner.isLooking = true;
    return new Promise((resolve) => {
      this.onSleep = resolve;
      const end = () => resolve((owner.isLooking = false));
      work().then(end, (error) => end(this.world.announce('error', error)));
    });
  }

  private sleep(ms) {
    if (ms <= 0) return Promise.resolve();
    this.onSleep();
    return new Promise((resolve) => this.world.after(ms / 1000, () => resolve((this.hasWoken = true))));
  }
}
