import assert from 'node:assert/strict';
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { parse } from 'yaml';
import { partitionOf } from '../../src/clients/aws/partition.js';
import { serviceStatements } from '../../src/domain/iam/policy.js';
import { runTool } from '../support/chart.js';
import { runCli } from '../support/in-process/cli.js';
import { slowIt } from '../support/size.js';

const EVERYTHING = [
  '--karpenter-api=own',
  '--interruption-queue=prod',
  '--lifecycle-hook=drain',
  '--await-load-balancers',
  '--follow-latest',
];
const STACK = ['-o', 'cloudformation'];
const rolesFlag = (count) =>
  `--node-roles=${Array.from({ length: count }, (_none, index) => `team-${index}/nodes`)}`;
const TOO_LARGE = [...EVERYTHING, `--cluster-name=${'c'.repeat(100)}`, rolesFlag(200)];
// The workflows in conda-forge's package names a module that cfn-lint no longer has.
const CFN_LINT = ['-c', 'from cfnlint.runner import main; main()'];
const PREFIXES = { 'auto-scaling': 'autoscaling', 'elastic-load-balancing-v2': 'elasticloadbalancing' };
/** What AWS checks beside a call's own action. */
const IMPLIED = {
  'ec2:CreateFleet': ['ec2:RunInstances', 'iam:PassRole'],
  'iam:CreateInstanceProfile': ['iam:TagInstanceProfile'],
};

const run = (args, variables = {}) => runCli(['iam-policy', ...args], { CLUSTER_NAME: 'prod', ...variables });

async function printed(...args) {
  const { code, stdout, stderr } = await run(args);
  assert.equal(code, 0, stderr);
  return stdout;
}

const statementsOf = async (...args) => JSON.parse(await printed(...args)).Statement;
const actionsOf = async (...args) =>
  [...new Set((await statementsOf(...args)).flatMap(({ Action }) => Action))].sort();

