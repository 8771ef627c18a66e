/** `Promise.all`, but a failure waits for the rest: no change may still be under way when its step has ended. */
export async function allFinished<T extends readonly Promise<unknown>[] | []>(
  work: T,
): Promise<{ -readonly [K in keyof T]: Awaited<T[K]> }> {
  await Promise.allSettled(work);
  return Promise.all(work);
}
