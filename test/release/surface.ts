// Lists what a build offers, one fact to a line. The recorder and the tests share it, so their lines compare.
import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { readFileSync } from 'node:fs';
import pLimit from 'p-limit';
import { parse } from 'yaml';
import { isolated } from '../../sandbox/aws/shared/environment.js';
import { registry } from '../../src/clients/metrics.js';
import { BLOCKER_TRAITS } from '../../src/domain/blockers/blocker.js';
import * as names from '../../src/domain/names/names.js';
import { CLAIM_PHASES } from '../../src/domain/node-claim/stages/index.js';
import { POOL_PHASES } from '../../src/domain/node-pool/step.js';
import { TERMINATION_PHASES } from '../../src/domain/termination/stages/index.js';
import { CHART } from '../support/chart.js';
import { runCli } from '../support/in-process/cli.js';

/** The help names one of these variables in place of its `MORTISE_` twin only while it is set. */
const ALIASES = {
  AWS_REGION: 'set',
  CLUSTER_CA_BUNDLE: 'set',
  CLUSTER_ENDPOINT: 'set',
  CLUSTER_NAME: 'set',
  INTERRUPTION_QUEUE: 'set',
  LOG_LEVEL: 'set',
};

const fewAtOnce = pLimit(4);

/** Gives the function that runs the build at `bin` with only these variables. */
export function commandAt(bin, variables = {}) {
  return (args, { input = '', ...more } = {}) =>
    fewAtOnce(
      () =>
        new Promise((resolve) => {
          const env = isolated({ ...variables, ...more });
          execFile(process.execPath, [bin, ...args], { env }, (error, stdout, stderr) =>
            resolve({ failed: Boolean(error), stdout, stderr }),
          ).stdin.end(input);
        }),
    );
}

/** Like `commandAt`, for this checkout's build. Commands take turns, so that one thread loads it for them all. */
export function commandInThread(variables = {}) {
  const inTurn = pLimit(1);
  return async (args, { input = '', ...more } = {}) => {
    const { code, ...output } = await inTurn(() => runCli(args, { ...variables, ...more }, input));
    return { failed: code !== 0, ...output };
  };
}

export async function succeed(mortise, args, variables = {}) {
  const { failed, stdout, stderr } = await mortise(args, variables);
  assert.ok(!failed, `mortise ${args.join(' ')}: ${stderr}`);
  return stdout;
}

/** Gives the term and the description of each entry of a help text, with wrapped lines joined. */
function entriesOf(help) {
  return [...help.replace(/\n {3,}/g, ' ').matchAll(/^ {2}(\S.*?)(?: {2,}(.*))?$/gm)].map(
    ([, term, description = '']) => ({ term, description }),
  );
}

/** A placeholder can be renamed freely, so only its brackets and dots count. */
const unnamed = (placeholder) => placeholder.replace(/[\w|/-]+/, 'value');

function helpLines(command, help) {
  const placeholders = /^Usage: .*/.exec(help)[0].match(/<.*?>|\[(?!options).*?\]/g) ?? [];
  const entries = entriesOf(help).flatMap(({ term, description }) => {
    const [, short, flag = 'argument', value] = /^(?:(-\w), )?(--\S+) ?(.*)/.exec(term) ?? [];
    // Commander's own notes are in the last parentheses. Any earlier ones are prose.
    const notes = /\(([^()]*(?:env|choices): [^()]*)\)$/.exec(description)?.[1] ?? '';
    const facts = notes.split(/, (?=default:|preset:|env:)/).flatMap((note) => {
      const [, choices] = /^choices: (.*)/.exec(note) ?? [];
      return choices?.split(', ').map((choice) => `choice: ${choice}`) ?? note;
    });
    const takes = value !== undefined && `takes: ${unnamed(value) || 'nothing'}`;
    return [takes, short && `short: ${short}`, ...facts].filter(Boolean).map((fact) => `${flag} ${fact}`);
  });
  // An optional argument takes every command line that a required one did, and a list every one that a single
  // value did. The reverse is a break.
  const forms = (placeholder) =>
    new Set(
      [placeholder, placeholder.replace('...', '')].flatMap((form) => [
        form,
        form.replace(/^\[(.*)\]$/, '<$1>'),
      ]),
    );
  const positions = placeholders.flatMap((placeholder, index) =>
    [...forms(unnamed(placeholder))].map((form) => `argument ${index + 1}: ${form}`),
  );
  return [...positions, ...entries].map((fact) => `${command} ${fact}`);
}

