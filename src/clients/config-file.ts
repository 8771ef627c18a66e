import { X509Certificate } from 'node:crypto';
import { validateHeaderValue } from 'node:http';
import { dirname, resolve } from 'node:path';
import type { ConfiguredHook, HookRun } from '../domain/annotations/hook-run.js';
import type { FieldPath } from '../domain/api/rules.js';
import {
  type ConfigFault,
  configuredHookOf,
  type EndpointSettings,
  isHttpUrl,
  neverPasses,
  readConfig,
} from '../domain/config/config.js';
import type { Subscription } from '../domain/notifications/message.js';
import { messageOf, UserError } from '../domain/primitives/errors.js';
import { Endpoint } from './endpoint.js';
import { readManifestText } from './manifest-file.js';

export interface HookTarget {
  settings: ConfiguredHook;
  /** Absent for a workflow. */
  endpoint?: Endpoint;
  query?: string;
}

export interface Channel extends Subscription {
  format: 'slack' | 'json';
  endpoint: Endpoint;
}

/** The file of `--config`, with its variables and certificates read. */
export interface Config {
  hooks: HookTarget[];
  channels: Channel[];
}

export const NO_CONFIG: Config = { hooks: [], channels: [] };

export function targetOf({ hooks }: Config, run: HookRun): HookTarget | undefined {
  return hooks.find(({ settings: { name, at } }) => name === run.name && at === run.at);
}

/** Throws if the file is invalid, before anything has been started. */
export async function loadConfig(path: string, env: NodeJS.ProcessEnv): Promise<Config> {
  const text = await readManifestText(path).catch((error: unknown) => {
    throw new UserError(`${path} ${messageOf(error)}.`);
  });
  const { config, faults, unresolved } = await resolveConfig(text, path, env);
  const lines = [...faults, ...unresolved]
    .slice(0, 5)
    .map(({ line, field, message }) => [`${path}:${line ?? 1}`, field, message].filter(Boolean).join(': '));
  if (!config) throw new UserError(`${lines.join('; ')}.`);
  return config;
}

/** `unresolved` are the variables and files that are missing here, though they may be there where Mortise runs. */
export async function resolveConfig(
  text: string,
  path: string,
  env: NodeJS.ProcessEnv,
): Promise<{ config?: Config; faults: ConfigFault[]; unresolved: ConfigFault[]; warnings: ConfigFault[] }> {
  const { file, faults, faultAt } = readConfig(text);
  const unresolved: ConfigFault[] = [];
  if (!file) return { faults, unresolved, warnings: [] };
  const warnings = file.hooks.flatMap(({ promql }, index) =>
    promql && neverPasses(promql.query)
      ? faultAt(
          ['hooks', index, 'promql', 'query'],
          'can never pass, since its samples are all zero; write "== bool 0"',
        )
      : [],
  );

  async function endpointOf(
    { url, urlEnv, headersEnv = {}, caFile }: EndpointSettings,
    at: FieldPath,
  ): Promise<Endpoint | undefined> {
    const lacks = (field: FieldPath, message: string): undefined =>
      void unresolved.push(faultAt([...at, ...field], message));
    // A Secret that was made with `echo` ends in a newline.
    const variable = (
      name: string,
      field: FieldPath,
      isValid: (value: string) => boolean,
      wanted: string,
    ): string => {
      const value = env[name]?.trim() ?? '';
      if (!value || !isValid(value))
        lacks(field, `the variable ${name} ${value ? `does not hold ${wanted}` : 'is not set'}`);
      return value;
    };

    const address =
      url ?? variable(urlEnv ?? '', ['urlEnv'], isHttpUrl, 'a URL that starts with https:// or http://');
    const headers = Object.entries(headersEnv).map(
      ([header, name]) =>
        [
          header.toLowerCase(),
          variable(name, ['headersEnv', header], isHeaderValue, 'one line of text'),
        ] as const,
    );
    const ca =
      caFile &&
      (await readCertificates(resolve(dirname(path), caFile)).catch((error: unknown) =>
        lacks(['caFile'], messageOf(error)),
      ));
    return unresolved.length > 0 ? undefined : new Endpoint(address, Object.fromEntries(headers), ca);
  }

  const config: Config = { hooks: [], channels: [] };
  for (const [index, hook] of file.hooks.entries()) {
    const endpoint = hook.workflow
      ? undefined
      : await endpointOf(hook.promql ?? hook, ['hooks', index, ...(hook.promql ? ['promql'] : [])]);
    config.hooks.push({ settings: configuredHookOf(hook), endpoint, query: hook.promql?.query });
  }
  for (const [index, { name, format, events, stuckAfter, ...settings }] of file.notifications.entries()) {
    const endpoint = await endpointOf(settings, ['notifications', index]);
    if (endpoint) config.channels.push({ name, format, events, stuckAfterMs: stuckAfter, endpoint });
  }
  return { config: unresolved.length > 0 ? undefined : config, faults, unresolved, warnings };
}

function isHeaderValue(value: string): boolean {
  try {
    validateHeaderValue('header', value);
    return true;
  } catch {
    return false;
  }
}

async function readCertificates(path: string): Promise<string> {
  const pem = await readManifestText(path);
  try {
    new X509Certificate(pem);
  } catch {
    throw new UserError('holds no PEM certificate');
  }
  return pem;
}
