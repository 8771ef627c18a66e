// The notifications' ledger and the sweep's findings, in Mortise's ConfigMap.
import { type SweepFindings, sweepFindingsSchema } from '../../domain/notifications/events.js';
import { EMPTY_LEDGER, type Ledger, ledgerSchema } from '../../domain/notifications/ledger.js';
import { parseJson } from '../../domain/primitives/json.js';
import type { ReplacementSet } from '../../domain/replacement/replacement.js';
import type { KubeApi } from './api.js';
import { ifUnchanged } from './errors.js';
import { CONFIG_MAP_PATH, type OwnConfigMap, parseOwnConfigMap, readOwnConfigMap } from './installation.js';
import { repairsIn } from './repairs.js';

const LEDGER_KEY = 'notifications';
const SWEEP_PREFIX = 'sweep.';

export interface StoredLedger {
  resourceVersion: string;
  ledger: Ledger;
  /** By kind of resource. */
  sweeps: Map<string, SweepFindings>;
  repairs: ReplacementSet[];
}

function storedLedgerOf({ resourceVersion, data }: OwnConfigMap): StoredLedger {
  const sweeps = Object.entries(data).flatMap(([key, json]) => {
    const findings = key.startsWith(SWEEP_PREFIX)
      ? sweepFindingsSchema.safeParse(parseJson(json)).data
      : undefined;
    return findings ? [[key.slice(SWEEP_PREFIX.length), findings] as const] : [];
  });
  return {
    resourceVersion,
    ledger: ledgerSchema.safeParse(parseJson(data[LEDGER_KEY])).data ?? EMPTY_LEDGER,
    sweeps: new Map(sweeps),
    repairs: repairsIn({ resourceVersion, data }),
  };
}

export async function readLedger(api: KubeApi, signal: AbortSignal): Promise<StoredLedger> {
  return storedLedgerOf(await readOwnConfigMap(api, signal));
}

/** Resolves to undefined if the ConfigMap has changed since that version. */
export async function writeLedger(
  api: KubeApi,
  resourceVersion: string,
  ledger: Ledger,
  signal: AbortSignal,
): Promise<StoredLedger | undefined> {
  const patch = { metadata: { resourceVersion }, data: { [LEDGER_KEY]: JSON.stringify(ledger) } };
  const written = await ifUnchanged(
    api.patch(CONFIG_MAP_PATH, 'merge', patch, { signal }).then(parseOwnConfigMap),
  );
  return written && storedLedgerOf(written);
}

/** `lifetimeMs` is how long they stand if no later sweep says otherwise. */
export async function recordSweepFindings(
  api: KubeApi,
  kind: string,
  messages: readonly string[],
  lifetimeMs: number,
  signal: AbortSignal,
): Promise<void> {
  const before = (await readLedger(api, signal)).sweeps.get(kind);
  if (!before && messages.length === 0) return;

  const atMs = Date.now();
  const firstSeenMs = Object.fromEntries(
    messages.map((message) => [message, before?.firstSeenMs[message] ?? atMs]),
  );
  const findings: SweepFindings = { atMs, forgetAtMs: atMs + lifetimeMs, firstSeenMs };
  await api.patch(
    CONFIG_MAP_PATH,
    'merge',
    { data: { [SWEEP_PREFIX + kind]: messages.length > 0 ? JSON.stringify(findings) : null } },
    { signal },
  );
}