/** Gives the commands that a help text lists. */
function commandsIn(help) {
  const entries = entriesOf(help).map(({ term }) => term.split(' ')[0]);
  return entries.filter((name) => !/^(-|help$)/.test(name));
}

/** `accepted` has lines such as `run --spot-drain=before-reclaim`. It rejects if one of them is refused. */
export async function commandLines(mortise, accepted: string[]) {
  const [top, rollout] = await Promise.all(
    [[], ['rollout']].map((words) => succeed(mortise, [...words, '--help'])),
  );
  const commands = [...commandsIn(top), ...commandsIn(rollout).map((name) => `rollout ${name}`)];
  const lines = commands.map(async (command) => {
    const choices = accepted.filter((line) => line.startsWith(`${command} --`));
    const words = command.split(' ');
    // Values are parsed before the help is printed, so this tries each choice and runs nothing.
    const help = await succeed(mortise, [
      ...words,
      ...choices.map((line) => line.split(' ').at(-1)),
      '--help',
    ]);
    const aliased = help.includes('env:')
      ? await succeed(mortise, words.toSpliced(-1, 0, 'help'), ALIASES)
      : help;
    return [...helpLines(command, help), ...helpLines(command, aliased), ...choices];
  });
  const own = entriesOf(top)
    .filter(({ term }) => term.startsWith('-'))
    .map(({ term }) => `mortise ${term}`);
  return [...own, ...(await Promise.all(lines)).flat()];
}

/** A flag tells its choices only when it refuses a value. The tests need no such wording, only the recorder. */
export async function discoverChoices(mortise) {
  const flags = (await commandLines(mortise, [])).flatMap(
    (line) => /^([a-z -]+ --\S+) takes: [<[]value[>\]]$/.exec(line)?.[1] ?? [],
  );
  const choices = [...new Set(flags)].map(async (flag) => {
    const { stderr } = await mortise([...`${flag}=?`.split(' '), '--help']);
    const listed = /one of (.*)\.$/m.exec(stderr)?.[1].split(', ') ?? [];
    return listed.map((choice) => `${flag}=${choice}`);
  });
  return (await Promise.all(choices)).flat();
}

/** Gives the path and the type of every field of a JSON value. */
export function shapeLines(path, value) {
  if (value === undefined) return [];
  if (Array.isArray(value))
    return [`${path}: array`, ...value.flatMap((item) => shapeLines(`${path}[]`, item))];
  if (value === null || typeof value !== 'object')
    return [`${path}: ${value === null ? value : typeof value}`];
  return Object.entries(value).flatMap(([key, field]) => shapeLines(`${path}.${key}`, field));
}

function schemaLines(path, schema, definitions = {}) {
  const resolved = definitions[schema.$ref?.split('/').at(-1)] ?? schema;
  const { type = [], enum: choices = [], properties = {}, items } = resolved;
  return [
    ...[type].flat().map((name) => `${path}: ${name}`),
    ...choices.map((choice) => `${path} choice: ${choice}`),
    ...Object.entries(properties).flatMap(([key, field]) =>
      schemaLines(`${path}.${key}`, field, definitions),
    ),
    ...(items ? schemaLines(`${path}[]`, items, definitions) : []),
  ];
}

function leavesOf(value, path = '') {
  return value && typeof value === 'object'
    ? Object.entries(value).flatMap(([key, field]) => leavesOf(field, `${path}.${key}`))
    : [{ path, value }];
}

export function chartLines() {
  const schema = JSON.parse(readFileSync(`${CHART}/values.schema.json`, 'utf8'));
  const defaults = leavesOf(parse(readFileSync(`${CHART}/values.yaml`, 'utf8')))
    // Requests and limits follow what a version needs.
    .filter(({ path }) => !path.includes('.resources.'))
    .map(({ path, value }) => `values${path} default: ${JSON.stringify(value)}`);
  return [...schemaLines('values', schema, schema.definitions), ...defaults];
}

export async function crdLines(mortise) {
  const lists = [[], ['--rollouts']].map((flags) => succeed(mortise, ['crds', ...flags, '-o', 'json']));
  const items = (await Promise.all(lists)).flatMap((json) => JSON.parse(json).items);
  return items.flatMap(({ metadata, spec }) =>
    spec.versions.flatMap(({ name, schema }) =>
      schemaLines(`${metadata.name}/${name} `, schema.openAPIV3Schema),
    ),
  );
}

