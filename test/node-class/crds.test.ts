import assert from 'node:assert/strict';
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { parseAllDocuments } from 'yaml';
import { collectionPath, objectPath } from '../../sandbox/manifests.js';
import { checkManifests } from '../../src/domain/manifests/check.js';
import { aPool, BAD_MANIFESTS } from '../support/bad-manifests.js';
import { classManifest, OUR_CRDS, OWN, useClassScene } from '../support/class-scene.js';
import { slowDescribe } from '../support/size.js';

const FIXTURES = process.env.KARPENTER_FIXTURES;
const CRD_SETS = {
  our: OUR_CRDS,
  "Karpenter's": FIXTURES && `kubectl create --dry-run=client -o json -f ${FIXTURES}/crds`,
};

/** Those whose images the sandbox does not have. */
const NOT_READY = {
  'al2-custom-ami.yaml': /No available.*image/,
  'custom-family.yaml': /No available.*image/,
  'min-values-family.yaml': /SSM has no image id at.*v20240625/,
};

for (const [whose, source] of Object.entries(CRD_SETS)) {
  (source ? slowDescribe : describe.skip)(`${whose} CRDs`, () => {
    const scene = useClassScene();
    before(() => scene.useCrds(source));

    const tryCreating = (manifest) =>
      scene.api.create(collectionPath(manifest), manifest, {
        query: { dryRun: 'All', fieldValidation: 'Strict' },
      });

    it('refuse what mortise check refuses', async () => {
      for (const [, manifest] of BAD_MANIFESTS) {
        await assert.rejects(
          tryCreating(manifest),
          ({ status }) => [400, 422].includes(status),
          JSON.stringify(manifest.spec),
        );
      }
    });

    it('fill in the defaults, and keep the fields that may not change', async () => {
      assert.deepEqual((await tryCreating(classManifest('a'))).spec.metadataOptions, {
        httpEndpoint: 'enabled',
        httpProtocolIPv6: 'disabled',
        httpPutResponseHopLimit: 1,
        httpTokens: 'required',
      });
      const pool = aPool({ replicas: 1, limits: { nodes: '5' } });
      await scene.sandbox.create(pool);
      await scene.sandbox.shell('kubectl scale nodepool pool --replicas=3');
      const { replicas, disruption, template } = (await scene.api.get(objectPath(pool))).spec;
      assert.deepEqual(
        [replicas, disruption.budgets, template.spec.expireAfter],
        [3, [{ nodes: '10%' }], '720h'],
      );
      await assert.rejects(scene.api.patch(objectPath(pool), 'merge', { spec: { replicas: null } }), {
        status: 422,
      });
      await assert.rejects(
        scene.api.patch(objectPath(pool), 'merge', {
          spec: { template: { spec: { nodeClassRef: { kind: 'Other' } } } },
        }),
        { status: 422 },
      );
      await scene.addClaim({ name: 'a' }, 'claim');
      await assert.rejects(
        scene.api.patch('/apis/karpenter.sh/v1/nodeclaims/claim', 'merge', { spec: { expireAfter: '1h' } }),
        /immutable/,
      );
    });

    (FIXTURES ? it : it.skip)(
      "take each of Karpenter's examples, whose class is Ready or says why not",
      async () => {
        await scene.startMortise(['run', OWN]);
        const files = readdirSync(join(FIXTURES, 'examples'));
        assert.ok(files.length >= 14);
        const resolved = new Set();
        for (const file of files) {
          const text = readFileSync(join(FIXTURES, 'examples', file), 'utf8').replaceAll(
            '${CLUSTER_NAME}',
            'sandbox',
          );
          assert.deepEqual(
            checkManifests(text).remarks.filter(({ severity }) => severity === 'error'),
            [],
            file,
          );
          const manifests = parseAllDocuments(text).map((document) => document.toJS());
          for (const manifest of manifests) await tryCreating(manifest);

          // Several examples differ only in their pool.
          const { spec } = manifests.find(({ kind }) => kind === 'EC2NodeClass');
          const key = JSON.stringify([spec, file in NOT_READY]);
          if (resolved.has(key)) continue;
          resolved.add(key);

          const nodeClass = await scene.addClass(spec);
          if (file in NOT_READY)
            assert.match(
              (await scene.condition(nodeClass, 'AMIsReady', 'AMINotFound')).message,
              NOT_READY[file],
            );
          else await scene.ready(nodeClass);
          await scene.deleteClass(nodeClass);
          await scene.tornDown(nodeClass);
        }
      },
    );
  });
}
