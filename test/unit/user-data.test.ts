import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import fc from 'fast-check';
import { parse as parseToml } from 'smol-toml';
import { parse as parseYaml } from 'yaml';
import { nodeClassSpec } from '../../src/domain/api/ec2-node-class.js';
import { readNodeClassSpec } from '../../src/domain/node-class/spec.js';
import { buildUserData } from '../../src/domain/user-data/build.js';
import { classManifest } from '../support/class-scene.js';
import { SEEDED } from '../support/facts.js';
import { mimeParts } from '../support/mime.js';
import { sized } from '../support/size.js';

const CLUSTER = {
  name: 'prod',
  endpoint: 'https://api.example.com',
  caBundle: 'Q0E=',
  serviceCidr: '10.100.0.0/16',
  dnsIp: '10.100.0.10',
};
const TAINTS = [
  { key: 'a', value: 'on', effect: 'NoSchedule' },
  { key: 'a', effect: 'NoExecute' },
];
const KUBELET = {
  kubeReserved: { memory: '1Gi', cpu: '80m' },
  evictionHard: { 'memory.available': '5%' },
  cpuCFSQuota: false,
  imageGCHighThresholdPercent: 80,
};
const FLAGS =
  '--node-labels=a=1,b=no --register-with-taints=a=on:NoSchedule,a:NoExecute --max-pods=29 --kube-reserved=cpu=80m,memory=1Gi --eviction-hard=memory.available<5% --image-gc-high-threshold=80 --cpu-cfs-quota=false';

const rawSpec = (amiFamily, fields) =>
  classManifest('a', { amiFamily, amiSelectorTerms: [{ id: 'ami-1' }], ...fields }).spec;
const build = (family, fields = {}, node = {}) =>
  buildUserData(nodeClassSpec.parse(rawSpec(family, fields)), {
    cluster: CLUSTER,
    labels: { b: 'no', a: '1' },
    taints: TAINTS,
    maxPods: 29,
    ...node,
  }).text;
const nodeConfigIn = async (text) => parseYaml((await mimeParts(text)).at(-1).text, { version: '1.1' }).spec;

/** What bash hands to the bootstrap script. */
async function argumentsIn(text) {
  const script = (await mimeParts(text)).at(-1).text.replace('/etc/eks/bootstrap.sh', "printf '%s\\0'");
  return execFileSync('bash', ['-c', script], { encoding: 'utf8' }).split('\0').slice(0, -1);
}

const USERS_MIME = [
  'MIME-Version: 1.0',
  'Content-Type: multipart/mixed;\n boundary=B\n',
  '--B',
  'Content-Type: text/x-shellscript\nContent-Transfer-Encoding: base64\n',
  btoa('#!/bin/sh\necho one\n'),
  '--B',
  'Content-Type: application/node.eks.aws\n',
  '{ apiVersion: node.eks.aws/v1alpha1, kind: NodeConfig, spec: { kubelet: { config: { maxPods: 5 } } } }',
  '--B--\n',
].join('\n');

