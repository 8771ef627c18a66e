/** `LARGE=1` runs the tests of scale at full size, and adds those that take minutes at any size. */
export const LARGE = Boolean(process.env.LARGE);

export const sized = (usual, large) => (LARGE ? large : usual);
