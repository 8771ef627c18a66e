// Every failure of a step becomes a blocker, so that nothing stalls without a cause.
import { ApplicationFailure } from '@temporalio/activity';
import { AwsError } from '../../clients/aws/call.js';
import { isRefusal, KubeError, KubeUnavailable, UnreadableObject } from '../../clients/kubernetes/errors.js';
import {
  awsFinding,
  type Blocker,
  dated,
  type Finding,
  kubernetesFinding,
  unexpectedFinding,
} from '../../domain/blockers/blocker.js';
import { unreadableFinding } from '../../domain/kubernetes/unreadable.js';
import { standbyFinding } from '../../domain/ownership/standby.js';
import { messageOf } from '../../domain/primitives/errors.js';
import { oneLine } from '../../domain/primitives/text.js';
import { SECOND_MS } from '../../domain/primitives/time.js';
import { StandingBy } from './services.js';
import { isRetry } from './temporal.js';

/** A first failure that came this quickly is retried in silence, since most are a dropped connection or a restart. */
const QUICK_FAILURE_MS = 5 * SECOND_MS;

/** A watch is broken, so nothing may be decided from the cache. */
export class CacheBehind extends Error {}

export function findingOfFailure(error: unknown, subject: string): Finding {
  if (error instanceof StandingBy) return standbyFinding(error.message);
  if (error instanceof UnreadableObject) return unreadableFinding(error.object);
  if (error instanceof AwsError) return awsFinding(error.failure, subject);
  const isOfKubernetes = [KubeError, KubeUnavailable, CacheBehind].some((type) => error instanceof type);
  return isOfKubernetes
    ? kubernetesFinding(oneLine(messageOf(error)), subject, isRefusal(error))
    : unexpectedFinding(messageOf(error), subject);
}

interface Attempt {
  subject: string;
  /** The blockers that the workflow shows. */
  shown: readonly Blocker[];
  startedAtMs: number;
  signal: AbortSignal;
}

/** The blocker for a failure. It rethrows a cancellation, a request for a retry, and a failure that may be passing. */
export function blockersOfFailure(
  error: unknown,
  { subject, shown, startedAtMs, signal }: Attempt,
): Blocker[] {
  if (signal.aborted || error instanceof ApplicationFailure) throw error;
  const finding = findingOfFailure(error, subject);
  const isFirst = !isRetry() && shown.length === 0 && Date.now() < startedAtMs + QUICK_FAILURE_MS;
  if (isFirst && finding.clearsByItself && !(error instanceof StandingBy)) throw error;
  return dated([finding], shown, Date.now());
}
