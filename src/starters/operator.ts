import { pause } from '../clients/retry.js';
import { SECOND_MS } from '../domain/time.js';
import { claimNodes } from './node-claimer.js';
import type { Shim } from './shim.js';
import { TerminationStarter } from './termination-starter.js';

const INSTANCE_POLL_MS = 3 * SECOND_MS;

/** The operator shim. It holds no state worth keeping and decides nothing final, so two at once are harmless. */
export async function runOperator(shim: Shim, resyncMs: number): Promise<void> {
  const { launcher, signal } = shim;
  claimNodes(shim);
  const terminations = new TerminationStarter(shim);

  async function resync(): Promise<void> {
    launcher.registry.forget();
    await launcher.registry.usable().catch(() => undefined); // The starts that follow report an outage.
    terminations.resync();
  }

  await Promise.all([
    every(resyncMs, resync, signal),
    every(INSTANCE_POLL_MS, () => terminations.pollInstances(), signal),
  ]);
}

async function every(intervalMs: number, work: () => Promise<void>, signal: AbortSignal): Promise<void> {
  for (;;) {
    await pause(intervalMs, signal);
    if (signal.aborted) return;
    await work();
  }
}
