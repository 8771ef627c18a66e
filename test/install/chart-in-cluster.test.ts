import assert from 'node:assert/strict';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import which from 'which';
import { objectPath, poolManifest } from '../../sandbox/manifests.js';
import { NODE_POOLS } from '../../src/clients/kubernetes/karpenter.js';
import { crdOf } from '../../src/domain/api/crds.js';
import { NODE_CLAIM } from '../../src/domain/api/kinds.js';
import { CHART, helm, render } from '../support/chart.js';
import { until, useScene } from '../support/scene.js';
import { slowDescribe } from '../support/size.js';

slowDescribe('the Helm chart in a cluster', () => {
  // Helm leaves CRDs and cluster roles behind, which a later suite would meet.
  const scene = useScene(undefined, { alone: true });
  const inCluster = (args, values?) =>
    helm([...args, `--namespace=${scene.namespace}`], {
      values,
      KUBECONFIG: scene.sandbox.controlPlane.kubeconfig(),
    });

  it('runs under the restricted pod security standard, spread over the nodes that it does not manage', async () => {
    const restricted = { metadata: { labels: { 'pod-security.kubernetes.io/enforce': 'restricted' } } };
    await scene.api.patch(`/api/v1/namespaces/${scene.namespace}`, 'merge', restricted);
    await scene.unclaimedNodes(2);
    // The scheduler spreads only over nodes that have every topology label.
    const labels = { 'topology.kubernetes.io/zone': 'us-west-2a' };
    const others = (await scene.unclaimedNodes(2, { labels })).map(({ name }) => name);
    const temporal = {
      address: 'a:1',
      apiKey: { secretName: 'key' },
      tls: { clientSecretName: 'tls', caSecretName: 'tls' },
    };
    await inCluster(['install', 'mortise', CHART], {
      temporal,
      podLabels: { team: 'platform' },
      extraEnv: [{ name: 'A', value: 'b' }],
    });

    const listed = async (group, kind) =>
      (await scene.api.get(`/${group}/namespaces/${scene.namespace}/${kind}`)).items;
    await until(
      'each PDB guards two pods',
      async () =>
        (await listed('apis/policy/v1', 'poddisruptionbudgets'))
          .map(({ status }) => status.currentHealthy)
          .join() === '2,2',
    );
    assert.deepEqual(
      (await listed('api/v1', 'pods')).map(({ spec }) => spec.nodeName).sort(),
      [...others, ...others].sort(),
    );
    await inCluster(['upgrade', 'mortise', CHART], { avoidManagedNodes: 'preferred', karpenterApi: 'own' });
    await inCluster(['uninstall', 'mortise']);
  });

  it('creates only the CRDs that are missing, and neither an upgrade, a rollback nor an uninstall touches one', async () => {
    const theirs = crdOf(NODE_CLAIM);
    theirs.spec.versions[0].schema.openAPIV3Schema.description = "Karpenter's";
    await scene.sandbox.create(theirs);
    await inCluster(['install', 'mortise', CHART], { crds: { install: true } });
    const pool = poolManifest('kept', 'default', { replicas: 1 });
    await until('NodePools are served', () => scene.api.create(NODE_POOLS.path, pool));
    const versions = async () =>
      (await scene.api.get('/apis/apiextensions.k8s.io/v1/customresourcedefinitions')).items.map(
        ({ metadata }) => [metadata.uid, metadata.generation, metadata.deletionTimestamp],
      );
    const before = await versions();
    assert.deepEqual(
      before.map(([, generation]) => generation),
      [1, 1, 1, 1, 1],
    );

    await inCluster(['upgrade', 'mortise', CHART], { crds: { install: true } });
    await inCluster(['upgrade', 'mortise', CHART], { crds: { install: false } });
    await inCluster(['rollback', 'mortise', '1']);
    await inCluster(['uninstall', 'mortise']);
    assert.deepEqual(await versions(), before);
    assert.ok(await scene.api.get(objectPath(pool)));
  });

  it('has alerts that Prometheus fires, on metrics that Mortise serves @e2e', async function () {
    if (!which.sync('promtool', { nothrow: true })) this.skip();
    const manifests = await render({ alerts: { enabled: true }, serviceMonitor: { enabled: true } });
    const [service, monitor, rule] = ['Service', 'ServiceMonitor', 'PrometheusRule'].map((wanted) =>
      manifests.find(({ kind }) => kind === wanted),
    );
    assert.deepEqual(
      { ...service.metadata.labels, ...monitor.spec.selector.matchLabels },
      service.metadata.labels,
    );
    assert.equal(monitor.spec.endpoints[0].port, service.spec.ports[0].name);

    await scene.startMortise(['run']);
    const served = await scene.metrics();
    const { rules } = rule.spec.groups[0];
    for (const { expr } of rules) assert.ok(served.includes(`# TYPE ${/mortise_\w+/.exec(expr)[0]} `), expr);

    const series = (name, labels, value) => ({
      series: `mortise_${name}{namespace="mortise"${labels}}`,
      values: `${value}+0x40`,
    });
    const firing = (input_series, count) => ({
      interval: '1m',
      input_series,
      promql_expr_test: [
        {
          expr: 'count(ALERTS{alertstate="firing"}) or vector(0)',
          eval_time: '35m',
          exp_samples: [{ labels: '{}', value: count }],
        },
      ],
    });
    const tests = [
      firing(
        [
          series('rollouts', ',phase="Halted"', 1),
          series('nodepool_halted', ',nodepool="web"', 1),
          series('oldest_termination_age_seconds', '', 3601),
          series('terminations_blocked', ',kind="AwsDenied"', 1),
          series('leaks', ',kind="instance"', 1),
          series('policy_phase', ',policy="prod",phase="Halted"', 1),
          series('policy_oldest_node_age_seconds', ',policy="prod",stage="db"', 101),
          series('policy_max_node_age_seconds', ',policy="prod"', 100),
        ],
        rules.length,
      ),
      firing(
        [
          series('terminations', '', 0),
          series('rollouts', ',phase="Soaking"', 1),
          series('nodepool_halted', ',nodepool="web"', 0),
          series('oldest_termination_age_seconds', '', 60),
          series('terminations_blocked', ',kind="Held"', 1),
          series('leaks', '', 0),
          series('policy_phase', ',policy="prod",phase="Halted"', 0),
          series('policy_oldest_node_age_seconds', ',policy="prod",stage="db"', 99),
          series('policy_max_node_age_seconds', ',policy="prod"', 100),
        ],
        0,
      ),
    ];
    const [rulesFile, testsFile] = ['rules.yaml', 'tests.yaml'].map((name) =>
      join(scene.sandbox.folder, name),
    );
    writeFileSync(rulesFile, JSON.stringify(rule.spec));
    writeFileSync(testsFile, JSON.stringify({ rule_files: [rulesFile], tests }));
    assert.match(await scene.sandbox.shell(`promtool test rules ${testsFile}`), /SUCCESS/);
  });
});
