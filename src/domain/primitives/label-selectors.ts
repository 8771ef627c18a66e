// Label selectors: matching them, and the syntax of `kubectl -l`.
import { UserError } from './errors.js';
import { quoted } from './text.js';

export type Labels = Readonly<Record<string, string>>;

export interface Requirement {
  key: string;
  operator: 'In' | 'NotIn' | 'Exists' | 'DoesNotExist' | 'Gt' | 'Lt' | 'Gte' | 'Lte';
  values: readonly string[];
}

/** Every requirement must hold, so an empty selector matches everything. */
// https://kubernetes.io/docs/reference/kubernetes-api/common-definitions/label-selector/
export type Selector = readonly Requirement[];

export function matches(selector: Selector, labels: Labels): boolean {
  return selector.every(({ key, operator, values }) => {
    const value = Object.hasOwn(labels, key) ? labels[key] : undefined;
    if (value === undefined) return operator === 'NotIn' || operator === 'DoesNotExist';
    switch (operator) {
      case 'In':
        return values.includes(value);
      case 'NotIn':
        return !values.includes(value);
      case 'Exists':
        return true;
      case 'DoesNotExist':
        return false;
      case 'Gt':
        return Number(value) > Number(values[0]);
      case 'Lt':
        return Number(value) < Number(values[0]);
      case 'Gte':
        return Number(value) >= Number(values[0]);
      case 'Lte':
        return Number(value) <= Number(values[0]);
    }
  });
}

const NAME = '[A-Za-z0-9](?:[\\w.-]{0,61}[A-Za-z0-9])?';
const KEY = `(?:[a-z0-9](?:[a-z0-9.-]{0,251}[a-z0-9])?/)?${NAME}`;
const PRESENCE = new RegExp(`^(!?)\\s*(${KEY})$`);
const EQUALITY = new RegExp(`^(${KEY})\\s*(==?|!=)\\s*(${NAME})?$`);
const MEMBERSHIP = new RegExp(`^(${KEY})\\s+(in|notin)\\s*\\(\\s*(${NAME}(?:\\s*,\\s*${NAME})*)\\s*\\)$`);

/** Reads the syntax of `kubectl -l`: https://kubernetes.io/docs/concepts/overview/working-with-objects/labels/ */
export function parseSelector(text: string): Selector {
  // An unset shell variable must not opt in the whole cluster.
  if (text.trim() === '') {
    throw new UserError('An empty selector would match every Node; to mean that, use kubernetes.io/os.');
  }
  return text.split(/,(?![^(]*\))/).map((term) => parseRequirement(term.trim()));
}

function parseRequirement(term: string): Requirement {
  const presence = PRESENCE.exec(term);
  if (presence?.[2]) {
    return { key: presence[2], operator: presence[1] ? 'DoesNotExist' : 'Exists', values: [] };
  }
  const [, key, operator = '', values = ''] = EQUALITY.exec(term) ?? MEMBERSHIP.exec(term) ?? [];
  if (key === undefined) {
    throw new UserError(
      `${quoted(term)} is not a label requirement; write key=value, key!=value, key in (a,b), key notin (a,b), key or !key.`,
    );
  }
  return {
    key,
    operator: ['!=', 'notin'].includes(operator) ? 'NotIn' : 'In',
    values: values.split(',').map((value) => value.trim()),
  };
}

export function formatSelector(selector: Selector): string {
  const format = ({ key, operator, values }: Requirement): string => {
    if (values.length === 0) return operator === 'Exists' ? key : `!${key}`;
    if (values.length === 1) return `${key}${operator === 'In' ? '=' : '!='}${values.join()}`;
    return `${key} ${operator.toLowerCase()} (${values.join()})`;
  };
  return selector.map(format).join();
}
