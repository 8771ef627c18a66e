import assert from 'node:assert/strict';
import { createHash } from 'node:crypto';
import { readdirSync, readFileSync } from 'node:fs';

/** Each released format version has a folder of fixtures, which `record.ts` made. */
export const VERSIONS = readdirSync(new URL('.', import.meta.url)).filter((name) => /^v\d+$/.test(name));

/** Format 1 had no NodeRollouts, repairs, hooks or notifications. */
export const hasReplacements = (version) => version !== 'v1';

export const fixtureUrl = (version, name) => new URL(`${version}/${name}`, import.meta.url);
export const readFixture = (version, name) => readFileSync(fixtureUrl(version, name), 'utf8');
export const readLines = (version, name) => readFixture(version, name).trimEnd().split('\n');

/** The facts that were broken on purpose, each with the words of its upgrade step in the changelog. */
const UPGRADE_STEPS = [
  [/ --spot-drain default: respect-budgets$/, '`--spot-drain=respect-budgets`'],
  [/ --await-load-balancers default: false$/, '`--await-load-balancers=false`'],
  [/underWay\[\]\.terminatedAtMs/, '`terminatedAtMs`'],
] as const;
const CHANGELOG = readFileSync(new URL('../../CHANGELOG.md', import.meta.url), 'utf8');
const hasUpgradeStep = (line) =>
  UPGRADE_STEPS.some(([fact, step]) => fact.test(line) && CHANGELOG.includes(step));

/** A surface is a list of facts, one to a line. A later version may add to it, and takes nothing away without an upgrade step. */
export function assertStillOffered(version, name, offered: string[]) {
  const lost = readLines(version, name).filter((line) => !offered.includes(line) && !hasUpgradeStep(line));
  assert.ok(lost.length === 0, `These lines of ${version}/${name} no longer hold:\n${lost.join('\n')}`);
}

/** The paths are relative to the repository, so that `sha256sum -c` reads the lines too. */
export function checksumsOf(version) {
  const root = new URL('../../', import.meta.url);
  return ['test/histories/', `test/release/${version}/`]
    .flatMap((folder) => readdirSync(new URL(folder, root)).map((file) => folder + file))
    .filter((path) => !path.endsWith('SHA256SUMS'))
    .map((path) => {
      const bytes = readFileSync(new URL(path, root));
      return `${createHash('sha256').update(bytes).digest('hex')}  ${path}`;
    });
}
