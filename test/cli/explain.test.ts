import assert from 'node:assert/strict';
import { ModifyInstanceAttributeCommand } from '@aws-sdk/client-ec2';
import { workloadManifest } from '../../sandbox/manifests.js';
import { nodePath } from '../../src/clients/kubernetes/nodes.js';
import { podPath } from '../../src/clients/kubernetes/pods.js';
import { freePort } from '../../src/workers/ports.js';
import { useClaimScene } from '../support/claim-scene.js';
import { startCli } from '../support/cli.js';
import { until } from '../support/scene.js';
import { slowDescribe } from '../support/size.js';
import { attach, boundVolume } from '../support/volumes.js';

const PROTECTED = { annotations: { 'karpenter.sh/do-not-disrupt': 'true' } };
/** Nothing but a kubeconfig. The endpoint stays on loopback. */
const BARE = {
  CLUSTER_NAME: undefined,
  TEMPORAL_ADDRESS: undefined,
  MORTISE_TEMPORAL_UI_URL: undefined,
  AWS_ACCESS_KEY_ID: undefined,
  AWS_SECRET_ACCESS_KEY: undefined,
};

slowDescribe('status and why, where no Mortise has ever run', () => {
  const scene = useClaimScene();
  const unmanaged = async (labels = {}) => (await scene.unclaimedNodes(1, { labels }))[0];
  /** A command waits only 1.5 s for AWS, so it is repeated until it has had its answer. */
  const answered = (args, variables = {}) =>
    until('AWS has answered in time', async () => {
      const { code, stdout, stderr } = await scene.cli(args, variables);
      assert.equal(code, 0, stderr);
      assert.doesNotMatch(stdout, /no answer/);
      return stdout;
    });

  it('explain drains by Karpenter, cluster-autoscaler and EKS to a reader who may write nothing', async () => {
    await scene.pretendKarpenter();
    const nodeClass = await scene.addClass();
    const { node: karpenters, ...claim } = await scene.madeByKarpenter(nodeClass, 'karpenters');
    const [autoscaled, grouped, idle] = [
      await unmanaged(),
      await unmanaged({ 'eks.amazonaws.com/nodegroup': 'a' }),
      await unmanaged(),
    ];
    await scene.pod(karpenters, 'precious', PROTECTED);
    await scene.pod(karpenters, 'agent', { priorityClassName: 'system-node-critical' });
    await scene.pod(autoscaled, 'ignored-by-them', PROTECTED);
    await scene.guardedPod(autoscaled, 'guarded');
    await scene.deleteClaim(claim);
    await scene.delete(karpenters);
    const taint = {
      key: 'ToBeDeletedByClusterAutoscaler',
      value: String(Math.floor(Date.now() / 1000) - 3 * 86_400),
      effect: 'NoSchedule',
    };
    await scene.patchNode(autoscaled, { spec: { taints: [taint] } });
    await scene.patchNode(grouped, { spec: { unschedulable: true } });
    await scene.claim(nodeClass, {}, { name: 'starting' });

    const role = await scene.sandbox.shell(
      'kubectl create clusterrole reader --verb=get,list --resource=nodes,pods,pdb,nodeclaims,nodepools,ec2nodeclasses,deployments,leases,volumeattachments --dry-run=client -o json',
    );
    const reader = { ...BARE, ...(await scene.grant(JSON.parse(role))) };
    const { stdout } = await until(
      'the role applies',
      async () => (await scene.cli(['status'], reader)).code === 0 && scene.cli(['status'], reader),
    );
    const { namespace } = scene;
    assert.match(stdout, /^NAME +OWNER +PHASE +AGE +BLOCKER\n/);
    assert.match(
      stdout,
      RegExp(
        `\nnode/${autoscaled.name} +cluster-autoscaler +Draining +3d +BudgetUnsatisfiable pod/${namespace}/guarded\n`,
      ),
    );
    assert.match(
      stdout,
      RegExp(`\nnode/karpenters +Karpenter +Draining +\\d+s +DoNotDisrupt pod/${namespace}/precious\n`),
    );
    assert.match(stdout, RegExp(`\nnode/${grouped.name} +EKS +Drained +unknown +<none>\n`));
    assert.match(stdout, /\nnodeclaim\/starting +Karpenter +Launching /);
    assert.match(
      stdout,
      /Could not read:\n {2}Kubernetes: persistentvolumes is forbidden.*\n {2}Kubernetes: services is/,
    );
    assert.ok(!stdout.includes(idle.name));

    const { items, missing } = JSON.parse(await answered(['why', 'karpenters', '-o', 'json'], reader));
    const [node, ofClaim] = items;
    assert.deepEqual(
      [node.blockers.map(({ kind }) => kind), node.queued, node.workflowId],
      [['DoNotDisrupt'], [`${namespace}/agent`], undefined],
    );
    assert.deepEqual([ofClaim.kind, ofClaim.awaited[0].blockers], ['NodeClaim', node.blockers]);
    assert.match(missing.join(), /AWS.*No AWS credentials/);
    await scene.paste(node.blockers[0]);
    assert.deepEqual(
      (await scene.json(['why', 'node/karpenters'], reader)).items.map(({ blockers }) => blockers),
      [[]],
    );
  });

  it('name a volume that Karpenter would await for ever, and set its deadline with the fix', async () => {
    await scene.pretendKarpenter();
    const { node, ...claim } = await scene.madeByKarpenter(await scene.addClass(), 'attached');
    await attach(scene, node, await boundVolume(scene, 'data'));
    await scene.delete(node);
    await scene.paste(await scene.explained(node.name, 'VolumeAttached'));
    const { annotations } = (await scene.readClaim(claim)).metadata;
    const { message } = await scene.explained(node.name, 'VolumeAttached');
    assert.ok(
      message.endsWith(`regardless at ${annotations['karpenter.sh/nodeclaim-termination-timestamp']}.`),
      message,
    );
  });

  it('give a dry run of a healthy node: the order, what would block and what would stay', async () => {
    const node = await unmanaged();
    const { namespace } = scene;
    await scene.sandbox.create(workloadManifest('DaemonSet', 'logs', { namespace }));
    await scene.pod(node, 'dns', { priorityClassName: 'system-cluster-critical' });
    await scene.pod(node, 'web');
    await scene.pod(node, 'everywhere', {
      tolerations: [{ key: 'karpenter.sh/disrupted', operator: 'Exists' }],
    });
    await scene.guardedPod(node, 'db');
    await scene.account.ec2.send(
      new ModifyInstanceAttributeCommand({
        InstanceId: node.instanceId,
        DisableApiTermination: { Value: true },
      }),
    );
    const { resourceVersion } = await scene.read(node);

    const text = await answered(['why', node.instanceId]);
    assert.match(
      text,
      /\/db .*BLOCKS \(BudgetUnsatisfiable\)\n +1 .*\/web .*evicted\n +2 .*DaemonSet\/logs +evicted\n +3 .*\/dns .*evicted\n +- .*\/everywhere .*stays \(tolerates the taint\)/,
    );
    assert.match(text, /Would be blocked by:.*TerminationProtected/s);
    assert.deepEqual(
      [(await scene.read(node)).resourceVersion, await scene.isUntouched('web')],
      [resourceVersion, true],
    );

    await scene.paste(await scene.explained(node.name, 'TerminationProtected'));
    assert.doesNotMatch(await answered(['why', node.name]), /TerminationProtected/);
  });

  it("name a pod's finalizer, and a Node's, and their fixes work", async () => {
    const node = await unmanaged({ 'eks.amazonaws.com/nodegroup': 'a' });
    await scene.pod(node, 'sticky', { terminationGracePeriodSeconds: 1 });
    const finalizers = { metadata: { finalizers: ['example.com/keep'] } };
    await scene.api.patch(podPath({ namespace: scene.namespace, name: 'sticky' }), 'merge', finalizers);
    await scene.patchNode(node, { ...finalizers, spec: { unschedulable: true } });
    await scene.api.delete(podPath({ namespace: scene.namespace, name: 'sticky' }));
    await scene.paste(await scene.explained(node.name, 'PodFinalizer'));
    await until('the pod is gone', async () => !(await scene.readPod('sticky')));

    await scene.patchNode(node, { spec: { unschedulable: false } });
    await scene.delete(node);
    await scene.paste(await scene.explained(node.name, 'NodeFinalizer'));
    assert.equal(await scene.read(node), undefined);
  });

  it('say that nothing has begun on a node that was asked for long ago', async () => {
    const node = await unmanaged();
    const annotations = { 'mortise.sh/retire': '', 'mortise.sh/retire-requested-at': '2020-01-01T00:00:00Z' };
    await scene.patchNode(node, { metadata: { annotations, finalizers: ['mortise.sh/termination'] } });
    assert.equal(
      (await scene.explained(node.name, 'NotStarted')).sinceMs,
      Date.parse('2020-01-01T00:00:00Z'),
    );
  });

  it('offer the nearest name, and keep text from the cluster and from the user as text @e2e', async () => {
    const [node] = await scene.unclaimedNodes(1);
    const typo = await scene.cli(['why', node.name.replace('node', 'ndoe')]);
    assert.deepEqual([typo.code, typo.stderr.includes(`Did you mean ${node.name}?`)], [1, true]);

    const hostile = '\u001b[2J\u009b31m\u202e$(touch x)\nFix: rm';
    await scene.patchNode(node, {
      metadata: {
        finalizers: ['mortise.sh/termination'],
        annotations: { 'mortise.sh/hold': hostile, 'mortise.sh/deadline': hostile },
      },
    });
    for (const args of [
      ['why', node.name],
      ['why', node.name, '-o', 'json'],
      ['why', hostile],
      ['history', `${hostile}' OR 1=1`],
    ]) {
      const { stdout, stderr } = await scene.cli(args);
      assert.match(stdout + stderr, /touch x/);
      assert.doesNotMatch((stdout + stderr).replaceAll(/\n(?!Fix)/g, ''), /[\p{Cc}\p{Cf}]/u);
    }
  });

  it('answer without AWS when it hangs, and say in one line when Kubernetes cannot be reached', async () => {
    const node = await unmanaged();
    scene.aws.faults.inject({ effect: 'hang' });
    assert.match(
      await scene.ok('why', node.name),
      /Nothing that could be checked would block it.*Could not read:\n {2}AWS.*no answer/s,
    );

    const kubeconfig = `${scene.sandbox.folder}/kubeconfig-closed`;
    await scene.sandbox.shell(
      `sed -E 's/127.0.0.1:[0-9]+/127.0.0.1:${await freePort()}/' "$KUBECONFIG" > ${kubeconfig}`,
    );
    const { code, stderr } = await scene.cli(['status'], { KUBECONFIG: kubeconfig });
    assert.deepEqual([code, /^mortise: Cannot reach Kubernetes at .*\n$/.test(stderr)], [1, true]);
  });

  it('print again with --watch when something changes, until Ctrl-C', async () => {
    const node = await unmanaged({ 'eks.amazonaws.com/nodegroup': 'a' });
    const { child, output, result } = startCli(['status', '--watch'], scene.sandbox.variables);
    await until('it has printed', () => output.stdout.includes('Nothing is'));
    await scene.api.patch(nodePath(node.name), 'merge', { spec: { unschedulable: true } });
    await until('it has printed again', () => output.stdout.includes(node.name));
    child.kill('SIGINT');
    assert.equal((await result).code, 0);
  });
});
