// Long computations are written once, as generators, so that a worker can pause them and they stay pure.

/** A computation that yields wherever it may be paused, and returns its result. */
export type Sliced<Result> = Generator<void, Result, void>;

export function runAtOnce<Result>(work: Sliced<Result>): Result {
  for (;;) {
    const slice = work.next();
    if (slice.done) return slice.value;
  }
}
