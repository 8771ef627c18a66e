// The wording of what a pod can block a drain with.
import type { BlockerKind, Finding } from '../blockers/blocker.js';
import { type Command, command, type Fix } from '../blockers/fix.js';
import { isFinished, isJobPod, type Node, type Pod, qualifiedName } from '../kubernetes/objects.js';
import { DO_NOT_DISRUPT, SAFE_TO_EVICT } from '../names/names.js';
import { describeRollout, rolloutCommand } from '../ownership/rollout-names.js';
import { quoted } from '../primitives/text.js';
import { formatTimestamp } from '../primitives/time.js';
import { forceFix } from './deadline.js';
import type { Facts } from './facts.js';
import { type DrainContext, holdsAt, lateEvictionAtMs, protectionOf, waitsForSafeToEvict } from './pods.js';

/** `predicate` completes a sentence about the pod. */
export function about(
  pod: Pod,
  kind: BlockerKind,
  predicate: string,
  clearsByItself: boolean,
  remedy?: Remedy,
): Finding {
  const owner = pod.controller && `${pod.controller.kind}/${pod.controller.name}`;
  const sentence = `Pod ${qualifiedName(pod)}${owner ? ` of ${owner}` : ''} ${predicate}.`;
  const { advice, fix } = remedy ?? {};
  const message = advice ? `${sentence} ${advice}` : sentence;
  return { kind, subject: `pod/${qualifiedName(pod)}`, owner, message, clearsByItself, fix };
}

/** A way out of a blocker. */
export interface Remedy {
  /** What a person should do or know, whether or not they use the fix. */
  advice?: string;
  fix?: Fix;
}

/** `advice` is the harmless way out, which no one command can do. */
export function forceRemedy(facts: Facts, advice: string): Remedy {
  return {
    advice,
    fix: forceFix(facts, 'Failing that, the fix sets a deadline, once it has listed who loses what.'),
  };
}

/** A pod that has had its grace, and that only its finalizers keep. */
export function stuckFinding(pod: Pod, { isDrainedByOthers }: Facts, nowMs: number): Finding | undefined {
  const { deletion, finalizers, namespace, name } = pod;
  if (!deletion || finalizers.length === 0 || (nowMs < deletion.dueAtMs && !isFinished(pod)))
    return undefined;
  const predicate = `is kept by the finalizer ${quoted(finalizers.join(', '), 200)}`;
  const remedy = isDrainedByOthers
    ? {
        advice: 'Its controller has to remove it.',
        fix: {
          effect: 'The fix does so by force, and that controller then never does its clean-up for this pod.',
          run: [
            command`kubectl -n ${namespace} patch pod ${name} --type merge -p ${JSON.stringify({ metadata: { finalizers: null } })}`,
          ],
        },
      }
    : { advice: 'The drain goes on a minute after its grace.' };
  return {
    ...about(pod, 'PodFinalizer', predicate, true, remedy),
    sinceMs: Math.min(nowMs, deletion.dueAtMs),
  };
}

/** Why a pod that has to leave is not evicted yet. */
export function waitFinding(
  pod: Pod,
  reason: 'do-not-disrupt' | 'recreated' | 'rollout',
  facts: Facts,
  context: DrainContext,
): Finding {
  const { rollout } = facts.node;
  if (reason === 'rollout' && rollout)
    return about(pod, 'AwaitingRollout', `stays until ${describeRollout(rollout)} lets it move`, true, {
      advice: `See: ${rolloutCommand(rollout)}`,
    });
  return reason === 'recreated' ? recreatedFinding(pod, facts) : protectedFinding(pod, context);
}

/** The annotations that protect the pod now, each with its value. */
export function protectingAnnotations(
  pod: Pod,
  { nowMs, node }: DrainContext,
): [key: string, value: string][] {
  const protection = protectionOf(pod);
  const isProtected = holdsAt(protection, nowMs);
  return Object.entries({
    ...(isProtected && { [DO_NOT_DISRUPT]: pod.doNotDisrupt ?? '' }),
    ...(waitsForSafeToEvict(pod, node) && { [SAFE_TO_EVICT]: 'false' }),
  });
}

export function protectedFinding(pod: Pod, context: DrainContext): Finding {
  const protection = protectionOf(pod);
  const untilMs = protection.kind === 'timed' ? protection.untilMs : undefined;
  const annotations = protectingAnnotations(pod, context);
  const isTimed = pod.doNotDisrupt !== 'true' && !waitsForSafeToEvict(pod, context.node);
  const until = isTimed && untilMs ? ` until ${formatTimestamp(untilMs)}` : '';
  const annotate = (changes: string[]): Command =>
    command`kubectl -n ${pod.namespace} annotate pod ${pod.name} ${changes}`;
  return about(
    pod,
    'DoNotDisrupt',
    `is protected by ${annotations.map(([key]) => key).join(' and ')}${until}`,
    isTimed || isJobPod(pod),
    {
      fix: {
        effect:
          'Ask its owners first: with the fix it is evicted, and loses whatever it is in the middle of.',
        run: [annotate(annotations.map(([key]) => `${key}-`))],
        undo: [annotate(annotations.map((annotation) => annotation.join('=')))],
      },
    },
  );
}

export function recreatedFinding(pod: Pod, facts: Facts): Finding {
  const retryAtMs = lateEvictionAtMs(pod, facts.node);
  const retry =
    retryAtMs === undefined
      ? ''
      : `. In case the scheduler had not yet seen the cordon, Mortise tries again at ${formatTimestamp(retryAtMs)}`;
  const predicate = `keeps being put back on this node despite the cordon, so evicting it now would likely bring another${retry}`;
  return about(
    pod,
    'PodRecreated',
    predicate,
    isJobPod(pod),
    forceRemedy(facts, 'Take the nodeName, or the toleration that lets it return, out of its template.'),
  );
}

export function evictionRefusedFinding(
  pod: Pod,
  { message, askedAtMs }: { message: string; askedAtMs?: number },
): Finding {
  return {
    ...about(pod, 'EvictionRefused', `could not be removed: ${quoted(message, 300)}`, true),
    sinceMs: askedAtMs,
  };
}

export function unansweredEvictionFinding(pod: Pod, askedAtMs: number): Finding {
  const predicate =
    'is being evicted, and the API server has yet to answer. An admission webhook that hangs takes up to 30 s';
  return { ...about(pod, 'EvictionUnanswered', predicate, true), sinceMs: askedAtMs };
}

/** One finding for all exiting pods: it names the one with the most time left. */
export function exitingFinding(pods: readonly Pod[], node: Node): Finding {
  const dueAtMs = (pod: Pod): number => pod.deletion?.dueAtMs ?? 0;
  const last = pods.reduce((latest, pod) => (dueAtMs(pod) > dueAtMs(latest) ? pod : latest));
  const grace = `the grace of ${qualifiedName(last)} ends last, at ${formatTimestamp(dueAtMs(last))}`;
  return {
    kind: node.ready ? 'PodsExiting' : 'KubeletDown',
    subject: `node/${node.name}`,
    message: node.ready
      ? `Waiting for pods to exit; ${grace}.`
      : `The node is not Ready, so its pods may never finish; ${grace}, and Mortise and Karpenter go on within a minute of that.`,
    clearsByItself: true,
  };
}
