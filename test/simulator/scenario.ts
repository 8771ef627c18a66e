// Draws a fleet, an image and events from a seed. A scenario is plain data, so that it can be shrunk and printed.
import { EVENT_KINDS, MILESTONES } from './events.js';
import { randomOf } from './random.js';
import { BATCH_KINDS, PER_NODE_KINDS, SERVICE_KINDS } from './world/controllers.js';
import { LATE_NODE_FAULTS, POD_FAULTS, UNFIT_FAULTS } from './world/images.js';

const FAULT_KINDS = [...POD_FAULTS, ...LATE_NODE_FAULTS, ...UNFIT_FAULTS];
const TAINTS = [
  'node.kubernetes.io/disk-pressure',
  'startup-taint.cluster-autoscaler.kubernetes.io/x',
  'readiness.k8s.io/x',
];
const OF_A_NODE_ROLLOUT = ['pause', 'window', 'abort'];
const OF_A_GROUP = ['terraformApply', 'staleSize', 'launchesFail', 'standbyReturns', 'eksUpdate'];
const DEATHS = ['deadNode', 'lostInstance', 'reclaim'];
/** The kinds of workload that an event can befall. */
const TARGETS = {
  deploy: ['Deployment', 'ArgoRollout'],
  brokenDeploy: ['Deployment', 'ArgoRollout'],
  scaleUp: ['Deployment', 'ArgoRollout', 'StatefulSet'],
  scaleDown: ['Deployment', 'ArgoRollout', 'StatefulSet'],
  outage: SERVICE_KINDS,
  cleanExit: SERVICE_KINDS,
};

export function scenarioOf(seed) {
  const random = randomOf(seed);
  const { chance, pick, between } = random;
  const groups = drawGroups(random);
  const soakMinutes = pick([2, 2, 3, 5, 10]);
  const scenario = {
    seed,
    zones: pick([1, 1, 2, 3]),
    groups,
    isDrift: groups.length === 1 && groups[0].isPool === true && chance(0.6),
    hasRepair: chance(0.1),
    hasAutoscaler: chance(0.4),
    spec: {
      soak: `${soakMinutes}m`,
      maxSurge: pick([1, 1, 2, 3, '50%']),
      parallel: pick([1, 1, 1, 2]),
      joinTimeout: pick(['5m', '5m', '15m']),
    },
  };
  scenario.workloads = drawWorkloads(random, scenario);
  scenario.fault = chance(0.5) ? drawFault(random, scenario, soakMinutes * 60) : undefined;
  scenario.events = drawEvents(random, scenario);
  if (scenario.events.some(({ on }) => on === 'before')) scenario.startS = pick([60, 400]);

  const loads = new Map();
  for (const index of scenario.workloads.flatMap(({ on = [] }) => on))
    loads.set(index, (loads.get(index) ?? 0) + 1);
  scenario.room = chance(0.25) ? Math.max(1, ...loads.values()) + between(1, 2) : 40;
  return scenario;
}

function drawGroups(random) {
  const { chance, pick, between } = random;
  const names = chance(0.2) ? ['amd', 'arm'] : ['amd'];
  const most = names.length > 1 ? 3 : pick([3, 3, 3, 4, 4, 4, 5, 8]);
  return names.map((name) => ({
    name,
    nodes: chance(0.01) ? between(9, 14) : between(2, most),
    bootS: pick([60, 60, 120]),
    ...(chance(0.1) ? { isPool: true } : drawAutoScaling(random, names.length === 1)),
  }));
}

function drawAutoScaling({ chance, pick }, isAlone) {
  const isManaged = chance(0.35);
  return {
    ...(isManaged
      ? { isManaged, into: isAlone && chance(0.7) ? 'green' : undefined }
      : { surge: pick(['Standby', 'Raised']) }),
    spareMax: pick([0, 0, 5]),
    isBooting: chance(0.03) || undefined,
    launchS: pick([undefined, 15]),
    hookS: chance(0.1) ? 60 : undefined,
    staleS: chance(0.2) ? 5 : undefined,
  };
}

