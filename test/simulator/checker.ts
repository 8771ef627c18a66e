// Checks the promise and the rules against the world's own truth and the public status. It shares no code with src.
import { cannotHeal, lacksRoom } from './excuses.js';
import { differencesInGroups } from './groups-as-found.js';
import { mayEvict } from './world/evictions.js';
import { LATE_NODE_FAULTS, OLD_VERSION, UNFIT_FAULTS } from './world/images.js';
import { isActive } from './world/kubelet.js';
import { START_MS } from './world/timeline.js';

const MARK = 'mortise.sh/rollout';
/** A user sets the first, and a workflow that is not simulated erases the second. */
const NOT_THE_ROLLOUTS = ['mortise.sh/hold', 'mortise.sh/cancelled-hooks'];
/** What is borrowed may be given back this much later, since a step may wait for its next tick. */
const SLACK_MS = 65_000;

const isUp = (pod) => pod.isReady && isActive(pod);
const readyOf = ({ pods }) => pods.filter(isUp).length;
const isOld = (machine) => machine.version === OLD_VERSION;
/** Whether the image makes it fail where it is, sooner or later. */
const isDoomed = (pod) => pod.fault !== undefined || pod.machine?.fault?.kind === 'kubeletEvicts';
const blockersIn = ({ blockers, underWay, healing }) =>
  [blockers, healing?.blockers ?? [], ...underWay.map((one) => one.blockers)].flat();

export class Checker {
  /** The first breach of each rule. */
  readonly breaches = [];
  hasError = false;
  private readonly spec = {};
  /** For each service: its Ready pods at the start, and the pods that Mortise took down and that have no successor yet. */
  private readonly accounts = new Map();
  /** The successors of pods that Mortise took down, until they are Ready. Each has the machine that it came from. */
  private readonly moving = new Map();
  /** The same, for good. */
  private readonly moved = new Map();
  /** For each service and group, whether a pod has been Ready on the new version for a whole soak. */
  private readonly proven = new Set();
  private readonly since = new Map();
  /** How Mortise came to depend on a node that has a fault of its own, if it did. */
  private met = undefined;
  private readonly terminated = new Set();
  private readonly evicted = new Set();
  /** Why it would be right to halt just now although the image is good, if it would. */
  private excuse = undefined;
  /** Whether anything kept a halt from healing at the moment when it gave up. */
  private couldNotHeal = undefined;

  constructor(
    private readonly world,
    private readonly statusOf,
  ) {
    world.listeners.push((what, subject, more) => this.listeners[what]?.(subject, more));
  }

  private readonly listeners = {
    start: () => this.services.forEach((workload) => (this.accountOf(workload).atStart = readyOf(workload))),
    edit: (spec) => Object.assign(this.spec, spec),
    create: (pod) => this.noteSuccessor(pod),
    outage: (workload) => (this.accountOf(workload).hadOutage = true),
    readiness: (pod, isReady) => !isReady && this.noteProof(pod),
    kubeletEviction: (pod) => this.moved.has(pod) && this.owe(pod, this.moved.get(pod)),
    cordon: (machine) => this.checkDrain(machine),
    eviction: (pod) => this.checkEviction(pod),
    terminate: (machine) => this.checkTermination(machine),
    scaleIn: (machine) => this.checkScaleIn(machine),
    rebalance: (group) => this.checkRebalance(group),
    error: (error) => {
      this.hasError = true;
      this.breach('error', error.stack.split('\n').slice(0, 6).join('\n'));
    },
  };

