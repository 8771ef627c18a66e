import assert from 'node:assert/strict';
import { CLUSTER_NAME, REGION } from '../../sandbox/aws/shared/environment.js';
import { NodeGroup } from '../../sandbox/node-group.js';
import { teardownActivities } from '../../src/activities/teardown/index.js';
import { NODE_ROLLOUTS } from '../../src/clients/kubernetes/rollouts.js';
import { serviceStatements } from '../../src/domain/iam/policy.js';
import { teardownStatements } from '../../src/domain/iam/teardown-policy.js';
import { isManaged } from '../../src/domain/ownership/owner.js';
import { connectTeardown } from '../../src/inspect/teardown/connect.js';
import { ofType, OWN_QUIETLY, requiring } from '../support/claim-scene.js';
import { inRegion } from '../support/iam-features.js';
import { IamWitness } from '../support/iam-witness.js';
import { WorkflowHost } from '../support/in-process/workflow-host.js';
import { HOOK, hookEvent, TestQueue } from '../support/interruptions.js';
import { createRollout, ended, removeRollouts, rolloutWhere } from '../support/rollout-scene.js';
import { until, useScene } from '../support/scene.js';
import { slowDescribe } from '../support/size.js';
import { TeardownScene } from '../support/teardown-scene.js';

/** The tags that make an instance or a group the cluster's. Each has a statement of its own. */
const MARKS = [
  [`kubernetes.io/cluster/${CLUSTER_NAME}`, 'shared'],
  ['eks:cluster-name', CLUSTER_NAME],
  ['eks:eks-cluster-name', CLUSTER_NAME],
];

/** Nine stories share one Mortise. */
const LONG_WAIT = { timeoutMs: 240_000 };

class SceneWithRollouts extends TeardownScene {
  protected readonly crds = '{ mortise crds; echo ---; mortise crds --rollouts; }';
}

