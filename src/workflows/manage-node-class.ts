import type { ClassSteps } from '../activities/node-class/index.js';
import type { ClassReport, ClassTarget } from '../domain/node-class/step.js';
import { markdownCode, markdownText } from '../domain/primitives/text.js';
import { type Journal, openJournal } from '../domain/temporal/journal.js';
import { detailsOf, section } from './engine/details.js';
import { type Definition, Run, type RunInput } from './engine/run.js';
import { proxySteps } from './engine/steps.js';

const steps = proxySteps<ClassSteps>();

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
  input: RunInput<ClassTarget, NodeClassState>,
): Promise<NodeClassResult> {
  const run = new Run(input, nodeClass);
  const last = await run.inOrder(async () => {
    // This repeats on a timer and on each edit, until the class is deleted. No later step creates anything.
    await run.step('Resolving', steps.refreshNodeClass);
    await run.step('AwaitingNodeClaims', steps.awaitNodeClaims);
    await run.step('DeletingResources', steps.deleteProfilesAndTemplates);
    await run.step('Releasing', steps.removeClassFinalizer);
  });

  run.enter(last?.status === 'done' ? 'Deleted' : 'Released');
  const { phase, notes, timeline } = run.state;
  return { outcome: phase, notes, timeline };
}

const nodeClass: Definition<ClassTarget, NodeClassState, { failures: number }, ClassReport> = {
  phases: {
    // These two say what the last refresh found. They come first so that a run which resumes in one skips no step.
    Ready: 'Refreshing a Ready class',
    NotReady: 'Refreshing a class that is not Ready',
    Resolving: 'Resolving AMIs, subnets, security groups and the instance profile',
    AwaitingNodeClaims: "Waiting for the class's NodeClaims to go",
    DeletingResources: 'Deleting launch templates and instance profiles',
    Releasing: 'Removing the finalizer',
  },
  firstState: (nowMs) => ({ ...openJournal('Resolving', nowMs), notes: [], failures: 0 }),
  resumes: true,
  requestOf: ({ failures }) => ({ failures }),
  withReport: (state, { status, notes, hasFailed }) => ({
    ...state,
    notes: notes ?? (status === 'waiting' ? state.notes : []),
    failures: hasFailed === false ? 0 : state.failures + Number(hasFailed === true),
  }),
  display({ nodeClass: { name } }, state) {
    const notes = section(
      'Notes',
      state.notes.map((note) => `- ${markdownText(note)}`),
    );
    return { details: detailsOf(state, `EC2NodeClass ${markdownCode(name)}`, undefined, notes) };
  },
};