/** Every AWS operation that a module of the service, or one that it loads, has imported. */
function callsOf(file, seen = new Set()) {
  if (seen.has(file)) return [];
  seen.add(file);
  const source = readFileSync(file, 'utf8');
  const own = [...source.matchAll(/import (?!type )([^;]*) from '@aws-sdk\/client-([\w-]+)'/g)].flatMap(
    ([, names, client]) => {
      assert.match(names, /^\{/, `${file} must name the commands that it imports`);
      return [...names.matchAll(/(\w+)Command\b|paginate(\w+)/g)].map(
        ([, command, paged]) => `${PREFIXES[client] ?? client}:${command ?? paged}`,
      );
    },
  );
  const loaded = [
    ...source.replace(/import type [^;]*;/g, '').matchAll(/(?:from |import\()'(\.[^']+)'/g),
  ].map(([, path]) => join(dirname(file), path.replace(/js$/, 'ts')));
  return [...own, ...loaded.flatMap((other) => callsOf(other, seen))];
}

describe('mortise iam-policy', () => {
  it('grants exactly the calls that the service can make', async () => {
    const needed = callsOf('src/cli/run/service.ts').flatMap((call) => [call, ...(IMPLIED[call] ?? [])]);
    assert.deepEqual(await actionsOf(...EVERYTHING), [...new Set(needed)].sort());
  });

  it('grants each feature only what it adds, and takes the rest of a run command line', async () => {
    const base = await actionsOf('--max-draining=2', '--data-dir=x', '--await-load-balancers=false');
    const added = async (flag) =>
      (await actionsOf('--await-load-balancers=false', flag))
        .filter((action) => !base.includes(action))
        .join(' ');
    assert.deepEqual(base, [
      'autoscaling:DescribeAutoScalingGroups',
      'autoscaling:DescribeAutoScalingInstances',
      ...[
        'DescribeInstanceRefreshes',
        'DescribeLifecycleHooks',
        'DescribeScalingActivities',
        'EnterStandby',
        'ExitStandby',
        'ResumeProcesses',
        'SetDesiredCapacity',
        'SetInstanceProtection',
        'SuspendProcesses',
      ].map((operation) => `autoscaling:${operation}`),
      'autoscaling:TerminateInstanceInAutoScalingGroup',
      'autoscaling:UpdateAutoScalingGroup',
      'ec2:DeleteNetworkInterface',
      'ec2:DescribeImages',
      'ec2:DescribeInstanceAttribute',
      'ec2:DescribeInstanceStatus',
      'ec2:DescribeInstances',
      'ec2:DescribeLaunchTemplateVersions',
      'ec2:DescribeNetworkInterfaces',
      'ec2:TerminateInstances',
      'eks:DescribeNodegroup',
      'eks:UpdateNodegroupConfig',
      'ssm:GetParameter',
    ]);
    assert.deepEqual(await Promise.all(EVERYTHING.slice(1).map(added)), [
      'sqs:DeleteMessage sqs:GetQueueUrl sqs:ReceiveMessage',
      'autoscaling:CompleteLifecycleAction autoscaling:RecordLifecycleActionHeartbeat',
      'elasticloadbalancing:DescribeTargetGroups elasticloadbalancing:DescribeTargetHealth',
      'eks:UpdateNodegroupVersion',
    ]);
  });

  it("scopes whatever changes a resource by the cluster's tag", async () => {
    const changing = (await statementsOf(...EVERYTHING)).filter(({ Action }) =>
      Action.some((action) => !/:(Describe|Get|List)|^sqs:/.test(action)),
    );
    const unscoped = changing.filter(
      ({ Condition = {} }) =>
        !/aws:(Resource|Request)Tag\/[^"]*(\/prod"|cluster-name":"prod")/.test(JSON.stringify(Condition)),
    );
    assert.deepEqual(
      unscoped.map(({ Sid }) => Sid),
      ['ResizeNodeGroups', 'DeleteCniInterfaces', 'LaunchFrom', 'PassNodeRoles'],
    );
    assert.deepEqual(unscoped.shift().Resource, ['arn:aws:eks:*:*:nodegroup/prod/*/*']);
    assert.match(JSON.stringify(unscoped[0].Condition), /node.k8s.amazonaws.com\/instance_id":"false/);
    assert.doesNotMatch(unscoped[1].Resource.join(), /:(instance|fleet|launch-template)\//);
    assert.deepEqual(unscoped[2].Resource, ['arn:aws:iam::*:role/KarpenterNodeRole-prod']);
  });

  it('follows the region, the node roles and the account of a queue', async () => {
    const queue = '--interruption-queue=https://sqs.cn-north-1.amazonaws.com.cn/111122223333/q';
    const statements = await statementsOf(
      '--karpenter-api=own',
      '--region=cn-north-1',
      '--node-roles=a,arn:aws-cn:iam::1:role/team/b',
      queue,
    );
    const resourcesOf = (sid) => statements.find(({ Sid }) => Sid === sid).Resource;
    assert.deepEqual(resourcesOf('ReadQueue'), ['arn:aws-cn:sqs:cn-north-1:111122223333:q']);
    assert.deepEqual(resourcesOf('PassNodeRoles'), [
      'arn:aws-cn:iam::*:role/a',
      'arn:aws-cn:iam::*:role/team/b',
    ]);
    assert.deepEqual(Object.keys(parse(await printed(queue, ...STACK)).Resources), ['Policy']);
  });

  it("names the region's partition in every ARN, and its principal for EC2", async () => {
    const partitions = [
      ['us-west-2', 'aws'],
      ['ap-future-9', 'aws'],
      ['us-gov-west-1', 'aws-us-gov'],
      ['cn-northwest-1', 'aws-cn', 'ec2.amazonaws.com.cn'],
      ['eusc-de-east-1', 'aws-eusc', 'ec2.amazonaws.eu'],
      ['us-iso-east-1', 'aws-iso', 'ec2.c2s.ic.gov'],
      ['us-isob-east-1', 'aws-iso-b', 'ec2.sc2s.sgov.gov'],
      ['eu-isoe-west-1', 'aws-iso-e', 'ec2.cloud.adc-e.uk'],
      ['us-isof-south-1', 'aws-iso-f', 'ec2.csp.hci.ic.gov'],
    ];
    const partitionsIn = (statements) => [...new Set(JSON.stringify(statements).match(/(?<="arn:)[^:]*/g))];
    for (const [region, partition, ...own] of partitions) {
      const statements = serviceStatements(
        { clusterName: 'prod', karpenterApi: 'own' },
        { ...partitionOf(region), region, account: '*' },
      );
      const { Condition } = statements.find(({ Action }) => Action.includes('iam:PassRole'));
      assert.deepEqual(
        [partitionsIn(statements), Condition.StringEquals['iam:PassedToService']],
        [[partition], ['ec2.amazonaws.com', ...own]],
      );
    }
    assert.deepEqual(partitionsIn(await statementsOf('--teardown', '--region=us-iso-east-1')), ['aws-iso']);
  });

  it('says when a policy needs several parts, prints each on request, and otherwise the whole', async () => {
    const whole = await run(TOO_LARGE);
    assert.equal(whole.code, 0);
    assert.match(whole.stderr, /do not fit.*--part 1 to --part 3, and attach them all/);

    const parts = [];
    for (const part of [1, 2, 3]) {
      const { stdout, stderr } = await run([...TOO_LARGE, `--part=${part}`]);
      assert.match(stderr, RegExp(`part ${part} of 3`));
      assert.ok(JSON.stringify(JSON.parse(stdout)).length <= 6144);
      parts.push(...JSON.parse(stdout).Statement);
    }
    const byResource = (statements) =>
      statements.flatMap((one) => one.Resource.map((Resource) => ({ ...one, Resource })));
    assert.deepEqual(byResource(parts), byResource(JSON.parse(whole.stdout).Statement));
  });

  it("gives each part a policy and an output in the stack, and attaches them all to the stack's role", async () => {
    const { stdout, stderr } = await run([...TOO_LARGE, ...STACK, '--service-account=mortise/mortise']);
    const { Resources, Outputs } = parse(stdout);
    const refs = ['Policy', 'Policy2', 'Policy3', 'Policy4'].map((Ref) => ({ Ref }));
    assert.deepEqual(Resources.Role.Properties.ManagedPolicyArns, refs);
    assert.deepEqual(
      refs.map(({ Ref }) => Outputs[`${Ref}Arn`].Value),
      refs,
    );
    assert.match(stderr, /the stack has 4: PolicyArn, Policy2Arn, Policy3Arn, Policy4Arn/);
  });

  it('prints nothing for a part that there is not, or for what cannot be made to fit', async () => {
    const refusals = [
      [['--part=2'], /no part 2: this policy has 1 part\./],
      [[...EVERYTHING, rolesFlag(2000)], /more than the 10 managed policies.*pattern/],
      [[...EVERYTHING, rolesFlag(2000), ...STACK], /more than the 10 managed policies/],
      [[...EVERYTHING, `--node-roles=${'r'.repeat(6100)}`], /role's name is too long/],
    ];
    for (const [args, message] of refusals) {
      const { code, stdout, stderr } = await run(args);
      assert.deepEqual([code, stdout], [1, '']);
      assert.match(stderr, message);
    }
  });

  it("fits IAM's 6,144 characters with every feature and a long cluster name", async () => {
    const statements = await statementsOf(
      ...EVERYTHING,
      `--cluster-name=${'c'.repeat(40)}`,
      '--region=ap-southeast-2',
    );
    const text = JSON.stringify({ Version: '2012-10-17', Statement: statements }).replaceAll(
      ':*:',
      ':111122223333:',
    );
    assert.ok(text.length <= 6144, String(text.length));
  });

  const stacks = {
    'the policy alone': [[], 'Policy'],
    'a queue and Pod Identity': [
      [...EVERYTHING, '--service-account=mortise/mortise'],
      'Policy Role PodIdentity Queue QueuePolicy Ec2Rule HealthRule HookRule',
    ],
    'a compacted policy': [[...EVERYTHING.slice(0, 1), `--cluster-name=${'c'.repeat(80)}`], 'Policy'],
    'a policy in parts': [
      [...TOO_LARGE, '--service-account=mortise/mortise'],
      'Policy Policy2 Policy3 Policy4 Role PodIdentity Queue QueuePolicy Ec2Rule HealthRule HookRule',
    ],
    IRSA: [
      ['--service-account=mortise/mortise', '--oidc-provider=https://oidc.eks.us-west-2.amazonaws.com/id/AB'],
      'Policy Role',
    ],
  };
  // cfn-lint takes seconds to start, so it gets them all at once. A finding names its file.
  slowIt(`prints stacks that pass cfn-lint: ${Object.keys(stacks).join('; ')}`, async () => {
    const folder = mkdtempSync(join(tmpdir(), 'mortise-stacks-'));
    try {
      const files = [];
      for (const [name, [args, resources]] of Object.entries(stacks)) {
        const stack = await printed(...args, ...STACK);
        assert.equal(Object.keys(parse(stack).Resources).join(' '), resources, name);
        files.push(join(folder, `${name}.yaml`));
        writeFileSync(files.at(-1), stack);
      }
      const args = [...CFN_LINT, '--include-checks', 'I', '--template', ...files];
      const findings = await runTool('cfn-lint=1.47.1', 'python', args, {
        variables: { AWS_EC2_METADATA_DISABLED: 'true' },
      }).catch((error) => error.stdout + error.stderr);
      assert.equal(findings.trim(), '');
    } finally {
      rmSync(folder, { recursive: true });
    }
  });

  it('names what is wrong with its flags', async () => {
    const misuses = [
      [[], { CLUSTER_NAME: '' }, /No cluster name/],
      [['--interruption-queue=${AWS::Region}'], {}, /SQS queue's name/],
      [['--service-account=a/b'], {}, /needs -o cloudformation/],
      [['--oidc-provider=oidc.example.com/id/A', ...STACK], {}, /needs --service-account/],
      [['--part=0'], {}, /counting from 1/],
      [['--part=1', ...STACK], {}, /a stack has every part/],
      [['--await-load-balancers=maybe'], {}, /one of true, false/],
    ];
    for (const [args, variables, message] of misuses) {
      const { code, stdout, stderr } = await run(args, variables);
      assert.deepEqual([code, stdout], [2, '']);
      assert.match(stderr, message);
    }
  });
});