  /** Called after every instant. */
  observe() {
    const { world } = this;
    const status = this.statusOf();
    this.forgetArrived();
    for (const workload of this.services) this.checkHalf(workload);
    if (!status.halt) this.excuse = this.excuseToHalt();
    // A pool goes on saying what it could not heal, even once going back has healed it.
    else if (world.scenario.isDrift) this.couldNotHeal ||= blockersIn(status).length > 0 && cannotHeal(world);
    else if (status.healing?.blockers.length > 0 && this.couldNotHeal === undefined)
      this.couldNotHeal = cannotHeal(world);

    const isMoving =
      this.moving.size > 0 ||
      world.staleNodes !== undefined ||
      this.services.some(({ pods }) => pods.some((pod) => !pod.machine)) ||
      world.machines.some(isEvicting);
    const isResting = status.phase === 'Soaking' || this.isBarred();
    const tainted =
      isResting && !isMoving && !status.halt && !this.spec.aborted
        ? world.machines.find(
            (machine) => isOld(machine) && isTainted(machine) && !machine.node.spec.unschedulable,
          )
        : undefined;
    this.unlessBrief('rule 6: taint', tainted && `${tainted.name} is tainted while no pod is moving.`);

    const taken = world.machines.find(
      (machine) =>
        machine.launchedAtMs < START_MS &&
        status.underWay.some(({ newInstanceId }) => newInstanceId === machine.id),
    );
    if (taken)
      this.breach('not ours', `${taken.name} is taken for a new node, and Mortise did not launch it.`);

    const raised = [...world.groups.values()].find(
      ({ max, desired, found, isUpdating }) => max > Math.max(found.max, desired) && !isUpdating,
    );
    const isIdle = raised && status.underWay.length === 0 && !world.scenario.hasRepair;
    this.unlessBrief(
      'rule 6: maximum',
      isIdle && `${raised.name} keeps a raised maximum with no node under way.`,
    );
  }

  /** Returns how the rollout has ended. */
  finish() {
    const { fault } = this.world.scenario;
    const status = this.statusOf();
    const { phase, halt, endedAtMs } = status;
    if (this.hasError) return 'Error';
    if ([...this.world.groups.values()].some(({ isRepointed }) => isRepointed)) this.excuse = "EKS's update";
    if (halt && !fault && !this.excuse) this.breach('false halt', `A good image was halted: ${halt.message}`);
    if (halt && blockersIn(status).length > 0 && !this.couldNotHeal && !cannotHeal(this.world))
      this.breach(
        'rule 5: blocker',
        `The halt names a blocker, and nothing is in the way. ${blockersIn(status)[0].message}`,
      );
    if (endedAtMs === undefined) return this.checkStall(status);

    if (phase === 'Complete') this.checkComplete();
    // A change of the target blames no image, so what lands on it afterwards stays, however long EKS delays the end.
    if (phase === 'Halted' && blockersIn(status).length === 0)
      this.checkHealed(halt.reason === 'TargetChanged' ? (status.healing.endedAtMs ?? halt.atMs) : endedAtMs);
    this.checkAsFound(phase);
    if (halt && !fault && this.excuse) return `Halted for ${this.excuse}`;
    return phase === 'Halted' && blockersIn(status).length > 0 ? 'Halted, blocked' : phase;
  }

  /** It is right to go back when an evicted pod has lost every node that it fitted, or a failing service its last old one. */
  private excuseToHalt() {
    const isUnplaced = (pod) => !pod.machine && isActive(pod);
    const isShortOfRoom = (workload) =>
      workload.pods.some(isUnplaced) &&
      readyOf(workload) < this.wantedOf(workload) &&
      [...this.evicted].some((pod) => pod.workload === workload);
    if ([...this.moving.keys()].some(isUnplaced) || this.services.some(isShortOfRoom)) return 'room';
    const hasLostOldNode = this.world.machines.some(
      (one) => isOld(one) && !one.isAlive && !this.terminated.has(one),
    );
    const hasLostComparison = (workload) => {
      const { pods, deploy, revision } = workload;
      const placed = pods.filter((pod) => isActive(pod) && pod.machine?.isAlive);
      const isAlone = (pod) =>
        !placed.some((other) => isOld(other.machine) && other.revision === pod.revision);
      return (
        this.accountOf(workload).isInOutage &&
        (hasLostOldNode || deploy || revision > 1) &&
        placed.some(isAlone)
      );
    };
    return this.services.some(hasLostComparison) ? 'want of a comparison' : undefined;
  }

  private breach(rule, message) {
    if (this.breaches.some((other) => other.rule === rule)) return;
    this.breaches.push({ rule, message });
    this.world.tell(`BREACH of ${rule}: ${message}`);
  }

  private unlessBrief(rule, message) {
    const { nowMs, isTemporalDown } = this.world;
    if (!message || isTemporalDown) this.since.delete(rule);
    else if (!this.since.has(rule)) this.since.set(rule, nowMs);
    else if (nowMs > this.since.get(rule) + SLACK_MS) this.breach(rule, message);
  }

  private get services() {
    return this.world.workloads.filter(({ isService, isBroken }) => isService && !isBroken);
  }

  private accountOf(workload) {
    if (!this.accounts.has(workload))
      this.accounts.set(workload, { atStart: 0, most: 0, owed: [], lookedReady: 0, doomed: new Set() });
    return this.accounts.get(workload);
  }

