/** `FULL=1`, which CI sets, adds the slowest tests and runs the rest at full size. */
export const FULL = Boolean(process.env.FULL);

export const sized = (usual, full) => (FULL ? full : usual);

/** `LARGE=1` runs the tests of races and of scale at a size that takes too long for CI. */
export const scaled = (usual, large) => (process.env.LARGE ? large : usual);

// Mocha makes a new `it` for each file, so it is looked up at each call.
export const slowIt = (title, test) => (FULL ? it : it.skip)(title, test);

/** A suite whose tests are all skipped would still start its servers. */
export const slowDescribe = (title, suite) => (FULL ? describe : describe.skip)(title, suite);
