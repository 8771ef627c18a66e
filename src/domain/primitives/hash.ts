import { createHash } from 'node:crypto';
import { byText } from './text.js';

/** A decimal uint64, as Karpenter's hashes are. The order of keys plays no part. */
export function hashOf(value: unknown): string {
  const json = JSON.stringify(value, (_key, field: unknown) =>
    typeof field === 'object' && field !== null && !Array.isArray(field)
      ? Object.fromEntries(Object.entries(field).sort(([a], [b]) => byText(a, b)))
      : field,
  );
  return createHash('sha256').update(json).digest().readBigUInt64BE().toString();
}

/** Ignores the order of lists and empty values, so that tidying a manifest replaces no node. */
export function settingsHashOf(settings: object): string {
  return hashOf(tidied(settings) ?? {});
}

function tidied(value: unknown): unknown {
  if (typeof value !== 'object' || value === null) return value === '' ? undefined : value;
  const entries = Object.entries(value)
    .map(([key, field]) => [key, tidied(field)] as const)
    .filter(([, field]) => field !== undefined);
  if (entries.length === 0) return undefined;
  return Array.isArray(value) ? entries.map(([, item]) => hashOf(item)).sort() : Object.fromEntries(entries);
}

/** Neither Karpenter nor Mortise compares hashes of different versions, so a handover drifts nothing. */
const HASH_VERSION = 'mortise-v1';

/** The annotation `key`, and its version beside it. */
export function hashAnnotations(key: string, hash: string): Record<string, string> {
  return { [key]: hash, [`${key}-version`]: HASH_VERSION };
}

/** Returns undefined if it is absent or not of our version. */
export function stampedHash(annotations: Readonly<Record<string, string>>, key: string): string | undefined {
  return annotations[`${key}-version`] === HASH_VERSION ? annotations[key] : undefined;
}