describe('user data', () => {
  it("for AL2023 has the user's parts first and then a NodeConfig that joins the cluster", async () => {
    const text = build('AL2023', { userData: USERS_MIME, kubelet: KUBELET, instanceStorePolicy: 'RAID0' });
    const parts = await mimeParts(text);
    assert.deepEqual(
      parts.map(({ type }) => type),
      ['text/x-shellscript', 'application/node.eks.aws', 'application/node.eks.aws'],
    );
    assert.equal(parts[0].text, '#!/bin/sh\necho one\n');
    assert.deepEqual(await nodeConfigIn(text), {
      cluster: {
        name: 'prod',
        apiServerEndpoint: CLUSTER.endpoint,
        certificateAuthority: 'Q0E=',
        cidr: CLUSTER.serviceCidr,
      },
      instance: { localStorage: { strategy: 'RAID0' } },
      kubelet: {
        config: { ...KUBELET, maxPods: 29, clusterDNS: ['10.100.0.10'], registerWithTaints: TAINTS },
        flags: ['--node-labels=a=1,b=no'],
      },
    });
  });

  for (const [userData, type] of [
    ['#!/bin/sh\nkey: value', 'text/x-shellscript'],
    ['echo "é"\n--//\necho two', 'text/x-shellscript'],
    ['#cloud-config\npackages: [jq]', 'text/cloud-config'],
    ['apiVersion: node.eks.aws/v1alpha1\nkind: NodeConfig', 'application/node.eks.aws'],
    ['## template: jinja\n#cloud-config\nhostname: a', 'text/jinja2'],
  ]) {
    it(`for AL2023 carries ${JSON.stringify(userData)} whole, as ${type}`, async () => {
      const [first, ...rest] = await mimeParts(build('AL2023', { userData }));
      assert.deepEqual([first.type, first.text.trimEnd(), rest.length], [type, userData, 1]);
    });
  }

  it("for AL2 runs the user's script and then the bootstrap", async () => {
    const text = build('AL2', {
      userData: 'echo first',
      kubelet: { ...KUBELET, clusterDNS: ['fd00::a'] },
      instanceStorePolicy: 'RAID0',
    });
    assert.equal((await mimeParts(text))[0].text.trim(), 'echo first');
    assert.deepEqual(await argumentsIn(text), [
      ...[
        'prod',
        '--apiserver-endpoint',
        CLUSTER.endpoint,
        '--b64-cluster-ca',
        'Q0E=',
        '--ip-family',
        'ipv6',
        '--dns-cluster-ip',
        'fd00::a',
      ],
      ...['--use-max-pods', 'false', '--kubelet-extra-args', FLAGS, '--local-disks', 'raid0'],
    ]);
  });

  it('for AL2 names the IP family of an IPv6 cluster whose DNS address is not known', async () => {
    const cluster = { ...CLUSTER, dnsIp: undefined, serviceCidr: 'fd00::/108' };
    const words = await argumentsIn(build('AL2', {}, { cluster }));
    assert.match(words.join(' '), /--ip-family ipv6 --service-ipv6-cidr fd00::\/108 /);
  });

  it("for Bottlerocket merges labels, overwrites what is ours, and keeps the rest of the user's", () => {
    const userData = `
      [settings.kubernetes]
      cluster-name = "theirs"
      max-pods = 1
      kube-api-qps = 30
      memory-ratio = 1.0
      node-labels = { a = "theirs", own = "kept" }
      node-taints = { theirs = ["x:NoSchedule"] }
      kube-reserved = { pid = "5" }
      system-reserved = { cpu = "10m" }
      [settings.host-containers.admin]
      enabled = true`;
    const text = build('Bottlerocket', { userData, kubelet: KUBELET, instanceStorePolicy: 'RAID0' });
    const { settings } = structuredClone(parseToml(text, { integersAsBigInt: true }));
    assert.deepEqual(settings.kubernetes, {
      'cluster-name': 'prod',
      'api-server': CLUSTER.endpoint,
      'cluster-certificate': 'Q0E=',
      'cluster-dns-ip': '10.100.0.10',
      'max-pods': 29n,
      'kube-api-qps': 30n,
      'memory-ratio': 1,
      'node-labels': { a: '1', b: 'no', own: 'kept' },
      'node-taints': { a: ['on:NoSchedule', ':NoExecute'] },
      'kube-reserved': KUBELET.kubeReserved,
      'system-reserved': { cpu: '10m' },
      'eviction-hard': KUBELET.evictionHard,
      'image-gc-high-threshold-percent': '80',
      'cpu-cfs-quota-enforced': false,
    });
    assert.deepEqual(
      [settings['host-containers'], Object.keys(settings['bootstrap-commands'])],
      [{ admin: { enabled: true } }, ['000-mount-instance-storage']],
    );
  });

  it("for Windows is one block, with the user's text first and every value a literal", () => {
    const expected = [
      '<powershell>',
      'Write-Host hi',
      `& "$env:ProgramFiles\\Amazon\\EKS\\Start-EKSBootstrap.ps1" -EKSClusterName 'prod' -APIServerEndpoint '${CLUSTER.endpoint}' -Base64ClusterCA 'Q0E=' -KubeletExtraArgs '${FLAGS}' -DNSClusterIP '10.100.0.10'`,
      '</powershell>\n',
    ].join('\n');
    for (const userData of ['Write-Host hi', '<powershell>\nWrite-Host hi\n</powershell>\n'])
      assert.equal(build('Windows2022', { userData, kubelet: KUBELET }), expected);
    assert.match(
      build('Windows2022', {}, { labels: { a: "x'; $(calc) ’" } }),
      /'--node-labels=a=x''; \$\(calc\) ’’ /,
    );
  });

  it('for Custom adds nothing', () =>
    assert.equal(build('Custom', { userData: 'mine\n', kubelet: KUBELET }), 'mine\n'));

  it('keeps any label or taint as text in YAML, TOML and shell', async () => {
    const hostile = fc.string({
      unit: fc.constantFrom(...'\'"`$()\\;#&|<>*{}[]:=-é \n', '--//', 'null'),
      maxLength: 12,
    });
    const property = fc.asyncProperty(hostile, async (value) => {
      const node = { labels: { key: value }, taints: [{ key: 'key', value, effect: 'NoSchedule' }] };
      const { kubelet } = await nodeConfigIn(build('AL2023', {}, node));
      assert.deepEqual(
        [kubelet.flags, kubelet.config.registerWithTaints],
        [[`--node-labels=key=${value}`], node.taints],
      );
      const { kubernetes } = parseToml(build('Bottlerocket', {}, node)).settings;
      assert.deepEqual(
        [kubernetes['node-labels'].key, kubernetes['node-taints'].key],
        [value, [`${value}:NoSchedule`]],
      );
      assert.equal(
        (await argumentsIn(build('AL2', {}, node))).at(-1),
        `--node-labels=key=${value} --register-with-taints=key${value && `=${value}`}:NoSchedule --max-pods=29`,
      );
    });
    await fc.assert(property, { ...SEEDED, numRuns: sized(20, 60) });
  });

  for (const [family, userData] of Object.entries({
    AL2023: USERS_MIME,
    AL2: '#!/bin/sh\necho\n',
    Bottlerocket: '[settings]\nmotd = "a"\n',
    Windows2019: 'a\nb',
    Custom: '#!/bin/sh\necho\n',
  })) {
    it(`for ${family} is the same with a BOM and CRLF`, () => {
      assert.equal(
        build(family, { userData: `\uFEFF${userData.replaceAll('\n', '\r\n')}` }),
        build(family, { userData }),
      );
    });
  }

  for (const [family, userData, reason, message] of [
    ['AL2023', 'spec: { kubelet: { flags: [secret] } }', 'InvalidUserData', /kind must be NodeConfig/],
    [
      'AL2023',
      'apiVersion: node.eks.aws/v1\nkind: NodeConfig # secret',
      'InvalidUserData',
      /apiVersion must be node.eks.aws\/v1alpha1/,
    ],
    [
      'AL2023',
      'apiVersion: node.eks.aws/v1alpha1\nkind: NodeConfig\nspec: { kubelet: { flags: secret } }',
      'InvalidUserData',
      /spec.kubelet.flags must be a list/,
    ],
    [
      'AL2',
      'apiVersion: node.eks.aws/v1alpha1\nkind: NodeConfig # secret',
      'InvalidUserData',
      /only AL2023 reads/,
    ],
    ['AL2', 'MIME-Version: 1.0\nContent-Type: text/plain\n\nsecret', 'InvalidUserData', /no multipart/],
    ['AL2', 'Content-Type: multipart/mixed; boundary=A\n\n--B\n\nsecret', 'InvalidUserData', /its boundary/],
    ['AL2', 'Content-Type: multipart/mixed; boundary=A\n\n--A\necho secret', 'InvalidUserData', /blank line/],
    [
      'AL2023',
      'apiVersion: node.eks.aws/v1alpha1\nspec: [secret',
      'InvalidUserData',
      /not valid YAML, at its line 2/,
    ],
    ['Bottlerocket', 'a = 1\nsecret', 'InvalidUserData', /not valid TOML, at line 2/],
    [
      'Bottlerocket',
      'settings = "secret"',
      'InvalidUserData',
      /"settings", where Bottlerocket expects a table/,
    ],
    [
      'Windows2022',
      '<powershell>secret</powershell><persist>true</persist>',
      'InvalidUserData',
      /does not enclose/,
    ],
    ['Custom', 'é'.repeat(8193), 'UserDataSizeLimitExceeded', /16386 bytes/],
  ]) {
    it(`for ${family} is refused by name and never quoted: ${message.source}`, () => {
      const [problem] = readNodeClassSpec(rawSpec(family, { userData })).problems;
      assert.deepEqual([problem.path, problem.reason], [['spec', 'userData'], reason]);
      assert.match(problem.message, message);
      assert.doesNotMatch(problem.message, /secret/);
    });
  }
});
