import { every } from '../clients/retry.js';
import { SECOND_MS } from '../domain/time.js';
import type { KarpenterPresence } from '../inspect/karpenter-presence.js';
import { NodeClaimer } from './node-claimer.js';
import { NodeClassStarter } from './node-class-starter.js';
import type { Shim } from './shim.js';
import { TerminationStarter } from './termination-starter.js';

const INSTANCE_POLL_MS = 3 * SECOND_MS;
const STANDBY_POLL_MS = 250;

/**
 * The operator shim. It holds no state worth keeping and decides nothing final, so two at once are harmless.
 * `karpenter` is given in own mode only.
 */
export async function runOperator(
  shim: Shim,
  resyncMs: number,
  karpenter: KarpenterPresence | undefined,
): Promise<void> {
  const { launcher, signal } = shim;
  const claimer = new NodeClaimer(shim);
  const terminations = new TerminationStarter(shim);
  const classes = karpenter && new NodeClassStarter(shim, karpenter);

  async function resync(): Promise<void> {
    claimer.resync();
    launcher.registry.forget();
    await launcher.registry.usable().catch(() => undefined); // The starts that follow report an outage.
    terminations.resync();
    classes?.resync();
  }

  await Promise.all([
    every(resyncMs, resync, signal),
    every(INSTANCE_POLL_MS, () => terminations.pollInstances(), signal),
    ...(classes ? [classes.run(), every(STANDBY_POLL_MS, () => classes.checkStandby(), signal)] : []),
  ]);
}
