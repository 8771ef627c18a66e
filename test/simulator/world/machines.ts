// An instance from its launch to its end, and its Node's lifecycle.
import { faultOfVersion, OLD_VERSION } from './images.js';
import { deletePod, failPod, removePod, syncReadiness } from './kubelet.js';
import { START_MS, timestamp } from './timeline.js';

const DAY_MS = 24 * 3600_000;
const NOT_READY = { key: 'node.kubernetes.io/not-ready', effect: 'NoSchedule' };
const DISK_PRESSURE = { key: 'node.kubernetes.io/disk-pressure', effect: 'NoSchedule' };
const UNREACHABLE = ['NoSchedule', 'NoExecute'].map((effect) => ({
  key: 'node.kubernetes.io/unreachable',
  effect,
}));

export function zoneName(index) {
  return `us-east-1${'abc'[index]}`;
}

/** With `isRunning`, it has been a Ready Node for a day. */
export function launch(world, group, zone, version, { isRunning = false, claim = undefined } = {}) {
  const number = world.machines.length + 1;
  const machine = {
    id: `i-${number.toString(16).padStart(8, '0')}`,
    name: `${version === OLD_VERSION ? 'old' : 'new'}-${String(number).padStart(2, '0')}`,
    group,
    zone,
    version,
    claim,
    fault: faultOfVersion(world, group, version),
    state: 'running',
    lifecycle: isRunning ? 'InService' : 'Pending',
    launchedAtMs: isRunning ? START_MS - DAY_MS : world.nowMs,
    /** Whether its kubelet runs. */
    isAlive: true,
    /** Whether the control plane has noticed that it does not. */
    isUnreachable: false,
    isReady: false,
    node: undefined,
    pods: new Set(),
  };
  world.machines.push(machine);
  world.touch();
  if (isRunning) register(world, machine, true);
  else boot(world, machine);
  return machine;
}

function boot(world, machine) {
  const { group, fault } = machine;
  world.tell(`${group.name} launches ${machine.name} in ${machine.zone}, on version ${machine.version}.`);
  world.announce('launch', machine);
  later(world, machine, group.bootS - 15, () => {
    const pass = (from, to) => {
      if (machine.lifecycle === from) machine.lifecycle = to;
      world.touch();
    };
    pass('Pending', group.hookS ? 'Pending:Wait' : 'InService');
    if (group.hookS) world.after(group.hookS, () => pass('Pending:Wait', 'InService'));
    if (fault?.kind === 'neverJoins') return;
    register(world, machine, false);
    if (fault?.kind !== 'nodeNeverReady') later(world, machine, 15, () => becomeReady(world, machine));
  });
}

function later(world, machine, seconds, action) {
  world.after(seconds, () => machine.isAlive && action());
}

function register(world, machine, isReady) {
  const { name, id, zone, group, claim, fault } = machine;
  const atMs = isReady ? machine.launchedAtMs : world.nowMs;
  const labels = {
    'kubernetes.io/hostname': name,
    'topology.kubernetes.io/zone': zone,
    group: group.from ?? group.name,
    ...(group.isManaged && { 'eks.amazonaws.com/nodegroup': group.name }),
  };
  const ownership = claim
    ? {
        labels: {
          ...labels,
          'karpenter.sh/nodepool': group.name,
          'karpenter.k8s.aws/ec2nodeclass': group.name,
        },
        finalizers: ['karpenter.sh/termination'],
        ownerReferences: [
          { apiVersion: 'karpenter.sh/v1', kind: 'NodeClaim', name: claim, uid: `uid-${claim}` },
        ],
      }
    : { labels: { ...labels, 'mortise.sh/managed': 'true' }, finalizers: ['mortise.sh/termination'] };
  const taints = [
    ...(isReady ? [] : [NOT_READY]),
    ...(fault?.kind === 'tainted' ? [{ key: fault.taint, effect: 'NoSchedule' }] : []),
  ];
  const conditions = [
    condition('Ready', isReady ? 'True' : 'False', atMs),
    ...(fault?.kind === 'badCondition' ? [condition('KernelReady', 'False', atMs)] : []),
  ];
  machine.isReady = isReady;
  world.nodes.create(
    {
      metadata: { name, ...ownership },
      spec: { providerID: `aws:///${zone}/${id}`, taints },
      status: { conditions, allocatable: { cpu: String(world.scenario.room), memory: '64Gi', pods: '110' } },
    },
    atMs,
  );
}

function condition(type, status, atMs) {
  return { type, status, lastTransitionTime: timestamp(atMs) };
}

function setCondition(world, { name, node }, type, status, changeTaints = (taints) => taints) {
  if (!node) return;
  const others = node.status.conditions.filter((other) => other.type !== type);
  world.nodes.patch(name, {
    spec: { taints: changeTaints(node.spec.taints) },
    status: { conditions: [...others, condition(type, status, world.nowMs)] },
  });
}

function becomeReady(world, machine) {
  const { name, fault } = machine;
  machine.isReady = true;
  setCondition(world, machine, 'Ready', 'True', (taints) =>
    taints.filter(({ key }) => key !== NOT_READY.key),
  );
  world.tell(`${name} is Ready.`);
  if (fault?.kind === 'lateCondition')
    later(world, machine, fault.afterS, () => {
      world.tell(`${name} reports KernelReady=False.`);
      setCondition(world, machine, 'KernelReady', 'False');
    });
  if (fault?.kind === 'kubeletEvicts') later(world, machine, fault.afterS, () => fillDisk(world, machine));
}

function fillDisk(world, machine) {
  world.tell(`${machine.name} has DiskPressure, and its kubelet evicts its pods.`);
  setCondition(world, machine, 'DiskPressure', 'True', (taints) => [...taints, DISK_PRESSURE]);
  if (machine.fault.withCondition) setCondition(world, machine, 'KernelReady', 'False');
  for (const pod of machine.pods) if (!pod.workload.isPerNode) failPod(world, pod);
}

/** The kubelet stops reporting. The node lifecycle controller notices after 40 s, and evicts 5 min later. */
export function silence(world, machine) {
  if (!machine.isAlive) return;
  machine.isAlive = false;
  world.after(40, () => {
    if (!machine.node) return;
    machine.isReady = false;
    machine.isUnreachable = true;
    setCondition(world, machine, 'Ready', 'Unknown', (taints) => [...taints, ...UNREACHABLE]);
    for (const pod of machine.pods) syncReadiness(world, pod);
    world.after(300, () => {
      for (const pod of machine.pods) if (!pod.workload.isPerNode) deletePod(world, pod);
    });
  });
}

/** `stateReason` is EC2's code for why. */
export function terminate(world, machine, stateReason = 'Client.UserInitiatedShutdown') {
  if (machine.state !== 'running') return;
  Object.assign(machine, { state: 'shutting-down', stateReason });
  silence(world, machine);
  world.touch();
  world.after(30, () => {
    machine.state = 'terminated';
    world.touch();
    world.announce('gone', machine);
    // The cloud controller deletes the Node of an instance that has gone, once that Node is not Ready.
    world.after(15, () => world.nodes.delete(machine.name));
  });
}

export function onNodeChange(world, name, node) {
  const machine = world.machines.find((one) => one.name === name);
  machine.node = node;
  if (!node) for (const pod of machine.pods) removePod(world, pod);
}
