/** Adds up those series of a metric, in Prometheus's text format, that match every pattern. */
export function sumOfSeries(lines, name, ...patterns) {
  return lines
    .filter((line) => line.startsWith(`${name}{`) && patterns.every((one) => one.test(line)))
    .reduce((sum, line) => sum + Number(line.split(' ').at(-1)), 0);
}
