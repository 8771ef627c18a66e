import { isLive, type Pod } from '../../domain/kubernetes/objects.js';
import { describePods } from '../../domain/kubernetes/pod-health.js';
import { counted } from '../../domain/primitives/text.js';
import { type Check, check } from './check.js';

const componentOf = ({ labels }: Pod): string | undefined => labels['app.kubernetes.io/component'];

function isFromChart(pod: Pod): boolean {
  return pod.labels['app.kubernetes.io/name'] === 'mortise' && componentOf(pod) !== undefined;
}

/** A pod that is only starting is no failure, because a pipeline may run `doctor` straight after `helm install`. */
function cannotStart({ restarts, waiting }: Pod): boolean {
  return restarts !== undefined || waiting?.isLasting === true;
}

function describeWithCommand(pod: Pod): string {
  const command = pod.restarts ? `logs ${pod.name} --previous` : `describe pod ${pod.name}`;
  return `${describePods([pod])} Run: kubectl -n ${pod.namespace} ${command}`;
}

/** Says nothing if the chart has no pod in the cluster, since Mortise may run beside it. */
export function judgeOwnPods(all: readonly Pod[]): Check[] {
  const pods = all.filter((pod) => isFromChart(pod) && isLive(pod));
  if (pods.length === 0) return [];
  const unready = pods.filter(({ ready }) => !ready);
  const isDown = unready.some(
    (pod) =>
      cannotStart(pod) && !pods.some((other) => other.ready && componentOf(other) === componentOf(pod)),
  );
  const message = `Ready: ${pods.length - unready.length} of the chart's ${counted(pods.length, 'pod')}`;
  const status = isDown ? 'failed' : unready.length > 0 ? 'warning' : 'ok';
  return [check('Pods', status, message, unready.map(describeWithCommand))];
}
