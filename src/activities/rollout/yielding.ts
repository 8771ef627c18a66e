import { setImmediate } from 'node:timers/promises';
import type { Sliced } from '../../domain/primitives/sliced.js';

const SLICE_MS = 20;

/** Gives the event loop a turn every `sliceMs`, since heartbeats, watches and every other activity share it. */
export async function runYielding<Result>(
  work: Sliced<Result>,
  signal: AbortSignal,
  sliceMs = SLICE_MS,
): Promise<Result> {
  let pauseAtMs = performance.now() + sliceMs;
  for (;;) {
    const slice = work.next();
    if (slice.done) return slice.value;
    if (performance.now() < pauseAtMs) continue;
    await setImmediate();
    signal.throwIfAborted();
    pauseAtMs = performance.now() + sliceMs;
  }
}
