import { stageOf } from '../domain/lifecycle/stage.js';
import { CLASS_STAGES, type ClassStepResult, type ClassTarget } from '../domain/node-class/stages.js';
import { markdownCode, markdownText } from '../domain/primitives/text.js';
import {
  blockersSection,
  type Journal,
  noted,
  openJournal,
  report,
  section,
  timelineSection,
} from './engine/details.js';
import {
  type Lifecycle,
  type LifecycleInput,
  LifecycleRun,
  unknownResult,
  whileBlocked,
} from './lifecycle.js';

interface NodeClassState extends Journal {
  notes: string[];
  /** How many refreshes in a row have met a failure. */
  failures: number;
}

interface NodeClassResult extends Pick<NodeClassState, 'notes' | 'timeline'> {
  /** `Deleted`, or `Released` if Mortise no longer manages a class that it has not torn down. */
  outcome: string;
}

/** The whole life of one EC2NodeClass. One workflow refreshes it and tears it down, so the two cannot race. */
export async function manageNodeClass(
  input: LifecycleInput<ClassTarget, NodeClassState>,
): Promise<NodeClassResult> {
  const { phase, notes, timeline } = await new LifecycleRun(nodeClass, input).untilEnded();
  return { outcome: phase, notes, timeline };
}

const nodeClass: Lifecycle<ClassTarget, NodeClassState, ClassStepResult> = {
  stages: CLASS_STAGES,
  firstState: (nowMs) => ({ ...openJournal(CLASS_STAGES[0].phase, nowMs), notes: [], failures: 0 }),
  inputOf: ({ failures }) => ({ failures }),

  advance(state, result, nowMs) {
    const following = CLASS_STAGES[CLASS_STAGES.indexOf(stageOf(CLASS_STAGES, state.phase)) + 1];
    const entering = (phase: string, notes: string[] = []): NodeClassState =>
      noted({ ...state, notes }, phase, nowMs);
    switch (result.status) {
      case 'refreshed': {
        const { ready, notes, failed, sleepMs } = result;
        const refreshed = {
          ...entering(ready ? 'Ready' : 'NotReady', notes),
          failures: failed ? state.failures + 1 : 0,
        };
        return { next: 'sleep', state: refreshed, sleepMs, summary: 'Until the next refresh' };
      }
      case 'blocked':
        return whileBlocked(state, result, nowMs);
      case 'done':
        return following
          ? { next: 'reconcile', state: entering(following.phase) }
          : { next: 'end', state: entering('Deleted') };
      case 'ended': {
        // A retry of the last stage finds that its first attempt has removed the finalizer.
        const isDeleted = !following && result.finalizerIsOff;
        const last = isDeleted ? entering('Deleted') : entering('Released', [result.message]);
        return { next: 'end', state: last };
      }
      default:
        return unknownResult(result);
    }
  },

  display: ({ nodeClass: { name } }, state) => ({
    phase: state.phase,
    details: report(
      `### ${state.phase}: EC2NodeClass ${markdownCode(name)}`,
      blockersSection(state),
      section(
        'Notes',
        state.notes.map((note) => `- ${markdownText(note)}`),
      ),
      timelineSection(state),
    ),
  }),
};
