/** `FULL=1`, which CI sets, runs the tests of scale at full size and adds the slowest. */
export const FULL = Boolean(process.env.FULL);

export const sized = (usual, full) => (FULL ? full : usual);

// Mocha makes a new `it` for each file, so it is looked up at each call.
export const slowIt = (title, test) => (FULL ? it : it.skip)(title, test);
