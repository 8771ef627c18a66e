// The one place that knows how src names a rollout's steps, and how `runStep` treats a look at one.
import { REPLACEMENT_STEPS, ROLLOUT_STEPS } from '../../../src/activities/rollout/index.js';
import {
  ReplacementEnded,
  ReplacementScope,
  RolloutScope,
} from '../../../src/activities/rollout/shared/scope.js';
import { Conflict } from '../../../src/activities/shared/writers.js';
import { AwsError } from '../../../src/clients/aws/call.js';
import { RolloutGone } from '../../../src/clients/kubernetes/rollouts.js';
import { awsFinding, dated } from '../../../src/domain/blockers/blocker.js';
import { sample } from '../../../src/domain/primitives/text.js';
import { recordedBlockers } from '../../../src/domain/rollout/status.js';

/** Looks at a step once. Resolves to its answer, or to undefined if it has to be looked at again. */
export async function reconcileStep(wait, services, signal, quietly) {
  const { activity, args } = wait;
  const [request] = args;
  const { target } = request;
  const Scope = activity in ROLLOUT_STEPS ? RolloutScope : ReplacementScope;
  const scope = (wait.stepScope ??= new Scope(services, target, signal));

  let state;
  try {
    if (target.rollout.kind) await services.rollouts.read(target.rollout, signal);
    scope.beginReconcile();
    state = await (ROLLOUT_STEPS[activity] ?? REPLACEMENT_STEPS[activity])(scope, request);
    if (state.status !== 'not-yet') {
      if (scope.blockers.length > 0) await scope.setBlockers([]);
      return state;
    }
  } catch (error) {
    if (error instanceof RolloutGone || error instanceof ReplacementEnded) return { status: 'stopped' };
    if (error instanceof Conflict) return undefined;
    if (!(error instanceof AwsError)) throw error;
    // The real loop backs off after a failure.
    state = { findings: [awsFinding(error.failure, scope.subject)], sleepMs: 5000 };
  }

  const { findings, sleepMs, hasNotBegun } = state;
  // The look itself may have ended the replacement, which the next one then finds.
  if (target.node && !scope.rollout.status.underWay.some(({ uid }) => uid === target.node.uid))
    return undefined;
  if (!hasNotBegun) await scope.showStep(request.phase);
  if (scope.hasUnseenEdit || !areRecorded(findings, scope.blockers))
    await quietly(() => scope.setBlockers(recordedBlockers(findings, scope.blockers, Date.now())));
  if (sleepMs === undefined) return undefined;
  return { status: 'waiting', blockers: sample(dated(findings, request.shown, Date.now())), sleepMs };
}

/** A pool's record keeps only two blockers. A message that counts down is not worth a write here. */
function areRecorded(findings, blockers) {
  return (
    Math.min(findings.length, 2) === Math.min(blockers.length, 2) &&
    blockers.every(
      ({ kind, subject }, index) => findings[index]?.kind === kind && findings[index].subject === subject,
    )
  );
}
