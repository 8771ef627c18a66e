import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { Sandbox } from '../../sandbox/sandbox.js';

let starting: Promise<Sandbox> | undefined;
let folder;

/** A test's Mortise lives for seconds: too short to repay the optimizing compiler, or a heap that starts small. */
export const SHORT_LIVED = ['--no-opt', '--min-semi-space-size=16', '--initial-old-space-size=150'];

/** Several sandboxes share the cores, so a Go program gains nothing from threads that spin in search of work. */
const go = { GOGC: '300', GOMAXPROCS: '1' };

export async function startSandbox() {
  // This is set only now, so that tsx keeps its cache from one run to the next.
  process.env.TMPDIR = process.env.TESTS_TMPDIR ?? tmpdir();
  return Object.assign(await Sandbox.start({ report: console.error, go, withTemporal: false }), {
    nodeFlags: SHORT_LIVED,
  });
}

/** Started by the first suite that asks, and kept for the later ones of this process. */
export function sharedSandbox() {
  return (starting ??= startSandbox());
}

// Mocha gives its parallel processes no hook at their end. Their servers die with them, and their files go from here.
export function mochaGlobalSetup() {
  folder = process.env.TESTS_TMPDIR = mkdtempSync(join(tmpdir(), 'mortise-tests-'));
}

export async function mochaGlobalTeardown() {
  await (await starting)?.stop();
  rmSync(folder, { recursive: true, force: true, maxRetries: 5 });
}
