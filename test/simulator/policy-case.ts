// Plays a NodeRolloutPolicy for days or for a year, with the real rollouts that it starts.
import { hasWorkLeft } from '../../src/domain/rollout/rollout.js';
import { withGlobalsOf } from './mortise/globals.js';
import { Mortise, TICK_MS } from './mortise/mortise.js';
import { SimulatedPolicy } from './mortise/policies.js';
import { isActive } from './world/kubelet.js';
import { World } from './world/world.js';

export const HOUR_MS = 3_600_000;
export const DAY_MS = 24 * HOUR_MS;
const IDLE_TICK_MS = HOUR_MS / 4;

/** The groups `system` and `general`, of `nodes` each. The template versions in `badVersions` crash `web`. */
export function playPolicy({ nodes = 2, badVersions = [], spec }, script) {
  const everyNode = Array.from({ length: nodes }, (_, index) => index);
  const world = new World({
    ...{ seed: 1, zones: 1, room: 40, spec: {}, events: [] },
    groups: ['system', 'general'].map((name) => ({ name, nodes, surge: 'Standby' })),
    workloads: [
      { name: 'web', group: 'system', on: everyNode },
      { name: 'db', group: 'general', on: everyNode.map((index) => nodes + index) },
    ],
    fault: { kind: 'crashes', afterS: 60, workload: 'web', versions: badVersions },
  });
  for (const group of world.groups.values()) group.version = 1;
  return withGlobalsOf(world, async () => {
    const played = new PlayedPolicy(world);
    const stages = [...world.groups.keys()].map((name) => ({ name, target: { autoScalingGroup: name } }));
    played.policy.apply({ stages, ...spec });
    await script(played);
  });
}

class PlayedPolicy {
  readonly mortise;
  readonly policy;
  /** The last that was seen of every rollout, whether or not the policy has deleted it since. */
  readonly rollouts = new Map();
  readonly worst = { nodeAgeMs: 0, fewestReady: Infinity, openInAStage: 0, rolloutsKept: 0 };

  constructor(readonly world) {
    this.mortise = new Mortise(world);
    this.policy = new SimulatedPolicy(world, this.mortise.services, HOUR_MS);
    world.listeners.push((what, error) => {
      if (what === 'error') throw error;
    });
  }

  /** Both groups launch a new image from now on. */
  publish() {
    for (const group of this.world.groups.values())
      this.world.imageDates.set(`ami-${++group.version}`, this.world.nowMs);
    this.world.touch();
  }

  edit(name, spec) {
    this.mortise.services.rollouts.apply(spec, { name });
  }

  loseTemporal() {
    this.mortise.temporal.forgetAll();
    this.policy.temporal.forgetAll();
  }

  /** The version of each of a group's running machines. */
  versionsOf(name) {
    return this.running.filter(({ group }) => group.name === name).map(({ version }) => version);
  }

  /** Each rollout so far, as its stage, its template's version and its phase. */
  get summary() {
    return [...this.rollouts.values()].map(
      ({ origin, status }) => `${origin.stage} ${/\d+$/.exec(origin.version)} ${status.phase}`,
    );
  }

  async pass(ms) {
    const { world, mortise, policy } = this;
    for (const untilMs = world.nowMs + ms; world.nowMs < untilMs;) {
      for (let version; version !== world.version;) {
        await mortise.settle({ isTick: false });
        ({ version } = world);
        await policy.settle();
      }
      const open = this.observe();
      const isBusy = open.some(({ status }) => status.underWay.length > 0 || status.halt);
      const tickAtMs = open.length === 0 ? Infinity : world.nowMs + (isBusy ? TICK_MS : IDLE_TICK_MS);
      const dueAtMs = [world.timeline.nextAtMs, mortise.temporal.nextTimerAtMs, policy.nextRetryAtMs];
      world.timeline.advanceTo(Math.min(untilMs, tickAtMs, ...dueAtMs));
    }
  }

  private get running() {
    return this.world.machines.filter(({ state }) => state === 'running');
  }

  private observe() {
    const { world, worst } = this;
    const all = this.mortise.services.rollouts.informer.all();
    for (const rollout of all) this.rollouts.set(`${rollout.name} ${rollout.createdAtMs}`, rollout);
    const open = all.filter(hasWorkLeft);
    const ready = world.workloads.map(
      ({ pods }) => pods.filter((pod) => pod.isReady && isActive(pod)).length,
    );
    worst.nodeAgeMs = Math.max(
      worst.nodeAgeMs,
      ...this.running.map(({ launchedAtMs }) => world.nowMs - launchedAtMs),
    );
    worst.fewestReady = Math.min(worst.fewestReady, ...ready);
    for (const { origin } of open)
      worst.openInAStage = Math.max(
        worst.openInAStage,
        open.filter((one) => one.origin.stage === origin.stage).length,
      );
    worst.rolloutsKept = Math.max(worst.rolloutsKept, all.length);
    return open;
  }
}
