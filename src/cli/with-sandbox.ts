import { once } from 'node:events';
import type { Sandbox } from '../sandbox/sandbox.js';
import { interruption } from './interrupt.js';

/** Runs `use` on a fresh sandbox, and stops it whatever happens. Resolves to false if Ctrl-C cut `use` short. */
export async function withSandbox(
  use: (sandbox: Sandbox, signal: AbortSignal) => Promise<void>,
): Promise<boolean> {
  const signal = interruption();
  // With the reader of our output gone (`| head`), stop in the same orderly way.
  process.stdout.on('error', () => process.kill(process.pid, 'SIGTERM'));
  const { Sandbox } = await import('../sandbox/sandbox.js');
  let sandbox: Sandbox | undefined;
  try {
    console.error('Starting etcd, Kubernetes, Temporal and an AWS emulator on loopback');
    sandbox = await Sandbox.start({ report: console.error, signal });
    await use(sandbox, signal);
    return true;
  } catch (error) {
    if (signal.aborted) return false;
    throw error;
  } finally {
    await sandbox?.stop();
  }
}

export async function untilInterrupted(signal: AbortSignal): Promise<void> {
  if (!signal.aborted) await once(signal, 'abort');
}
