import { pause } from './retry.js';

/**
 * Runs `work` under a signal that aborts with `parent` or after `timeoutMs`. On Node 20, `AbortSignal.any`
 * leaks through long-lived parents and lets a combined timeout be garbage-collected before it fires.
 */
export async function withDeadline<T>(
  timeoutMs: number,
  parent: AbortSignal | undefined,
  work: (signal: AbortSignal) => Promise<T>,
): Promise<T> {
  parent?.throwIfAborted();
  const controller = new AbortController();
  const followParent = (): void => controller.abort(parent?.reason);
  const timer = setTimeout(() => controller.abort(new Error(`no answer in ${timeoutMs} ms`)), timeoutMs);
  parent?.addEventListener('abort', followParent);
  try {
    return await work(controller.signal);
  } finally {
    clearTimeout(timer);
    parent?.removeEventListener('abort', followParent);
  }
}

/** Limits how long a command waits for a server. The work is abandoned, and ends with the process. */
export async function within<T>(timeoutMs: number, work: Promise<T>): Promise<T> {
  const timer = new AbortController();
  const late = pause(timeoutMs, timer.signal).then(() =>
    Promise.reject(new Error(`no answer in ${timeoutMs / 1000} s`)),
  );
  try {
    return await Promise.race([work, late]);
  } finally {
    timer.abort();
  }
}
