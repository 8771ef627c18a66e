// The AWS clients that a rollout uses, answered from the world.
import { AwsError } from '../../../src/clients/aws/call.js';
import { changeCapacity, endMachine, membersOf } from '../world/groups.js';

const sourceOf = (group, version) => ({ templateId: `lt-${group.name}`, version: String(version) });

export function awsClientsOf(world) {
  const machineOf = (id) => world.machines.find((machine) => machine.id === id);
  const change = (name, fields) => {
    Object.assign(world.groups.get(name), fields);
    world.touch();
  };

  const groupCapacity = {
    async read(name) {
      const group = world.groups.get(name);
      const { min, max, desired, zones, suspended, surge } = group;
      const members = membersOf(world, group).map(({ id, zone, lifecycle, version }) => ({
        id,
        zone,
        lifecycle,
        type: 'm7i.large',
        source: sourceOf(group, version),
      }));
      return {
        name,
        min,
        max,
        desired,
        zones,
        suspended,
        members,
        hasLoadBalancers: surge === 'Raised',
        isWeighted: false,
        hasWarmPool: false,
        source: sourceOf(group, group.version),
        overrides: {},
      };
    },
    launchesOf: async ({ source }) => ({ usual: source, overrides: {} }),
    isRefreshing: async () => false,
    hasLaunchHooks: async () => false,
    launchFailure: async () => undefined,
    async send(name, request, isStillWanted = () => true) {
      if (!isStillWanted()) return false;
      const message = changeCapacity(world, world.groups.get(name), request);
      if (message)
        throw new AwsError({ kind: 'rejected', action: request.action, code: 'ValidationError', message });
      return true;
    },
    async setMaxSize(name, max) {
      world.tell(`The maximum size of ${name} is set to ${max}.`);
      change(name, { max, desired: Math.min(max, world.groups.get(name).desired) });
    },
    suspendRebalancing: async (name) => change(name, { suspended: ['AZRebalance'] }),
    resumeRebalancing: async (name) => change(name, { suspended: [] }),
  };

  return {
    groupCapacity,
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
      images: { isDeprecated: async () => false, byIds: async (ids) => ids.map((id) => ({ id })) },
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
