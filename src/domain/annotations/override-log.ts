// The annotation in which `hold`, `force` and the other override commands record themselves.
import * as z from 'zod';
import { lenientList } from '../primitives/lenient-list.js';

const MAX_ENTRIES = 20;

export const overrideSchema = z.object({
  action: z.enum(['hold', 'resume', 'force', 'retire', 'cancel', 'release']),
  /** Absent, like `by`, for an annotation that was written by hand. */
  atMs: z.number().min(0).max(8e15).optional(),
  by: z.string().max(300).optional(),
  reason: z.string().max(500).optional(),
  /** The override was part of a `hold --all`. */
  all: z.boolean().optional(),
  /** The deadline that `force` set. */
  deadline: z.string().max(100).optional(),
});

export const overrideLog = lenientList(overrideSchema).transform((entries) => entries.slice(-MAX_ENTRIES));
export type Override = z.output<typeof overrideSchema>;
