// A static NodePool, its EC2NodeClass, and what each NodeClaim's own workflow does.
import { endMachine } from './groups.js';
import { OLD_VERSION } from './images.js';
import { launch, zoneName } from './machines.js';
import { START_MS, timestamp } from './timeline.js';

const REGISTRATION_TIMEOUT_S = 15 * 60;
const CLASS_CONDITIONS = [
  'AMIsReady',
  'SubnetsReady',
  'SecurityGroupsReady',
  'InstanceProfileReady',
  'Ready',
];

const holding = (types, atMs) =>
  types.map((type) => ({
    type,
    status: 'True',
    reason: type,
    message: '',
    observedGeneration: 1,
    lastTransitionTime: timestamp(atMs),
  }));

export function addPool(world, settings) {
  const { name, nodes } = settings;
  const { zones: zoneCount, spec, isDrift } = world.scenario;
  const zones = Array.from({ length: zoneCount }, (_, index) => zoneName(index));
  const group = { bootS: 60, ...settings, zones, version: 2, found: { desired: nodes } };
  world.groups.set(name, group);

  const nodeClassRef = { group: 'karpenter.k8s.aws', kind: 'EC2NodeClass', name };
  const claimSpec = { nodeClassRef, requirements: [], expireAfter: 'Never' };
  const terms = [{ tags: { cluster: 'simulated' } }];
  world.classes.create({
    metadata: { name },
    spec: {
      role: 'node',
      amiSelectorTerms: [{ alias: 'al2023@latest' }],
      subnetSelectorTerms: terms,
      securityGroupSelectorTerms: terms,
    },
    status: {
      amis: [{ id: `ami-${group.version}`, requirements: [] }],
      subnets: zones.map((zone) => ({ id: `subnet-${zone}`, zone })),
      securityGroups: [{ id: 'sg-1' }],
      instanceProfile: 'node',
      conditions: holding(CLASS_CONDITIONS, START_MS),
    },
  });
  const proven = {
    className: name,
    family: 'AL2023',
    amis: [{ id: `ami-${OLD_VERSION}`, requirements: [] }],
  };
  world.pools.create({
    metadata: {
      name,
      annotations: {
        'mortise.sh/proven-images': JSON.stringify(proven),
        ...(spec.soak && { 'mortise.sh/soak': spec.soak }),
      },
    },
    spec: {
      replicas: nodes,
      // A pool that is left to a NodeRollout has a budget of zero, so that it replaces nothing by itself.
      disruption: { budgets: [{ nodes: isDrift ? String(spec.parallel ?? 1) : '0' }] },
      template: { spec: claimSpec },
    },
    status: { nodes },
  });

  for (let index = 0; index < nodes; index++) {
    const claim = `${name}-${index}`;
    const machine = launch(world, group, zones[index % zoneCount], OLD_VERSION, { isRunning: true, claim });
    const metadata = {
      name: claim,
      labels: { 'karpenter.sh/nodepool': name, 'karpenter.k8s.aws/ec2nodeclass': name },
      finalizers: ['karpenter.sh/termination'],
      ownerReferences: [{ apiVersion: 'karpenter.sh/v1', kind: 'NodePool', name, uid: `uid-${name}` }],
    };
    world.claims.create(
      { metadata, spec: claimSpec, status: statusOf(world, machine, []) },
      machine.launchedAtMs,
    );
  }
}

function statusOf(world, { id, zone, version, node, isReady }, conditions) {
  const reached = ['Launched', node && 'Registered', ...(isReady ? ['Initialized', 'Ready'] : [])];
  const added = reached.filter(
    (type) => type && !conditions.some((other) => other.type === type && other.status === 'True'),
  );
  return (
    added.length > 0 && {
      providerID: `aws:///${zone}/${id}`,
      imageID: `ami-${version}`,
      nodeName: node?.metadata.name,
      conditions: [...conditions.filter(({ type }) => !added.includes(type)), ...holding(added, world.nowMs)],
    }
  );
}

export function reconcileClaims(world) {
  if (world.isTemporalDown) return;
  for (const { metadata, status } of world.claims.byName.values()) {
    const { name, deletionTimestamp } = metadata;
    const machine = world.machines.find(({ claim }) => claim === name);
    if (deletionTimestamp) finalize(world, name, machine);
    else if (!machine) launchFor(world, metadata);
    else if (machine.state !== 'running' || machine.node?.metadata.deletionTimestamp)
      world.claims.delete(name);
    else {
      const next = statusOf(world, machine, status?.conditions ?? []);
      if (next) world.claims.patch(name, { status: next });
    }
  }
}

function finalize(world, name, machine) {
  if (machine?.node) world.nodes.delete(machine.name);
  else if (machine?.state === 'running') endMachine(world, machine);
  else if (machine?.state !== 'shutting-down') world.claims.patch(name, { metadata: { finalizers: [] } });
}

/** A replacement is launched in the zone of the claim that it replaces, and any other claim in the emptiest. */
function launchFor(world, { name, labels, annotations }) {
  const group = world.groups.get(labels['karpenter.sh/nodepool']);
  const replaced = world.machines.find(({ claim }) => `uid-${claim}` === annotations['mortise.sh/replaces']);
  const countIn = (zone) =>
    world.machines.filter((one) => one.group === group && one.zone === zone && one.state === 'running')
      .length;
  const zone = replaced?.zone ?? group.zones.reduce((a, b) => (countIn(b) < countIn(a) ? b : a));
  const [image] = JSON.parse(annotations['mortise.sh/images'] ?? '[]');
  const machine = launch(world, group, zone, image ? Number(image.id.slice(4)) : group.version, {
    claim: name,
  });
  world.after(REGISTRATION_TIMEOUT_S, () => {
    if (!machine.isReady && machine.isAlive) world.announce('claimTimeout', machine);
  });
}
