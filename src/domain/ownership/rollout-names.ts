// How messages name whoever is replacing a node. Workflows import this, so it must not bring in zod.
import type { RolloutRef } from '../kubernetes/objects.js';
import { oneLine, shell } from '../primitives/text.js';

export function subjectOfRollout({ kind, name }: Omit<RolloutRef, 'uid'>): string {
  return kind === 'Repair' ? name : `${(kind ?? 'NodeRollout').toLowerCase()}/${name}`;
}

export function describeRollout({ kind, name }: RolloutRef): string {
  return `${kind === 'Repair' ? 'the repair of' : (kind ?? 'rollout')} ${oneLine(name)}`;
}

/** The command that shows how it stands. */
export function rolloutCommand(ref: RolloutRef): string {
  if (ref.kind === 'Repair') return 'mortise status';
  return ref.kind
    ? shell`mortise why ${oneLine(subjectOfRollout(ref))}`
    : shell`mortise rollout status ${oneLine(ref.name)}`;
}
