// Saves what a release left in Kubernetes and AWS, and puts it back under the same UIDs and AWS ids.
// Workflow ids, the task queue, tags and hashes all hold those, so new ones would not be what the release wrote.
import assert from 'node:assert/strict';
import {
  CreateLaunchTemplateCommand,
  CreateLaunchTemplateVersionCommand,
  DescribeImagesCommand,
  DescribeLaunchTemplateVersionsCommand,
  DescribeSecurityGroupsCommand,
  DescribeSubnetsCommand,
  RunInstancesCommand,
} from '@aws-sdk/client-ec2';
import { SimulatedGroup } from '../../sandbox/aws/auto-scaling/group.js';
import { tagsOf } from '../support/claim-scene.js';

export const NAMESPACE = 'release';
export const IMAGE = 'release-image';
export const ROLLOUTS = '/apis/mortise.sh/v1alpha1/noderollouts';

/** The release and today's Mortise both run with these. No timeout may pass on a slow machine. */
export const FLAGS = [
  '--karpenter-api=own',
  '--min-drain-time=0s',
  '--max-retiring=2',
  '--sweep-interval=24h',
  ...['launch', 'registration', 'surge', 'volume-detach'].map((wait) => `--${wait}-timeout=1h`),
  '--cluster-endpoint=https://cluster.example.com',
  `--cluster-ca-bundle=${btoa('-----BEGIN CERTIFICATE-----')}`,
  '--cluster-cidr=10.100.0.0/16',
];

/** Extends a command that prints the CRDs, so that it prints the NodeRollout's too. */
export const withRollouts = (crds) => `(${crds} && echo --- && ${crds} --rollouts)`;

/** The API path of each collection, by its prefix in etcd. */
const COLLECTIONS = {
  namespaces: '/api/v1/namespaces?labelSelector=kubernetes.io/metadata.name in (kube-system,release)',
  configmaps: '/api/v1/configmaps?fieldSelector=metadata.name=mortise',
  'karpenter.k8s.aws/ec2nodeclasses': '/apis/karpenter.k8s.aws/v1/ec2nodeclasses',
  'karpenter.sh/nodepools': '/apis/karpenter.sh/v1/nodepools',
  'karpenter.sh/nodeclaims': '/apis/karpenter.sh/v1/nodeclaims',
  'mortise.sh/noderollouts': ROLLOUTS,
  minions: '/api/v1/nodes',
  persistentvolumes: '/api/v1/persistentvolumes',
  persistentvolumeclaims: '/api/v1/persistentvolumeclaims',
  volumeattachments: '/apis/storage.k8s.io/v1/volumeattachments',
  pods: '/api/v1/pods',
  replicasets: '/apis/apps/v1/replicasets',
  deployments: '/apis/apps/v1/deployments',
  poddisruptionbudgets: '/apis/policy/v1/poddisruptionbudgets',
};

const AWS_ID = /\b(?:i|ami|subnet|sg|lt)-[0-9a-f]{8,}\b/g;

export async function takeSnapshot(scene) {
  const objects = {};
  for (const [prefix, path] of Object.entries(COLLECTIONS)) {
    const [collection, search] = path.split('?');
    const query = Object.fromEntries(new URLSearchParams(search));
    const { apiVersion, kind, items } = await scene.api.get(collection, { query });
    for (const item of items) {
      const key = ['/registry', prefix, item.metadata.namespace, item.metadata.name]
        .filter(Boolean)
        .join('/');
      delete item.metadata.resourceVersion;
      objects[key] = { apiVersion, kind: kind.replace(/List$/, ''), ...item };
    }
  }
  const profiles = (await scene.allProfiles()).map(async ({ InstanceProfileName: name }) => {
    const profile = await scene.profile(name);
    return { name, Path: profile.Path, RoleName: profile.Roles[0].RoleName, tags: tagsOf(profile) };
  });
  const { groups } = scene.aws.autoScaling;
  const launched = (await scene.templates()).filter(
    ({ LaunchTemplateName }) => !groups.has(LaunchTemplateName),
  );
  const templates = launched.map(async (template) => ({
    id: template.LaunchTemplateId,
    name: template.LaunchTemplateName,
    tags: tagsOf(template),
    data: await scene.templateData(template),
  }));
  const instances = (await scene.instances([])).map((instance) => ({
    id: instance.InstanceId,
    state: instance.State.Name,
    launch: {
      ImageId: instance.ImageId,
      InstanceType: instance.InstanceType,
      TagSpecifications: [{ ResourceType: 'instance', Tags: instance.Tags }],
      ...(instance.IamInstanceProfile
        ? {
            IamInstanceProfile: { Name: instance.IamInstanceProfile.Arn.split('/').at(-1) },
            SubnetId: instance.SubnetId,
            SecurityGroupIds: instance.SecurityGroups.map(({ GroupId }) => GroupId),
          }
        : { Placement: { AvailabilityZone: instance.Placement.AvailabilityZone } }),
    },
  }));
  return {
    takenAtMs: Date.now(),
    objects,
    selected: await selectedIds(scene),
    profiles: await Promise.all(profiles),
    templates: await Promise.all(templates),
    instances,
    groups: await Promise.all([...groups.values()].map((group) => saveGroup(scene, group))),
  };
}

