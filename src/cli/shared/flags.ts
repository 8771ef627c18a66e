// How flags are declared and their values read.
import { isIP } from 'node:net';
import { type Command, InvalidArgumentError, Option } from 'commander';
import type { Limit } from '../../domain/annotations/policy.js';
import { UserError } from '../../domain/primitives/errors.js';
import { parseSelector, type Selector } from '../../domain/primitives/label-selectors.js';
import { HOUR_MS, parseDuration, SECOND_MS } from '../../domain/primitives/time.js';
import type { Given } from '../../inspect/snapshot.js';

interface FlagSpec {
  parse: (text: string) => unknown;
  /** As a user would type it. */
  fallback?: string;
  /** Karpenter's name for the same variable. */
  alias?: string;
}

/** A flag that can also be given as `MORTISE_<FLAG>`. An empty variable counts as unset. */
export function flag(syntax: string, description: string, { parse, fallback, alias }: FlagSpec): Option {
  const option = new Option(syntax, description).argParser((text) => {
    try {
      return parse(text);
    } catch (error) {
      throw error instanceof UserError ? new InvalidArgumentError(error.message) : error;
    }
  });
  choicesOf.set(option, choicesOf.get(parse) ?? []);
  const own = variableOf(option);
  const variable = [own, alias].find((name) => name && process.env[name]);
  if (variable ?? !(own in process.env)) option.env(variable ?? own);
  return fallback === undefined ? option : option.default(parse(fallback), fallback);
}

/** A flag that needs no value. It takes one all the same, so that a variable can say `false`. */
export function toggle(name: string, description: string): Option {
  const parse = (text: string): Toggle => {
    const choice = oneOf(['true', 'false', 'auto'])(text);
    return choice === 'auto' ? choice : choice === 'true';
  };
  return flag(`${name} [true|false|auto]`, description, { parse, fallback: 'auto' }).preset('true');
}

export type Toggle = boolean | 'auto';

/** A flag with no value at all, so that a name can follow it. Its variable is `true` or `false`. */
export function switchFlag(syntax: string, description: string): Option {
  const option = new Option(syntax, description);
  return process.env[variableOf(option)]?.toLowerCase() === 'true' ? option.default(!option.negate) : option;
}

function variableOf(option: Option): string {
  return `MORTISE_${option.name().replaceAll('-', '_').toUpperCase()}`;
}

export function selectorFlag(description: string): Option {
  return flag('-l, --selector <selector>', description, { parse: parseSelector });
}

/** A parser that takes the text as it is if it matches, and otherwise gives the advice. */
export function textMatching(pattern: RegExp, advice: string): (text: string) => string {
  return (text) => {
    if (!pattern.test(text)) throw new UserError(advice);
    return text;
  };
}

export function duration(text: string): number {
  const durationMs = parseDuration(text);
  if (durationMs === undefined || durationMs < 0)
    throw new UserError('Write a duration such as 90s, 10m or 1h30m.');
  return durationMs;
}

export function gracePeriod(text: string): number {
  const durationMs = duration(text);
  if (durationMs === 0)
    throw new UserError(
      'Zero would override every PDB at once; leave the flag out for no deadline, or write 1s.',
    );
  return durationMs;
}

export function interval(text: string): number {
  const durationMs = duration(text);
  if (durationMs < 100 || durationMs > 24 * HOUR_MS)
    throw new UserError('Write a duration from 100ms to 24h.');
  return durationMs;
}

/** A Temporal Schedule takes no finer interval. */
export function wholeSeconds(text: string): number {
  const durationMs = duration(text);
  if (durationMs === 0 || durationMs % SECOND_MS !== 0 || durationMs > 24 * HOUR_MS)
    throw new UserError('Write whole seconds, from 1s to 24h.');
  return durationMs;
}

export function limit(text: string): Limit | 'unlimited' {
  if (text === 'unlimited') return text;
  const [, digits, percent] = /^(\d{1,9})(%?)$/.exec(text) ?? [];
  const amount = Number(digits);
  if (!(amount >= 1) || (percent && amount > 100)) {
    throw new UserError('Write a count of at least 1, a percentage from 1% to 100%, or "unlimited".');
  }
  return percent ? { percent: amount } : { count: amount };
}

export function smallCount(text: string): number {
  if (!/^\d{1,2}$/.test(text)) throw new UserError('Write a whole number from 0 to 99.');
  return Number(text);
}

export function port(text: string): number {
  if (!/^\d+$/.test(text) || Number(text) > 65535)
    throw new UserError('Write a port up to 65535, or 0 for any free one.');
  return Number(text);
}

