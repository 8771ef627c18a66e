// The record of the last retirements, in Mortise's ConfigMap. It is there because it has to outlive their Nodes.
import { type Retirement, retirementSchema } from '../../domain/judge/retirements.js';
import { parseJson } from '../../domain/primitives/json.js';
import type { KubeApi } from './api.js';
import { CONFIG_MAP_PATH, readOwnConfigMap } from './installation.js';
import { erasing } from './overrides.js';

const KEY_PREFIX = 'retirement.';

export async function readRetirements(api: KubeApi, signal: AbortSignal): Promise<Retirement[]> {
  const { data } = await readOwnConfigMap(api, signal);
  return Object.entries(data).flatMap(([key, json]) =>
    key.startsWith(KEY_PREFIX) ? (retirementSchema.safeParse(parseJson(json)).data ?? []) : [],
  );
}

export async function recordRetirement(
  api: KubeApi,
  retirement: Retirement,
  outdated: readonly Retirement[],
  signal: AbortSignal,
): Promise<void> {
  const keyOf = ({ node }: Retirement): string => KEY_PREFIX + node.uid;
  const data = { ...erasing(outdated.map(keyOf)), [keyOf(retirement)]: JSON.stringify(retirement) };
  await api.patch(CONFIG_MAP_PATH, 'merge', { data }, { signal });
}
