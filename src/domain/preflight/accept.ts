// A team can accept a kind of finding, which is then counted and not listed.
import { BLOCKER_TRAITS } from '../blockers/blocker.js';
import { ACCEPT } from '../names/names.js';
import { unknownName } from '../primitives/nearest.js';
import { oneLine } from '../primitives/text.js';
import { OWN_KINDS, type PreflightFinding } from './report.js';

const KINDS: readonly string[] = [...OWN_KINDS, ...Object.keys(BLOCKER_TRAITS)];

/** The values of the annotation, by `namespace` and by `namespace/Kind/name`. */
export type Acceptances = ReadonlyMap<string, string>;

function kindsIn(text = ''): string[] {
  return text.split(/[\s,]+/).filter(Boolean);
}

/** It throws on a kind that does not exist. */
export function parseKinds(text: string): string[] {
  const unknown = kindsIn(text).find((kind) => !KINDS.includes(kind));
  if (unknown !== undefined) throw unknownName('kind of finding', unknown, KINDS);
  return kindsIn(text);
}

export function isAccepted(
  { kind, namespace, workload }: PreflightFinding,
  acceptances: Acceptances,
  byFlag: readonly string[],
): boolean {
  const annotated = [namespace, `${namespace}/${workload}`].flatMap((key) => kindsIn(acceptances.get(key)));
  return [...byFlag, ...annotated].includes(kind);
}

/** One sentence for each misspelt kind, which accepts nothing. */
export function misspeltAcceptances(acceptances: Acceptances): string[] {
  return [...acceptances].flatMap(([subject, text]) =>
    kindsIn(text)
      .filter((kind) => !KINDS.includes(kind))
      .map(
        (kind) => `${ACCEPT} of ${oneLine(subject)}: ${unknownName('kind of finding', kind, KINDS).message}`,
      ),
  );
}
