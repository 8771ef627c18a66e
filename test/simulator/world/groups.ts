// Auto Scaling groups. Where AWS documents no behaviour, they do what suits Mortise least.
import { OLD_VERSION } from './images.js';
import { launch, terminate, zoneName } from './machines.js';

/** How long a group takes to act on a change, and to try a failed launch again. */
const DECIDE_S = 5;
const RETRY_S = 30;
const REBALANCE_S = 60;

/** A managed node group with `into` gets an empty sibling of that name, and goes on launching the old version itself. */
export function addGroup(world, settings) {
  const { name, nodes, spareMax = 0, isBooting, into, min = 1 } = settings;
  const size = nodes + Number(Boolean(isBooting));
  const zones = Array.from({ length: world.scenario.zones }, (_, index) => zoneName(index));
  const found = { desired: size, min, max: Math.max(1, size + spareMax) };
  const group = {
    bootS: 60,
    ...settings,
    ...found,
    found,
    /** How far from `found` its neighbours may have left the desired capacity. */
    slack: { up: 0, down: 0 },
    zones,
    suspended: [],
    version: into ? OLD_VERSION : 2,
    /** The zones of the launches that it has decided on, and whose instances it does not list yet. */
    launching: [],
  };
  world.groups.set(name, group);
  for (let index = 0; index < size; index++)
    launch(world, group, zones[index % zones.length], OLD_VERSION, { isRunning: index < nodes });
  if (into)
    addGroup(world, {
      ...settings,
      name: into,
      nodes: 0,
      min: 0,
      into: undefined,
      isBooting: undefined,
      from: name,
    });
  else if (
    world.scenario.events.some(({ kind }) => kind === 'standbyReturns') &&
    !settings.isManaged &&
    world.scenario.groups.length === 1
  )
    Object.assign(launch(world, group, zones.at(-1), OLD_VERSION, { isRunning: true }), {
      lifecycle: 'Standby',
      isParked: true,
    });
}

export function membersOf(world, group) {
  return world.machines.filter((machine) => machine.group === group && machine.lifecycle !== 'Terminated');
}

export function activeIn(world, group) {
  return world.machines.filter(
    ({ group: own, lifecycle }) =>
      own === group && (lifecycle === 'InService' || lifecycle.startsWith('Pending')),
  );
}

const isRemovable = ({ lifecycle, isProtected }) => lifecycle === 'InService' && !isProtected;

export function reconcileGroup(world, group) {
  if (group.isScaling) return;
  const active = activeIn(world, group);
  const isShort = active.length + group.launching.length < group.desired;
  const canShrink = active.length > group.desired && active.some(isRemovable) && !group.isRebalancing;
  if (!isShort && !canShrink) return rebalance(world, group, active);
  group.isScaling = true;
  world.after(isShort && group.failure ? RETRY_S : DECIDE_S, () => {
    group.isScaling = false;
    scale(world, group);
    world.touch();
  });
}

function scale(world, group) {
  while (activeIn(world, group).length + group.launching.length < group.desired) startLaunch(world, group);
  while (activeIn(world, group).length > group.desired && !group.isRebalancing) {
    // This is the default termination policy: the fullest zone, and there the oldest template.
    const [victim] = activeIn(world, group)
      .filter(isRemovable)
      .sort((a, b) => sizeOf(world, group, b.zone) - sizeOf(world, group, a.zone) || a.version - b.version);
    if (!victim) return;
    world.tell(`${group.name} is over its desired capacity, and ends ${victim.name}.`);
    world.announce('scaleIn', victim);
    terminateMember(world, victim);
  }
}

function sizeOf(world, group, zone) {
  const zones = [...activeIn(world, group).map((machine) => machine.zone), ...group.launching];
  return zones.filter((other) => other === zone).length;
}

