import assert from 'node:assert/strict';
import { pino } from 'pino';
import { POD_BEHAVIOUR } from '../../sandbox/kubelet.js';
import { objectPath, serviceManifest, workloadManifest } from '../../sandbox/manifests.js';
import { Informer } from '../../src/clients/kubernetes/informer.js';
import { podPath } from '../../src/clients/kubernetes/pods.js';
import { NO_MINIMUM, until, useScene } from '../support/scene.js';
import { slowDescribe } from '../support/size.js';
import { boundVolume, mounting } from '../support/volumes.js';

slowDescribe('a Deployment that asks for a surge', () => {
  const scene = useScene();
  let watching;
  beforeEach(() => (watching = new AbortController()));
  afterEach(() => watching.abort());

  const start = (args = [], variables = {}) => scene.startMortise(['run', NO_MINIMUM, ...args], variables);

  async function podsOf(app) {
    const query = { labelSelector: `app=${app}` };
    return (await scene.api.get(`/api/v1/namespaces/${scene.namespace}/pods`, { query })).items;
  }

  const makeReady = (pod) =>
    scene.api.patch(podPath(pod), 'merge', { metadata: { labels: { [POD_BEHAVIOUR.unready]: null } } });

  /** One Ready replica. Call it while the node to drain is the only one. */
  async function deploy(app, { spec = {}, labels = {}, pod = {} } = {}) {
    const manifest = workloadManifest('Deployment', app, {
      namespace: scene.namespace,
      replicas: 1,
      labels,
      pod,
    });
    manifest.metadata.annotations = { 'mortise.sh/surge': 'true' };
    Object.assign(manifest.spec, spec);
    await scene.sandbox.create(manifest);
    const [{ metadata }] = await until(
      `${app} has a pod`,
      async () => (await podsOf(app)).length && podsOf(app),
    );
    // Only its successors are slow.
    await makeReady(metadata);
    await until(`${app} is Ready`, async () => (await scene.readPod(metadata.name)).ready);
    return { old: metadata.name, read: () => scene.api.get(objectPath(manifest)) };
  }

  /** The number of ready endpoints in every version of the Service's slice from now on. */
  async function followEndpoints(app) {
    await scene.sandbox.create(serviceManifest(app, scene.namespace));
    const path = `/apis/discovery.k8s.io/v1/namespaces/${scene.namespace}/endpointslices`;
    const parse = ({ endpoints }) => ({
      ready: (endpoints ?? []).filter(({ conditions }) => conditions.ready).length,
    });
    const slices = new Informer(scene.api, { path, parse, keyOf: () => app });
    void slices.run(pino({ enabled: false }), watching.signal);
    await until('it has an endpoint', () => slices.get(app)?.ready === 1);
    const counts = [];
    slices.on('change', (_before, after) => counts.push(after?.ready ?? 0));
    return counts;
  }

  const everSeen = (app) =>
    new Set(
      scene.changes
        .filter(({ metadata }) => metadata.labels?.app === app)
        .map(({ metadata }) => metadata.name),
    );

  for (const budget of [{ minAvailable: 1 }, { maxUnavailable: 0 }]) {
    it(`never has no endpoint behind ${JSON.stringify(budget)}, and surges once across a crash`, async () => {
      const proxy = await scene.apiProxy();
      await start([], { KUBECONFIG: proxy.kubeconfig });
      const node = await scene.node();
      const { old, read } = await deploy('app', { labels: { [POD_BEHAVIOUR.unready]: '' } });
      await scene.budget('app', 'app', budget);
      const hpa = {
        apiVersion: 'autoscaling/v2',
        kind: 'HorizontalPodAutoscaler',
        metadata: { name: 'app', namespace: scene.namespace },
        spec: {
          maxReplicas: 1,
          scaleTargetRef: { apiVersion: 'apps/v1', kind: 'Deployment', name: 'app' },
        },
      };
      await scene.sandbox.create(hpa);
      const spare = await scene.node();
      const endpoints = await followEndpoints('app');
      const before = await read();
      await scene.record();
      assert.match(
        await scene.ok('why', node.name),
        /evicted \(once its replacement is Ready\)[^]*Nothing would block/,
      );

      const gate = proxy.swallow(({ method, path }) => method === 'PATCH' && path.endsWith(old), {
        applied: true,
      });
      await scene.delete(node);
      await until('the surge is written', () => gate.hits.length);
      await scene.mortise.kill();
      const blocker = await scene.explained(node.name, 'SurgePending');
      assert.deepEqual([blocker.subject, blocker.owner], [`pod/${scene.namespace}/${old}`, 'Deployment/app']);
      await start();
      // The HPA first runs some 15 s after its creation.
      await until(
        'the HPA has run',
        async () => (await scene.api.get(objectPath(hpa))).status.currentReplicas,
        { timeoutMs: 120_000 },
      );
      await makeReady(
        await until('it has a successor', async () =>
          (await podsOf('app')).map(({ metadata }) => metadata).find(({ name }) => name !== old),
        ),
      );

      await scene.terminated(node);
      const [survivor, ...others] = await podsOf('app');
      assert.deepEqual([survivor.spec.nodeName, others, everSeen('app').size], [spare.name, [], 2]);
      assert.deepEqual([Math.min(...endpoints), Math.max(...endpoints)], [1, 2]);
      // So neither the HPA, which was at work, nor a GitOps controller had anything to undo.
      assert.equal((await scene.api.get(objectPath(hpa))).status.currentReplicas, 1);
      const { spec, metadata } = await read();
      assert.deepEqual(
        [spec, metadata.generation, metadata.annotations],
        [before.spec, before.metadata.generation, before.metadata.annotations],
      );
      await scene.keepHistory(scene.workflow(node), 'surge');
    });
  }

  it('says why it cannot surge, and after the timeout evicts like any other, PDBs respected', async () => {
    // The timeout is shortened later, or it could pass before the test has seen the blockers.
    await start(['--surge-timeout=1h']);
    const node = await scene.node();
    await boundVolume(scene, 'data');
    const bound = { metadata: { annotations: { 'pv.kubernetes.io/bind-completed': 'yes' } } };
    await scene.api.patch(
      `/api/v1/namespaces/${scene.namespace}/persistentvolumeclaims/data`,
      'merge',
      bound,
    );
    const unready = { labels: { [POD_BEHAVIOUR.unready]: '' } };
    const apps = {
      recreate: await deploy('recreate', { spec: { strategy: { type: 'Recreate' } } }),
      volume: await deploy('volume', { pod: mounting('data') }),
      sick: await deploy('sick', unready),
      guarded: await deploy('guarded', unready),
    };
    await scene.budget('guarded', 'guarded', { minAvailable: 1 });
    await scene.node();
    await scene.record();
    const deletedAtMs = Date.now();
    await scene.delete(node);

    await until('it names all four', async () => {
      const said = (await scene.status(node)).blockers.first
        .map(({ kind, message }) => `${kind} ${message}`)
        .join('\n');
      assert.match(
        said,
        /SurgePending.*guarded-.* is not Ready.*\nSurgePending.*sick-.* is not Ready.*\nSurgeRefused.*Recreate.*\nSurgeRefused.*volume claim data/,
      );
      return true;
    });
    assert.deepEqual([everSeen('recreate').size, everSeen('volume').size], [1, 1]);
    await scene.mortise.kill();
    await start(['--surge-timeout=12s']);

    for (const { old } of [apps.recreate, apps.volume, apps.sick]) {
      const evicted = await scene.firstChange(old, ({ metadata }) => metadata.deletionTimestamp);
      assert.ok(evicted.atMs >= deletedAtMs + 12_000);
      await scene.event(old, 'NotSurged');
    }
    await scene.blockedBy(node, 'BudgetExhausted');
    assert.ok(await scene.isUntouched(apps.guarded.old));
    assert.deepEqual([everSeen('sick').size, everSeen('guarded').size], [2, 2]);
  });

  it('leaves nothing patched when the retirement is cancelled, with or without the operator', async () => {
    await start();
    const node = await scene.node();
    const { old } = await deploy('app', { labels: { [POD_BEHAVIOUR.unready]: '' } });
    await scene.node();
    const marksOf = ({ metadata }) => [
      metadata.name,
      metadata.labels,
      metadata.annotations,
      metadata.ownerReferences.map(({ uid }) => uid),
    ];
    const before = (await podsOf('app')).map(marksOf);

    const ways = [
      () => scene.annotate(node, { 'mortise.sh/retire': null }),
      () => scene.patchNode(node, { metadata: { labels: { 'mortise.sh/managed': null } } }),
      () => scene.mortise.kill().then(() => scene.ok('cancel', node.name)),
    ];
    for (const cancel of ways) {
      await scene.patchNode(node, {
        metadata: {
          labels: { 'mortise.sh/managed': 'true' },
          annotations: { 'mortise.sh/retire': 'test' },
        },
      });
      await until(
        'the surge is under way',
        async () => (await scene.readPod(old)).surge && (await podsOf('app')).length === 2,
      );
      await cancel();
      await until('it is as it was', async () => {
        assert.deepEqual((await podsOf('app')).map(marksOf), before);
        return !(await scene.read(node)).unschedulable;
      });
    }
  });

  it('gives the pod back and evicts it when a quota allows no replacement', async () => {
    await start(['--surge-timeout=3s']);
    const node = await scene.node();
    const { old } = await deploy('app');
    await scene.budget('app', 'app', { maxUnavailable: 1 });
    const metadata = { name: 'pods', namespace: scene.namespace };
    const quota = { apiVersion: 'v1', kind: 'ResourceQuota', metadata, spec: { hard: { pods: '1' } } };
    await scene.sandbox.create(quota);
    await until(
      'the quota is counted',
      async () => (await scene.api.get(objectPath(quota))).status.used.pods === '1',
    );
    await scene.delete(node);
    await scene.terminated(node);
    assert.match((await scene.event(old, 'NotSurged')).message, /created none/);
  });

  it('evicts at once when the fix is pasted', async () => {
    await start();
    const node = await scene.node();
    await deploy('app', { spec: { strategy: { rollingUpdate: { maxSurge: 0, maxUnavailable: 1 } } } });
    await scene.delete(node);
    await scene.blockedBy(node, 'SurgeRefused');
    await scene.paste(await scene.explained(node.name, 'SurgeRefused'));
    await scene.terminated(node);
  });
});