function drawWorkloads(random, { groups }) {
  const { chance, pick, between } = random;
  const placed = (replicas) => {
    const group = groups.length > 1 && chance(0.6) ? pick(groups) : undefined;
    const first = group === groups[1] && group ? groups[0].nodes : 0;
    const count = group?.nodes ?? groups.reduce((sum, { nodes }) => sum + nodes, 0);
    const [offset, isEven] = [between(0, count - 1), chance(0.6)];
    const on = Array.from(
      { length: replicas },
      (_, index) => first + (isEven ? (offset + index) % count : between(0, count - 1)),
    );
    return {
      group: group?.name,
      on,
      ...(replicas < count && isEven && chance(0.15) && { spread: 'antiAffinity' }),
    };
  };

  const services = ['api', 'db', 'web', 'queue', 'cache']
    .slice(0, pick([0, 1, 1, 1, 2, 2, 2, 2, 3, 3, 3, 5]))
    .map((name) => drawService(random, { name, ...placed(pick([1, 1, 2, 2, 3, 3, 3, 4, 5, 6])) }));
  const batch = BATCH_KINDS.filter(() => chance(0.08)).map((kind) => ({
    name: kind.toLowerCase(),
    kind,
    on: placed(between(1, 2)).on,
    runS: pick([120, 600, 36_000]),
  }));
  const perNode = PER_NODE_KINDS.filter((kind) => chance(kind === 'DaemonSet' ? 0.5 : 0.06)).map((kind) => ({
    name: kind.toLowerCase(),
    kind,
    startS: pick([5, 5, 30]),
    bootCrashes: kind === 'DaemonSet' && chance(0.1) ? between(1, 3) : undefined,
  }));
  return [...services, ...batch, ...perNode];
}

function drawService({ chance, pick, between }, placed) {
  const kind = pick(['Deployment', 'Deployment', 'StatefulSet', ...SERVICE_KINDS]);
  const isBroken = chance(0.04);
  // A PDB that guards a broken workload blocks its drain for good, and rightly, unless it lets unhealthy pods go.
  const policy = isBroken || chance(0.3) ? 'AlwaysAllow' : 'IfHealthyBudget';
  return {
    ...placed,
    kind,
    startS: pick([5, 10, 10, 30, 30, 240]),
    pdb: placed.on.length > 1 && chance(0.4) ? policy : undefined,
    hasVolumes: ((kind === 'StatefulSet' || kind === 'Operator') && chance(0.5)) || undefined,
    minReadyS: kind !== 'Operator' && chance(0.1) ? 30 : undefined,
    bootCrashes: chance(0.08) ? between(1, 3) : undefined,
    hasRestarted: chance(0.08) || undefined,
    isBroken: isBroken || undefined,
  };
}

/** The fault always shows within the soak, since the promise is made for no other. */
function drawFault({ chance, pick, between }, { groups, workloads }, soakS) {
  const services = workloads.filter(({ kind, isBroken }) => SERVICE_KINDS.includes(kind) && !isBroken);
  const kind =
    services.length > 0 && chance(0.5) ? pick(['crashes', 'flaps', ...POD_FAULTS]) : pick(FAULT_KINDS);
  if (kind.startsWith('daemon') && !workloads.some((workload) => workload.kind === 'DaemonSet'))
    workloads.push({ name: 'daemonset', kind: 'DaemonSet' });
  const lateS = 5 * between(1, (soakS - 40) / 5);
  if (kind === 'daemonFails' && chance(0.5)) return { kind: 'crashes', workload: 'daemonset', afterS: lateS };
  return {
    kind,
    group: groups.length > 1 && chance(0.7) ? pick(groups).name : undefined,
    workload:
      POD_FAULTS.includes(kind) && services.length > 0 && chance(0.65) ? pick(services).name : undefined,
    ...((kind === 'crashes' || kind === 'flaps') && { afterS: chance(0.35) ? 0 : lateS }),
    ...(LATE_NODE_FAULTS.includes(kind) && { afterS: lateS }),
    ...(kind === 'flaps' && { upS: pick([10, 30, 60]), downS: pick([10, 40]) }),
    ...(kind === 'tainted' && { taint: pick(TAINTS) }),
  };
}

