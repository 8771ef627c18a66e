// These are apart from their types, because the workflows import those and must not bundle zod.
import * as z from 'zod';
import { parseSelector } from '../primitives/label-selectors.js';
import { type ConfiguredHook, HOOK_OUTCOMES, HOOK_POINTS, type HookRun } from './hook-run.js';

const timeMs = z.number().min(0).max(8e15);
const name = z.string().regex(/^[\w.-]{1,63}$/);

export const configuredHookSchema: z.ZodType<ConfiguredHook> = z.object({
  name,
  at: z.enum(HOOK_POINTS),
  kind: z.enum(['http', 'promql', 'workflow']),
  nodeSelector: z.string().refine(isSelector).optional(),
  timeoutMs: z.number(),
  onTimeout: z.enum(['block', 'continue']),
  workflow: z.object({ type: z.string(), taskQueue: z.string() }).optional(),
});

export const hookRunSchema = z.object({
  name,
  at: z.enum(HOOK_POINTS),
  kind: z.enum(['http', 'promql', 'workflow', 'annotation']),
  startedAtMs: timeMs,
  endedAtMs: timeMs.optional(),
  podUid: z.string().optional(),
  outcome: z.enum(HOOK_OUTCOMES).optional(),
  answer: z.string().optional(),
  isRefused: z.boolean().optional(),
}) satisfies z.ZodType<HookRun>;

function isSelector(text: string): boolean {
  try {
    parseSelector(text);
    return true;
  } catch {
    return false;
  }
}