slowDescribe("the tags of Mortise's AWS calls", () => {
  const scene = useScene(undefined, { scene: new SceneWithRollouts() });
  afterEach(async () => {
    scene.aws.witness = (call, next) => next(call);
    scene.aws.hooks.removeAllListeners();
    await removeRollouts(scene);
  });

  function judgeBy(policy) {
    const witness = new IamWitness(scene, policy);
    scene.aws.witness = witness.layer;
    return witness;
  }

  async function groupOf(name, size, [Key, Value] = MARKS[0], options = {}) {
    const group = await NodeGroup.create(scene.sandbox, `${scene.namespace}-${name}`, {
      size: 0,
      MaxSize: size,
      ...options,
    });
    // The default mark is replaced before anything is launched, so that only one statement can match.
    group.state.settings.Tags[0] = { Key, Value, PropagateAtLaunch: true };
    group.state.update({ DesiredCapacity: size });
    const nodes = await until(
      'its members are managed',
      async () => {
        const managed = (await group.nodes()).filter(isManaged);
        return managed.length === size && managed;
      },
      LONG_WAIT,
    );
    return [group, ...nodes.map((node) => ({ ...node, instanceId: node.name }))];
  }

  async function liveAndDieInOwnMode() {
    const nodeClass = await scene.readyClass({ tags: { team: 'a' } });
    const requirements = [requiring('karpenter.sh/capacity-type', 'spot'), ofType('m5.large')];
    const claims = [await scene.claim(nodeClass), await scene.claim(nodeClass, { requirements })];
    const [released, deleted] = await Promise.all(claims.map((claim) => scene.running(claim)));
    await Promise.all(claims.map((claim) => scene.tagged(claim)));

    await scene.annotate(released.node, { 'mortise.sh/released': 'true' });
    await scene.delete(released.node);
    assert.equal((await scene.claimWorkflow(released).result()).outcome, 'Released');
    // It would keep the class's profile in use.
    await scene.terminateExternally(released.instanceId);
    await Promise.all(claims.map((claim) => scene.deleteClaim(claim)));
    await scene.ended(deleted);
    await scene.deleteClass(nodeClass);
    await scene.tornDown(nodeClass);
  }

  async function endPlainNode([key, value]) {
    const node = await scene.node({ tags: { [key]: value } });
    await scene.cniInterface(node.instanceId);
    await scene.delete(node);
    await scene.terminated(node);
  }

  /** With a hook, a member's end takes each of the calls that a termination makes of a group. */
  async function endMember(mark, index) {
    const [group, node] = await groupOf(`hooked-${index}`, 1, mark);
    group.state.hooks.set(HOOK, {
      LifecycleHookName: HOOK,
      LifecycleTransition: 'autoscaling:EC2_INSTANCE_TERMINATING',
      HeartbeatTimeout: 30,
    });
    // The node is empty, so the hook could be completed before its first heartbeat.
    const resume = scene.aws.faults.inject({
      effect: 'delay',
      action: 'autoscaling:CompleteLifecycleAction',
      when: ({ instanceIds }) => instanceIds.includes(node.instanceId),
    });
    await scene.delete(node);
    await until(
      'the hook has had a heartbeat',
      () =>
        scene
          .awsCalls('autoscaling:RecordLifecycleActionHeartbeat', node)
          .some(({ outcome }) => outcome === 'ok'),
      LONG_WAIT,
    );
    resume();
    await scene.terminated(node);
  }

  /** A group behind a load balancer is resized, and does not use Standby. */
  async function completeRollout() {
    const [group] = await groupOf('resized', 1, MARKS[0], { TargetGroupARNs: ['arn:web'] });
    await ended(scene, await createRollout(scene, group, { all: true }), 'Complete');
  }

  /** An abort brings the old node back from Standby. A rollout soaks only if it has moved a pod. */
  async function abortRollout() {
    const [group] = await groupOf('standby', 1);
    await scene.workload('Deployment', 'web', 1, { nodeSelector: { group: group.name } });
    const rollout = await createRollout(scene, group, { all: true, soak: '1h' });
    await rolloutWhere(scene, rollout, ({ underWay }) => underWay.some(({ step }) => step === 'Soaking'));
    await scene.api.patch(`${NODE_ROLLOUTS.path}/${rollout.name}`, 'merge', { spec: { aborted: true } });
    await ended(scene, rollout, 'Aborted');
  }

  it("meet the conditions of the service's policy, and use each action under each of them", async () => {
    const queue = await TestQueue.create(scene.sandbox, scene.namespace);
    scene.aws.hooks.on('action', (action) => void queue.send(hookEvent(action)));
    const features = {
      clusterName: CLUSTER_NAME,
      karpenterApi: 'own',
      interruptionQueue: queue.name,
      lifecycleHook: HOOK,
    };
    const witness = judgeBy(serviceStatements(features, inRegion(REGION)));
    await scene.startMortise([
      'run',
      ...OWN_QUIETLY,
      `--interruption-queue=${queue.name}`,
      `--lifecycle-hook=${HOOK}`,
    ]);

    await Promise.all([
      liveAndDieInOwnMode(),
      ...MARKS.map(endPlainNode),
      ...MARKS.map(endMember),
      abortRollout(),
      completeRollout(),
    ]);
    assert.deepEqual(
      { denied: witness.denied, unexercised: witness.unexercised },
      { denied: [], unexercised: [] },
    );
  });

  it("meet the conditions of teardown's policy, and use each action under each of them", async () => {
    await scene.leftByKarpenter('old');
    await scene.addInterface({ 'cluster.k8s.amazonaws.com/name': 'old' });
    await scene.addInterface(
      { 'kubernetes.io/cluster/old': 'owned', 'eks:eni:owner': 'eks-vpc-resource-controller' },
      'aws-k8s-branch-eni',
    );
    await scene.addSecurityGroup('eks-cluster-sg-old-1', { 'aws:eks:cluster-name': 'old' });
    const witness = judgeBy(teardownStatements('old', inRegion(REGION)));

    const connections = await connectTeardown({
      clusterGone: true,
      clusterName: 'old',
      kubeconfig: '/dev/null',
    });
    const host = new WorkflowHost();
    void host.serve(teardownActivities({ ...connections, say: () => undefined }), scene.ending.signal);
    const target = { cluster: 'old', region: REGION, instanceIds: [], passIntervalMs: 1 };
    await host.ensureRunning({ workflowId: 'teardown', type: 'tearDownCluster', input: { target } });
    assert.deepEqual(await host.getHandle('teardown').result(), { refusals: [] });
    assert.deepEqual(
      { denied: witness.denied, unexercised: witness.unexercised },
      { denied: [], unexercised: [] },
    );
  });
});