export function ipAddress(text: string): string {
  if (!isIP(text)) throw new UserError('Write an IP address such as 127.0.0.1 or 0.0.0.0.');
  return text;
}

export const clusterName = textMatching(
  /^[A-Za-z0-9][\w.-]{0,99}$/,
  "Write the name in your instances' kubernetes.io/cluster/<name> tag: up to 100 letters, digits and ._-",
);

export const queue = textMatching(
  /^(https?:\/\/[\w.:-]+\/\d{12}\/)?[\w-]{1,80}$/,
  "Write a standard SQS queue's name, or its URL, such as https://sqs.us-west-2.amazonaws.com/111122223333/prod.",
);

export const hookName = textMatching(
  /^[\w/-]{1,255}$/,
  "Write a lifecycle hook's name: up to 255 letters, digits and -_/",
);

export const namespacedName = textMatching(/^[a-z0-9-]+\/[a-z0-9.-]+$/, 'Write it as namespace/name.');

export function httpsUrl(text: string): string {
  if (!/^https:\/\/[\w.:/[\]-]+$/.test(text) || !URL.canParse(text))
    throw new UserError('Write a URL such as https://api.example.com:6443.');
  return text;
}

/** `base64` wraps its output, and a wrapped value would break a node's command line. */
export function caBundle(text: string): string {
  const joined = text.replace(/\s/g, '');
  if (!/^[A-Za-z0-9+/]+=*$/.test(joined) || !Buffer.from(joined, 'base64').includes('BEGIN CERTIFICATE'))
    throw new UserError(
      "Write a PEM certificate in base64, as a kubeconfig's certificate-authority-data has it.",
    );
  return joined;
}

export function cidr(text: string): string {
  const [, address = '', bits] = /^(.+)\/(\d{1,3})$/.exec(text) ?? [];
  if (!isIP(address) || Number(bits) > (isIP(address) === 4 ? 32 : 128))
    throw new UserError('Write a range such as 10.100.0.0/16.');
  return text;
}

export function folder(text: string): string {
  if (text === '') throw new UserError("Write a folder's path.");
  return text;
}

/** The choices of an option, for shell completion. */
export const choicesOf = new WeakMap<object, readonly string[]>();

export function oneOf<T extends string>(choices: readonly T[]): (text: string) => T {
  const parse = (text: string): T => {
    const choice = choices.find((candidate) => candidate === text.toLowerCase());
    if (!choice) throw new UserError(`Write one of ${choices.join(', ')}.`);
    return choice;
  };
  choicesOf.set(parse, choices);
  return parse;
}

/** The first format is the default. Every command has JSON and YAML too. */
export function outputFlag(...own: [string, ...string[]]): Option {
  const formats = [...new Set([...own, 'json', 'yaml'])];
  return flag('-o, --output <format>', formats.join(', '), { parse: oneOf(formats), fallback: own[0] });
}

export function uiUrlFlag(): Option {
  const parse = (text: string): string => {
    if (!/^https?:\/\//.test(text) || !URL.canParse(text))
      throw new UserError('Write a URL such as https://temporal.example.com.');
    return new URL(text).href.replace(/\/$/, '');
  };
  return flag('--temporal-ui-url <url>', 'where people reach the Temporal UI, for links', { parse });
}

export interface ReadingFlags extends Given {
  output: string;
  selector?: Selector;
  namespace?: string;
}

/** These flags supply what no running worker has published. */
export function withGivenFlags(command: Command): Command {
  return command
    .addOption(
      flag('--cluster-name <name>', 'default: what the worker runs with', {
        parse: clusterName,
        alias: 'CLUSTER_NAME',
      }),
    )
    .addOption(
      flag('--karpenter-api <mode>', 'observe or own (default: what the worker runs with)', {
        parse: oneOf(['observe', 'own']),
      }),
    );
}

export function readingCommand(
  program: Command,
  syntax: string,
  description: string,
  ...moreFormats: string[]
): Command {
  return withGivenFlags(
    program
      .command(syntax)
      .description(description)
      .addOption(outputFlag('text', 'wide', ...moreFormats)),
  ).addOption(uiUrlFlag());
}

export function reasonFlag(): Option {
  function parse(text: string): string {
    if (text.length > 500) throw new UserError('Keep it to 500 characters.');
    return text;
  }
  return flag('--reason <text>', 'recorded with it', { parse });
}

export const namespaceName = textMatching(
  /^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$/,
  "Write a namespace's name.",
);
