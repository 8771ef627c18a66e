import { pause } from '../clients/retry.js';

/** For a command that must answer in time whatever a server does. The work is abandoned, and ends with the process. */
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