/** Gives the emulator's record of an Auto Scaling group, with each version of its launch template. */
async function saveGroup({ account: { ec2 } }, { settings, members, suspended, activities }) {
  const { LaunchTemplateId } = settings.LaunchTemplate;
  const { LaunchTemplateVersions } = await ec2.send(
    new DescribeLaunchTemplateVersionsCommand({ LaunchTemplateId }),
  );
  const versions = LaunchTemplateVersions.map(({ LaunchTemplateData }) => LaunchTemplateData);
  return { settings, members, suspended: [...suspended], activities, versions };
}

/** Gives the ids of what the EC2NodeClass selects, by names that are the same in every sandbox. */
async function selectedIds({ account: { ec2 } }) {
  const Filters = [{ Name: 'tag-key', Values: ['karpenter.sh/discovery'] }];
  const { Subnets } = await ec2.send(new DescribeSubnetsCommand({ Filters }));
  const { SecurityGroups } = await ec2.send(new DescribeSecurityGroupsCommand({ Filters }));
  const { Images } = await ec2.send(
    new DescribeImagesCommand({ Filters: [{ Name: 'name', Values: [IMAGE] }] }),
  );
  return Object.fromEntries([
    ...Subnets.map(({ AvailabilityZone, SubnetId }) => [AvailabilityZone, SubnetId]),
    ...SecurityGroups.map(({ GroupName, GroupId }) => [GroupName, GroupId]),
    [IMAGE, Images[0].ImageId],
  ]);
}

/**
 * Moves every time forward as if the release had only just stopped. Otherwise its deadlines would all pass.
 * Two times stay, since keys are made of them. A hook's `startedAtMs` is in its idempotency key and its workflow's
 * id, and a repair's notification is known by a hash of the message that says since when the node is unhealthy.
 */
