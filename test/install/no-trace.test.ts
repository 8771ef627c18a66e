import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { nodeManifest } from '../../sandbox/manifests.js';
import { MORTISE_BIN } from '../../src/workers/paths.js';
import { CHART, helm, tokenOf, withToken } from '../support/chart.js';
import { OWN_QUIETLY } from '../support/claim-scene.js';
import { usePoolScene } from '../support/pool-scene.js';
import { until } from '../support/scene.js';
import { slowDescribe } from '../support/size.js';

/** The command of a page that starts like this, for the sandbox's cluster. */
function documented(page, start) {
  const line = readFileSync(page, 'utf8')
    .split('\n')
    .find((text) => text.startsWith(start));
  assert.ok(line, `${page} has no "${start}"`);
  return line.replace(/\s+#.*/, '').replaceAll('prod', 'sandbox');
}

slowDescribe('from nothing to a managed node, and back @e2e', () => {
  const scene = usePoolScene(undefined, { alone: true });
  const argsOf = (command) => command.split(' ').slice(1);

  /** Every object of any kind that names Mortise, outside what the tests' own accounts and the CRDs hold. */
  async function traces() {
    const kinds = await scene.sandbox.shell(
      'kubectl api-resources --verbs=list -o name | grep -vE "^(componentstatuses|customresourcedef|events\\.)" | paste -sd,',
    );
    const listing = join(scene.sandbox.folder, 'everything.json');
    await scene.sandbox.shell(`kubectl get ${kinds.trim()} --all-namespaces -o json > ${listing}`);
    return JSON.parse(readFileSync(listing, 'utf8'))
      .items.filter(
        (item) =>
          /mortise/i.test(JSON.stringify(item)) &&
          !/mortise-(observe|own)/.test(JSON.stringify(item.metadata)),
      )
      .map(({ kind, metadata }) => `${kind} ${metadata.name}`);
  }

  async function assertNoTrace() {
    await until('nothing names Mortise', async () => assert.deepEqual(await traces(), []) ?? true, {
      everyMs: 1000,
    });
  }

  it('follows the README, on the embedded Temporal', async () => {
    const [node, doomed] = await scene.sandbox.fleet.add(['ip-10-0-1-23', 'ip-10-0-1-24'], { labels: {} });
    await scene.pod(node, 'app');
    const step = (start) => documented('README.md', start);
    const noTemporal = {
      TEMPORAL_ADDRESS: undefined,
      MORTISE_TEMPORAL_UI_URL: undefined,
      CLUSTER_NAME: undefined,
    };
    assert.equal((await scene.cli(argsOf(step('mortise doctor')), noTemporal)).code, 0);
    const local = [
      `--data-dir=${join(scene.sandbox.folder, 'data')}`,
      '--temporal-port=0',
      '--temporal-ui-port=0',
    ];
    await scene.startMortise([...argsOf(step('mortise run')), ...local], noTemporal);
    for (const { name } of [node, doomed]) {
      await scene.sandbox.shell(step('kubectl label').replace(node.name, name));
      await until(`${name} is claimed`, async () => (await scene.read({ name })).finalizers.length);
    }
    await scene.sandbox.shell(step('kubectl delete').replace(node.name, doomed.name));
    assert.equal(await scene.stateOf(doomed), 'terminated');
    await scene.ok('hold', node.name);
    assert.ok((await traces()).includes(`Node ${node.name}`));

    const held = await scene.read(node);
    assert.match((await scene.cli(['uninstall', '--yes'])).stderr, /still running, so nothing was changed/);
    assert.deepEqual({ ...(await scene.read(node)), resourceVersion: '' }, { ...held, resourceVersion: '' });

    assert.equal(await scene.mortise.stop(120_000), 0);
    assert.equal((await scene.cli(argsOf(step('mortise uninstall')), { input: 'y\n' })).code, 0);
    await assertNoTrace();
    assert.deepEqual([await scene.stateOf(node), await scene.isUntouched('app')], ['running', true]);
  });

  it("follows the manual with Helm, on the chart's own variables and account, and re-registers a node", async () => {
    const [{ sandbox }, namespace] = [scene, 'mortise'];
    const KUBECONFIG = sandbox.controlPlane.kubeconfig();
    await helm(['install', 'mortise', CHART, `--namespace=${namespace}`, '--create-namespace'], {
      values: { temporal: { address: sandbox.temporalAddress }, aws: { region: 'us-west-2' } },
      KUBECONFIG,
    });
    const account = withToken(KUBECONFIG, await tokenOf(sandbox, namespace), 'release');
    for (const { spec } of (await scene.api.get(`/apis/apps/v1/namespaces/${namespace}/deployments`)).items) {
      const [{ args, env }] = spec.template.spec.containers;
      const variables = Object.fromEntries(env.map(({ name, value = '127.0.0.1' }) => [name, value]));
      const unset = { CLUSTER_NAME: undefined, TEMPORAL_ADDRESS: undefined, AWS_REGION: undefined };
      await sandbox.spawnMortise(args, { ...unset, ...variables, KUBECONFIG: account }).started();
    }
    assert.match(await scene.ok('doctor', `--service-account=${namespace}/mortise`), /ok +RBAC/);

    const [kept, doomed] = await scene.nodes(2);
    const { providerId } = await scene.read(kept);
    const spare = documented('docs/how-to/opt-in.md', 'mortise release NODE').replaceAll('NODE', kept.name);
    await sandbox.shell(spare.replace('mortise', MORTISE_BIN));
    await sandbox.create(nodeManifest(kept.name, providerId, { 'mortise.sh/managed': 'true' }));
    await scene.delete(doomed);
    await scene.terminated(doomed);

    await helm(['uninstall', 'mortise', `--namespace=${namespace}`], { KUBECONFIG });
    await sandbox.killMortises();
    await scene.ok('uninstall', '--yes');
    await sandbox.shell(`kubectl delete namespace ${namespace}`);
    await assertNoTrace();
    assert.equal(await scene.stateOf(kept), 'running');
  });

  it("leaves a claim's machine running, and refuses while Mortise is", async () => {
    await scene.startMortise(['run', ...OWN_QUIETLY]);
    const claim = await scene.running(await scene.claim(await scene.readyClass()));
    const { code, stderr } = await scene.cli(['uninstall', '--yes']);
    assert.deepEqual([code, /nothing was changed/.test(stderr)], [1, true], stderr);

    await scene.mortise.kill();
    await scene.ok('uninstall', '--yes');
    const { labels, annotations } = (await scene.api.get(`/api/v1/nodes/${claim.node.name}`)).metadata;
    assert.doesNotMatch(Object.keys({ ...labels, ...annotations }).join(), /mortise/);
    await scene.deleteClaim(claim);
    await until('the claim has gone', async () => !(await scene.readClaim(claim)));
    assert.deepEqual(
      [await scene.stateOf(claim), (await scene.read(claim.node)).deletedAtMs],
      ['running', undefined],
    );
  });
});