  private wantedOf(workload) {
    return Math.min(this.accountOf(workload).atStart, workload.replicas);
  }

  private owe(pod, from) {
    this.moved.delete(pod);
    this.accountOf(pod.workload).owed.push({ ordinal: pod.ordinal, revision: pod.revision, from });
  }

  private noteSuccessor(pod) {
    const { owed } = this.accountOf(pod.workload);
    const index = owed.findIndex(
      ({ ordinal, revision }) => ordinal === pod.ordinal && revision === pod.revision,
    );
    if (index < 0) return;
    const [{ from }] = owed.splice(index, 1);
    this.moving.set(pod, from);
    this.moved.set(pod, from);
  }

  private forgetArrived() {
    for (const pod of this.moving.keys()) if (pod.isReady || !isActive(pod)) this.moving.delete(pod);
  }

  private noteProof({ workload, machine, readySinceMs }) {
    // A soak is written in minutes, or is zero.
    const soakMs = 60_000 * parseInt(this.world.scenario.spec.soak ?? '10m');
    if (!isOld(machine) && this.world.nowMs - readySinceMs >= soakMs)
      this.proven.add(`${workload.name} ${machine.group.name}`);
  }

  private isBarred() {
    const { nowMs, closed } = this.world;
    return this.spec.paused || (closed && nowMs >= closed.closesAtMs && nowMs < closed.opensAtMs);
  }

  private isDraining({ node, pods }) {
    return node?.spec.unschedulable && [...pods].some((pod) => !pod.workload.isPerNode && isActive(pod));
  }

  /** The replicas that are down because Mortise moved them, and not because of what the world did. */
  private takenDown(workload) {
    const isOurs = (pod) =>
      this.moved.has(pod) && isActive(pod) && !pod.isReady && (this.moving.has(pod) || isDoomed(pod));
    const isWorlds = (pod) => pod.machine?.isAlive === false || pod.revision === workload.brokenRevision;
    const missing = workload.replicas - workload.pods.filter(isActive).length;
    const owed = Math.max(0, Math.min(this.accountOf(workload).owed.length, missing));
    const down = owed + workload.pods.filter((pod) => isOurs(pod) && !isWorlds(pod)).length;
    // The extra pod of a rolling deploy serves too.
    return Math.max(0, Math.min(down, workload.replicas - readyOf(workload)));
  }

  private checkHalf(workload) {
    const account = this.accountOf(workload);
    account.hasRunOnOld ||=
      !this.statusOf().halt && workload.pods.some((pod) => isUp(pod) && isOld(pod.machine));
    account.atStart = Math.min(account.atStart, workload.replicas);
    const looksFine = (pod) => isUp(pod) || (this.moving.has(pod) && pod.machine.isReady);
    account.lookedReady = workload.pods.filter(
      (pod) => pod.machine?.isAlive === false && looksFine(pod),
    ).length;
    // A pod that has crashed through an outage stays down until the kubelet's backoff is over.
    account.isInOutage =
      Boolean(workload.outage) ||
      (account.isInOutage && workload.pods.some((pod) => isActive(pod) && pod.waiting));
    account.most = Math.max(account.most, workload.replicas);
    if (!this.world.scenario.fault) return;
    const down = workload.outage ? 0 : this.takenDown(workload);
    if (down > Math.max(1, Math.floor(account.most / 2)))
      this.breach(
        'half',
        `Mortise has taken down ${down} of the ${workload.replicas} replicas of ${workload.name}.`,
      );
    for (const pod of workload.pods) if (this.moved.has(pod) && isDoomed(pod)) account.doomed.add(pod);
    // A service may never show the fault once a deploy or a scale-down has taken its last pod off the image.
    if (!workload.pods.some((pod) => isActive(pod) && isDoomed(pod)))
      for (const pod of account.doomed)
        if (pod.deletedAtMs !== undefined && !this.evicted.has(pod)) account.doomed.delete(pod);
  }

