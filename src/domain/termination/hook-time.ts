// How much time a termination can spare its hooks, and which pods stay for them.
import type { HookPoint } from '../annotations/hook-run.js';
import { configuredFor, declaredOn, describeConfigured, describeDeclaration } from '../hooks/sequence.js';
import { ceilingOf } from '../interruptions/notices.js';
import type { Pod } from '../kubernetes/objects.js';
import { earliest, SECOND_MS } from '../primitives/time.js';
import { deadlineOf } from './deadline.js';
import type { Facts } from './facts.js';
import { openNotices } from './group.js';

/** For the request that removes a pod, and for its kubelet. */
const START_MARGIN_MS = 5 * SECOND_MS;

type HookTimeFacts = Pick<Facts, 'node' | 'pods' | 'owner' | 'claim' | 'policy'>;

/** A deadline, a spot reclaim or a lifecycle hook's ceiling leaves hooks only the time that these pods do not need. */
export function cutoffFor(pods: readonly Pod[], facts: HookTimeFacts): number | undefined {
  const { reclaimAtMs, hook } = openNotices(facts.node);
  const fixedEndMs = earliest(reclaimAtMs, hook && ceilingOf(hook));
  const endMs = earliest(deadlineOf(facts), fixedEndMs && fixedEndMs - START_MARGIN_MS);
  return endMs && endMs - Math.max(0, ...pods.map(({ graceMs }) => graceMs));
}

/** The pods that have a pre-terminate hook's annotation, or that such an annotation on the Node names as its owner. */
export function hookOwnersOn({ node, pods }: Pick<HookTimeFacts, 'node' | 'pods'>): Pod[] {
  const hasEnded = (name: string): boolean =>
    (node.hooks?.runs ?? []).some(
      (run) =>
        run.name === name &&
        run.at === 'pre-terminate' &&
        run.kind === 'annotation' &&
        run.outcome !== undefined &&
        run.outcome !== 'done',
    );
  const open = node.rollout?.isDrainOnly
    ? []
    : declaredOn(node, pods, 'pre-terminate').filter(({ name }) => !hasEnded(name));
  const isNamed = ({ namespace, name, controller }: Pod, owner: string): boolean =>
    [name, controller?.name].some((one) => one && owner === `${namespace}/${one}`);
  return open.length === 0
    ? []
    : pods.filter(
        (pod) =>
          !pod.deletion && open.some((hook) => (hook.pod ? hook.pod === pod : isNamed(pod, hook.owner))),
      );
}

/** The owners that have to keep running just now, and when that ends by itself. */
export function podsKeptForHooks(
  facts: HookTimeFacts,
  nowMs: number,
): { pods: Pod[]; untilMs?: number } | undefined {
  const pods = hookOwnersOn(facts);
  const untilMs = pods.length > 0 ? cutoffFor(pods, facts) : undefined;
  return pods.length > 0 && nowMs < (untilMs ?? Infinity) ? { pods, untilMs } : undefined;
}

/** The hooks that the node has yet to pass, for whoever explains a drain beforehand. `pod` is set for a pod's annotation. */
export function hooksAhead(
  { node, pods, policy }: HookTimeFacts,
  points: readonly HookPoint[] = ['pre-drain', 'pre-terminate'],
): { name: string; description: string; pod?: Pod }[] {
  const hasEnded = (hook: { name: string; at: HookPoint }): boolean =>
    (node.hooks?.runs ?? []).some(({ name, at, outcome }) => name === hook.name && at === hook.at && outcome);
  return points.flatMap((at) => [
    ...declaredOn(node, pods, at)
      .filter((hook) => !hasEnded(hook))
      .map((hook) => ({ name: hook.name, description: describeDeclaration(hook), pod: hook.pod })),
    ...configuredFor(node, at, policy.hooks)
      .filter((hook) => !hasEnded(hook))
      .map((hook) => ({ name: hook.name, description: describeConfigured(hook) })),
  ]);
}
