import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { Sandbox } from '../../src/sandbox/sandbox.js';

let starting: Promise<Sandbox> | undefined;
let folder;

export const startSandbox = () => Sandbox.start({ report: console.error });

/** Started by the first suite that asks, and kept for the later ones of this process. */
export function sharedSandbox() {
  return (starting ??= startSandbox());
}

// Mocha gives its parallel processes no hook at their end. Their servers die with them, and their files go from here.
export function mochaGlobalSetup() {
  folder = process.env.TMPDIR = mkdtempSync(join(tmpdir(), 'mortise-tests-'));
}

export async function mochaGlobalTeardown() {
  await (await starting)?.stop();
  rmSync(folder, { recursive: true, force: true, maxRetries: 5 });
}