function phaseLines(kind, phases) {
  return Object.keys(phases).map((phase) => `${kind} phase ${phase}`);
}

/** Only values are listed, since the identifiers that hold them are free to change. */
export function nameLines() {
  return [
    ...leavesOf({ ...names }).map(({ value }) => `name ${value}`),
    ...Object.keys(BLOCKER_TRAITS).map((kind) => `blocker ${kind}`),
    ...phaseLines('Node', TERMINATION_PHASES),
    ...phaseLines('NodeClaim', CLAIM_PHASES),
    ...phaseLines('NodePool', POOL_PHASES),
  ];
}

/** They come from the registry, because `/metrics` shows no label until a series has a value. */
export function metricLines() {
  return registry
    .getMetricsAsArray()
    .flatMap(({ name, type, labelNames }) => [
      `${name} type: ${type}`,
      ...labelNames.map((label) => `${name} label: ${label}`),
    ]);
}

/** Some commands exit with 1 because of what they found, and still print it. */
export async function jsonOf(mortise, args, options = {}) {
  const { stdout, stderr } = await mortise([...args, '-o', 'json'], options);
  assert.ok(stdout, stderr);
  return JSON.parse(stdout);
}

/** It asks about the objects of `record.ts`, and adds a leak and a bad manifest so that no list is empty. */
export async function outputLines(mortise, scene) {
  const { instanceId } = await scene.instanceLike({ name: 'gone' });
  scene.aws.instances.backdate(instanceId, 3_600_000);
  const input =
    'apiVersion: karpenter.sh/v1\nkind: NodePool\nmetadata: { name: bad }\nspec: { replicas: x }\n';
  const commands = [
    'status',
    'why blocked',
    'why surging',
    'why nodeclaim/deleted',
    'audit',
    'doctor',
    'check -f -',
    'iam-policy',
  ].map((line) => line.split(' '));
  const lines = await Promise.all(
    commands.map(async (args) =>
      shapeLines(`${args[0]} `, await jsonOf(mortise, args, args[0] === 'check' ? { input } : {})),
    ),
  );
  await scene.terminateExternally(instanceId);
  // The keys of an IAM condition are the policy's content, which may be tightened.
  return lines.flat().filter((line) => !line.includes('.Condition.'));
}

/** It asks about the rollouts of `replacements.ts`, and changes none. */
export async function rolloutOutputLines(mortise) {
  const commands = [
    'rollout list',
    'rollout status soaking',
    'rollout status raised',
    'rollout status halted',
    'rollout start asg/outdated --dry-run',
    'rollout pause soaking --dry-run',
    'rollout resume halted --dry-run',
    'rollout abort soaking --dry-run',
    'rollout undo soaking --dry-run',
  ].map((line) => line.split(' '));
  const lines = commands.map(async (args) => shapeLines(`rollout ${args[1]} `, await jsonOf(mortise, args)));
  return (await Promise.all(lines)).flat();
}

/** Temporal itself tells each workflow's handlers. Activities' names are held by replaying `test/histories`. */
export async function temporalLines({ workflow, schedule, connection }, workflowIds) {
  const { customAttributes } = await connection.operatorService.listSearchAttributes({
    namespace: 'default',
  });
  const lines = Object.entries(customAttributes).map(
    ([name, type]) => `search attribute ${name} type: ${type}`,
  );
  for await (const { scheduleId } of schedule.list()) lines.push(`schedule ${scheduleId}`);
  for (const id of workflowIds) {
    const handle = workflow.getHandle(id);
    const { type, taskQueue } = await handle.describe();
    const { definition } = await handle.query('__temporal_workflow_metadata');
    const handlers = ['signal', 'update', 'query'].flatMap((kind) =>
      definition[`${kind}Definitions`].flatMap(({ name }) =>
        name.startsWith('__') ? [] : `${kind}: ${name}`,
      ),
    );
    const { phase, blockers, timeline, drain } = await handle.query('status');
    const status = type === 'terminateNode' ? { phase, blockers, timeline, drain } : { phase };
    const facts = [`id: ${id}`, `task queue: ${taskQueue}`, ...handlers, ...shapeLines('status', status)];
    lines.push(...facts.map((fact) => `${type} ${fact}`));
  }
  return lines;
}
