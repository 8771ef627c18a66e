// Auto Scaling groups.
import { OLD_VERSION } from './images.js';
import { launch, terminate, zoneName } from './machines.js';

export function addGroup(world, settings) {
  const { name, nodes, spareMax = 0, isBooting } = settings;
  const size = nodes + Number(Boolean(isBooting));
  const zones = Array.from({ length: world.scenario.zones }, (_, index) => zoneName(index));
  const found = { desired: size, max: size + spareMax };
  const group = { bootS: 60, ...settings, ...found, found, min: 1, zones, suspended: [], version: 2 };
  world.groups.set(name, group);
  for (let index = 0; index < size; index++)
    launch(world, group, zones[index % zones.length], OLD_VERSION, { isRunning: index < nodes });
}

export function membersOf(world, group) {
  return world.machines.filter((machine) => machine.group === group && machine.lifecycle !== 'Terminated');
}

export function activeIn(world, group) {
  return world.machines.filter(
    (machine) =>
      machine.group === group && (machine.lifecycle === 'Pending' || machine.lifecycle === 'InService'),
  );
}

export function reconcileGroup(world, group) {
  const active = activeIn(world, group);
  if (active.length === group.desired || group.isScaling) return;
  group.isScaling = true;
  world.after(5, () => {
    group.isScaling = false;
    scale(world, group);
  });
}

function scale(world, group) {
  while (activeIn(world, group).length < group.desired)
    launch(world, group, emptiestZone(world, group), group.version);
  while (activeIn(world, group).length > group.desired) {
    const [oldest] = activeIn(world, group);
    world.tell(`${group.name} is over its desired capacity, and ends ${oldest.name}.`);
    world.announce('scaleIn', oldest);
    terminateMember(world, oldest);
  }
}

/** Of zones that tie, it takes one with a member in Standby, and otherwise one with an outdated member. */
function emptiestZone(world, group) {
  const [active, members] = [activeIn(world, group), membersOf(world, group)];
  const rankOf = (zone) =>
    4 * active.filter((machine) => machine.zone === zone).length -
    2 * Number(members.some((machine) => machine.zone === zone && machine.lifecycle === 'Standby')) -
    Number(active.some((machine) => machine.zone === zone && machine.version !== group.version));
  return group.zones.reduce((best, zone) => (rankOf(zone) < rankOf(best) ? zone : best));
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
  const check = () =>
    machine.lifecycle === 'Standby' ? world.after(60, check) : terminateMember(world, machine);
  if (!machine.group.isPool) world.after(60, check);
}

/** Carries out a request as Auto Scaling does. Returns why it is refused, if it is. */
export function changeCapacity(world, group, { action, instanceId, desired }) {
  const machine = world.machines.find(({ id }) => id === instanceId);
  const wanted = {
    EnterStandby: group.desired,
    ExitStandby: group.desired + 1,
    Raise: desired + 1,
    Lower: desired - 1,
    Shrink: group.desired - 1,
  }[action];
  if (wanted > group.max || wanted < group.min) return `${wanted} is outside the group's limits`;
  const needed = { EnterStandby: 'InService', ExitStandby: 'Standby' }[action];
  if (needed && machine.lifecycle !== needed) return `${instanceId} is not in ${needed}`;

  world.tell(`${group.name}: ${action} for ${machine.name}, to a desired capacity of ${wanted}.`);
  group.desired = wanted;
  if (needed) machine.lifecycle = action === 'EnterStandby' ? 'Standby' : 'InService';
  if (action === 'Shrink') endMachine(world, machine);
  world.touch();
  return undefined;
}

/** Mortise asks for this machine to be terminated. */
export function endMachine(world, machine) {
  if (machine.state === 'running') {
    world.tell(`Mortise terminates ${machine.name}.`);
    world.announce('terminate', machine);
  }
  (machine.group.isPool ? terminate : terminateMember)(world, machine);
}
