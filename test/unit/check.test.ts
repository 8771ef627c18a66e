import assert from 'node:assert/strict';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { poolManifest } from '../../sandbox/manifests.js';
import { resolveConfig } from '../../src/clients/config-file.js';
import { apiVersionOf, NODE_ROLLOUT } from '../../src/domain/api/kinds.js';
import { checkManifests } from '../../src/domain/manifests/check.js';
import { BAD_MANIFESTS } from '../support/bad-manifests.js';
import { classManifest } from '../support/class-scene.js';
import { startCli } from '../support/cli.js';
import { runCli } from '../support/in-process/cli.js';

const YAML = `apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata:
  name: default
spec:
  role: nodes
  amiSelectorTerms: [{ alias: al2023@latest }]
  subnetSelectorTerms: &terms
    - tags: { discovery: prod }
  securityGroupSelectorTerms: *terms
`;
const JSON_TEXT = JSON.stringify(classManifest('default'), undefined, '\t');
const rollout = (spec) =>
  JSON.stringify({
    apiVersion: apiVersionOf(NODE_ROLLOUT),
    kind: 'NodeRollout',
    metadata: { name: 'patch' },
    spec: { target: { autoScalingGroup: 'kafka' }, ...spec },
  });
const errorsIn = (text) => checkManifests(text).remarks.filter(({ severity }) => severity === 'error');

