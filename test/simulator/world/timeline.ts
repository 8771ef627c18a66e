/** A Monday at noon, UTC. Every rollout is created then. */
export const START_MS = Date.UTC(2027, 0, 4, 12);

/** The virtual clock, and what is due on it. */
export class Timeline {
  nowMs = START_MS;
  /** The latest comes first, so that the next is popped. */
  private readonly due = [];

  get nextAtMs() {
    return this.due.at(-1)?.atMs ?? Infinity;
  }

  after(seconds, action) {
    this.at(this.nowMs + seconds * 1000, action);
  }

  at(atMs, action) {
    let index = this.due.length;
    while (index > 0 && this.due[index - 1].atMs <= atMs) index--;
    this.due.splice(index, 0, { atMs, action });
  }

  advanceTo(atMs) {
    this.nowMs = atMs;
    while (this.nextAtMs <= atMs) this.due.pop().action();
  }
}

/** Kubernetes keeps whole seconds. */
export function wholeSeconds(atMs) {
  return atMs - (atMs % 1000);
}

export function timestamp(atMs) {
  return new Date(wholeSeconds(atMs)).toISOString().replace('.000', '');
}
