import { MORTISE_BIN } from '../../src/sandbox/mortise-process.js';
import { slowIt } from '../support/size.js';
import { chartLines, commandAt, commandLines, crdLines, metricLines, nameLines } from './surface.js';
import { assertStillOffered, checksumsOf, readLines, VERSIONS } from './versions.js';

for (const version of VERSIONS) {
  describe(`what format ${version} offered`, () => {
    const mortise = commandAt(MORTISE_BIN);

    slowIt('keeps every command, argument, flag, default, choice and variable', async () => {
      const choices = readLines(version, 'commands.txt').filter((line) => /^\S+ --\S+=\S+$/.test(line));
      assertStillOffered(version, 'commands.txt', await commandLines(mortise, choices));
    });

    it('keeps every field of the CRDs', async () => {
      assertStillOffered(version, 'crds.txt', await crdLines(mortise));
    });

    it("keeps the chart's values and their defaults", () => {
      assertStillOffered(version, 'chart.txt', chartLines());
    });

    it('keeps every annotation, label, finalizer, tag, blocker kind and phase', () => {
      assertStillOffered(version, 'names.txt', nameLines());
    });

    it('keeps every metric, with its type and labels', () => {
      assertStillOffered(version, 'metrics.txt', metricLines());
    });

    it('is checked against the very histories and fixtures that it recorded', () => {
      assertStillOffered(version, 'SHA256SUMS', checksumsOf(version));
    });
  });
}