describe('checking manifests', () => {
  const forms = {
    'CRLF line ends': [YAML.replaceAll('\n', '\r\n'), 1],
    'empty documents and comments': [`---\n# a\n---\n${YAML}...\n---\n\n---\n${YAML}---\n`, 2],
    'files joined with their byte order marks': [`\uFEFF${YAML}\uFEFF---\n${YAML}`, 2],
    'other kinds between': [`apiVersion: example.com/v1\nkind: NodePool\n---\n${YAML}`, 1],
    'nulls, dates and empty lists': [
      `${YAML}  userData:\n  tags: { built: 2024-01-01, at: 12:30 }\n  networkInterfaces: []\n`,
      1,
    ],
    'merge keys and YAML 1.1 booleans': [`${YAML}  <<: { detailedMonitoring: yes }\n`, 1],
    'JSON with tabs': [JSON_TEXT, 1],
    'a JSON array': [`[${JSON_TEXT},${JSON_TEXT}]`, 2],
    'a stream of JSON objects': [`${JSON_TEXT}\n${JSON_TEXT}${JSON_TEXT}`, 3],
    "kubectl's List, with status": [
      JSON.stringify({
        apiVersion: 'v1',
        kind: 'List',
        items: [{ ...classManifest('a'), status: { amis: [] } }],
      }),
      1,
    ],
  };
  for (const [form, [text, count]] of Object.entries(forms)) {
    it(`reads ${form}`, () => assert.deepEqual([checkManifests(text).checked, errorsIn(text)], [count, []]));
  }

  const mistakes = {
    'an unsupported field': [
      `${YAML}---\n${YAML}  capacityReservationSelectorTerms:\n    - id: cr-1\n`,
      22,
      'spec.capacityReservationSelectorTerms',
      /not supported/,
    ],
    'a misspelt field': [`${YAML}  userdata: x\n`, 11, 'spec.userdata', /not a field/],
    'an unquoted boolean': [`${YAML}  tags:\n    spot: yes\n`, 12, 'spec.tags.spot', /quotes/],
    'a missing field': [
      YAML.replace(/ {2}amiSel.*\n/, '  amiFamily: AL2\n'),
      5,
      'spec.amiSelectorTerms',
      /required/,
    ],
    'a field that slipped out of spec': [`${YAML}userData: x\n`, 11, 'userData', /indentation/],
    'an old API version': [YAML.replace('/v1', '/v1beta1'), 1, 'apiVersion', /karpenter.k8s.aws\/v1/],
    'a misspelt kind': [YAML.replace('EC2NodeClass', 'Ec2NodeClass'), 2, 'kind', /EC2NodeClass/],
    'a term that Karpenter half ignores': [
      YAML.replace('alias: al2023@latest }]', 'ssmParameter: /a, name: b }]\n  amiFamily: AL2'),
      7,
      'spec.amiSelectorTerms[0].ssmParameter',
      /combined/,
    ],
    'a kubelet setting that the family ignores': [
      `${YAML.replace('al2023', 'bottlerocket')}  kubelet: { podsPerCore: 2 }\n`,
      11,
      'spec.kubelet.podsPerCore',
      /Bottlerocket/,
    ],
    'a mistake in the second of two JSON objects': [
      `{"apiVersion":"v1","kind":"Pod"}\n\n${JSON.stringify(classManifest('A'))}`,
      3,
      'metadata.name',
      /lower-case/,
    ],
    'a misspelt metadata field': [
      YAML.replace('spec:', '  anotations: {}\nspec:'),
      5,
      'metadata.anotations',
      /not a field/,
    ],
    'a term that selects everything': [
      YAML.replace('*terms', '[{ tags: {} }]'),
      10,
      'spec.securityGroupSelectorTerms[0]',
      /everything/,
    ],
    'a mixed term beside a plain one': [
      YAML.replace('*terms', '[{ id: sg-1, name: a }, { name: b }]'),
      10,
      'spec.securityGroupSelectorTerms[0].id',
      /combined/,
    ],
    'too many values': [`[${'1,'.repeat(500_001)}]`, 1, undefined, /split it/],
    '5 MB of open maps': ['{a: '.repeat(1_250_000), 1, undefined, /split it/],
    'maps nested too deep': [`a: 1\nb: ${'{a: '.repeat(400_000)}`, 2, undefined, /nesting over 200 levels/],
    'lists nested too deep': ['- '.repeat(2_000_000), 1, undefined, /nesting over 200 levels/],
    'a missing separator': [YAML + YAML, 11, undefined, /apiVersion is given twice/],
    'a tab for indentation': [YAML.replace('  role', '\trole'), 6, undefined, /not valid YAML/],
    'a no-break space for indentation': [
      YAML.replace('  role', '\u00A0 role'),
      6,
      undefined,
      /no-break space/,
    ],
    'a no-break space after a colon': [YAML.replace('role: ', 'role:\u00A0'), 6, undefined, /no-break space/],
    'a Markdown fence': [`\`\`\`yaml\n${YAML}\`\`\`\n`, 1, undefined, /Markdown code fence/],
    'a count in quotes': [rollout({ parallel: '2' }), 1, 'spec.parallel', /without quotes/],
    'an alias of itself': ['a: &a [*a]\n', 1, undefined, /run away/],
    'a billion laughs': [
      [...'abcdefghijkl']
        .map((key, level, keys) => `${key}: &${key} [${Array(9).fill(level ? `*${keys[level - 1]}` : 'x')}]`)
        .join('\n'),
      1,
      undefined,
      /run away/,
    ],
    'nothing at all': ['# empty\n', undefined, undefined, /holds no/],
  };
  for (const [mistake, [text, line, field, message]] of Object.entries(mistakes)) {
    it(`places ${mistake}`, () => {
      const errors = errorsIn(text);
      assert.deepEqual(
        errors.map((error) => [error.line, error.field]),
        [[line, field]],
      );
      assert.match(errors[0].message, message);
    });
  }

  it("leaves a fence or a no-break space alone in a user's own text", () => {
    const text = `${YAML}  userData: |\n    #!/bin/sh\n    \u00A0echo a:\u00A0b\n    \`\`\`\n  # a:\u00A0b\n  tags: { a: "b:\u00A0c" }\n`;
    assert.deepEqual(errorsIn(text), []);
  });

  it("warns of a pool whose class is EKS Auto Mode's, and of a target that is written as on the command line", () => {
    const pool = poolManifest('auto', 'default', { replicas: 1 });
    Object.assign(pool.spec.template.spec.nodeClassRef, { group: 'eks.amazonaws.com', kind: 'NodeClass' });
    const text = `${JSON.stringify(pool)}\n${rollout({ target: { autoScalingGroup: 'asg/kafka' } })}`;
    assert.deepEqual(
      checkManifests(text).remarks.map(({ message }) => message),
      ["is EKS Auto Mode's, so Mortise leaves this pool alone", 'takes the name alone; leave out "asg/"'],
    );
  });

  it('warns of a PromQL comparison that can never pass', async () => {
    const queries = ['sum(lag) == 0', 'sum(lag) == bool 0', 'count(lag == 0)', 'lag == 0.5'];
    const hooks = queries.map((query, index) => ({
      name: `h${index}`,
      at: 'pre-drain',
      promql: { url: 'http://127.0.0.1', query },
    }));
    const { warnings } = await resolveConfig(JSON.stringify({ hooks }), 'config.json', {});
    assert.deepEqual(
      warnings.map(({ field }) => field),
      ['hooks[0].promql.query'],
    );
  });

  it('names the field that breaks each rule of the schema', () => {
    for (const [field, manifest] of BAD_MANIFESTS) {
      assert.deepEqual(
        errorsIn(JSON.stringify(manifest)).map((error) => error.field),
        [field],
        JSON.stringify(manifest.spec),
      );
    }
  });
});

