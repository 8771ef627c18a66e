// Who started, paused, resumed, aborted or undid a rollout. It is an annotation, written together with the edit itself.
import * as z from 'zod';
import { ROLLOUT_ACTIONS } from '../names/names.js';
import { parseJson } from '../primitives/json.js';
import { lenientList } from '../primitives/lenient-list.js';

const MAX_ACTIONS = 100;

const actionSchema = z.object({
  action: z.enum(['start', 'pause', 'resume', 'abort', 'undo']),
  /** The user, as the API server names them, or the policy. */
  by: z.string(),
  reason: z.string().optional(),
  atMs: z.number(),
});
export type RolloutAction = z.output<typeof actionSchema>;

const actionsSchema = lenientList(actionSchema).catch([]);

export function parseActions(json: string | undefined): RolloutAction[] {
  return json === undefined ? [] : actionsSchema.parse(parseJson(json));
}

/** The first action stays however many follow, since it says why the rollout exists. */
export function actionsAnnotation(
  earlier: readonly RolloutAction[],
  action: RolloutAction,
): Record<string, string> {
  const [first, ...later] = [...earlier, action];
  return { [ROLLOUT_ACTIONS]: JSON.stringify([first, ...later.slice(1 - MAX_ACTIONS)]) };
}
