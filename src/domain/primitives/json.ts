/** Returns undefined for text that is not JSON. The caller's schema decides whether that is acceptable. */
export function parseJson(text: string | undefined): unknown {
  if (!text) return undefined; // Most annotations are absent, and a throw for each is slow.
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

/** Returns the value as it would be read back from JSON, without its undefined fields. */
export function asStored<T extends object>(value: T): T {
  return JSON.parse(JSON.stringify(value)) as T;
}
