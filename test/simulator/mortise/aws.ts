// The AWS clients that a rollout uses, answered from the world.
import { AwsError } from '../../../src/clients/aws/call.js';
import { changeCapacity, endMachine, membersOf, setDesired } from '../world/groups.js';
import { updateNodeGroup } from '../world/neighbours.js';

const sourceOf = (group, version) => ({ templateId: `lt-${group.name}`, version: String(version) });

function describeGroup(world, group) {
  const { name, min, max, desired, zones, suspended, surge, isManaged } = group;
  const members = membersOf(world, group).map(({ id, zone, lifecycle, version, isProtected = false }) => ({
    id,
    zone,
    lifecycle,
    isProtected,
    type: 'm7i.large',
    source: sourceOf(group, version),
  }));
  return {
    ...{ name, min, max, desired, zones, suspended, members },
    loadBalancers: surge === 'Raised' ? ['web'] : [],
    nodeGroup: isManaged ? name : undefined,
    isWeighted: false,
    hasWarmPool: false,
    source: sourceOf(group, group.isRepointed ? 9 : group.version),
    overrides: {},
  };
}

export function awsClientsOf(world) {
  const machineOf = (id) => world.machines.find((machine) => machine.id === id);
  const refused = (action, code, message) => new AwsError({ kind: 'rejected', action, code, message });

  /** With `staleS`, reads go on showing a group as it was before a write. */
  function write(name, change) {
    const group = world.groups.get(name);
    const before = group.staleS && !group.stale && describeGroup(world, group);
    change(group);
    world.touch();
    if (!before) return;
    group.stale = before;
    world.after(group.staleS, () => {
      group.stale = undefined;
      world.touch();
    });
  }

  const groupCapacity = {
    read: async (name) => world.groups.get(name).stale ?? describeGroup(world, world.groups.get(name)),
    launchesOf: async ({ source }) => ({
      usual: { ...source, amiId: `ami-${source.version}` },
      overrides: {},
    }),
    isRefreshing: async () => false,
    hasLaunchHooks: async (name) => Boolean(world.groups.get(name).hookS),
    launchOf: async () => undefined,
    launchFailure: async (name) => world.groups.get(name).failure,
    async launchesUnderWay(name) {
      const group = world.groups.get(name);
      const pending = membersOf(world, group).filter(({ lifecycle }) => lifecycle.startsWith('Pending'));
      return group.launching.length + pending.length;
    },
    async send(name, request, { lowersDesired, isStillWanted }) {
      if (!isStillWanted()) return false;
      write(name, (group) => {
        const refusal = changeCapacity(world, group, request, lowersDesired);
        if (refusal) throw refused(request.action, ...refusal);
      });
      return true;
    },
    async setMaxSize(name, max) {
      if (world.groups.get(name).isManaged)
        throw new Error('Only EKS may change the limits of a managed node group.');
      if (world.groups.get(name).max === max) return;
      world.tell(`The maximum size of ${name} is set to ${max}.`);
      write(name, (group) => {
        group.max = max;
        setDesired(world, group, Math.min(max, group.desired));
      });
    },
    async setProtection(name, ids, isProtected) {
      const wrong = ids.map(machineOf).find(({ lifecycle }) => !['InService', 'Standby'].includes(lifecycle));
      if (wrong)
        throw refused('SetInstanceProtection', 'ValidationError', `${wrong.id} is ${wrong.lifecycle}`);
      const changed = ids.map(machineOf).filter((machine) => Boolean(machine.isProtected) !== isProtected);
      if (changed.length > 0)
        write(name, () => changed.forEach((machine) => (machine.isProtected = isProtected)));
    },
    async suspendRebalancing(name) {
      if (world.groups.get(name).suspended.length === 0)
        write(name, (group) => (group.suspended = ['AZRebalance']));
    },
    resumeRebalancing: async (name) => write(name, (group) => (group.suspended = [])),
  };

  const nodeGroups = {
    async read(name) {
      const { isUpdating, hasEksRepair = false } = world.groups.get(name);
      const status = isUpdating ? 'UPDATING' : 'ACTIVE';
      return {
        name,
        status,
        issues: [],
        autoScalingGroup: name,
        labels: {},
        taints: [],
        hasRepair: hasEksRepair,
      };
    },
    setLimits: async (name, limits) => void updateNodeGroup(world, world.groups.get(name), limits),
  };

  return {
    groupCapacity,
    nodeGroups,
    groups: {
      async terminate(id) {
        endMachine(world, machineOf(id));
        return true;
      },
    },
    instances: {
      async read({ id }) {
        const { state, stateReason, group } = machineOf(id) ?? { state: 'not-found' };
        return { state, stateReason, inCluster: true, group: group?.isPool ? undefined : group?.name };
      },
    },
    aws: {
      region: 'us-east-1',
      images: {
        known: async (id) => ({ id, createdAtMs: world.imageDates.get(id) }),
        isDeprecated: async () => false,
        byIds: async (ids) => ids.map((id) => ({ id })),
      },
      finder: {
        async recently(id) {
          const { zone, state, version, launchedAtMs, group } = machineOf(id);
          const tags = new Map(group.isPool ? [] : [['aws:autoscaling:groupName', group.name]]);
          return { id, zone, state, launchedAtMs, tags, imageId: `ami-${version}`, groupIds: [] };
        },
      },
    },
  };
}