function drawEvents({ chance, pick, between }, { workloads, groups, isDrift }) {
  const events = [];
  for (let count = pick([0, 1, 1, 2, 2, 3]); count > 0; count--) {
    const kind = pick(EVENT_KINDS);
    const targets = workloads.filter((one) => TARGETS[kind]?.includes(one.kind) && !one.isBroken);
    const isRepeat = events.some(
      (other) => other.kind === kind || [kind, other.kind].every((one) => DEATHS.includes(one)),
    );
    if (
      isRepeat ||
      (kind === 'eksUpdate' && !groups.some(({ isManaged }) => isManaged)) ||
      (isDrift && OF_A_NODE_ROLLOUT.includes(kind)) ||
      (kind in TARGETS && targets.length === 0)
    )
      continue;

    const isBefore = kind === 'deadNode' && chance(0.5);
    events.push({
      kind,
      ...(isBefore
        ? { on: 'before' }
        : {
            on: pick(MILESTONES),
            afterS: 5 * pick([OF_A_GROUP.includes(kind) ? 0 : 1, between(1, 24), between(1, 80)]),
          }),
      ...(kind in TARGETS && { workload: pick(targets).name }),
      ...(['hold', ...DEATHS, ...OF_A_GROUP].includes(kind) && { node: between(0, 7) }),
      ...((kind === 'lostInstance' || kind === 'reclaim') && { isNew: chance(0.5) }),
      ...(kind.startsWith('scale') && { by: between(1, 3) }),
      ...(kind === 'terraformApply' && { withDesired: chance(0.5) }),
      ...(kind === 'staleSize' && { by: between(0, 1) }),
      ...(kind === 'launchesFail' && { forS: pick([60, 180]) }),
      ...(kind === 'newDeployment' && { replicas: between(1, 8) }),
      ...(kind === 'outage' && { how: pick(['unready', 'crashes']) }),
      ...(['outage', 'hold', 'pause', 'window', 'temporalDown', 'staleWatches'].includes(kind) && {
        forS: pick([60, 300, 900]),
      }),
      ...(kind === 'brokenDeploy' && { forS: pick([300, 900, undefined]) }),
    });
  }
  return events;
}

const hasWorkload = (test) => (scenario) => scenario.workloads.some(test);
const hasGroup = (test) => (scenario) => scenario.groups.some(test);
const each = (prefix, kinds, testOf) =>
  Object.fromEntries(kinds.map((kind) => [`${prefix}: ${kind}`, testOf(kind)]));

/** Whether a scenario has each kind of fleet, image and event. */
export const KINDS = {
  'fleet: group with Standby': hasGroup(({ surge }) => surge === 'Standby'),
  'fleet: group with raised capacity': hasGroup(({ surge }) => surge === 'Raised'),
  'fleet: managed node group, in place': hasGroup(({ isManaged, into }) => isManaged && !into),
  'fleet: managed node group, into another': hasGroup(({ into }) => into),
  'fleet: slow launch': hasGroup(({ launchS }) => launchS),
  'fleet: launch hook': hasGroup(({ hookS }) => hookS),
  'fleet: stale reads': hasGroup(({ staleS }) => staleS),
  'fleet: autoscaler': ({ hasAutoscaler }) => hasAutoscaler,
  'fleet: pool under a NodeRollout': ({ groups, isDrift }) => !isDrift && groups.some(({ isPool }) => isPool),
  'fleet: pool that has drifted': ({ isDrift }) => isDrift,
  'fleet: two groups': ({ groups }) => groups.length > 1,
  'fleet: several zones': ({ zones }) => zones > 1,
  'fleet: over 8 nodes': hasGroup(({ nodes }) => nodes > 8),
  'fleet: little room': ({ room }) => room < 40,
  'fleet: booting member': hasGroup(({ isBooting }) => isBooting),
  'fleet: repair': ({ hasRepair }) => hasRepair,
  'fleet: surge over 1': ({ spec }) => spec.maxSurge !== 1,
  'fleet: parallel drains': ({ spec }) => spec.parallel > 1,
  'fleet: no service': ({ workloads }) => !workloads.some(({ kind }) => SERVICE_KINDS.includes(kind)),
  'fleet: single replica': hasWorkload(({ kind, on }) => SERVICE_KINDS.includes(kind) && on.length === 1),
  'fleet: slow start': hasWorkload(({ startS }) => startS > 60),
  ...each(
    'fleet',
    ['pdb', 'hasVolumes', 'spread', 'minReadyS', 'bootCrashes', 'hasRestarted', 'isBroken'],
    (field) => hasWorkload((workload) => workload[field]),
  ),
  ...each('fleet', [...SERVICE_KINDS, ...BATCH_KINDS, ...PER_NODE_KINDS], (kind) =>
    hasWorkload((workload) => workload.kind === kind),
  ),
  'image: good': ({ fault }) => !fault,
  'image: bad for one workload': ({ fault }) => fault?.workload,
  'image: bad for one group': ({ fault }) => fault?.group,
  'image: bad only late': ({ fault }) => fault?.afterS > 0,
  ...each('image', FAULT_KINDS, (kind) => (scenario) => scenario.fault?.kind === kind),
  ...each('event', EVENT_KINDS, (kind) => (scenario) => scenario.events.some((event) => event.kind === kind)),
};

export function kindsIn(scenario) {
  return Object.keys(KINDS).filter((kind) => KINDS[kind](scenario));
}