export function parseSnapshot(text) {
  const shiftMs = Math.floor((Date.now() - JSON.parse(text).takenAtMs) / 1000) * 1000;
  const shifted = (time) => new Date(Date.parse(`${time}Z`) + shiftMs).toISOString().slice(0, 19);
  const shiftedMs = (atMs) => String(Number(atMs) + shiftMs);
  return JSON.parse(
    text
      .replace(/(?<!unhealthy since )\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d/g, shifted)
      .replace(/(?<=(?<!startedAt)Ms\\*": ?)\d{13}\b/g, shiftedMs)
      // The notifications' ledger has times in the keys and the values of what it has told.
      .replace(/\\"told\\":\{.*?\}/g, (told) => told.replace(/\b\d{13}\b/g, shiftedMs)),
  );
}

/** Gives the id of a workflow of each long-lived type. Operators' scripts build these, so they are spelled out. */
export function workflowIdsOf({ objects, templates }) {
  const idOf = (key) => {
    const { kind, metadata } = objects[`/registry/${key}`];
    return `sandbox/${kind.toLowerCase()}/${metadata.name}/${metadata.uid}`;
  };
  const rollout = objects['/registry/mortise.sh/noderollouts/soaking'];
  return {
    node: idOf('minions/blocked'),
    nodeClass: idOf('karpenter.k8s.aws/ec2nodeclasses/default'),
    claim: idOf('karpenter.sh/nodeclaims/deleted'),
    pool: idOf('karpenter.sh/nodepools/halted'),
    template: `sandbox/launch-template/${templates[0].name}`,
    ...(rollout && {
      rollout: idOf('mortise.sh/noderollouts/soaking'),
      replacement: `sandbox/replacement/${rollout.status.underWay[0].name}/${rollout.metadata.uid}`,
    }),
  };
}

async function etcd({ sandbox }, method, request) {
  const url = `${sandbox.controlPlane.etcdUrl}/v3/kv/${method}`;
  const response = await fetch(url, { method: 'POST', body: JSON.stringify(request) });
  assert.equal(response.status, 200, await response.clone().text());
  return response.json();
}

/**
 * The API server lets no client choose a UID or a deletionTimestamp, so the objects go straight into etcd. They go
 * in one transaction, so that the garbage collector never sees a dependent without its owner.
 * Resolves to the function that gives kube-system its own UID back.
 */
export async function restoreKubernetes(scene, { objects }) {
  const [{ key, value }] = (await etcd(scene, 'range', { key: btoa('/registry/namespaces/kube-system') }))
    .kvs;
  const success = Object.entries(objects).map(([key, object]) => ({
    requestPut: { key: btoa(key), value: Buffer.from(JSON.stringify(object)).toString('base64') },
  }));
  await etcd(scene, 'txn', { success });
  return () => etcd(scene, 'put', { key, value });
}

/** Adds moto's ids for the template and its images to `ids`. */
async function restoreGroupTemplate({ account }, { settings, versions }, ids) {
  const { LaunchTemplateId, LaunchTemplateName } = settings.LaunchTemplate;
  for (const [index, data] of versions.entries()) {
    ids.set(data.ImageId, await account.addImage(`${LaunchTemplateName}-v${index + 1}`));
    const input = { LaunchTemplateName, LaunchTemplateData: { ...data, ImageId: ids.get(data.ImageId) } };
    if (index > 0) await account.ec2.send(new CreateLaunchTemplateVersionCommand(input));
    else {
      const { LaunchTemplate } = await account.ec2.send(new CreateLaunchTemplateCommand(input));
      ids.set(LaunchTemplateId, LaunchTemplate.LaunchTemplateId);
    }
  }
}

/**
 * moto chooses its own ids, so they are swapped for the recorded ones in all that passes between it and Mortise.
 * Resolves to the function that gives moto's id for a recorded one.
 */
export async function restoreAws(scene, { selected, profiles, templates, instances, groups = [] }) {
  await scene.account.addImage(IMAGE);
  const ids = new Map(Object.entries(await selectedIds(scene)).map(([name, id]) => [selected[name], id]));
  const toMoto = (text) => text.replace(AWS_ID, (id) => ids.get(id) ?? id);
  const forMoto = (value) => JSON.parse(toMoto(JSON.stringify(value)));

  for (const { name, ...profile } of profiles) await scene.addProfile(name, profile);
  for (const { name, tags, data } of templates) await scene.addTemplate(name, tags, forMoto(data));
  for (const { LaunchTemplateName, LaunchTemplateId } of await scene.templates())
    ids.set(templates.find(({ name }) => name === LaunchTemplateName).id, LaunchTemplateId);
  for (const group of groups) await restoreGroupTemplate(scene, group, ids);
  for (const { id, launch } of instances) {
    const command = new RunInstancesCommand({ ...forMoto(launch), MinCount: 1, MaxCount: 1 });
    ids.set(id, (await scene.account.ec2.send(command)).Instances[0].InstanceId);
  }
  const { autoScaling, hooks } = scene.aws;
  for (const { settings, members, suspended, activities } of forMoto(groups)) {
    const group = new SimulatedGroup(settings, autoScaling.machines, hooks);
    Object.assign(group, { members, activities, suspended: new Set(suspended) });
    autoScaling.groups.set(settings.AutoScalingGroupName, group);
  }

  const recorded = new Map([...ids].map(([id, motos]) => [motos, id]));
  scene.aws.witness = async (call, next) => {
    const body = toMoto(call.body);
    const instanceIds = call.instanceIds.map(toMoto);
    const reply = await next({ ...call, body, params: new URLSearchParams(body), instanceIds });
    return reply === 'lost'
      ? reply
      : { ...reply, body: reply.body.replace(AWS_ID, (id) => recorded.get(id) ?? id) };
  };
  return toMoto;
}
