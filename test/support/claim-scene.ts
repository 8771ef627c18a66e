import assert from 'node:assert/strict';
import {
  DeleteLaunchTemplateCommand,
  DescribeLaunchTemplatesCommand,
  DescribeLaunchTemplateVersionsCommand,
  paginateDescribeInstances,
  RunInstancesCommand,
  TerminateInstancesCommand,
} from '@aws-sdk/client-ec2';
import { nodeManifest, objectPath, workloadManifest } from '../../sandbox/manifests.js';
import { allPages, tagList } from '../../src/clients/aws/call.js';
import { readClusterUid } from '../../src/clients/kubernetes/installation.js';
import { listCustom, NODE_CLAIMS } from '../../src/clients/kubernetes/karpenter.js';
import {
  sweepScheduleIdOf,
  taskQueueOf,
  templateWorkflowIdOf,
  workflowIdOf,
} from '../../src/domain/temporal/names.js';
import { ClassScene, NO_TIMERS, OWN } from './class-scene.js';
import { TASK_QUEUE } from './in-process/shared-worker.js';
import { NO_MINIMUM, orGone, until, useScene } from './scene.js';

export const OWN_QUIETLY = [OWN, NO_MINIMUM, ...NO_TIMERS];

export const requiring = (key, ...values) => ({ key, operator: 'In', values });
export const ofType = (...names) => requiring('node.kubernetes.io/instance-type', ...names);
export const ON_DEMAND = requiring('karpenter.sh/capacity-type', 'on-demand');
export const classRef = ({ name }) => ({ group: 'karpenter.k8s.aws', kind: 'EC2NodeClass', name });
export const tagsOf = ({ Tags = [] }) => Object.fromEntries(Tags.map(({ Key, Value }) => [Key, Value]));

export const ec2Error = (Code, Message = 'No.') => ({
  status: 400,
  body: `<Response><Errors><Error><Code>${Code}</Code><Message>${Message}</Message></Error></Errors></Response>`,
});

/** A scene with NodeClaims. A claim is passed around as its name and UID, and once launched with its Node. */
export class ClaimScene extends ClassScene {
  clusterUid = '';
  private claimCount = 0;

  async prepare(sandbox) {
    await super.prepare(sandbox);
    this.clusterUid = await readClusterUid(this.api);
  }

  async end() {
    this.aws.fleets.reset();
    this.sandbox.kubelet.bootOutcome = () => 'ready';
    await super.end();
    const left = await this.instances();
    if (left.length > 0) await this.terminateExternally(...left.map(({ InstanceId }) => InstanceId));
    for (const { LaunchTemplateId } of await this.templates())
      await this.account.ec2
        .send(new DeleteLaunchTemplateCommand({ LaunchTemplateId }))
        .catch(() => 'it has just gone');
  }

  async claim(nodeClass, spec = {}, metadata = {}) {
    const created = await this.api.create(NODE_CLAIMS.path, {
      apiVersion: 'karpenter.sh/v1',
      kind: 'NodeClaim',
      metadata: { name: `${this.namespace}-claim-${++this.claimCount}`, ...metadata },
      spec: { nodeClassRef: classRef(nodeClass), requirements: [ON_DEMAND, ofType('m5.large')], ...spec },
    });
    return { name: created.metadata.name, uid: created.metadata.uid };
  }

  readClaim({ name }) {
    return this.api.get(`${NODE_CLAIMS.path}/${name}`).catch(orGone);
  }

  claims() {
    return listCustom(this.api, NODE_CLAIMS);
  }

  patchClaim({ name }, patch) {
    return this.api.patch(`${NODE_CLAIMS.path}/${name}${patch.status ? '/status' : ''}`, 'merge', patch);
  }

  deleteClaim({ name }) {
    return this.api.delete(`${NODE_CLAIMS.path}/${name}`);
  }

