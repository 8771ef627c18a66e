/** Shares one answer among callers for `lifetimeMs`. A failure is not kept, and an older answer stands in for it. */
export function remembered<T>(lifetimeMs: number, read: () => Promise<T>): () => Promise<T> {
  let last: { value: T; expiresAtMs: number } | undefined;
  let reading: Promise<T> | undefined;

  async function refresh(): Promise<T> {
    try {
      last = { value: await read(), expiresAtMs: Date.now() + lifetimeMs };
    } catch (error) {
      if (!last) throw error;
    }
    return last.value;
  }

  return () => {
    if (last && Date.now() < last.expiresAtMs) return Promise.resolve(last.value);
    return (reading ??= refresh().finally(() => (reading = undefined)));
  };
}