describe('mortise check', () => {
  let folder;
  before(() => (folder = mkdtempSync(join(tmpdir(), 'mortise-test-'))));
  after(() => rmSync(folder, { recursive: true }));

  function check(content, ...args) {
    writeFileSync(join(folder, 'class.yaml'), content);
    return runCli(['check', '-f', join(folder, 'class.yaml'), ...args]);
  }

  it('prints file, line and field, and exits 1, with no cluster or credentials', async () => {
    const { code, stdout } = await check(`${YAML}  context: x\n`);
    assert.equal(code, 1);
    assert.match(stdout, /class.yaml:11: error: EC2NodeClass\/default: spec.context: is not supported/);
  });

  it("reads PowerShell's UTF-16 and standard input, and answers in JSON", async () => {
    const { code, stdout } = await check(Buffer.from(`\uFEFF${YAML}`, 'utf16le'), '-o', 'json');
    assert.deepEqual([code, JSON.parse(stdout).files[0].checked], [0, 1]);
    const { child, result } = startCli(['check', '-f', '-'], {});
    child.stdin.end(YAML);
    assert.equal((await result).stdout, '-: 1 object checked, 0 errors\n');
  });

  it('refuses a file over 10 MB, and one that is missing', async () => {
    const { code, stdout } = await check(YAML.padEnd(10_000_001, '#'), '-f', join(folder, 'absent'));
    assert.equal(code, 1);
    assert.match(stdout, /over 10 MB.*absent: error: cannot be read/s);
  });
});

describe('a pool that can launch nothing', () => {
  const CPU = 'karpenter.k8s.aws/instance-cpu';
  const remarksOf = (manifest) =>
    checkManifests(JSON.stringify(manifest))
      .remarks.map(({ severity, field, message }) => `${severity} ${field} ${message}`)
      .join('\n');

  for (const [requirements, expected] of [
    [
      [['team', 'In', 'data science']],
      /^error \S+requirements\[0\] has "data science", which is no label value$/,
    ],
    [[['team', 'In', 'data science', 'ml']], /^warning /],
    [[['kubernetes.io/arch', 'In', 'x86_64']], /^error .* not one of amd64, arm64$/],
    [[['karpenter.sh/capacity-type', 'NotIn', 'spot', 'on-demand']], /^error .* can never hold/],
    [
      [
        [CPU, 'Gt', '8'],
        [CPU, 'Lt', '9'],
        [CPU, 'Exists'],
      ],
      /^error \S+requirements\[1\] can never hold[^\n]*$/,
    ],
    [[[`${CPU}s`, 'Gt', '2']], /did you mean karpenter.k8s.aws\/instance-cpu\?/],
    [
      [
        [CPU, 'Gte', '2'],
        [CPU, 'NotIn', '2', '3'],
        ['team', 'DoesNotExist'],
        [`${CPU}s`, 'NotIn', '2'],
      ],
      /^$/,
    ],
  ])
    it(`gets ${expected.source} for ${JSON.stringify(requirements)}`, () => {
      const claimSpec = {
        requirements: requirements.map(([key, operator, ...values]) => ({ key, operator, values })),
      };
      assert.match(remarksOf(poolManifest('a', 'a', { replicas: 1 }, claimSpec)), expected);
    });

  it('is told of a soak or a minimum age that is no duration', () => {
    for (const [manifest, key] of [
      [poolManifest('a', 'a', { replicas: 1 }), 'mortise.sh/soak'],
      [classManifest('a', {}), 'mortise.sh/ami-min-age'],
    ]) {
      manifest.metadata.annotations = { [key]: '7d' };
      assert.match(remarksOf(manifest), /^error metadata.annotations.* no unit for days$/);
    }
  });
});
