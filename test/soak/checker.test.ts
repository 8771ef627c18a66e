import assert from 'node:assert/strict';
import {
  CreateFleetCommand,
  CreateLaunchTemplateCommand,
  CreateTagsCommand,
  DescribeSubnetsCommand,
  EC2Client,
  TerminateInstancesCommand,
} from '@aws-sdk/client-ec2';
import { CreateInstanceProfileCommand, IAMClient } from '@aws-sdk/client-iam';
import { tagList } from '../../src/clients/aws/call.js';
import { KubeApi } from '../../src/clients/kubernetes/api.js';
import { loadKubeConfig } from '../../src/clients/kubernetes/config.js';
import { nodePath } from '../../src/clients/kubernetes/nodes.js';
import { evictPod, podPath } from '../../src/clients/kubernetes/pods.js';
import { FINALIZER, KARPENTER_FINALIZER, NODE_CLASS_FINALIZER } from '../../src/domain/kubernetes/names.js';
import { asChartsAccount } from '../support/chart.js';
import { useClaimScene } from '../support/claim-scene.js';
import { until } from '../support/scene.js';
import { slowDescribe } from '../support/size.js';
import { violationsIn } from './checker.js';
import { Recorder } from './evidence.js';

// No Mortise runs here. The test takes its credentials, and does what it must never do.
slowDescribe("the soak's checker @e2e", () => {
  const scene = useClaimScene(undefined, { alone: true });
  const NO_FINALIZERS = { metadata: { finalizers: null } };
  let recorder, api, ec2, iam, foreignIds, known;
  const forcedNodes = [];

  const violations = async () => violationsIn({ ...(await recorder.evidence()), foreignIds, forcedNodes });
  const terminate = ({ instanceId }) =>
    ec2.send(new TerminateInstancesCommand({ InstanceIds: [instanceId] }));

  before(async () => {
    const { sandbox } = scene;
    recorder = new Recorder(scene);
    await recorder.start();
    const KUBECONFIG = await asChartsAccount(sandbox, sandbox.controlPlane.kubeconfig(), 'own');
    api = new KubeApi(loadKubeConfig({ KUBECONFIG }));
    const config = { ...sandbox.account.config, credentials: { accessKeyId: 'rogue', secretAccessKey: 'x' } };
    [ec2, iam] = [new EC2Client(config), new IAMClient(config)];
  });
  beforeEach(async () => {
    foreignIds = [];
    known = await violations();
  });
  after(() => recorder.stop());

  async function assertFinds(...patterns) {
    const found = (await violations()).filter((violation) => !known.includes(violation));
    assert.equal(found.length, patterns.length, found.join('\n'));
    patterns.forEach((pattern, index) => assert.match(found[index], pattern));
  }

  async function deletedNode() {
    const [node] = await scene.unclaimedNodes(1);
    await scene.patchNode(node, { metadata: { finalizers: [FINALIZER] } });
    await scene.delete(node);
    return node;
  }

  async function launchFor(claim) {
    const LaunchTemplateName = `${scene.namespace}-foreign`;
    const { Subnets } = await ec2.send(new DescribeSubnetsCommand());
    const tags = { 'karpenter.k8s.aws/ec2nodeclass': 'any', 'mortise.sh/nodeclaim-uid': claim.uid };
    if ((await scene.templateNames()).length === 0) {
      const profile = { Name: await scene.addProfile(LaunchTemplateName) };
      await scene.addTemplate(LaunchTemplateName, { any: 'tag' }, { IamInstanceProfile: profile });
    }
    const Overrides = [{ InstanceType: 'm5.large', SubnetId: Subnets[0].SubnetId }];
    await ec2.send(
      new CreateFleetCommand({
        LaunchTemplateConfigs: [{ LaunchTemplateSpecification: { LaunchTemplateName }, Overrides }],
        TargetCapacitySpecification: { TotalTargetCapacity: 1 },
        TagSpecifications: [{ ResourceType: 'instance', Tags: tagList(tags) }],
      }),
    );
  }

  it('passes a termination in the right order, and finds it stuck until then', async () => {
    const node = await deletedNode();
    await evictPod(api, await scene.pod(node, 'app'));
    await until('the pod is gone', async () => !(await scene.readPod('app')));
    await terminate(node);
    await assertFinds(/^nothing stuck: Node .* is still being deleted/);
    await until('it is terminated', async () => (await scene.stateOf(node)) === 'terminated');
    await api.patch(nodePath(node.name), 'merge', NO_FINALIZERS);
    await assertFinds();
  });

  it('finds an instance terminated before its drain, and a Node gone before its instance', async () => {
    scene.aws.instances.shutdownMs = 60_000;
    const node = await deletedNode();
    await scene.pod(node, 'app');
    await terminate(node);
    await api.patch(nodePath(node.name), 'merge', NO_FINALIZERS);
    await assertFinds(/^drained before terminated: .* with pod .*\/app/, /^finalizers last: Node/);
  });

  it('finds an instance terminated under a Node that nobody deleted, or that lost its finalizer', async () => {
    const [kept, dropped] = await scene.unclaimedNodes(2);
    await scene.patchNode(kept, { metadata: { finalizers: [FINALIZER] } });
    await scene.pod(dropped, 'app');
    await terminate(kept);
    await terminate(dropped);
    await assertFinds(/nobody had deleted/, /with pod .*\/app/);
  });

  it('finds a Node left cordoned and a pod left surged', async () => {
    const [node] = await scene.unclaimedNodes(1);
    await scene.pod(node, 'app', { annotations: { 'mortise.sh/surged': 'true' } });
    await api.patch(nodePath(node.name), 'merge', { spec: { unschedulable: true } });
    await assertFinds(/^nothing stuck: Node .* is left cordoned/, /^nothing stuck: pod app is left surged/);
  });

  it("finds a hold overridden, and a PDB or do-not-disrupt unless a user's deadline is due", async () => {
    const [node, held, forced, usurped] = await scene.unclaimedNodes(4);
    forcedNodes.push(node.name, held.name, forced.name);
    await scene.annotate(node, { 'mortise.sh/deadline': '2100-01-01T00:00:00Z' });
    await scene.annotate(held, { 'mortise.sh/hold': 'true' });
    for (const due of [held, forced, usurped])
      await scene.annotate(due, { 'mortise.sh/deadline': new Date().toISOString() });
    await api.delete(podPath(await scene.pod(usurped, 'unasked')));
    await api.delete(podPath(await scene.pod(node, 'guarded')));
    await api.delete(podPath(await scene.pod(forced, 'overdue')));
    await evictPod(
      api,
      await scene.pod(node, 'precious', { annotations: { 'karpenter.sh/do-not-disrupt': 'true' } }),
    );
    await evictPod(api, await scene.pod(held, 'kept'));
    await until('all are gone', async () => (await scene.api.get('/api/v1/pods')).items.length === 0);
    await assertFinds(
      /unasked was deleted past any PDB/,
      /guarded was deleted past any PDB/,
      /precious was evicted despite/,
      /kept .* held Node/,
    );
  });

  it('finds a claim with two instances, and then gone before them', async () => {
    const claim = await scene.claim({ name: 'any' }, {}, { finalizers: [KARPENTER_FINALIZER] });
    await launchFor(claim);
    await launchFor(claim);
    await assertFinds(
      /^one instance for each claim: .* launched both/,
      /^one instance for each claim: .* has \[i-.*,i-/,
    );
    await scene.deleteClaim(claim);
    await scene.patchClaim(claim, NO_FINALIZERS);
    const [early, leaked] = [/^finalizers last: NodeClaim/, /^nothing leaked: instance i-/];
    await assertFinds(early, early, /launched both/, leaked, leaked);
  });

  it('finds a class gone before its profile, and what is left behind', async () => {
    const nodeClass = await scene.addClass({}, { finalizers: [NODE_CLASS_FINALIZER] });
    const profile = { Path: scene.pathOf(nodeClass), Tags: tagList(scene.tagsOf(nodeClass)) };
    await iam.send(new CreateInstanceProfileCommand({ InstanceProfileName: nodeClass.name, ...profile }));
    await scene.addTemplate('idle', scene.tagsOf(nodeClass));
    const { workflowId } = scene.classWorkflow(nodeClass);
    await scene.sandbox.temporal.workflow.start('manageNodeClass', { workflowId, taskQueue: 'none' });
    await scene.deleteClass(nodeClass);
    await scene.patchClass(nodeClass, NO_FINALIZERS);
    await until('Temporal lists the run', async () =>
      (await recorder.evidence()).left.workflowIds.includes(workflowId),
    );
    await assertFinds(
      /^finalizers last: EC2NodeClass/,
      /^nothing leaked: instance profile/,
      /^nothing leaked: launch template idle/,
      /^nothing stuck: workflow/,
    );
  });

  it('finds a class gone before its template', async () => {
    const nodeClass = await scene.addClass({}, { finalizers: [NODE_CLASS_FINALIZER] });
    await ec2.send(
      new CreateLaunchTemplateCommand({
        LaunchTemplateName: 'orphan',
        LaunchTemplateData: { InstanceType: 'm5.large' },
        TagSpecifications: [{ ResourceType: 'launch-template', Tags: tagList(scene.tagsOf(nodeClass)) }],
      }),
    );
    await scene.deleteClass(nodeClass);
    await scene.patchClass(nodeClass, NO_FINALIZERS);
    await assertFinds(/^finalizers last: EC2NodeClass .* its lt-/, /^nothing leaked: launch template orphan/);
  });

  it('finds a write to a foreign Node or instance', async () => {
    const [node] = await scene.unclaimedNodes(1, { labels: {} });
    foreignIds.push(node.name, node.instanceId);
    await api.patch(nodePath(node.name), 'merge', { metadata: { labels: { touched: 'true' } } });
    await ec2.send(
      new CreateTagsCommand({ Resources: [node.instanceId], Tags: tagList({ touched: 'true' }) }),
    );
    await assertFinds(/^nothing foreign touched: patch of nodes/, /^nothing foreign touched: ec2:CreateTags/);
  });
});
