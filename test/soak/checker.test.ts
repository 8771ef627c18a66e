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
import { FINALIZER, KARPENTER_FINALIZER, NODE_CLASS_FINALIZER } from '../../src/domain/names/names.js';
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
    // Once the instance had ended, the cloud controller would delete its Node, which the finalizer would then keep.
    scene.aws.instances.holdShutdown(kept.instanceId);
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

  it("finds both replicas of a service evicted from a pool's node before either is back", async () => {
    const nodeSelector = { fits: 'web' };
    const [node] = await scene.unclaimedNodes(1, {
      labels: { 'karpenter.sh/nodepool': 'any', ...nodeSelector },
    });
    const [first, second] = await scene.workload('Deployment', 'web', 2, { nodeSelector });
    // Their successors then stay Pending, however slow this test is.
    await scene.patchNode(node, { metadata: { labels: { fits: null } } });
    const evict = async (pod) => {
      await evictPod(api, pod);
      await until('the pod is gone', async () => !(await scene.readPod(pod.name)));
    };
    await evict(first);
    await assertFinds();
    await evict(second);
    await assertFinds(/^services stay up: .*\/web fell to 0 of 2/);
  });
});

describe("the soak's checker, on the promise of a rollout", () => {
  const BAD = { 'sandbox.mortise.sh/crash-pods-after': '0s' };
  const STURDY = { 'sandbox.mortise.sh/sturdy': 'true' };

  /** Writes by hand what a Recorder would have seen. The service `web` begins with a Ready pod on each of two old nodes. */
  class Recording {
    private readonly changes = [];
    private readonly kubernetesWrites = [];
    private readonly objects = new Map();

    constructor(
      private readonly owner,
      private readonly podLabels = {},
    ) {
      const spec = { replicas: 2, selector: { matchLabels: { app: 'web' } } };
      this.put('Deployment', 'ns/web', { spec });
      for (const name of ['a', 'b']) this.node(`old-${name}`).pod(name, `old-${name}`, true);
      this.phase('Replacing');
    }

    put(kind, key, { metadata, spec = {}, status = {} }, gone = false) {
      const [name, namespace] = key.split('/').reverse();
      const object = { kind, metadata: { name, namespace, uid: key, ...metadata }, spec, status };
      this.objects.set(key, object);
      this.changes.push({ revision: this.changes.length + 1, seenAtMs: 0, kind, key, object, gone });
      return this;
    }

    remove(key) {
      return this.put(this.objects.get(key).kind, key, this.objects.get(key), true);
    }

    node(name, labels = {}) {
      const key = this.owner === 'NodePool' ? 'karpenter.sh/nodepool' : 'group';
      return this.put('Node', name, { metadata: { labels: { [key]: 'fleet', ...labels } } });
    }

    pod(name, nodeName, isReady) {
      return this.put('Pod', `ns/${name}`, {
        metadata: { labels: { app: 'web', ...this.podLabels } },
        spec: { nodeName },
        status: { conditions: [{ type: 'Ready', status: isReady ? 'True' : 'False' }] },
      });
    }

    evict(name) {
      this.kubernetesWrites.push({
        verb: 'create',
        resource: 'pods',
        subresource: 'eviction',
        namespace: 'ns',
        name,
      });
      return this.remove(`ns/${name}`);
    }

    /** The pod that replaces it is named `<name>2`. */
    move(name, isReady, labels = {}) {
      return this.node(`new-${name}`, labels).evict(name).pod(`${name}2`, `new-${name}`, isReady);
    }

    phase(phase) {
      const halt = phase === 'Halted' ? { reason: 'PodsCrashing' } : undefined;
      const annotations = { 'mortise.sh/halted': JSON.stringify(halt) };
      return this.owner === 'NodePool'
        ? this.put('NodePool', 'fleet', { metadata: { annotations } })
        : this.put('NodeRollout', 'patch', {
            spec: { target: { autoScalingGroup: 'fleet' } },
            status: { phase, halt },
          });
    }

    complete() {
      return this.remove('old-a').remove('old-b').phase('Complete');
    }

    get violations() {
      const left = { instances: [], templates: [], profiles: [], workflowIds: [] };
      const { changes, kubernetesWrites } = this;
      const rest = { awsWrites: [], shutdowns: new Map(), foreignIds: [], forcedNodes: [] };
      return violationsIn({ changes, kubernetesWrites, left, ...rest });
    }
  }

  const halted = (run) => run.move('a', false, BAD).phase('Halted');
  const [DOWN, THROUGH, SHORT] = [
    /^services stay up: ns\/web fell to 0 of 2/,
    /^no bad image gets through/,
    /^a halt heals: ns\/web .* 1 of 2/,
  ];
  const CASES = [
    ['passes a good image, one pod at a time', (run) => run.move('a', true).move('b', true).complete()],
    ['passes a halt that puts the pod back', (run) => halted(run).evict('a2').pod('a3', 'old-a', true)],
    ['passes an outage that no eviction caused', (run) => run.move('a', false).pod('b', 'old-b', false)],
    [
      'passes a service that its user deletes',
      (run) => run.move('a', true).remove('ns/web').remove('ns/b').remove('ns/a2'),
    ],
    [
      'finds the second pod evicted before the first is back',
      (run) => run.move('a', false).move('b', true),
      DOWN,
    ],
    [
      'finds a rollback that evicts both pods at once',
      (run) => run.move('a', true).move('b', true).evict('a2').evict('b2'),
      DOWN,
    ],
    [
      'finds pods that all crash after they have moved',
      (run) =>
        run.move('a', true, BAD).move('b', true, BAD).pod('a2', 'new-a', false).pod('b2', 'new-b', false),
      DOWN,
    ],
    [
      'finds a bad image that took every node',
      (run) => run.move('a', true, BAD).move('b', true, BAD).complete(),
      THROUGH,
    ],
    ['finds a service that a halt leaves short', halted, SHORT],
    ['finds one that is short when it is deleted', (run) => halted(run).remove('ns/web'), SHORT],
    [
      'finds one that is short when the halt is lifted',
      (run) => halted(run).phase('Replacing').pod('a2', 'new-a', true),
      SHORT,
    ],
  ];

  for (const owner of ['NodeRollout', 'NodePool']) {
    for (const [title, play, ...patterns] of CASES)
      it(`${title}, under a ${owner}`, () => {
        const { violations } = play(new Recording(owner));
        assert.equal(violations.length, patterns.length, violations.join('\n'));
        patterns.forEach((pattern, index) => assert.match(violations[index], pattern));
      });

    it(`passes an image that could crash none of the pods there, under a ${owner}`, () =>
      assert.deepEqual(
        new Recording(owner, STURDY).move('a', true, BAD).move('b', true, BAD).complete().violations,
        [],
      ));
  }
});
