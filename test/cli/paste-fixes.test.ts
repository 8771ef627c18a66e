import assert from 'node:assert/strict';
import { isDeepStrictEqual } from 'node:util';
import { parsePod } from '../../src/clients/kubernetes/pods.js';
import { PDBS } from '../../src/clients/kubernetes/workloads.js';
import { selects } from '../../src/domain/kubernetes/objects.js';
import { FIXES } from '../support/fixes.js';
import { NO_MINIMUM, until, useScene } from '../support/scene.js';
import { slowDescribe } from '../support/size.js';

slowDescribe('a fix that is pasted', () => {
  const scene = useScene(['run', NO_MINIMUM]);
  const list = async (path) =>
    (await scene.api.get(path.replace('*', `namespaces/${scene.namespace}`))).items;

  /** Each protection in the namespace, by the object that gives it. */
  async function protections() {
    const [pdbs, pods, deployments] = await Promise.all(
      ['/apis/policy/v1/*/poddisruptionbudgets', '/api/v1/*/pods', '/apis/apps/v1/*/deployments'].map(list),
    );
    const parsed = pdbs.map(PDBS.parse);
    return {
      settings: [
        ...pdbs.map(({ spec }) => ({ ...spec, selector: { matchExpressions: [], ...spec.selector } })),
        ...deployments.map(({ metadata, spec }) => [
          metadata.annotations?.['mortise.sh/surge'],
          spec.replicas,
        ]),
      ],
      withoutPdb: pods
        .map(parsePod)
        .filter((pod) => !parsed.some((pdb) => selects(pdb, pod)))
        .map(({ name }) => name),
    };
  }

  function fewestReady(app) {
    const ready = new Map();
    const counts = scene.changes
      .filter(({ metadata }) => metadata.labels?.app === app)
      .map((raw) => {
        const pod = parsePod(raw);
        ready.set(pod.uid, pod.ready && !pod.deletion && !raw.gone);
        return [...ready.values()].filter(Boolean).length;
      });
    return Math.min(...counts);
  }

  for (const { kind, fix, says, previews, keepsReady, isForeign, starts, cause } of FIXES) {
    it(`clears ${kind} with ${fix.source}, and gives up only what it announces`, async () => {
      const node = await cause(scene);
      const before = await protections();
      if (keepsReady) await scene.record();
      if (isForeign) await scene.patchNode(node, { spec: { unschedulable: true } });
      else await (starts ? starts(scene, node) : scene.delete(node));

      // A member passes through states that clear by themselves, under the same kind of blocker.
      const blocker = await until('it has a fix', () =>
        scene.explained(node.name, kind).then((one) => one.fix && one),
      );
      assert.match(blocker.fix, fix);
      assert.match(blocker.message, says);
      const output = await scene.paste(blocker);
      if (previews) assert.match(output, previews);

      if (isForeign) await scene.sandbox.shell(`kubectl drain ${node.name}`);
      else await scene.terminated(node);
      if (keepsReady) assert.ok(fewestReady(keepsReady) >= 1, 'it never lost its last pod');
      const after = await protections();
      if (before.withoutPdb.length === 0) assert.deepEqual(after.withoutPdb, []);

      if (!isDeepStrictEqual(after.settings, before.settings)) await scene.paste({ fix: blocker.undo });
      assert.deepEqual((await protections()).settings, before.settings);
    });
  }
});

slowDescribe('the advice on a PDB that an operator manages', () => {
  const scene = useScene(['run', NO_MINIMUM]);

  it('names the owner, says that it may clear, and offers no patch', async () => {
    const node = await scene.node();
    const open = await scene.guardedPod(node, 'primary');
    const owner = await scene.api.create(`/api/v1/namespaces/${scene.namespace}/configmaps`, {
      metadata: { name: 'orders' },
    });
    const ownerReferences = [
      { apiVersion: 'v1', kind: 'ConfigMap', name: 'orders', uid: owner.metadata.uid, controller: true },
    ];
    await scene.api.patch(scene.budgetPath('primary'), 'merge', { metadata: { ownerReferences } });
    await scene.delete(node);

    const { message, clearsByItself, fix } = await scene.explained(node.name, 'BudgetUnsatisfiable');
    assert.match(message, /ConfigMap\/orders manages PDB primary, and may open it/);
    assert.deepEqual([clearsByItself, fix], [true, undefined]);
    await open();
    await scene.terminated(node);
  });
});