/** A launch that has been decided on goes ahead even if the desired capacity has fallen meanwhile. */
function startLaunch(world, group) {
  const fewest = Math.min(...group.zones.map((zone) => sizeOf(world, group, zone)));
  const tied = group.zones.filter((zone) => sizeOf(world, group, zone) === fewest);
  const unwanted = tied.filter((zone) => zone !== group.wantedZone);
  const zone = unwanted.length > 0 ? world.random.pick(unwanted) : tied[0];
  const finish = () => {
    group.launching.splice(group.launching.indexOf(zone), 1);
    world.touch();
    group.failure = world.nowMs < group.failsUntilMs ? 'There is no capacity.' : undefined;
    if (!group.failure) return void launch(world, group, zone, group.version);
    world.tell(`A launch of ${group.name} fails.`);
    world.announce('launchFailure', group);
  };
  group.launching.push(zone);
  if (group.launchS || world.nowMs < group.failsUntilMs) world.after(group.launchS || 15, finish);
  else finish();
}

/** AZRebalance launches in the emptiest zone, and then ends a member of the fullest. */
function rebalance(world, group, active) {
  if (group.zones.length < 2 || group.suspended.length > 0 || group.isCheckingBalance || group.isRebalancing)
    return;
  const isUneven = () => {
    const sizes = group.zones.map((zone) => sizeOf(world, group, zone));
    return Math.max(...sizes) - Math.min(...sizes) > 1;
  };
  if (active.length !== group.desired || !isUneven()) return;
  group.isCheckingBalance = true;
  world.after(REBALANCE_S, () => {
    group.isCheckingBalance = false;
    if (group.suspended.length > 0 || !isUneven() || activeIn(world, group).length !== group.desired) return;
    world.tell(`${group.name} is uneven, so AZRebalance begins to replace a member.`);
    // What it does from here on is not played, since its beginning is the harm.
    group.isRebalancing = true;
    world.announce('rebalance', group);
  });
}

export function terminateMember(world, machine) {
  if (machine.lifecycle.startsWith('Terminat')) return;
  machine.lifecycle = 'Terminating';
  world.touch();
  terminate(world, machine);
  world.after(30, () => {
    machine.lifecycle = 'Terminated';
    world.touch();
  });
}

/** The group's health check notices within a minute, but it checks no member in Standby. */
export function loseInstance(world, machine, stateReason) {
  terminate(world, machine, stateReason);
  machine.group.hasLostMember = true;
  const check = () =>
    machine.lifecycle === 'Standby' ? world.after(60, check) : terminateMember(world, machine);
  if (!machine.group.isPool) world.after(60, check);
}

/** Carries out a request as Auto Scaling does. Returns the code and the message of a refusal. */
export function changeCapacity(world, group, { action, instanceId, desired }, lowersDesired) {
  const machine = world.machines.find(({ id }) => id === instanceId);
  const wanted = {
    EnterStandby: group.desired,
    ExitStandby: group.desired + 1,
    Raise: desired + 1,
    Lower: desired - 1,
    Shrink: group.desired - Number(lowersDesired),
  }[action];
  if (wanted > group.max || wanted < group.min)
    return ['ValidationError', `${wanted} is outside the group's limits`];
  const needed = { EnterStandby: 'InService', ExitStandby: 'Standby' }[action];
  if (needed && machine.lifecycle !== needed) return ['ValidationError', `${instanceId} is not in ${needed}`];
  if (action === 'Shrink' && machine.lifecycle !== 'InService')
    return ['ScalingActivityInProgress', `${instanceId} is ${machine.lifecycle}`];

  world.tell(`${group.name}: ${action} for ${machine.name}, to a desired capacity of ${wanted}.`);
  setDesired(world, group, wanted);
  if (machine.version === OLD_VERSION) group.wantedZone = machine.zone;
  if (needed) machine.lifecycle = action === 'EnterStandby' ? 'Standby' : 'InService';
  if (action === 'Shrink') endMachine(world, machine);
  return undefined;
}

/** The earlier values are kept for an autoscaler whose cache is behind. */
export function setDesired(world, group, desired) {
  (group.earlier ??= []).push({ desired: group.desired, untilMs: world.nowMs });
  group.desired = desired;
  world.touch();
}

/** Mortise asks for this machine to be terminated. */
export function endMachine(world, machine) {
  if (machine.state === 'running') {
    world.tell(`Mortise terminates ${machine.name}.`);
    world.announce('terminate', machine);
  }
  (machine.group.isPool ? terminate : terminateMember)(world, machine);
}
