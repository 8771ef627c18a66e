import { pause } from '../src/clients/retry.js';
import { messageOf } from '../src/domain/primitives/errors.js';
import { SECOND_MS } from '../src/domain/primitives/time.js';

const MAX_GAP_MS = 300;

type Truthy<T> = Exclude<T, false | undefined | null | '' | 0>;

/** Polls until `probe` gives something truthy. A probe that throws is asked again. */
export async function until<T>(
  what: string,
  probe: () => T | Promise<T>,
  {
    timeoutMs = 60 * SECOND_MS,
    everyMs = 50,
    signal,
  }: { timeoutMs?: number; everyMs?: number; signal?: AbortSignal } = {},
): Promise<Truthy<T>> {
  const startedAtMs = Date.now();
  for (;;) {
    signal?.throwIfAborted();
    let lastError = '';
    try {
      const value = await probe();
      if (value) return value as Truthy<T>;
    } catch (error) {
      lastError = ` (${messageOf(error)})`;
    }
    const waitedMs = Date.now() - startedAtMs;
    if (waitedMs >= timeoutMs) throw new Error(`Timed out waiting until ${what}${lastError}`);
    // A long wait asks less often, or its probes would slow what it waits for.
    await pause(Math.max(everyMs, Math.min(waitedMs / 4, MAX_GAP_MS)), signal);
  }
}
