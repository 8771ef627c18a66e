// What a termination tells the cluster and the log. Event reasons are Karpenter's where it has one.
import type { EventType } from '../../clients/kubernetes/events.js';
import { type Blocker, type BlockerKind, explain } from '../../domain/blockers/blocker.js';
import { type Node, type Pod, qualifiedName } from '../../domain/kubernetes/objects.js';
import { DO_NOT_DISRUPT, SAFE_TO_EVICT } from '../../domain/names/names.js';
import { quoted } from '../../domain/primitives/text.js';
import { formatTimestamp } from '../../domain/primitives/time.js';
import { protectionOf } from '../../domain/termination/pods.js';
import { describeCause } from '../shared/evictions.js';
import type { NodeState, StepScope } from './node-state.js';

const ROUTINE_WAITS: BlockerKind[] = [
  'WaitingForTurn',
  'AwaitingRollout',
  'EvictionUnanswered',
  'SurgePending',
  'TrafficStillNeeded',
  'LoadBalancerTarget',
  'GroupTerminating',
];

export function nodeEvent(
  { services, target }: StepScope,
  type: EventType,
  reason: string,
  message: string,
): void {
  services.events.recordAndLog({ kind: 'Node', ...target.node }, type, reason, message, {
    node: target.node.name,
    instance: target.instance.id,
  });
}

export function blockerEvents({ scope, stage }: NodeState, blockers: readonly Blocker[]): void {
  // A hook has Events of its own, since its blocker changes with every answer.
  for (const blocker of blockers.filter(({ kind }) => kind !== 'AwaitingHook')) {
    if (ROUTINE_WAITS.includes(blocker.kind)) nodeEvent(scope, 'Normal', blocker.kind, explain(blocker));
    else nodeEvent(scope, 'Warning', stage.blockedReason ?? 'TerminationBlocked', explain(blocker));
  }
}

export function deadlineEvent(scope: StepScope, deadlineMs: number): void {
  const message = `Pods still here are deleted in time for ${formatTimestamp(deadlineMs)}, whatever protects them.`;
  nodeEvent(scope, 'Warning', 'TerminationGracePeriodExpiring', message);
}

export function surgeEvent({ services: { events }, target }: StepScope, pod: Pod): void {
  const message = `Taken out of its ReplicaSet, so that a replacement is Ready before it leaves node ${target.node.name}.`;
  events.recordAndLog({ kind: 'Pod', ...pod }, 'Normal', 'Surged', message, {
    node: target.node.name,
    pod: qualifiedName(pod),
  });
}

export function evictionEvents(
  { services, target }: StepScope,
  { rollout }: Node,
  pod: Pod,
  shortfall?: string,
): void {
  const { events, log } = services;
  const subject = { kind: 'Pod', ...pod };
  if (shortfall)
    events.record(
      subject,
      'Warning',
      'NotSurged',
      `Evicted with no replacement Ready, because ${shortfall}.`,
    );
  const { kind } = protectionOf(pod);
  const annotation = `${DO_NOT_DISRUPT} is ${quoted(pod.doNotDisrupt ?? '')}`;
  if (kind === 'invalid') {
    const message = `${annotation}, which protects nothing: write "true" or a duration such as 90m.`;
    events.record(subject, 'Warning', 'InvalidDoNotDisruptAnnotation', message);
  }
  if (pod.isUnsafeToEvict && !pod.isDaemon)
    events.record(
      subject,
      'Warning',
      'NotSafeToEvict',
      `Evicted despite ${SAFE_TO_EVICT}=false, which does not hold up a Node that is deleted.`,
    );
  if (kind === 'timed')
    events.record(subject, 'Normal', 'DoNotDisruptGracePeriodElapsed', `${annotation}, which is over.`);
  events.record(
    subject,
    'Normal',
    'Evicted',
    rollout
      ? `Evicted from node ${target.node.name} ${rollout.role === 'old' ? 'by' : 'in a rollback of'} ${describeCause(services, rollout, rollout.cause?.message)}`
      : `Evicted from node ${target.node.name}, which is being terminated.`,
  );
  log.debug({ node: target.node.name, pod: qualifiedName(pod) }, 'Evicted a pod');
}

export function deletionEvent(
  { services: { events, log }, target }: StepScope,
  pod: Pod,
  graceSeconds: number,
): void {
  const message = `Deleted with ${graceSeconds}s of grace to meet the deadline of node ${target.node.name}.`;
  events.record({ kind: 'Pod', ...pod }, 'Normal', 'Disrupted', message);
  log.info({ node: target.node.name, pod: qualifiedName(pod) }, message);
}
