import assert from 'node:assert/strict';
import { DescribeInstancesCommand, DescribeSubnetsCommand } from '@aws-sdk/client-ec2';
import { CreateNodegroupCommand } from '@aws-sdk/client-eks';
import { CLUSTER_NAME } from '../../sandbox/aws/shared/environment.js';
import { NodeGroup } from '../../sandbox/node-group.js';
import { until } from '../../sandbox/until.js';
import { listCustom, readCustom } from '../../src/clients/kubernetes/karpenter.js';
import { nodePath, NODES } from '../../src/clients/kubernetes/nodes.js';
import { POLICIES } from '../../src/clients/kubernetes/policies.js';
import { NODE_ROLLOUTS } from '../../src/clients/kubernetes/rollouts.js';
import { MANAGED_BY } from '../../src/domain/names/names.js';
import { isManaged } from '../../src/domain/ownership/owner.js';
import { hasWorkLeft } from '../../src/domain/rollout/rollout.js';
import { rolloutWorkflowIdOf } from '../../src/domain/temporal/names.js';
import { orGone } from './cluster-scene.js';
import { Scene, useScene } from './scene.js';

export const ROLLOUT_CRDS = 'mortise crds --rollouts';

/** A scene with node groups and NodeRollouts. A rollout is passed around as its name and UID. */
export class RolloutScene extends Scene {
  protected readonly crds = ROLLOUT_CRDS;
  private count = 0;

  async end() {
    await removeRollouts(this);
    await super.end();
  }

  /** Resolves once its Nodes have joined, with `found` holding how it stood then. */
  async group(size, options = {}) {
    const group = await NodeGroup.create(this.sandbox, `${this.namespace}-group-${++this.count}`, {
      size,
      ...options,
    });
    const old = await until('its members have joined', async () => {
      const nodes = await group.nodes();
      return nodes.length === size && nodes.every((node) => isManaged(node) || options.labels) && nodes;
    });
    return Object.assign(group, {
      old: old.map((node) => ({ ...node, instanceId: node.name })),
      found: this.settingsOf(group),
    });
  }

  /** An EKS managed node group in two zones, whose nodes opt in. It resolves once they have joined. */
  async nodeGroup(name, size, fields = {}) {
    const { ec2, eks } = this.sandbox.account;
    const { Subnets } = await ec2.send(new DescribeSubnetsCommand({}));
    const subnets = ['a', 'b'].map(
      (zone) => Subnets.find(({ AvailabilityZone }) => AvailabilityZone.endsWith(zone)).SubnetId,
    );
    const nodegroupName = `${this.namespace}-${name}`;
    await eks.send(
      new CreateNodegroupCommand({
        clusterName: CLUSTER_NAME,
        nodegroupName,
        nodeRole: 'arn:aws:iam::123456789012:role/nodes',
        subnets,
        scalingConfig: { minSize: size, desiredSize: size, maxSize: Math.max(1, size) },
        labels: { 'mortise.sh/managed': 'true' },
        ...fields,
      }),
    );
    const old = await until('its members have joined', async () => {
      const nodes = await this.nodesIn(nodegroupName);
      return nodes.length === size && nodes.every(isManaged) && nodes;
    });
    return { name: nodegroupName, old: old.map((node) => ({ ...node, instanceId: node.name })) };
  }

  async nodesIn(nodeGroup) {
    const query = { labelSelector: `eks.amazonaws.com/nodegroup=${nodeGroup}` };
    return (await this.api.list(NODES.path, NODES.parse, { query })).items;
  }

  settingsOf({ state }) {
    const { MinSize, MaxSize, DesiredCapacity } = state.settings;
    return { MinSize, MaxSize, DesiredCapacity, suspended: [...state.suspended] };
  }

  /** A Deployment with a pod on each of the group's nodes. */
  app(group, name = 'web', options = {}) {
    const topologySpreadConstraints = [
      {
        maxSkew: 1,
        topologyKey: 'kubernetes.io/hostname',
        whenUnsatisfiable: 'ScheduleAnyway',
        labelSelector: { matchLabels: { app: name } },
      },
    ];
    return this.workload('Deployment', name, group.old.length, { topologySpreadConstraints, ...options });
  }

  rollOut(target, spec = {}) {
    return createRollout(this, target, spec);
  }

  readRollout({ name }) {
    return readCustom(this.api, NODE_ROLLOUTS, name);
  }

  editRollout({ name }, spec) {
    return this.api.patch(`${NODE_ROLLOUTS.path}/${name}`, 'merge', { spec });
  }

  rolloutWhere(rollout, predicate) {
    return rolloutWhere(this, rollout, predicate);
  }

  /** Resolves to the replacement that has reached the step. */
  async atStep(rollout, step) {
    const isThere = (one) => one.step === step;
    return (await this.rolloutWhere(rollout, ({ underWay }) => underWay.some(isThere))).underWay.find(
      isThere,
    );
  }

  async rolloutBlocker(rollout, kind) {
    const find = ({ blockers, underWay }) =>
      [...blockers, ...underWay.flatMap((one) => one.blockers)].find((one) => one.kind === kind);
    return find(await this.rolloutWhere(rollout, find));
  }

  ended(rollout, phase) {
    return ended(this, rollout, phase);
  }

