import { setMaxListeners } from 'node:events';

/** Aborts on the first signal, for an orderly stop. A second one exits at once. */
export function interruption(): AbortSignal {
  const controller = new AbortController();
  setMaxListeners(0, controller.signal);
  let firstAtMs: number | undefined;
  for (const name of ['SIGINT', 'SIGTERM', 'SIGHUP'] as const) {
    process.on(name, () => {
      firstAtMs ??= Date.now();
      // Under npm one Ctrl-C arrives twice: from the terminal, and forwarded.
      if (Date.now() - firstAtMs > 1000) process.exit(1);
      controller.abort();
    });
  }
  return controller.signal;
}
