/** `FULL=1`, which CI sets, adds the slowest tests and runs the rest at full size. */
export const FULL = Boolean(process.env.FULL);

export const sized = (usual, full) => (FULL ? full : usual);

// Mocha makes a new `it` for each file, so it is looked up at each call.
export const slowIt = (title, test) => (FULL ? it : it.skip)(title, test);

/** A suite whose tests are all skipped would still start its servers. */
export const slowDescribe = (title, suite) => (FULL ? describe : describe.skip)(title, suite);
