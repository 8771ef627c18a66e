import assert from 'node:assert/strict';
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { parseAllDocuments } from 'yaml';
import { objectPath, serviceManifest } from '../../sandbox/manifests.js';
import { ofType, requiring } from '../support/claim-scene.js';
import { OWN } from '../support/class-scene.js';
import { karpenterDescribe } from '../support/karpenter.js';
import { useKarpenterScene } from '../support/karpenter-scene.js';
import { meaningOf } from './template-meaning.js';

/** docs/how-to/karpenter.md explains each. The values are Karpenter's and Mortise's. */
function documentedDifferences(file, clusterUid, isSpot) {
  const tagged = ['launch-template', 'network-interface', ...(isSpot ? ['spot-instances-request'] : [])];
  return {
    'CapacityReservationSpecification.CapacityReservationPreference': ['none', undefined],
    'EnclaveOptions.Enabled': ['false', undefined],
    'Placement.Tenancy': ['default', undefined],
    ...Object.fromEntries(
      tagged.map((type) => [`tag of ${type}: mortise.sh/cluster-uid`, [undefined, clusterUid]]),
    ),
    ...(file === 'al2-custom-ami.yaml' && {
      'UserData.1.before.1': [
        'exec > >(tee /var/log/user-data.log|logger -t user-data -s 2>/dev/console) 2>&1',
        undefined,
      ],
    }),
  };
}

function differencesOf(karpenters, mortises) {
  const keys = Object.keys({ ...karpenters, ...mortises }).filter((key) => karpenters[key] !== mortises[key]);
  return Object.fromEntries(keys.map((key) => [key, [karpenters[key], mortises[key]]]));
}

karpenterDescribe("the launch templates for Karpenter's examples @e2e", () => {
  const scene = useKarpenterScene();
  const dns = serviceManifest('kube-dns', 'kube-system');
  beforeEach(() => scene.sandbox.create(dns));
  afterEach(() => scene.api.delete(objectPath(dns)));

  /** The images that an example pins are swapped for ones that the sandbox has. */
  function classSpecsIn(folder, imageId) {
    return readdirSync(folder).map((file) => {
      const text = readFileSync(join(folder, file), 'utf8')
        .replaceAll('${CLUSTER_NAME}', 'sandbox')
        .replace(/ami-(123|456)/g, imageId)
        .replace(/al2023@v\d+/, 'al2023@latest');
      const manifests = parseAllDocuments(text).map((document) => document.toJS());
      return { file, spec: manifests.find(({ kind }) => kind === 'EC2NodeClass').spec };
    });
  }

  function templateBy(who, pool) {
    const { params } = scene.awsWrites[who].find(
      (call) => call.action === 'ec2:CreateLaunchTemplate' && [...call.params.values()].includes(pool.name),
    );
    return meaningOf(params);
  }

  it('are the same from both, but for the documented differences', async () => {
    await scene.startKarpenter();
    const examples = classSpecsIn(
      join(process.env.KARPENTER_FIXTURES, 'examples'),
      await scene.account.addImage('custom'),
    );
    assert.ok(examples.length >= 14);
    const pools = await Promise.all(
      examples.map(async ({ file, spec }) => {
        const isSpot = file === 'spot.yaml';
        const claimSpec = {
          requirements: [
            ofType('m5.large'),
            requiring('karpenter.sh/capacity-type', isSpot ? 'spot' : 'on-demand'),
          ],
          taints: [{ key: 'team', value: 'data', effect: 'NoSchedule' }],
        };
        return {
          ...(await scene.addPool(await scene.readyClass(spec), { replicas: 1 }, claimSpec)),
          file,
          isSpot,
        };
      }),
    );
    for (const pool of pools) await scene.steady(pool, 1);

    await scene.removeKarpenter();
    await scene.startMortise(['run', OWN]);
    for (const pool of pools) await scene.editPool(pool, { replicas: 2 });
    const [found, documented] = [{}, {}];
    for (const pool of pools) {
      await scene.steady(pool, 2);
      const [karpenters, mortises] = [await templateBy('karpenter', pool), await templateBy('mortise', pool)];
      assert.ok(Object.keys(mortises).some((key) => key.startsWith('UserData.')));
      found[pool.file] = differencesOf(karpenters, mortises);
      documented[pool.file] = documentedDifferences(pool.file, scene.clusterUid, pool.isSpot);
    }
    assert.deepEqual(found, documented);
    assert.deepEqual(scene.awsCalls('ec2:TerminateInstances'), []);
  });
});
