import assert from 'node:assert/strict';
import { once } from 'node:events';
import { createServer } from 'node:net';
import { objectPath } from '../../sandbox/manifests.js';
import { podPath } from '../../src/clients/kubernetes/pods.js';
import { NO_MINIMUM, until, useScene } from '../support/scene.js';

describe('evictions that wait their turn under one PDB', () => {
  const scene = useScene(['run', NO_MINIMUM, '--resync-interval=1h']);
  const labels = { app: 'shared' };
  const configuration = {
    apiVersion: 'admissionregistration.k8s.io/v1',
    kind: 'ValidatingWebhookConfiguration',
    metadata: { name: 'silent' },
  };
  let server, callers;

  const letCallersGo = () => callers.splice(0).forEach((socket) => socket.destroy());
  const untilCalled = () => until('an eviction waits on the webhook', () => callers.length);

  /** Evictions of the pods named `slow…` wait on a webhook that never answers, and go on once it hangs up. */
  async function slowDownEvictions(pod) {
    const webhook = {
      name: 'silent.example.com',
      clientConfig: { url: `https://127.0.0.1:${server.address().port}` },
      rules: [{ apiGroups: [''], apiVersions: ['v1'], operations: ['CREATE'], resources: ['pods/eviction'] }],
      matchConditions: [{ name: 'slow', expression: "request.name.startsWith('slow')" }],
      failurePolicy: 'Ignore',
      timeoutSeconds: 30,
      sideEffects: 'None',
      admissionReviewVersions: ['v1'],
    };
    await scene.sandbox.create({ ...configuration, webhooks: [webhook] });

    let isInForce = false;
    const hangUp = () => {
      isInForce = true;
      letCallersGo();
    };
    server.on('connection', hangUp);
    const trial = {
      apiVersion: 'policy/v1',
      kind: 'Eviction',
      metadata: { name: pod.name },
      deleteOptions: { dryRun: ['All'] },
    };
    await until('the webhook is in force', async () => {
      await scene.api.create(`${podPath(pod)}/eviction`, trial);
      return isInForce;
    });
    server.off('connection', hangUp);
  }

  beforeEach(async () => {
    callers = [];
    server = createServer((socket) => callers.push(socket.on('error', () => undefined)));
    await once(server.listen(0, '127.0.0.1'), 'listening');
  });
  afterEach(async () => {
    server.close();
    letCallersGo();
    await scene.api.delete(objectPath(configuration));
  });

  it('are not sent once the node is held', async () => {
    const [node, witness] = await scene.nodes(2);
    const names = ['slow-a', 'slow-b', 'slow-c'];
    const [pod] = await Promise.all(names.map((name) => scene.pod(node, name, { labels })));
    await scene.budget('shared', 'shared', { minAvailable: 0 });
    await slowDownEvictions(pod);
    await scene.delete(node);
    await untilCalled();

    await scene.annotate(node, { 'mortise.sh/hold': 'true' });
    // Once a later change has been acted on, the cache shows the hold.
    await scene.delete(witness);
    await until('the witness is cordoned', async () => (await scene.read(witness))?.unschedulable ?? true);
    server.close();
    letCallersGo();
    await scene.blockedBy(node, 'Held');
    const untouched = await Promise.all(names.map((name) => scene.isUntouched(name)));
    assert.deepEqual(untouched.sort(), [false, true, true]);
  });

  it("go past another node's slow one", async () => {
    const [slow, quick] = await scene.nodes(2);
    const pod = await scene.pod(slow, 'slow', { labels });
    await scene.pod(quick, 'quick', { labels });
    await scene.budget('shared', 'shared', { minAvailable: 0 });
    await slowDownEvictions(pod);
    await scene.delete(slow);
    await untilCalled();

    await scene.delete(quick);
    await until('the quick pod is evicted', async () => !(await scene.isUntouched('quick')));
    assert.ok(await scene.isUntouched('slow'));
    assert.equal(callers.length, 1, 'the slow eviction has not timed out and been sent again');
  });
});
