// `mortise rollout pause`, `resume` and `abort`. Each is an edit of the spec, as GitOps or kubectl could make it.
import type { RolloutSpec } from '../../domain/api/node-rollout.js';
import { isOpen } from '../../domain/explain/rollout.js';
import { UserError } from '../../domain/primitives/errors.js';
import { counted } from '../../domain/primitives/text.js';
import { isPaused } from '../../domain/replacement/replacement.js';
import { namesOf } from '../../domain/rollout/plan.js';
import { isAborted, type NodeRollout } from '../../domain/rollout/rollout.js';
import { countsOf } from '../../domain/rollout/status.js';
import { confirm } from '../shared/confirm.js';
import { print, printAs } from '../shared/print.js';
import type { RolloutFlags } from './flags.js';
import { connectTo, editRollout, findRollout } from './objects.js';
import { conclude, resultOf } from './status.js';

interface Edit {
  spec: Partial<RolloutSpec>;
  /** What it does. */
  preview: string;
  /** An edit that only stops harm does not ask. */
  asks: boolean;
}

export function pause(name: string, flags: RolloutFlags): Promise<void> {
  return edit('pause', name, flags, (rollout) => {
    if (rollout.status.halt) return `Rollout ${rollout.name} has halted, so there is nothing to pause.`;
    const preview = `Rollout ${rollout.name} launches, evicts and terminates nothing more until it is resumed.`;
    return { spec: { paused: true }, preview, asks: false };
  });
}

export function resume(name: string, flags: RolloutFlags): Promise<void> {
  return edit('resume', name, flags, (rollout, nowMs) => {
    const { halt } = rollout.status;
    if (!halt && !isPaused(rollout)) return `Rollout ${rollout.name} is neither paused nor halted.`;
    // Only a time later than the halt lifts it, and this machine's clock may be behind the worker's.
    const resumedAtMs = Math.max(nowMs, (halt?.atMs ?? 0) + 1);
    const preview = halt
      ? `Rollout ${rollout.name} halted: ${halt.message} It is planned again, and tries a new canary.`
      : `Rollout ${rollout.name} goes on, with ${counted(rollout.status.remaining, 'node')} left.`;
    return {
      spec: { paused: false, resumedAt: new Date(resumedAtMs).toISOString() },
      preview,
      asks: halt !== undefined,
    };
  });
}

export function abort(name: string, flags: RolloutFlags): Promise<void> {
  return edit('abort', name, flags, (rollout) => {
    const { underWay } = rollout.status;
    const putBack =
      underWay.length > 0
        ? ` The old nodes under way are put back, and their new ones drained and terminated: ${namesOf(underWay)}.`
        : '';
    const preview = `Rollout ${rollout.name} stops for good. ${countsOf(rollout)} Those stay as they are.${putBack}`;
    return { spec: { aborted: true }, preview, asks: true };
  });
}

/** `decide` answers with a sentence if there is nothing to do. */
async function edit(
  action: 'pause' | 'resume' | 'abort',
  name: string,
  flags: RolloutFlags,
  decide: (rollout: NodeRollout, nowMs: number) => Edit | string,
): Promise<void> {
  const snapshot = await connectTo(flags);
  const rollout = await findRollout(snapshot, name);
  const ending = isAborted(rollout) ? 'has been aborted' : isOpen(rollout) ? undefined : 'is complete';
  if (ending && action !== 'abort')
    throw new UserError(`Cannot ${action} rollout ${rollout.name}: it ${ending}.`);

  const decided = ending ? `Rollout ${rollout.name} ${ending} already.` : decide(rollout, snapshot.now());
  const wanted = action === 'abort' && ending !== 'is complete' ? 'Aborted' : 'Complete';
  if (typeof decided === 'string') {
    print([decided]);
    return conclude(snapshot, rollout, flags, { action, wanted });
  }

  if (
    !(await confirm(snapshot, { ...flags, yes: flags.yes ?? (!decided.asks || undefined) }, [
      decided.preview,
    ]))
  ) {
    printAs(flags.output, resultOf(snapshot, flags, action, { name: rollout.name }), () => []);
    return;
  }
  const written = await editRollout(snapshot, rollout, decided.spec, { action, reason: flags.reason });
  await conclude(snapshot, written, flags, { action, wanted });
}