  /** Resolves to the claim's metadata, status and conditions by type, once `predicate` holds of them. */
  claimWhere(claim, predicate) {
    return until(`${claim.name} has ${predicate}`, async () => {
      const { metadata, status } = await this.readClaim(claim);
      const found = {
        ...metadata,
        ...status,
        ...Object.fromEntries(status.conditions.map((c) => [c.type, c])),
      };
      assert.ok(predicate(found), JSON.stringify(status.conditions.filter(({ message }) => message)));
      return { ...found, instanceId: status.providerID?.split('/').at(-1) };
    });
  }

  async claimCondition(claim, type, reason) {
    return (await this.claimWhere(claim, (found) => found[type]?.reason === reason))[type];
  }

  launched(claim) {
    return this.claimWhere(claim, ({ providerID }) => providerID);
  }

  async running(claim) {
    const found = await this.claimWhere(claim, ({ Ready }) => Ready.status === 'True');
    const { name, uid } = await this.read({ name: found.nodeName });
    return { ...found, node: { name, uid, instanceId: found.instanceId } };
  }

  /** The last write of a claim's start, which comes after it is Ready. */
  tagged(claim) {
    return this.claimWhere(claim, ({ annotations }) => annotations['karpenter.k8s.aws/tagged']);
  }

  /** Plays the kubelet of a launched claim, for a test that has switched the stand-in's off. */
  async join({ providerID, instanceId }, { name = instanceId, labels = {}, taints = [], ready = true } = {}) {
    await this.sandbox.create({
      ...nodeManifest(name, providerID, labels, {}, ready),
      spec: { providerID, taints },
    });
    return { name, instanceId, uid: (await this.read({ name })).uid };
  }

  /** Waits for the claim to go, and checks that no instance of its own outlived it. */
  async ended(claim, options = {}) {
    await until(`${claim.name} is gone`, async () => !(await this.readClaim(claim)), options);
    assert.deepEqual(
      (await this.instancesOf(claim)).map(({ InstanceId }) => InstanceId),
      [],
    );
  }

  /** Those that are not terminated. */
  async instances(Filters = [{ Name: 'tag-key', Values: ['karpenter.k8s.aws/ec2nodeclass'] }]) {
    const Reservations = await allPages(
      paginateDescribeInstances({ client: this.account.ec2, pageSize: 1000 }, { Filters }),
      'Reservations',
    );
    return Reservations.flatMap(({ Instances }) => Instances).filter(
      ({ State }) => State.Name !== 'terminated',
    );
  }

  instancesOf({ uid }) {
    return this.instances([{ Name: 'tag:mortise.sh/nodeclaim-uid', Values: [uid] }]);
  }

  /** As Karpenter would have tagged it, and with `tags`. */
  async instanceLike(nodeClass, tags = {}, fields = {}) {
    const { Instances } = await this.account.ec2.send(
      new RunInstancesCommand({
        ImageId: 'ami-12345678',
        InstanceType: 'm5.large',
        MinCount: 1,
        MaxCount: 1,
        TagSpecifications: [
          {
            ResourceType: 'instance',
            Tags: tagList({ ...this.tagsOf(nodeClass), 'karpenter.sh/nodepool': 'old', ...tags }),
          },
        ],
        ...fields,
      }),
    );
    const [{ InstanceId, Placement }] = Instances;
    return { instanceId: InstanceId, providerID: `aws:///${Placement.AvailabilityZone}/${InstanceId}` };
  }

