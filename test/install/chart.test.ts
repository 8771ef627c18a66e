import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { basename, dirname } from 'node:path';
import fc from 'fast-check';
import { serviceFlags } from '../../src/cli/run/command.js';
import { readConfig } from '../../src/domain/config/config.js';
import { describeAccess, kubernetesAccess } from '../../src/domain/install/installation.js';
import { matches, parseSelector } from '../../src/domain/primitives/label-selectors.js';
import { CHART, render } from '../support/chart.js';
import { SEEDED } from '../support/facts.js';
import { runCli } from '../support/in-process/cli.js';

const podOf = (manifests) => manifests.find(({ kind }) => kind === 'Deployment').spec.template.spec;
const podsOf = (manifests) =>
  manifests.filter(({ kind }) => kind === 'Deployment').map(({ spec }) => spec.template.spec);
const REQUIRED_RULE = 'requiredDuringSchedulingIgnoredDuringExecution';
const PREFERRED_RULE = 'preferredDuringSchedulingIgnoredDuringExecution';
const readJson = (file) => JSON.parse(readFileSync(file, 'utf8'));

describe('the Helm chart', () => {
  for (const karpenterApi of ['observe', 'own']) {
    it(`grants exactly what ${karpenterApi} mode needs`, async () => {
      const granted = (await render({ karpenterApi }))
        .flatMap(({ rules = [] }) => rules)
        .flatMap(({ apiGroups: [group], resources, verbs, resourceNames: [name] = [] }) =>
          resources.flatMap((resource) =>
            verbs.map((verb) => describeAccess({ verb, group, resource, name })),
          ),
        );
      assert.deepEqual(granted.sort(), kubernetesAccess(karpenterApi).map(describeAccess).sort());
    });
  }

  it('rejects a typo, a wrong value and a missing one', async () => {
    const mistakes = [
      [{ clusterName: '' }, /clusterName/],
      [{ temporal: { address: 'http://a' } }, /address/],
      [{ temporal: { tls: { enabled: true } } }, /need temporal.address/],
      [{ karpenterAPI: 'own' }, /karpenterAPI/],
      [{ settings: { maxDrainning: 1 } }, /maxDrainning/],
      [{ settings: { minDrainTime: '5 seconds' } }, /minDrainTime/],
      [{ worker: { replica: 1 } }, /replica/],
      [{ affinity: { nodeAfinity: {} } }, /nodeAfinity/],
      [{ affinity: { nodeAffinity: { [REQUIRED_RULE]: { nodeSelectorTerms: [{}] } } } }, /nodeSelectorTerms/],
      [{ image: { digest: 'latest' } }, /digest/],
      [{ fullnameOverride: 'Not_A_Name' }, /fullnameOverride/],
      [{ commonLabels: { team: 1 } }, /team/],
      [{ extraVolumeMounts: [{ name: 'tmp' }] }, /mountPath/],
    ];
    for (const [values, named] of mistakes) await assert.rejects(render(values), named);
  });

  it('is one pod that may run on a managed node, unless it is given a Temporal', async () => {
    const manifests = await render({ temporal: {} });
    const [{ metadata, spec }, ...more] = manifests.filter(({ kind }) => kind === 'Deployment');
    const {
      containers: [{ args, ports }],
      affinity,
      volumes,
    } = spec.template.spec;
    assert.deepEqual(
      [more, spec.replicas, args, metadata.annotations],
      [[], 1, ['run'], { 'mortise.sh/surge': 'true', 'mortise.sh/accept': 'EmptyDirData' }],
    );
    assert.deepEqual(
      [Object.keys(affinity.nodeAffinity), ports.map(({ name }) => name)],
      [[PREFERRED_RULE], ['metrics', 'health']],
    );
    assert.deepEqual(volumes, [{ name: 'temporal', emptyDir: {} }]);

    const kept = await render({ temporal: {}, allInOne: { persistence: { enabled: true } } });
    const claim = kept.find(({ kind }) => kind === 'PersistentVolumeClaim');
    assert.equal(podOf(kept).volumes[0].persistentVolumeClaim.claimName, claim.metadata.name);
    assert.equal(kept.find(({ kind }) => kind === 'Deployment').spec.strategy.rollingUpdate.maxSurge, 0);
  });

  it('has a setting for every flag, under the variable that the flag reads', async () => {
    const elsewhere = [
      'clusterName',
      'config',
      'nodeSelector',
      'karpenterApi',
      'temporalUiUrl',
      'bindAddress',
      'metricsPort',
      'healthPort',
    ];
    const flags = serviceFlags().filter((option) => !elsewhere.includes(option.attributeName()));
    const { properties } = readJson(`${CHART}/values.schema.json`).properties.settings;
    assert.deepEqual(Object.keys(properties).sort(), flags.map((option) => option.attributeName()).sort());

    const example = ({ enum: [first] = [], type, $ref }) =>
      first ??
      (type === 'boolean' ||
        ($ref?.endsWith('duration') ? '1s' : type?.includes('integer') || $ref ? 3 : '1s'));
    const settings = Object.fromEntries(
      Object.entries(properties).map(([name, schema]) => [name, example(schema)]),
    );
    const env = Object.fromEntries(
      podOf(await render({ settings })).containers[0].env.map(({ name, value }) => [name, value]),
    );
    for (const option of flags)
      assert.equal(env[option.envVar], String(settings[option.attributeName()]), option.name());
  });

  it('keeps its pods off exactly the nodes that it manages', async () => {
    const labels = fc.record(
      { a: fc.constantFrom('x', 'y', ''), 'b.io/in': fc.constantFrom('x', 'z') },
      { requiredKeys: [] },
    );
    for (const managedNodes of [
      'a=x',
      'a==x, b.io/in != z',
      'a in (x, y),!b.io/in',
      'b.io/in notin (x),a',
      'a=',
    ]) {
      const { nodeSelectorTerms } = podOf(await render({ managedNodes })).affinity.nodeAffinity
        .requiredDuringSchedulingIgnoredDuringExecution;
      const isAllowed = (node) =>
        nodeSelectorTerms.some(({ matchExpressions }) => matches(matchExpressions, node));
      fc.assert(
        fc.property(labels, (node) => isAllowed(node) !== matches(parseSelector(managedNodes), node)),
        SEEDED,
      );
    }
  });

  it("requires both the user's node affinity and a node that it does not manage", async () => {
    const zoneIn = (zone) => ({ matchExpressions: [{ key: 'zone', operator: 'In', values: [zone] }] });
    const byName = { matchFields: [{ key: 'metadata.name', operator: 'In', values: ['chosen'] }] };
    const affinity = {
      nodeAffinity: { [REQUIRED_RULE]: { nodeSelectorTerms: [zoneIn('a'), zoneIn('b'), byName] } },
    };
    const nodes = fc.record({
      name: fc.constantFrom('chosen', 'other'),
      labels: fc.record(
        { zone: fc.constantFrom('a', 'b', 'c'), x: fc.constant('1'), y: fc.constant('1') },
        { requiredKeys: [] },
      ),
    });
    for (const pod of podsOf(await render({ affinity, managedNodes: 'x=1,y=1' }))) {
      const isAllowed = ({ name, labels }) =>
        pod.affinity.nodeAffinity[REQUIRED_RULE].nodeSelectorTerms.some(
          ({ matchExpressions = [], matchFields = [] }) =>
            matches(matchExpressions, labels) && matches(matchFields, { 'metadata.name': name }),
        );
      const isWanted = ({ name, labels: { zone, x, y } }) =>
        (name === 'chosen' || zone === 'a' || zone === 'b') && !(x && y);
      fc.assert(
        fc.property(nodes, (node) => isAllowed(node) === isWanted(node)),
        SEEDED,
      );
    }
  });

  it("keeps the user's other rules of affinity beside its own, whether that is required or preferred", async () => {
    const term = { matchExpressions: [{ key: 'zone', operator: 'Exists' }] };
    const liked = { weight: 1, preference: term };
    const podAntiAffinity = { [REQUIRED_RULE]: [{ topologyKey: 'zone', labelSelector: {} }] };
    const own = { matchExpressions: [{ key: 'mortise.sh/managed', operator: 'NotIn', values: ['true'] }] };
    const affinityOf = async (avoidManagedNodes, nodeAffinity) =>
      podOf(await render({ avoidManagedNodes, affinity: { nodeAffinity, podAntiAffinity } })).affinity;

    assert.deepEqual(await affinityOf('required', { [PREFERRED_RULE]: [liked] }), {
      nodeAffinity: { [REQUIRED_RULE]: { nodeSelectorTerms: [own] }, [PREFERRED_RULE]: [liked] },
      podAntiAffinity,
    });
    const required = { [REQUIRED_RULE]: { nodeSelectorTerms: [term] } };
    assert.deepEqual(await affinityOf('preferred', { ...required, [PREFERRED_RULE]: [liked] }), {
      nodeAffinity: { ...required, [PREFERRED_RULE]: [{ weight: 100, preference: own }, liked] },
      podAntiAffinity,
    });
  });

  it('pins the image by its digest, and names a tag beside it only if one is given', async () => {
    const digest = `sha256:${'ab'.repeat(32)}`;
    const imageOf = async (image) => podOf(await render({ image })).containers[0].image;
    assert.deepEqual(
      [await imageOf({}), await imageOf({ digest }), await imageOf({ digest, tag: 'v2' })],
      [`mortise:${readJson('package.json').version}`, `mortise@${digest}`, `mortise:v2@${digest}`],
    );
  });

  it('mounts extra volumes in both roles, with or without volumes of its own', async () => {
    const [volume, mount] = [
      { name: 'tmp', emptyDir: {} },
      { name: 'tmp', mountPath: '/tmp' },
    ];
    for (const [configSecretName, own] of [
      ['', []],
      ['hooks', ['secrets']],
    ]) {
      const values = { configSecretName, extraVolumes: [volume], extraVolumeMounts: [mount] };
      for (const { volumes, containers } of podsOf(await render(values))) {
        const [{ volumeMounts }] = containers;
        assert.deepEqual([volumes.pop(), volumeMounts.pop()], [volume, mount]);
        assert.deepEqual(
          [...volumes, ...volumeMounts].map(({ name }) => name),
          [...own, ...own],
        );
      }
    }
  });

  const EVERY_OBJECT = {
    config: { hooks: [] },
    crds: { rollouts: false },
    alerts: { enabled: true },
    dashboard: { enabled: true },
    serviceMonitor: { enabled: true },
  };

  it('names every object, and every reference to one, after fullnameOverride', async () => {
    const manifests = await render({ ...EVERY_OBJECT, fullnameOverride: 'reaper' });
    for (const { metadata } of manifests) assert.match(metadata.name, /^(mortise:)?reaper(-\w+)?$/);
    const { serviceAccountName, volumes } = podOf(manifests);
    const { roleRef, subjects } = manifests.find(({ kind }) => kind === 'ClusterRoleBinding');
    assert.deepEqual(
      [serviceAccountName, subjects[0].name, roleRef.name, volumes[0].secret.secretName],
      ['reaper', 'reaper', 'mortise:reaper', 'reaper-config'],
    );
  });

  it('puts commonLabels on every object and pod, but in no selector, and lets more specific labels win', async () => {
    const commonLabels = { team: 'all', 'app.kubernetes.io/name': 'other' };
    const values = {
      ...EVERY_OBJECT,
      podLabels: { team: 'pods' },
      alerts: { enabled: true, labels: { team: 'alerts' } },
    };
    const [plain, labelled] = [await render(values), await render({ ...values, commonLabels })];
    const labelsIn = (manifests) =>
      manifests.flatMap(({ metadata, spec }) =>
        [metadata.labels, spec?.template?.metadata.labels ?? []].flat(),
      );
    const selectorsIn = (manifests) =>
      manifests.map(({ spec }) => [spec?.selector, spec?.template?.spec.topologySpreadConstraints]);

    assert.deepEqual(
      labelsIn(labelled),
      labelsIn(plain).map((labels) => ({ team: 'all', ...labels })),
    );
    assert.deepEqual(selectorsIn(labelled), selectorsIn(plain));
    const { spec } = (await render({ commonLabels })).find(({ kind }) => kind === 'Deployment');
    assert.equal(spec.template.metadata.labels.team, 'all');
  });

  it('changes or removes single fields of the pod security context, and keeps the rest', async () => {
    const podSecurityContext = { runAsUser: 2000, fsGroup: null, supplementalGroups: [5] };
    assert.deepEqual(podOf(await render({ podSecurityContext })).securityContext, {
      runAsNonRoot: true,
      runAsUser: 2000,
      runAsGroup: 1000,
      supplementalGroups: [5],
      seccompProfile: { type: 'RuntimeDefault' },
    });
  });

  it('renders the same for an upgrade with --reuse-values, which lacks the newer values', async () => {
    const absent = {
      affinity: null,
      commonLabels: null,
      extraVolumes: null,
      extraVolumeMounts: null,
      fullnameOverride: null,
      podSecurityContext: null,
      image: { digest: null },
    };
    assert.deepEqual(await render({ ...EVERY_OBJECT, ...absent }), await render(EVERY_OBJECT));
  });

  it('takes credentials from Secrets and from IRSA', async () => {
    const roleArn = 'arn:aws:iam::111122223333:role/mortise';
    const temporal = {
      address: 'a:1',
      apiKey: { secretName: 'key' },
      tls: { clientSecretName: 'client', caSecretName: 'trust' },
    };
    const manifests = await render({ temporal, aws: { roleArn } });
    const {
      containers: [{ env, volumeMounts }],
      volumes,
    } = podOf(manifests);
    const variable = (wanted) => env.find(({ name }) => name === wanted);
    const secretAt = ({ value }) =>
      volumes.find(({ name }) =>
        value.startsWith(`${volumeMounts.find((mount) => mount.name === name).mountPath}/`),
      ).secret.secretName;
    assert.deepEqual(
      ['CLIENT_CERT', 'CLIENT_KEY', 'SERVER_CA_CERT'].map((file) =>
        secretAt(variable(`TEMPORAL_TLS_${file}_PATH`)),
      ),
      ['client', 'client', 'trust'],
    );
    assert.deepEqual(variable('TEMPORAL_API_KEY').valueFrom.secretKeyRef, { name: 'key', key: 'api-key' });
    assert.deepEqual(manifests.find(({ kind }) => kind === 'ServiceAccount').metadata.annotations, {
      'eks.amazonaws.com/role-arn': roleArn,
    });
  });

  it('gives both roles the config file, and the variables and files of its Secret', async () => {
    const config = { notifications: [{ name: 'on-call', urlEnv: 'SLACK_WEBHOOK', format: 'slack' }] };
    const manifests = await render({ config, configSecretName: 'hooks', dashboard: { enabled: true } });
    const stored = manifests.find(({ kind }) => kind === 'Secret');

    for (const { spec } of manifests.filter(({ kind }) => kind === 'Deployment')) {
      const {
        containers: [{ env, envFrom, volumeMounts }],
        volumes,
      } = spec.template.spec;
      const secretAt = (folder) =>
        volumes.find(({ name }) => name === volumeMounts.find(({ mountPath }) => mountPath === folder).name)
          .secret.secretName;
      const path = env.find(({ name }) => name === 'MORTISE_CONFIG').value;
      assert.deepEqual(
        [secretAt(dirname(path)), secretAt('/etc/mortise/secrets'), envFrom],
        [stored.metadata.name, 'hooks', [{ secretRef: { name: 'hooks' } }]],
      );
      assert.equal(
        readConfig(Buffer.from(stored.data[basename(path)], 'base64').toString()).file.notifications[0]
          .format,
        'slack',
      );
      assert.ok(spec.template.metadata.annotations['checksum/config']);
    }
    assert.deepEqual(
      JSON.parse(manifests.find(({ kind }) => kind === 'ConfigMap').data['mortise.json']),
      readJson(`${CHART}/files/dashboard.json`),
    );
    assert.ok(!podOf(await render({})).containers[0].env.some(({ name }) => name === 'MORTISE_CONFIG'));
  });

  it("carries the package's version and its CRDs", async () => {
    assert.match(
      readFileSync(`${CHART}/Chart.yaml`, 'utf8'),
      RegExp(`appVersion: ${readJson('package.json').version}\n`),
    );
    for (const [file, args] of Object.entries({
      'crds.yaml': ['crds'],
      'rollouts-crd.yaml': ['crds', '--rollouts'],
    })) {
      const { stdout } = await runCli(args);
      assert.ok(
        readFileSync(`${CHART}/files/${file}`, 'utf8') === stdout,
        `run: mortise ${args.join(' ')} > ${CHART}/files/${file}`,
      );
    }
  });

  it('makes no CRD a hook, which Argo CD would delete, and tells both tools to keep each', async () => {
    const crds = (await render({ crds: { install: true } })).filter(
      ({ kind }) => kind === 'CustomResourceDefinition',
    );
    assert.deepEqual(
      crds.map(({ metadata: { annotations } }) =>
        ['helm.sh/hook', 'helm.sh/resource-policy', 'argocd.argoproj.io/sync-options'].map(
          (key) => annotations[key],
        ),
      ),
      Array(5).fill([undefined, 'keep', 'Prune=false,Delete=false']),
    );
  });

  it('ships the NodeRollout CRD unless it is told not to', async () => {
    const crdsOf = async (values) =>
      (await render(values))
        .filter(({ kind }) => kind === 'CustomResourceDefinition')
        .map(({ metadata }) => metadata.name)
        .sort();
    assert.deepEqual(
      [await crdsOf({}), await crdsOf({ crds: { rollouts: false } })],
      [['noderolloutpolicies.mortise.sh', 'noderollouts.mortise.sh'], []],
    );
  });
});
