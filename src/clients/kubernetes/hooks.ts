// The annotations of hooks.
import type { HookAnnotation, HookRun } from '../../domain/annotations/hook-run.js';
import { hookRunSchema } from '../../domain/annotations/hook-schemas.js';
import { begunHttpHooks } from '../../domain/hooks/sequence.js';
import type { Node } from '../../domain/kubernetes/objects.js';
import { HOOK_PREFIXES, HOOKS } from '../../domain/names/names.js';
import { parseJson } from '../../domain/primitives/json.js';
import type { Labels } from '../../domain/primitives/label-selectors.js';
import { lenientList } from '../../domain/primitives/lenient-list.js';

const runList = lenientList(hookRunSchema);

export function parseHookAnnotations(annotations: Labels): HookAnnotation[] | undefined {
  const declared = Object.entries(annotations).flatMap(([key, owner]) =>
    (['pre-drain', 'pre-terminate'] as const).flatMap((at) =>
      key.startsWith(HOOK_PREFIXES[at]) ? { name: key.slice(HOOK_PREFIXES[at].length), at, owner } : [],
    ),
  );
  return declared.length > 0 ? declared : undefined;
}

export function parseNodeHooks(annotations: Labels): Node['hooks'] {
  const keys = Object.keys(annotations).filter((key) => key.includes('hook'));
  if (keys.length === 0) return undefined;
  return {
    declared: parseHookAnnotations(annotations) ?? [],
    skipped: keys.flatMap((key) =>
      key.startsWith(HOOK_PREFIXES.skip) && annotations[key] === 'true'
        ? key.slice(HOOK_PREFIXES.skip.length)
        : [],
    ),
    runs: runList.parse(parseJson(annotations[HOOKS.runs])),
    cancelled: runList.parse(parseJson(annotations[HOOKS.cancelled])),
  };
}

export function annotationsOfRuns(runs: readonly HookRun[]): Record<string, string | null> {
  return {
    [HOOKS.runs]: runs.length > 0 ? JSON.stringify(runs) : null,
    [HOOKS.point]: (runs.findLast(({ outcome }) => !outcome) ?? runs.at(-1))?.at ?? null,
  };
}

export function annotationsOfCancelled(runs: readonly HookRun[]): Record<string, string | null> {
  return { [HOOKS.cancelled]: runs.length > 0 ? JSON.stringify(runs) : null };
}

/** For a Node that stays after all. The hooks that had begun are noted in the same write, so that they are sure to be told. */
export function annotationsOnUndo({ hooks }: Node): Record<string, string | null> {
  if (!hooks) return {};
  return {
    ...annotationsOfRuns([]),
    ...annotationsOfCancelled([...hooks.cancelled, ...begunHttpHooks(hooks.runs)]),
    ...Object.fromEntries(hooks.skipped.map((name) => [HOOK_PREFIXES.skip + name, null])),
  };
}