  rolloutWorkflow(rollout) {
    return this.handle(rolloutWorkflowIdOf(CLUSTER_NAME, rollout));
  }

  /** Its sizes, processes, taints and annotations are as they were, and it has every instance that it launched and no more. */
  async assertAsFound(group, { launched, ...changed }) {
    const expected = { ...group.found, ...changed };
    assert.deepEqual(this.settingsOf(group), expected);
    assert.deepEqual(
      group.members.filter(({ ProtectedFromScaleIn }) => ProtectedFromScaleIn),
      [],
    );
    const nodes = await until('its Nodes are its members', async () => {
      const now = await group.nodes();
      const members = group.members
        .map(({ InstanceId, LifecycleState }) => `${InstanceId} ${LifecycleState}`)
        .sort();
      assert.deepEqual(members, now.map(({ name }) => `${name} InService`).sort());
      assert.deepEqual(
        now.flatMap(({ taints }) => taints),
        [],
      );
      assert.equal(now.length, expected.DesiredCapacity);
      return now;
    });

    for (const { name } of nodes) {
      const { metadata, spec } = await this.api.get(nodePath(name));
      const left = Object.keys(metadata.annotations ?? {}).filter(
        (key) => /mortise|autoscaler/.test(key) && key !== MANAGED_BY,
      );
      assert.deepEqual([left, spec.unschedulable], [[], undefined]);
    }

    const Filters = [{ Name: 'tag:aws:autoscaling:groupName', Values: [group.name] }];
    await until('no other instance is left', async () => {
      const { Reservations } = await this.sandbox.account.ec2.send(new DescribeInstancesCommand({ Filters }));
      const instances = Reservations.flatMap(({ Instances }) => Instances);
      assert.equal(instances.filter(({ State }) => State.Name !== 'terminated').length, nodes.length);
      if (launched !== undefined)
        assert.equal(instances.length - group.old.length, launched, 'instances launched');
      return true;
    });
  }

  /** The version of the launch template that each member came from. */
  versionsOf(group) {
    return group.members.map(({ LaunchTemplate }) => LaunchTemplate.Version).sort();
  }
}

let rollouts = 0;

/** `target` is a node group, or a spec's target. There is no soak unless `spec` asks for one. */
export async function createRollout({ api, namespace }, target, spec = {}) {
  const manifest = {
    apiVersion: 'mortise.sh/v1alpha1',
    kind: 'NodeRollout',
    metadata: { name: `${namespace}-rollout-${++rollouts}` },
    spec: {
      target: target instanceof NodeGroup ? { autoScalingGroup: target.name } : target,
      soak: '0s',
      ...spec,
    },
  };
  const { name, uid } = (await api.create(NODE_ROLLOUTS.path, manifest)).metadata;
  return { name, uid };
}

/** Resolves to the status. */
export function rolloutWhere({ api }, { name }, predicate) {
  const probe = async () => {
    const rollout = await readCustom(api, NODE_ROLLOUTS, name);
    assert.ok(predicate(rollout.status, rollout), JSON.stringify(rollout.status));
    return rollout.status;
  };
  return until(`${name} has ${predicate}`, probe, { timeoutMs: 120_000 });
}

export async function ended(scene, rollout, phase) {
  const status = await rolloutWhere(scene, rollout, (_status, read) => !hasWorkLeft(read));
  assert.equal(status.phase, phase, status.message);
  return status;
}

export async function removeRollouts({ api }) {
  await api.delete(POLICIES.path).catch(orGone);
  await until('no rollout is left', async () => {
    const all = await listCustom(api, NODE_ROLLOUTS);
    for (const { name } of all) {
      await api.delete(`${NODE_ROLLOUTS.path}/${name}`).catch(orGone);
      await api
        .patch(`${NODE_ROLLOUTS.path}/${name}`, 'merge', { metadata: { finalizers: null } })
        .catch(orGone);
    }
    return all.length === 0;
  });
}

export function useRolloutScene(args?: string[], options = {}) {
  return useScene(args, { scene: new RolloutScene(), ...options });
}

/** It opens in an hour or two. */
export function closedWindow() {
  const hour = (offset) => `${(new Date().getUTCHours() + offset) % 24}:00`;
  return `${hour(2)}-${hour(3)}`;
}

/** Applies it as Argo CD and Flux do, and resolves to what the API server then holds. There is no soak unless `spec` asks for one. */
export function applyPolicy({ api, namespace }, spec) {
  const manifest = {
    apiVersion: 'mortise.sh/v1alpha1',
    kind: 'NodeRolloutPolicy',
    metadata: { name: namespace },
    spec: { template: { soak: '0s' }, ...spec },
  };
  const query = { fieldManager: 'gitops', force: 'true' };
  return api.patch(`${POLICIES.path}/${namespace}`, 'apply', manifest, { query }).then(POLICIES.parse);
}

/** Resolves to the status. */
export function policyWhere({ api, namespace }, predicate) {
  const probe = async () => {
    const { status } = await readCustom(api, POLICIES, namespace);
    assert.ok(predicate(status), JSON.stringify(status));
    return status;
  };
  return until(`the policy has ${predicate}`, probe, { timeoutMs: 120_000 });
}