  async madeByKarpenter(nodeClass, name, initialized = true) {
    const machine = await this.instanceLike(nodeClass, { Name: name, 'karpenter.sh/nodeclaim': name });
    const labels = {
      'karpenter.k8s.aws/ec2nodeclass': nodeClass.name,
      'karpenter.sh/nodepool': 'old',
      'karpenter.sh/registered': 'true',
    };
    const finalizers = ['karpenter.sh/termination'];
    const startupTaints = initialized ? [] : [{ key: 'never-lifted', effect: 'PreferNoSchedule' }];
    const { metadata } = await this.api.create(NODE_CLAIMS.path, {
      apiVersion: 'karpenter.sh/v1',
      kind: 'NodeClaim',
      metadata: { name, labels, finalizers },
      spec: { nodeClassRef: classRef(nodeClass), requirements: [], startupTaints, expireAfter: '1s' },
    });
    const conditions = ['Launched', 'Registered', 'Initialized', 'Ready'].map((type, index) => ({
      type,
      status: initialized || index < 2 ? 'True' : 'Unknown',
      reason: type,
      message: '',
      observedGeneration: 1,
      lastTransitionTime: '2020-01-01T00:00:00Z',
    }));
    const claim = { name, uid: metadata.uid };
    await this.patchClaim(claim, { status: { providerID: machine.providerID, nodeName: name, conditions } });
    const manifest = nodeManifest(name, machine.providerID, labels);
    await this.sandbox.create({
      ...manifest,
      metadata: {
        ...manifest.metadata,
        finalizers,
        ownerReferences: [{ apiVersion: 'karpenter.sh/v1', kind: 'NodeClaim', ...claim }],
      },
      spec: { providerID: machine.providerID, taints: startupTaints },
    });
    return { ...claim, node: { name, uid: (await this.read({ name })).uid, ...machine } };
  }

  /** A Deployment that wants a replica. Resolves to the function that deletes it. */
  async pretendKarpenter(image = 'registry.example.com/karpenter/controller:1.14.1') {
    const deployment = workloadManifest('Deployment', 'karpenter', {
      namespace: this.namespace,
      replicas: 1,
      pod: { nodeSelector: { nowhere: 'true' }, containers: [{ name: 'main', image }] },
    });
    await this.sandbox.create(deployment);
    return () => this.api.delete(objectPath(deployment));
  }

  terminateExternally(...InstanceIds) {
    return this.account.ec2.send(new TerminateInstancesCommand({ InstanceIds }));
  }

  async templates() {
    return (await this.account.ec2.send(new DescribeLaunchTemplatesCommand())).LaunchTemplates ?? [];
  }

  templatesGone() {
    return until('no template is left', async () => (await this.templates()).length === 0);
  }

  async templateData({ LaunchTemplateId }) {
    const { LaunchTemplateVersions } = await this.account.ec2.send(
      new DescribeLaunchTemplateVersionsCommand({ LaunchTemplateId }),
    );
    return LaunchTemplateVersions[0].LaunchTemplateData;
  }

  claimWorkflow(claim) {
    return this.handle(workflowIdOf('sandbox', 'nodeclaim', claim));
  }

  templateWorkflow({ LaunchTemplateName }) {
    return this.handle(templateWorkflowIdOf('sandbox', LaunchTemplateName));
  }

  get schedule() {
    return this.sandbox.temporal.schedule.getHandle(
      sweepScheduleIdOf(this.isEndToEnd ? taskQueueOf('sandbox', this.clusterUid) : TASK_QUEUE),
    );
  }

  /** Runs one sweep, through the Schedule, and resolves to its result. */
  async sweep() {
    const before = (await until('there is a Schedule', () => this.schedule.describe())).info.numActionsTaken;
    await this.schedule.trigger('BUFFER_ALL');
    const { workflowId, firstExecutionRunId } = await until('the sweep has started', async () => {
      const { numActionsTaken, recentActions } = (await this.schedule.describe()).info;
      return numActionsTaken > before && recentActions.at(-1).action.workflow;
    });
    const handle = this.sandbox.temporal.workflow.getHandle(workflowId, firstExecutionRunId);
    return { ...(await handle.result()), handle };
  }
}

export function useClaimScene(args?: string[], options = {}) {
  return useScene(args, { scene: new ClaimScene(), ...options });
}
