// What a real kubelet reports on a node whose image is bad. The texts are those that the lab's nodes give.
import type { Pod } from '../src/domain/kubernetes/objects.js';
import { PROBE_LABEL } from '../src/domain/names/names.js';

/** A label of a Node, whose value is a `NodeFault`. */
export const NODE_FAULT = 'sandbox.mortise.sh/fault';

/** With `no-network`, as with no kube-proxy, the Node and its pods are Ready and only a probe pod can tell. */
export type NodeFault = 'no-network' | 'no-cni' | 'broken-cni' | 'no-pull';

export const NO_CNI = {
  reason: 'KubeletNotReady',
  message:
    'container runtime network not ready: NetworkReady=false reason:NetworkPluginNotReady message:Network plugin returns error: cni plugin not initialized',
};

export interface Failure {
  phase: string;
  container: object;
  warning?: { reason: string; message: string };
}

/** How the pod fails on a Node with this fault, if it does. */
export function failureOf(pod: Pod, fault: string | undefined, now: string): Failure | undefined {
  if (fault === 'broken-cni') {
    const message =
      'Failed to create pod sandbox: plugin type="bridge-v2" failed (add): failed to find plugin "bridge-v2" in path [/usr/lib/cni]';
    const container = { state: { waiting: { reason: 'ContainerCreating' } } };
    return { phase: 'Pending', container, warning: { reason: 'FailedCreatePodSandBox', message } };
  }
  if (fault === 'no-pull') {
    const message = 'failed to resolve reference: pulling from host failed with status code: 403 Forbidden';
    return { phase: 'Pending', container: { state: { waiting: { reason: 'ErrImagePull', message } } } };
  }
  if (fault !== 'no-network' || !(PROBE_LABEL in pod.labels)) return undefined;
  const message = 'cannot reach the Service at 10.100.0.1 (timed out)';
  const terminated = { reason: 'Error', exitCode: 1, message, finishedAt: now };
  const state = { waiting: { reason: 'CrashLoopBackOff' } };
  return { phase: 'Running', container: { restartCount: 1, state, lastState: { terminated } } };
}
