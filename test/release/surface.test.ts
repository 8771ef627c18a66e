import { slowIt } from '../support/size.js';
import { chartLines, commandInThread, commandLines, crdLines, metricLines, nameLines } from './surface.js';
import { assertStillOffered, checksumsOf, readLines, VERSIONS } from './versions.js';

const mortise = commandInThread();

/** Reading every command's help is slow, so it is read once, with the choices of all versions. */
let commands;
function offeredCommands() {
  const lines = VERSIONS.flatMap((version) => readLines(version, 'commands.txt'));
  const choices = lines.filter((line) => /^[a-z -]+ --\S+=\S+$/.test(line));
  return (commands ??= commandLines(mortise, [...new Set(choices)]));
}

for (const version of VERSIONS) {
  describe(`what format ${version} offered`, () => {
    slowIt('keeps every command, argument, flag, default, choice and variable', async () => {
      assertStillOffered(version, 'commands.txt', await offeredCommands());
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
