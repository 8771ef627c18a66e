import assert from 'node:assert/strict';
import { DescribeInstancesCommand, ModifyInstanceAttributeCommand } from '@aws-sdk/client-ec2';
import { objectPath } from '../../sandbox/manifests.js';
import { NODES } from '../../src/clients/kubernetes/nodes.js';
import { NO_MINIMUM, until, useScene } from '../support/scene.js';
import { scaled, slowDescribe } from '../support/size.js';

const CROWD = scaled(20, 100);
const THRONG = scaled(20, 500);

slowDescribe('many nodes at once', () => {
  const scene = useScene();

  async function untilOnly(...survivors) {
    const names = async () => (await scene.api.list(NODES.path, NODES.parse)).items.map(({ name }) => name);
    await until('the others are gone', async () => (await names()).length <= survivors.length, {
      timeoutMs: 800_000,
      everyMs: 1000,
    });
    assert.deepEqual((await names()).sort(), survivors.map(({ name }) => name).sort());
  }

  async function stillAlive(nodes) {
    const Filters = [{ Name: 'instance-state-name', Values: ['running'] }];
    const { Reservations } = await scene.sandbox.account.ec2.send(new DescribeInstancesCommand({ Filters }));
    const running = Reservations.flatMap(({ Instances }) => Instances.map(({ InstanceId }) => InstanceId));
    return nodes.filter(({ instanceId }) => running.includes(instanceId));
  }

  /** Polls follow the clock, so a busy machine makes more of them. The benchmark holds them to one a node. */
  function assertBatched(nodes) {
    const calls = scene.awsCalls();
    const seconds = (calls.at(-1).atMs - calls[0].atMs) / 1000;
    const bursts = 10;
    assert.ok(
      calls.length <= Math.max(nodes.length, bursts + 3 * seconds),
      `${calls.length} calls in ${seconds} s`,
    );
  }

  it('drains at most --max-draining at a time, and leaves the rest uncordoned', async () => {
    await scene.startMortise(['run', NO_MINIMUM, '--max-draining=2', '--resync-interval=1h']);
    const foreign = await scene.node({ tags: { Name: 'foreign' } });
    const nodes = await scene.nodes(4);
    const openBudgets = await Promise.all(nodes.map((node) => scene.guardedPod(node, node.name)));
    await scene.record();
    await scene.delete(foreign);
    for (const node of nodes.toReversed()) await scene.delete(node);

    const kindsOf = async () =>
      (await Promise.all(nodes.map((node) => scene.read(node)))).map(
        ({ condition, unschedulable }) => `${condition?.reason} ${unschedulable}`,
      );
    const expected = [...Array(2).fill('BudgetUnsatisfiable true'), ...Array(2).fill('WaitingForTurn false')];
    await until('two drain and two wait', async () => (await kindsOf()).sort().join() === expected.join());
    await Promise.all(openBudgets.map((open) => open()));
    await untilOnly(foreign);

    const draining = new Set();
    const counts = scene.changes
      .filter(({ metadata }) => !metadata.namespace)
      .map(({ metadata, spec }) => {
        if (spec.unschedulable && !metadata.annotations?.['mortise.sh/drained-at'])
          draining.add(metadata.name);
        else draining.delete(metadata.name);
        return draining.size;
      });
    assert.equal(Math.max(...counts), 2);
  });

  it('names a webhook that keeps a node from being cordoned, and lets the next node pass', async () => {
    await scene.startMortise(['run', NO_MINIMUM, '--max-draining=1']);
    const [broken, healthy] = await scene.nodes(2);
    const webhook = {
      name: 'down.example.com',
      clientConfig: { url: scene.aws.url.replace('http:', 'https:') }, // It speaks no TLS, so every call fails.
      rules: [{ apiGroups: [''], apiVersions: ['v1'], operations: ['UPDATE'], resources: ['nodes'] }],
      objectSelector: { matchLabels: { 'kubernetes.io/hostname': broken.name } },
      sideEffects: 'None',
      admissionReviewVersions: ['v1'],
    };
    const configuration = {
      apiVersion: 'admissionregistration.k8s.io/v1',
      kind: 'ValidatingWebhookConfiguration',
      metadata: { name: 'down' },
      webhooks: [webhook],
    };
    await scene.sandbox.create(configuration);
    await until('the webhook is in force', () =>
      scene.annotate(broken, { a: 'b' }).then(
        () => false,
        () => true,
      ),
    );
    await scene.delete(broken, healthy);

    assert.match((await scene.blockedBy(broken, 'KubernetesUnavailable')).message, /down.example.com/);
    await scene.terminated(healthy);
    await scene.api.delete(objectPath(configuration));
    await scene.terminated(broken);
  });

  it(`shares its AWS calls among ${CROWD} nodes`, async () => {
    await scene.startMortise(['run']);
    scene.aws.instances.shutdownMs = 5000;
    const nodes = await scene.nodes(CROWD);
    await Promise.all(nodes.map((node) => scene.pod(node, node.name)));
    assert.deepEqual(scene.awsCalls(), [], 'idle nodes cost none');
    await scene.delete(...nodes);
    await untilOnly();

    assert.deepEqual(await stillAlive(nodes), []);
    assertBatched(nodes);
  });

  it(`gets ${THRONG} nodes through a token bucket, isolating an unknown and a protected instance`, async () => {
    await scene.startMortise(['run', NO_MINIMUM]);
    const nodes = await scene.nodes(THRONG);
    const [unknown, guarded] = [nodes[THRONG / 5], nodes[THRONG / 2]];
    scene.aws.instances.misreport(unknown.instanceId, 'not-found');
    await scene.sandbox.account.ec2.send(
      new ModifyInstanceAttributeCommand({
        InstanceId: guarded.instanceId,
        DisableApiTermination: { Value: true },
      }),
    );
    scene.aws.faults.limit('ec2:DescribeInstances', 2, 1);
    scene.aws.faults.limit('ec2:TerminateInstances', 1, 0.5);
    await scene.delete(...nodes);
    await untilOnly(unknown, guarded);

    assert.deepEqual(await stillAlive(nodes), [unknown, guarded]);
    await scene.blockedBy(unknown, 'InstanceNotFound');
    await scene.blockedBy(guarded, 'TerminationProtected');
    assert.ok(scene.awsCalls().some(({ outcome }) => outcome === 'RequestLimitExceeded'));
    assertBatched(nodes);
  });
});