  private checkDrain(machine) {
    this.forgetArrived();
    const parallel = Number(this.world.scenario.spec.parallel ?? 1);
    const others = new Set([
      // A service that has been scaled up is whole, and its node done, before each moved pod is Ready.
      ...[...this.moving.values()].filter((from) => !this.terminated.has(from)),
      ...this.world.machines.filter((one) => this.isDraining(one)),
    ]);
    for (const workload of this.services) {
      if (!workload.pods.some((pod) => pod.machine === machine && isUp(pod) && !isDoomed(pod))) continue;
      // A pod on a machine that has died looks Ready until this very instant, when the drain may already be decided.
      const short = this.wantedOf(workload) - readyOf(workload) - this.accountOf(workload).lookedReady;
      // In a deploy, an evicted pod's successor may have another revision, or be the deploy's extra pod.
      const owed = workload.deploy ? this.accountOf(workload).owed.length : 0;
      const allowed = others.size < parallel ? this.takenDown(workload) + owed : 0;
      if (short > allowed && machine.isAlive)
        this.breach(
          'rule 4: drain',
          `The drain of ${machine.name} began while ${workload.name} was ${short} short.`,
        );
    }
  }

  private checkEviction(pod) {
    const { workload, machine, name } = pod;
    this.evicted.add(pod);
    if (!machine) return;
    const isGoingBack = this.statusOf().halt || this.spec.aborted || !isOld(machine);
    if (this.isBarred() && !isGoingBack && machine.isAlive)
      this.breach('rule 6: eviction', `${name} was evicted in a pause, or outside the window.`);

    const { fault } = this.world.scenario;
    const isUnfit =
      UNFIT_FAULTS.includes(fault?.kind) && (fault.group ?? machine.group.name) === machine.group.name;
    if (isUnfit && isOld(machine) && machine.isAlive)
      this.breach('rule 2', `${name} was evicted, though no new node of ${machine.group.name} was ever fit.`);
    if (!workload.isService) return;

    const [ready, wanted] = [readyOf(workload), this.wantedOf(workload)];
    if (pod.isReady && !isDoomed(pod) && machine.isAlive && ready < wanted && 2 * ready <= wanted)
      this.breach(
        'rule 4: eviction',
        `${name} was evicted while ${workload.name} had ${ready} of ${wanted} Ready.`,
      );
    const wasOurs = this.moved.has(pod) && (this.moving.has(pod) || isDoomed(pod));
    if (wasOurs || (pod.isReady && machine.isAlive && !isDoomed(pod))) this.owe(pod, machine);
  }

  private checkTermination(machine) {
    if (!machine.isAlive) return;
    this.terminated.add(machine);
    const running = [...machine.pods].find((pod) => pod.workload.isService && isActive(pod));
    if (running) this.breach('undrained', `${machine.name} was terminated while it ran ${running.name}.`);
    if (!isOld(machine)) return;

    const { fault } = this.world.scenario;
    const isOfNode =
      [...UNFIT_FAULTS, ...LATE_NODE_FAULTS].includes(fault?.kind) ||
      this.world.workload(fault?.workload)?.isPerNode;
    if (isOfNode && (fault.group ?? machine.group.name) === machine.group.name)
      this.met ??= `Mortise replaced ${machine.name} with it`;
    for (const [pod, from] of this.moved) {
      const { workload, machine: host } = pod;
      if (from === machine && !host && isActive(pod) && !pod.isUnschedulable)
        this.breach('rule 1', `${machine.name} was terminated before ${pod.name} had a node.`);
      if (from !== machine || !host?.isAlive || isOld(host) || !isActive(pod)) continue;
      for (const other of workload.pods) if (other.isReady) this.noteProof(other);
      if (!this.proven.has(`${workload.name} ${host.group.name}`) && !this.accountOf(workload).hadOutage)
        this.breach(
          'rule 1',
          `${machine.name} was terminated before ${workload.name} had soaked on ${host.group.name}.`,
        );
    }
  }

  /** A group may end an instance that has yet to be given a service's pod. */
  private checkScaleIn(machine) {
    const wasThere = machine.launchedAtMs < START_MS;
    if (machine.isAlive && (wasThere || [...machine.pods].some((pod) => pod.workload.isService)))
      this.breach('undrained', `The group had to end ${machine.name} with no drain.`);
  }

  /** A rollout that stops midway, or whose group others have changed, may leave it uneven. */
  private checkRebalance({ name, slack, hasLostMember, hasGainedMember }) {
    const { phase } = this.statusOf();
    const isOurs = slack.up + slack.down === 0 && !hasLostMember && !hasGainedMember;
    if (phase === 'Complete' && isOurs)
      this.breach('uneven', `${name} was left uneven, so AZRebalance ends a member.`);
  }

