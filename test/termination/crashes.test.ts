import assert from 'node:assert/strict';
import { TerminateInstancesCommand } from '@aws-sdk/client-ec2';
import { POD_BEHAVIOUR } from '../../sandbox/kubelet.js';
import { podPath } from '../../src/clients/kubernetes/pods.js';
import { TERMINATION_STAGES } from '../../src/domain/termination/stages/index.js';
import { orGone } from '../support/cluster-scene.js';
import { NO_MINIMUM, until, useScene } from '../support/scene.js';
import { slowDescribe } from '../support/size.js';
import { attach } from '../support/volumes.js';

slowDescribe('crashes and races', () => {
  const scene = useScene();
  let proxy;
  beforeEach(async () => (proxy = await scene.apiProxy()));

  const start = (...args) => scene.startMortise([...args, NO_MINIMUM], { KUBECONFIG: proxy.kubeconfig });

  async function stallWrite(node, fragment, options?) {
    const gate = proxy.swallow(
      ({ path, body }) => path.endsWith(`/${node.name}`) && body.includes(fragment),
      options,
    );
    await scene.delete(node);
    await until(`${node.name} is at the write`, () => gate.hits.length);
    return gate.lift;
  }

  async function stallInHook(node, point) {
    const key = `${point}.hook.mortise.sh/stall`;
    await scene.annotate(node, { [key]: '' });
    await scene.delete(node);
    return () => scene.annotate(node, { [key]: null }).catch(orGone);
  }

  /** Each deletes its node, brings it to a standstill in that phase, and returns the way to let it go on. */
  const stallIn = {
    Releasing: (node) => stallWrite(node, 'deleteFromPrimitiveList'),
    async AwaitingTermination(node) {
      const finishShutdown = scene.aws.instances.holdShutdown(node.instanceId);
      await scene.delete(node);
      return finishShutdown;
    },
    async Terminating(node) {
      const when = ({ instanceIds }) => instanceIds.includes(node.instanceId);
      const lift = scene.aws.faults.inject({ action: 'ec2:TerminateInstances', effect: 'hang', when });
      await scene.delete(node);
      await until('the call is in flight', () => scene.terminateCalls(node).length);
      return lift;
    },
    PreTerminateHooks: (node) => stallInHook(node, 'pre-terminate'),
    async DetachingVolumes(node) {
      const attachment = await attach(scene, node, node.name);
      await scene.delete(node);
      return () => scene.api.delete(attachment);
    },
    async Draining(node) {
      const pod = await scene.pod(node, node.name, {
        labels: { [POD_BEHAVIOUR.exitAfter]: '1h' },
        terminationGracePeriodSeconds: 3600,
      });
      await scene.delete(node);
      return () => scene.api.delete(podPath(pod), { gracePeriodSeconds: 0 });
    },
    PreDrainHooks: (node) => stallInHook(node, 'pre-drain'),
    Cordoning: (node) => stallWrite(node, 'unschedulable'),
    async Queued(node) {
      await scene.delete(node);
      await scene.blockedBy(node, 'WaitingForTurn');
      return () => {};
    },
  };

  /** Needs --max-draining=3: the three nodes ahead of the queued one take all the turns. */
  async function oneNodeInEachPhase() {
    // The tests of load balancers and of rollouts kill the worker in theirs.
    const phases = TERMINATION_STAGES.map(({ phase }) => phase).filter(
      (phase) => !['Deregistering', 'AwaitingRollout'].includes(phase),
    );
    assert.deepEqual(Object.keys(stallIn).reverse(), phases);
    const nodes = await scene.nodes(phases.length);
    const resumes = [];
    for (const [index, [phase, stall]] of Object.entries(stallIn).entries()) {
      resumes.push(await stall(nodes[index]));
      await scene.reaches(nodes[index], phase);
    }
    return { nodes, resume: () => Promise.all(resumes.map((resume) => resume())) };
  }

  it('finishes every node, terminating each once, when the worker is killed in every phase @e2e', async () => {
    await start('operator');
    const worker = await start('worker', '--max-draining=3');
    const { nodes, resume } = await oneNodeInEachPhase();
    await worker.kill();
    await resume();
    // The first two have dead instances, and the operator frees those by itself.
    for (const node of nodes.slice(2)) assert.ok(await scene.read(node), 'nothing moves without a worker');

    await start('worker', '--max-draining=3');
    for (const node of nodes) {
      await scene.terminated(node);
      assert.equal(scene.terminateCalls(node).filter(({ outcome }) => outcome === 'ok').length, 1, node.name);
    }
    await scene.keepHistory(scene.workflow(nodes.at(-1)), 'queued');
    await scene.keepHistory(scene.workflow(nodes.at(-4)), 'worker-killed');
  });

  it('ends well when a second actor deletes the Node and terminates the instance in every phase', async () => {
    await start('operator');
    await start('operator');
    await start('worker', '--max-draining=3');
    const { nodes, resume } = await oneNodeInEachPhase();
    await scene.delete(...nodes);
    await scene.sandbox.account.ec2.send(
      new TerminateInstancesCommand({ InstanceIds: nodes.map(({ instanceId }) => instanceId) }),
    );
    await resume();
    for (const node of nodes) await scene.terminated(node);
  });

  it('reports success when killed between removing the finalizer and saying so @e2e', async () => {
    await start('run');
    const node = await scene.node();
    const lift = await stallWrite(node, 'deleteFromPrimitiveList', { applied: true });
    await scene.mortise.kill();
    lift();
    await start('run');
    await scene.terminated(node);
  });

  it('sees the termination through when the finalizer is stripped after terminate was sent', async () => {
    await start('run');
    const node = await scene.node();
    const finishShutdown = await stallIn.AwaitingTermination(node);
    await scene.reaches(node, 'AwaitingTermination');
    await scene.patchNode(node, { metadata: { finalizers: null } });
    finishShutdown();
    assert.equal((await scene.workflow(node).result()).outcome, 'Terminated');
    assert.equal(await scene.stateOf(node), 'terminated');
  });

  it('does not terminate under a pod that its watch has not shown yet', async () => {
    await start('run');
    const node = await scene.node();
    const catchUp = proxy.stallWatches('/api/v1/pods');
    await scene.pod(node, 'unseen');
    await scene.delete(node);
    await until(
      'it has checked twice',
      () =>
        proxy.requests.filter(({ query }) => query.has('fieldSelector')).length >= 2 ||
        scene.terminateCalls(node).length,
    );
    await scene.assertSpared(node);

    catchUp();
    await scene.terminated(node);
    assert.equal(await scene.readPod('unseen'), undefined);
  });

  it("wakes a workflow again if the worker's watch was behind the first time", async () => {
    await scene.startMortise(['operator', '--resync-interval=1h']);
    await start('worker');
    const node = await scene.node();
    await scene.pod(node, 'job', { annotations: { 'karpenter.sh/do-not-disrupt': 'true' } });
    await scene.delete(node);
    const { fix } = await scene.blockedBy(node, 'DoNotDisrupt');

    const catchUp = proxy.stallWatches('/api/v1/pods');
    await scene.paste({ fix });
    await until('it has gone back to sleep', async () => {
      const kinds = await scene.eventKinds(scene.workflow(node));
      return kinds.filter((kind) => kind === 'timer').length >= 2;
    });
    catchUp();
    await scene.terminated(node);
  });

  it('evicts nothing under a hold that its watch has not shown yet', async () => {
    await start('run');
    const node = await scene.node();
    await scene.pod(node, 'critical', { priorityClassName: 'system-node-critical' });
    const finishFirstTier = await stallIn.Draining(node);
    await until('it waits for the first tier', async () =>
      /to exit/.test((await scene.read(node)).condition.message),
    );
    proxy.stallWatches('/api/v1/nodes');
    await scene.annotate(node, { 'mortise.sh/hold': 'stop' });
    await finishFirstTier();

    await scene.blockedBy(node, 'Held');
    assert.ok(await scene.isUntouched('critical'));
  });
});
