import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { parse } from 'yaml';
import { podSpec, serviceManifest } from '../../sandbox/manifests.js';
import { until, useScene } from '../support/scene.js';
import { slowIt } from '../support/size.js';
import { boundVolume, mounting } from '../support/volumes.js';

const HOST = 'kubernetes.io/hostname';
/** Nothing answers at these, so a command that needed Temporal or AWS would say so. */
const KUBECONFIG_ALONE = {
  TEMPORAL_ADDRESS: '127.0.0.1:1',
  AWS_ENDPOINT_URL: 'http://127.0.0.1:1',
  CLUSTER_NAME: undefined,
};
const labelSelector = (app) => ({ matchLabels: { app } });
const apart = (app) => ({
  affinity: {
    podAntiAffinity: {
      requiredDuringSchedulingIgnoredDuringExecution: [
        { labelSelector: labelSelector(app), topologyKey: HOST },
      ],
    },
  },
});
const on = ({ name }) => ({ nodeSelector: { [HOST]: name } });

describe('mortise preflight', () => {
  const scene = useScene();

  async function preflight(args = [], variables = {}) {
    const { code, stdout, stderr } = await scene.cli(['preflight', ...args, '-o', 'json'], {
      ...KUBECONFIG_ALONE,
      ...variables,
    });
    assert.ok(stdout, stderr);
    const report = JSON.parse(stdout);
    return {
      code,
      ...report,
      rows: report.findings.map(({ verdict, workload, kind }) => `${verdict} ${workload} ${kind}`),
    };
  }
  const expose = (name, spec = {}) => scene.sandbox.create(serviceManifest(name, scene.namespace, spec));
  const label = (node, labels) => scene.patchNode(node, { metadata: { labels } });
  const settled = (name, allowed) =>
    until(
      `PDB ${name} allows ${allowed}`,
      async () => (await scene.api.get(scene.budgetPath(name))).status.disruptionsAllowed === allowed,
    );

  it('gives one row for each workload and cause, exits with 1, and writes nothing', async () => {
    const [a, b] = await scene.unclaimedNodes(2, { labels: {} });
    await label(a, { pool: 'a' });
    const inPool = { nodeSelector: { pool: 'a' } };
    await scene.workload('Deployment', 'tight', 2, apart('tight'));
    await scene.budget('tight', 'tight', { minAvailable: 2 });
    await scene.workload('Deployment', 'fine', 2, apart('fine'));
    await scene.workload('StatefulSet', 'pinned', 1, on(b));
    await scene.workload('Deployment', 'together', 3, inPool);
    await scene.workload('Deployment', 'scratch', 2, {
      ...apart('scratch'),
      volumes: [
        { name: 'uploads', emptyDir: {} },
        { name: 'tmp', emptyDir: {} },
        { name: 'ram', emptyDir: { medium: 'Memory' } },
      ],
    });
    await scene.workload('Deployment', 'sticky', 2, {
      ...apart('sticky'),
      tolerations: [{ operator: 'Exists' }],
    });
    await scene.workload('Deployment', 'precious', 2, {
      ...apart('precious'),
      annotations: { 'karpenter.sh/do-not-disrupt': 'true' },
    });
    await scene.workload('DaemonSet', 'agent', undefined, on(a));
    await scene.pod(a, 'bare');
    await Promise.all(['pinned', 'together'].map((name) => expose(name)));
    const template = { metadata: { labels: { app: 'import' } }, spec: podSpec({ restartPolicy: 'Never' }) };
    await scene.sandbox.create({
      apiVersion: 'batch/v1',
      kind: 'Job',
      metadata: { name: 'import', namespace: scene.namespace },
      spec: { template },
    });
    await until('the Job runs', async () => (await scene.readyPods('import')).length);

    const proxy = await scene.apiProxy();
    const { code, ok, rows, findings, missing } = await preflight([], { KUBECONFIG: proxy.kubeconfig });
    await scene.api.delete(`/apis/batch/v1/namespaces/${scene.namespace}/jobs/import`, {
      propagationPolicy: 'Background',
    });
    assert.deepEqual(rows, [
      'blocks Deployment/precious DoNotDisrupt',
      'blocks Deployment/tight BudgetUnsatisfiable',
      'blocks StatefulSet/pinned NowhereToGo',
      'risky Deployment/together AllReplicasOnOneNode',
      'risky StatefulSet/pinned SingleReplica',
      'risky Deployment/scratch EmptyDirData',
      'risky Deployment/sticky PodRecreated',
      'risky Job/import JobRestarts',
      'risky Pod/bare BarePod',
    ]);
    assert.deepEqual([code, ok, missing], [1, false, []]);
    assert.deepEqual([findings[1].namespace, findings[1].nodes], [scene.namespace, [a.name, b.name]]);
    assert.match(findings[0].message, /kubectl, EKS and cluster-autoscaler evict it regardless/);
    assert.doesNotMatch(findings[5].message, /ram|tmp/);
    assert.deepEqual([...new Set(proxy.requests.map(({ method }) => method))], ['GET']);
  });

  it('has fixes that are safe to paste, and passes once they are, unless it is strict', async () => {
    await scene.unclaimedNodes(3, { labels: {} });
    await scene.workload('Deployment', 'tight', 2, apart('tight'));
    await scene.budget('tight', 'tight', { minAvailable: 2 });
    await scene.workload('Deployment', 'single', 1, apart('single'));
    await scene.workload('StatefulSet', 'alone', 1);
    await Promise.all(['single', 'alone'].map((name) => expose(name)));

    for (const finding of (await preflight()).findings) await scene.paste(finding);
    await settled('tight', 1);
    await until('the second replica runs', async () => (await scene.readyPods('single')).length === 2);
    const [usual, strict] = await Promise.all([preflight(), preflight(['--strict'])]);
    assert.deepEqual(usual.rows, [
      'risky StatefulSet/alone SingleReplica',
      'risky Deployment/single NoPreStopHook',
    ]);
    assert.deepEqual([usual.code, usual.ok, strict.code, strict.ok], [0, true, 1, false]);
  });

  slowIt('names a server behind a Service that has no preStop hook, until its fix is pasted', async () => {
    await scene.unclaimedNodes(3, { labels: {} });
    const containers = [{ name: 'main', image: 'pause', ports: [{ containerPort: 80 }] }];
    for (const name of ['served', 'unserved'])
      await scene.workload('Deployment', name, 2, { ...apart(name), containers });
    await expose('served');

    const { rows, findings } = await preflight();
    assert.deepEqual(rows, ['risky Deployment/served NoPreStopHook']);
    await scene.paste(findings[0]);
    await until('nothing is at risk', async () => (await preflight()).rows.length === 0);
  });

  it('ranks single replicas by who calls them, and only counts those that nobody does', async () => {
    await scene.unclaimedNodes(2, { labels: {} });
    for (const name of ['api', 'ingress', 'injector', 'worker']) await scene.workload('Deployment', name, 1);
    await scene.workload('Deployment', 'dns', 1, { labels: { 'app.kubernetes.io/name': 'external-dns' } });
    await Promise.all([expose('api'), expose('dns')]);
    await expose('ingress', { type: 'NodePort' });
    await expose('injector', { ports: [{ name: 'http-metrics', port: 9402 }] });
    const { rows, minor } = await preflight();
    assert.deepEqual(rows, ['risky Deployment/ingress SingleReplica', 'risky Deployment/api SingleReplica']);
    assert.deepEqual(
      minor.map(({ workload }) => workload),
      ['Deployment/dns', 'Deployment/injector', 'Deployment/worker'],
    );
  });

  slowIt(
    'counts and does not list what a workload, its template, a namespace or the run accepts',
    async () => {
      const [a] = await scene.unclaimedNodes(2, { labels: {} });
      const accepting = (kinds) => ({ annotations: { 'mortise.sh/accept': kinds } });
      await scene.workload('StatefulSet', 'db', 1);
      await scene.workload('Deployment', 'web', 1, accepting('JobRestarts, SingleReplica'));
      await Promise.all([expose('db'), expose('web'), scene.pod(a, 'bare')]);
      const verdict = async (...args) => {
        const { code, rows, accepted } = await preflight(['--strict', ...args]);
        return [code, rows.length, accepted];
      };
      assert.deepEqual(await verdict(), [1, 2, 1]);
      assert.deepEqual(await verdict('--accept=BarePod,SingleReplica'), [0, 0, 3]);

      const annotate = (path, kinds) => scene.api.patch(path, 'merge', { metadata: accepting(kinds) });
      await annotate(`/apis/apps/v1/namespaces/${scene.namespace}/statefulsets/db`, 'SingleReplica');
      await annotate(`/api/v1/namespaces/${scene.namespace}`, 'BarPod');
      assert.match((await scene.cli(['preflight'])).stderr, /mortise.sh\/accept of .*Did you mean BarePod/);
      await annotate(`/api/v1/namespaces/${scene.namespace}`, 'BarePod');
      assert.deepEqual(await verdict(), [0, 0, 3]);
      const typo = await scene.cli(['preflight', '--accept=SingleReplicas']);
      assert.deepEqual([typo.code, typo.stderr.includes('Did you mean SingleReplica?')], [2, true]);
    },
  );

  slowIt("raises an HPA's minimum, which the HPA does not undo", async () => {
    await scene.unclaimedNodes(2, { labels: {} });
    await scene.workload('Deployment', 'web', 1);
    await expose('web');
    const path = `/apis/autoscaling/v2/namespaces/${scene.namespace}/horizontalpodautoscalers`;
    const scaleTargetRef = { apiVersion: 'apps/v1', kind: 'Deployment', name: 'web' };
    await scene.api.create(path, { metadata: { name: 'web' }, spec: { scaleTargetRef, maxReplicas: 1 } });
    const limits = () =>
      scene.api.get(`${path}/web`).then(({ spec }) => [spec.minReplicas, spec.maxReplicas]);
    const [finding] = (await preflight()).findings;
    await scene.paste(finding);
    assert.deepEqual(await limits(), [2, 2]);
    await scene.paste({ fix: finding.undo });
    assert.deepEqual(await limits(), [1, 1]);
  });

  slowIt("gives one row, which does not block, for Longhorn's PDBs on all nodes", async () => {
    for (const [index, node] of (await scene.unclaimedNodes(2, { labels: {} })).entries())
      await scene.guardedPod(node, `instance-manager-${index}`, {
        labels: { 'longhorn.io/component': 'instance-manager' },
      });
    const { code, findings } = await preflight(['--strict']);
    assert.deepEqual(
      [code, findings.map(({ verdict, nodes }) => [verdict, nodes.length])],
      [0, [['unknown', 2]]],
    );
  });

  slowIt(
    'names the kubelets that are outside the skew policy, or would be after the next upgrade',
    async () => {
      const minor = parseInt((await scene.api.get('/version')).minor);
      const nodes = await scene.unclaimedNodes(4, { labels: {} });
      for (const [index, behind] of [-1, 2, 3, 4].entries())
        await scene.api.patch(`/api/v1/nodes/${nodes[index].name}/status`, 'merge', {
          status: { nodeInfo: { kubeletVersion: `v1.${minor - behind}.2-eks-0a1b2c3` } },
        });
      const messages = (await preflight()).findings.map(({ message }) => message).join('\n');
      assert.match(
        messages,
        /^.* 4 minor .* does not support.*\n.* 3 minor .*After an upgrade.*\n.* newer than .*$/,
      );
    },
  );

  slowIt('works for a user who may read only one namespace, and says what it could not check', async () => {
    await scene.unclaimedNodes(2, { labels: {} });
    await scene.workload('Deployment', 'tight', 2, apart('tight'));
    await scene.budget('tight', 'tight', { minAvailable: 2 });
    const rbac = `/apis/rbac.authorization.k8s.io/v1/namespaces/${scene.namespace}`;
    const rules = [{ apiGroups: ['*'], resources: ['*'], verbs: ['get', 'list'] }];
    await scene.api.create(`${rbac}/roles`, { metadata: { name: 'view' }, rules });
    await scene.api.create(`${rbac}/rolebindings`, {
      metadata: { name: 'view' },
      roleRef: { kind: 'Role', name: 'view' },
      subjects: [{ kind: 'User', name: 'limited' }],
    });
    const variables = await scene.grant({
      apiVersion: 'rbac.authorization.k8s.io/v1',
      kind: 'ClusterRole',
      metadata: { name: 'nothing' },
      rules: [],
    });
    const { code, rows, missing } = await until('the role is in force', () =>
      preflight(['-n', scene.namespace], variables),
    );
    assert.deepEqual([code, rows], [1, ['blocks Deployment/tight BudgetUnsatisfiable']]);
    assert.match(missing.join('\n'), /^The Nodes and the other namespaces, so placement.*$/);
    assert.match((await scene.cli(['preflight', '-n', 'default'], variables)).stderr, /Cannot list/);
  });

  it('follows the sequence when nodes go for good, and leaves a shortage to an autoscaler', async () => {
    const nodes = await scene.unclaimedNodes(3, { labels: {} });
    for (const node of nodes.slice(1)) await label(node, { old: 'true' });
    await scene.workload('StatefulSet', 'kafka', 3, apart('kafka'));
    await scene.budget('kafka', 'kafka', { maxUnavailable: 1 });
    await settled('kafka', 1);

    const [replaced, removed] = await Promise.all([
      preflight(['-l', 'old']),
      preflight(['-l', 'old', '--no-replacement']),
    ]);
    assert.deepEqual([replaced.code, replaced.rows, replaced.forecast.nodes], [0, [], 2]);
    assert.deepEqual([removed.code, removed.rows], [1, ['blocks StatefulSet/kafka NowhereToGo']]);
    assert.match(removed.findings[0].message, /anti-affinity.*PDB kafka would then allow no more/);

    await scene.workload('Deployment', 'cluster-autoscaler', 1, {
      ...on(nodes[0]),
      containers: [{ name: 'main', image: 'registry.k8s.io/autoscaling/cluster-autoscaler:v1.34.0' }],
    });
    const scaled = await preflight(['-l', 'old', '--no-replacement', '--strict']);
    assert.deepEqual([scaled.code, scaled.rows], [0, ['unknown StatefulSet/kafka PlacementUnknown']]);
  });

  it("finds a database that its volume's zone keeps from every other node, and so does the dry run of why", async () => {
    const [a] = await scene.unclaimedNodes(2, { labels: {} });
    await label(a, { 'topology.kubernetes.io/zone': 'a' });
    const nodeSelectorTerms = [
      { matchExpressions: [{ key: 'topology.kubernetes.io/zone', operator: 'In', values: ['a'] }] },
    ];
    await boundVolume(scene, 'data', {
      csi: { driver: 'ebs.csi.aws.com', volumeHandle: 'vol-1' },
      nodeAffinity: { required: { nodeSelectorTerms } },
    });
    await scene.api.patch(`/api/v1/namespaces/${scene.namespace}/persistentvolumeclaims/data`, 'merge', {
      metadata: { annotations: { 'pv.kubernetes.io/bind-completed': 'yes' } },
    });
    await scene.workload('StatefulSet', 'db', 1, mounting('data'));

    assert.deepEqual((await preflight([a.name])).rows, ['risky StatefulSet/db SingleReplica']);
    assert.equal(
      (await preflight([a.name, '--no-replacement'])).rows[0],
      'blocks StatefulSet/db NowhereToGo',
    );
    assert.match((await scene.explained(a.name, 'NowhereToGo')).message, /out of reach of volume/);
  });

  it("forecasts from grace periods and PDBs, and names the node that would outlast EKS's limit", async () => {
    const [a, b] = await scene.unclaimedNodes(2, { labels: {} });
    await label(a, { pool: 'a' });
    await scene.workload('StatefulSet', 'slow', 4, {
      nodeSelector: { pool: 'a' },
      terminationGracePeriodSeconds: 300,
    });
    await scene.budget('slow', 'slow', { maxUnavailable: 1 });
    await settled('slow', 1);
    await scene.pod(b, 'quick', { terminationGracePeriodSeconds: 60 });

    const { forecast, rows } = await preflight();
    const minutes = (ms) => Math.floor(ms / 60_000);
    assert.deepEqual(
      [minutes(forecast.atMostMs), forecast.slowNodes.map(({ name, atMostMs }) => [name, minutes(atMostMs)])],
      [21, [[a.name, 20]]],
    );
    assert.ok(rows.includes('risky StatefulSet/slow SlowDrain'), rows.join());
  });

  it('notices a webhook that fails closed and would be down, and not one that fails open or is spread', async () => {
    await scene.unclaimedNodes(2, { labels: {} });
    const hooks = [
      ['closed', 1, 'Fail'],
      ['open', 1, 'Ignore'],
      ['spread', 2, 'Fail'],
    ];
    for (const [name, replicas] of hooks) {
      await scene.workload('Deployment', name, replicas, apart(name));
      await scene.sandbox.create(serviceManifest(name, scene.namespace));
    }
    // They have no rules, so the API server never calls them.
    const webhooks = hooks.map(([name, , failurePolicy]) => ({
      name: `${name}.example.com`,
      failurePolicy,
      sideEffects: 'None',
      admissionReviewVersions: ['v1'],
      clientConfig: { service: { namespace: scene.namespace, name } },
    }));
    const path = '/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations';
    await scene.api.create(path, { metadata: { name: scene.namespace }, webhooks });
    const { rows } = await preflight().finally(() => scene.api.delete(`${path}/${scene.namespace}`));
    assert.deepEqual(
      rows.filter((row) => row.endsWith('WebhookDown')),
      ['risky Deployment/closed WebhookDown'],
    );
  });

  slowIt('narrows to a namespace, splits by a label, and prints Markdown and YAML', async () => {
    const [a] = await scene.unclaimedNodes(1, { labels: {} });
    await scene.api.patch(`/api/v1/namespaces/${scene.namespace}`, 'merge', {
      metadata: { labels: { team: 'pay_ments_x' } },
    });
    await scene.guardedPod(a, 'guarded');

    const text = async (...args) => (await scene.cli(['preflight', ...args])).stdout;
    assert.deepEqual(
      [(await preflight(['-n', 'default'])).code, (await preflight(['-n', scene.namespace])).code],
      [0, 1],
    );
    assert.match(
      await text('--group-by', 'team'),
      /^team=pay_ments_x:\nVERDICT +NAMESPACE +WORKLOAD +CAUSE +NODES\nblocks /,
    );
    const markdown = await text('--group-by', 'team', '-o', 'markdown');
    assert.match(markdown, /\n### team=pay\\_ments\\_x\n/);
    assert.deepEqual(
      [
        ...new Set(
          markdown
            .split('\n')
            .filter((line) => line.startsWith('|'))
            .map((line) => line.split(/(?<!\\)\|/).length),
        ),
      ],
      [9],
    );
    assert.equal(parse(await text('--group-by=team', '-oyaml')).findings[0].group, 'pay_ments_x');

    for (const [args, code, complaint] of [
      [['-n', 'defualt'], 1, /defualt.*default/],
      [['-l', 'no=such'], 1, /No Node matches no=such/],
      [['-l', ''], 2, /empty selector/],
      [['--group-by', 'a b'], 2, /--group-by.*label's key/],
      [[a.name, '-l', 'a'], 2, /not both/],
    ]) {
      const result = await scene.cli(['preflight', ...args]);
      assert.deepEqual([result.code, complaint.test(result.stderr)], [code, true], result.stderr);
    }
  });

  slowIt(
    'works with the role in the how-to, says what a lesser role hides, and never passes blind',
    async () => {
      const [a] = await scene.unclaimedNodes(1, { labels: {} });
      await scene.workload('Deployment', 'single', 1);
      await expose('single');
      const text = /```yaml\n( +apiVersion: rbac.*?)```/s.exec(
        readFileSync('docs/how-to/preflight.md', 'utf8'),
      )[1];
      const run = async (without, isAsExpected) => {
        const variables = await scene.grant(parse(without ? text.replace(without, 'none') : text));
        await until(`the role without ${without} is in force`, async () => {
          const result = await scene.cli(['preflight', a.name, '--group-by=team'], variables);
          return isAsExpected(result) || assert.fail(result.stdout + result.stderr);
        });
      };
      await run(undefined, ({ code, stdout }) => code === 0 && !stdout.includes('Could not read'));
      await run(
        'validatingwebhookconfigurations',
        ({ code, stdout }) => code === 0 && /Could not read:\n.*validatingwebhook/.test(stdout),
      );
      await run(
        'poddisruptionbudgets',
        ({ code, stderr }) => code === 1 && stderr.includes('Cannot list PodDisruptionBudgets'),
      );
      await run(/\bpods\b/, ({ code, stderr }) => code === 1 && stderr.includes('Cannot list the pods'));
    },
  );
});
