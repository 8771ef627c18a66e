import { distance } from 'fastest-levenshtein';
import { UserError } from './errors.js';
import { quoted } from './text.js';

/** The error for an unknown name. It suggests a name that contains it, or else the nearest if that is close. */
export function unknownName(what: string, name: string, known: readonly string[], otherwise = ''): UserError {
  const wanted = name.toLowerCase().slice(0, 300);
  const gap = (other: string): number =>
    other.includes(wanted) ? (other.length - wanted.length) / 1000 : distance(wanted, other);
  const [nearest] = known.map((other) => ({ other, gap: gap(other) })).sort((a, b) => a.gap - b.gap);
  const hint =
    nearest && nearest.gap <= Math.max(2, wanted.length / 2) ? ` Did you mean ${nearest.other}?` : '';
  return new UserError(`No ${what} is named ${quoted(name)}.${hint}${otherwise && ` ${otherwise}`}`);
}
