import type { Snapshot } from '../../inspect/snapshot.js';

const CLEAR_LINE = '\r\u001b[K';
const EVERY_PODS = 500;

/** On a terminal, counts the pods as they are read, since a large cluster takes a while. */
export async function withProgress<T>(snapshot: Snapshot, work: () => Promise<T>): Promise<T> {
  if (!process.stderr.isTTY) return work();
  let read = 0;
  snapshot.onPodRead = () => {
    if (++read % EVERY_PODS === 0) process.stderr.write(`${CLEAR_LINE}Read ${read} pods...`);
  };
  try {
    return await work();
  } finally {
    snapshot.onPodRead = undefined;
    if (read >= EVERY_PODS) process.stderr.write(CLEAR_LINE);
  }
}