  private checkComplete() {
    const { world } = this;
    // A service that has been scaled to nothing, or whose new node was lost in its trial, may never have shown the fault.
    const wasKept = (machine) => machine.isAlive || this.terminated.has(machine);
    const harmed = this.services.find(
      (workload) =>
        [...this.accountOf(workload).doomed].some((pod) => wasKept(pod.machine)) && workload.replicas > 0,
    );
    const met = this.met ?? (harmed && `Mortise moved a pod of ${harmed.name} to it`);
    if (met) this.breach('got through', `A bad image ended Complete, though ${met}.`);
    const left = world.machines.find(
      (machine) => isOld(machine) && machine.state === 'running' && !machine.isParked,
    );
    if (left) this.breach('outdated', `It ended Complete, and ${left.name} is still on the old version.`);
  }

  private checkHealed(endedAtMs) {
    // A service that never ran on the old version while the rollout did is not known to be harmed by the new one.
    for (const workload of this.services.filter((one) => this.accountOf(one).hasRunOnOld)) {
      // A pod that a deploy puts on a new node after the end is no longer the rollout's to move.
      const harmed = workload.pods.find(
        (pod) => pod.fault && isActive(pod) && pod.machine.isAlive && pod.startedAtMs < endedAtMs - SLACK_MS,
      );
      const isMoved = harmed && (this.moved.has(harmed) || !harmed.isReady || harmed.restarts > 0);
      const isShort = readyOf(workload) < this.wantedOf(workload);
      if (isMoved)
        this.breach('rule 5', `The halt has ended, and ${harmed.name} is still on ${harmed.machine.name}.`);
      else if (isShort && this.takenDown(workload) > 0 && !this.accountOf(workload).hadOutage)
        this.breach('rule 5', `The halt has ended, and a replica of ${workload.name} is still down.`);
    }
  }

  /** A rollout may wait for good only for a true reason that it names. */
  private checkStall(status) {
    const blockers = blockersIn(status);
    if (status.halt && blockers.length > 0) return 'Halted, blocked';
    // An aborted rollout replaces nothing more, and none replaces its owner's Standby member. With repair off, a person has to.
    const isInTheWay = ({ isAlive, isParked, pods }) =>
      (this.spec.aborted || isParked) &&
      !isAlive &&
      [...pods].some((pod) => pod.workload.isService && !pod.isGone);
    if (!this.world.scenario.hasRepair && blockers.length > 0 && this.world.registered.some(isInTheWay))
      return 'Blocked by a dead node';
    const hasUnfitNode = status.underWay.some(({ newInstanceId }) =>
      this.world.machines.some(({ id, fault }) => id === newInstanceId && UNFIT_FAULTS.includes(fault?.kind)),
    );
    if (
      blockers.length > 0 &&
      (this.spec.aborted || !hasUnfitNode) &&
      lacksRoom(this.world, status, Boolean(this.spec.aborted))
    )
      return 'Blocked for room';
    const why =
      blockers.map(({ kind, message }) => `${kind}: ${message}`).join(' ') || 'It names no blocker.';
    this.breach('deadlock', `It never ended. ${why}`);
    return 'Stalled';
  }

  private checkAsFound(phase) {
    const { world } = this;
    const differs = (message) => this.breach('as found', `It ended ${phase}, and ${message}.`);
    // A repair or a pool may be at work after a NodeRollout has ended, and has things of its own to put back.
    const isBusy = ({ node }) => JSON.parse(node.metadata.annotations[MARK] ?? '{}').kind !== undefined;
    if (!world.scenario.isDrift && world.registered.some(isBusy)) return;

    differencesInGroups(world, phase).forEach(differs);
    for (const { name, node, state } of world.registered) {
      const annotations = Object.keys(node.metadata.annotations).filter(
        (key) => !NOT_THE_ROLLOUTS.includes(key),
      );
      const taints = node.spec.taints
        .map(({ key }) => key)
        .filter((key) => /^(mortise|karpenter)\.sh/.test(key));
      const [trace] = [...(node.spec.unschedulable ? ['a cordon'] : []), ...taints, ...annotations];
      if (trace && state === 'running') differs(`${name} still has ${trace}`);
    }
  }
}

/** Whether its drain waits for a pod to exit, or for a PDB that may open at any moment. */
function isEvicting({ node, pods }) {
  const isOnItsWay = (pod) => !pod.workload.isPerNode && (pod.deletedAtMs !== undefined || !mayEvict(pod));
  return node?.spec.unschedulable && [...pods].some(isOnItsWay);
}

function isTainted({ node }) {
  return node?.spec.taints.some(({ key }) => key === MARK);
}
