import { STEERING } from '../names.js';
import type { Node } from '../objects.js';
import { shell } from '../text.js';
import type { Policy } from './facts.js';

/** The annotation wins, whoever wrote it; the cordon copies the flag's deadline into it. */
export function deadlineOf(node: Node, { terminationGraceMs }: Policy): number | undefined {
  if (node.deadline) return node.deadline.atMs;
  if (terminationGraceMs === undefined || node.deletedAtMs === undefined) return undefined;
  return node.deletedAtMs + terminationGraceMs;
}

/** The time is worked out when the command runs, by GNU or BSD date: one that we printed would go stale. */
export function setDeadlineCommand({ name }: Node): string {
  const inTenMinutes = '$(date -u -d +10min +%FT%TZ 2>/dev/null || date -u -v+10M +%FT%TZ)';
  return shell`kubectl annotate node ${name} --overwrite ${STEERING.deadline}=` + inTenMinutes;
}
