import type { Command, Option } from 'commander';
import {
  type Features,
  type Place,
  policyDocument,
  serviceStatements,
  type Statement,
} from '../domain/iam/policy.js';
import { MAX_POLICY_LENGTH, splitPolicy } from '../domain/iam/policy-parts.js';
import { type Principal, stackOf, stackPolicies } from '../domain/iam/stack.js';
import { teardownStatements } from '../domain/iam/teardown-policy.js';
import { UserError } from '../domain/primitives/errors.js';
import { counted } from '../domain/primitives/text.js';
import { embeddedFlags, requireClusterName, type ServiceFlags, serviceFlags } from './run/command.js';
import { flag, namespacedName, oneOf, switchFlag, textMatching } from './shared/flags.js';
import { asYaml, printJson, warn } from './shared/print.js';

const DECIDING_FLAGS = [
  'cluster-name',
  'karpenter-api',
  'interruption-queue',
  'lifecycle-hook',
  'await-load-balancers',
];

interface Flags extends ServiceFlags, Principal, Pick<Features, 'nodeRoles' | 'followLatest'> {
  output: 'json' | 'cloudformation';
  region?: string;
  teardown?: boolean;
  part?: number;
}

function nodeRoles(text: string): string[] {
  const roles = text.split(',').map((role) => role.trim().replace(/^(arn:.*:role)?\//, ''));
  if (!roles.every((role) => /^[\w+=.@/*-]+$/.test(role)))
    throw new UserError('Write role names with commas between them, each with its path if it has one.');
  return roles;
}

const region = textMatching(/^[a-z]+(-[a-z]+)+-\d+$/, 'Write a region such as us-west-2.');

function oidcProvider(text: string): string {
  const issuer = text.replace(/^(https:\/\/|arn:.*:oidc-provider\/)/, '');
  if (!/^[\w.-]+\.[\w./-]+$/.test(issuer))
    throw new UserError("Write the cluster's issuer, such as oidc.eks.us-west-2.amazonaws.com/id/0123ABCD.");
  return issuer;
}

function partNumber(text: string): number {
  if (!/^[1-9]\d?$/.test(text)) throw new UserError("Write a part's number, counting from 1.");
  return Number(text);
}

async function placeOf(inRegion = '*'): Promise<Place> {
  const { partitionOf } = await import('../clients/aws/partition.js');
  return { ...partitionOf(inRegion), region: inRegion, account: '*' };
}

const TOO_LONG = `These permissions do not fit the ${MAX_POLICY_LENGTH} characters of one managed policy`;

function printPolicy(statements: Statement[], part: number | undefined): void {
  const parts = splitPolicy(statements);
  const chosen = parts[(part ?? 1) - 1];
  if (!chosen)
    throw new UserError(`There is no part ${part}: this policy has ${counted(parts.length, 'part')}.`);
  if (parts.length === 1) return printJson(policyDocument(chosen));

  // A first part alone would be accepted and then fail at run time. IAM refuses the whole, unless it fits as an inline policy.
  printJson(policyDocument(part === undefined ? statements : chosen));
  warn(
    part === undefined
      ? `${TOO_LONG}, so IAM will refuse this document as one. Print its ${parts.length} parts with --part 1 to --part ${parts.length}, and attach them all.`
      : `This is part ${part} of ${parts.length}. Attach them all.`,
  );
}

function printStack(features: Features, principal: Principal): void {
  console.log(asYaml(stackOf(features, principal)).trimEnd());
  const outputs = [...stackPolicies(features).keys()].map((name) => `${name}Arn`);
  if (outputs.length === 1) return;
  const advice = principal.serviceAccount ? 'Its role has them all.' : 'Attach them all.';
  warn(`${TOO_LONG}, so the stack has ${outputs.length}: ${outputs.join(', ')}. ${advice}`);
}

const policyFlags = (): Option[] => [
  flag('-o, --output <format>', 'json or cloudformation', {
    parse: oneOf(['json', 'cloudformation']),
    fallback: 'json',
  }),
  switchFlag('--teardown', 'print the policy of teardown and audit instead, as JSON'),
  switchFlag(
    '--follow-latest',
    "also allow what a policy's followLatest needs: updating a managed node group",
  ),
  flag('--part <number>', 'print one part of JSON that is too long for one managed policy', {
    parse: partNumber,
  }),
  flag('--node-roles <names>', "the roles of own mode's nodes (default: KarpenterNodeRole-<cluster>)", {
    parse: nodeRoles,
  }),
  flag('--region <region>', 'limits the JSON to it; a stack has its own (default: any commercial one)', {
    parse: region,
    alias: 'AWS_REGION',
  }),
  flag('--service-account <namespace/name>', 'adds a role for it to the stack, by Pod Identity', {
    parse: namespacedName,
  }),
  flag('--oidc-provider <issuer>', 'has that role assumed by IRSA instead', { parse: oidcProvider }),
];

export function addIamPolicyCommand(program: Command): void {
  const command: Command = program
    .command('iam-policy')
    .description("print the IAM policy for the features that run's flags choose; it calls nothing");
  // This command accepts every flag of `run`, so that the command line of `run` can be pasted.
  for (const option of [...serviceFlags(), ...embeddedFlags()])
    command.addOption(option.helpGroup('Options:').hideHelp(!DECIDING_FLAGS.includes(option.name())));
  for (const option of policyFlags()) command.addOption(option);
  command.action(async (flags: Flags) => {
    const clusterName = requireClusterName(command, flags);
    const features = { ...flags, clusterName, awaitLoadBalancers: flags.awaitLoadBalancers !== false };
    if (flags.oidcProvider && !flags.serviceAccount)
      command.error('--oidc-provider needs --service-account.');
    if (flags.serviceAccount && flags.output === 'json')
      command.error('--service-account needs -o cloudformation.');
    if (flags.teardown && flags.output !== 'json') command.error('--teardown prints only JSON.');
    if (flags.part && flags.output !== 'json') command.error('--part is for JSON: a stack has every part.');

    if (flags.output === 'cloudformation') return printStack(features, flags);
    const place = await placeOf(flags.region);
    printPolicy(
      flags.teardown ? teardownStatements(features.clusterName, place) : serviceStatements(features, place),
      flags.part,
    );
  });
}
