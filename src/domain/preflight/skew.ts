// https://kubernetes.io/releases/version-skew-policy/#kubelet
import type { Node } from '../kubernetes/objects.js';
import type { Cause } from './report.js';

const MAX_MINORS_BEHIND = 3;

/** Names a kubelet that is outside Kubernetes' skew policy, or would be after the next upgrade of the control plane. */
export function skewRisk({ kubeletMinor }: Node, serverMinor: number | undefined): Cause | undefined {
  if (kubeletMinor === undefined || serverMinor === undefined) return undefined;
  const behind = serverMinor - kubeletMinor;
  if (behind >= 0 && behind < MAX_MINORS_BEHIND) return undefined;

  const distance = behind < 0 ? 'newer than' : `${behind} minor versions behind`;
  const consequence =
    behind === MAX_MINORS_BEHIND
      ? `After an upgrade of the control plane to 1.${serverMinor + 1}, Kubernetes would not support that.`
      : 'Kubernetes does not support that.';
  return {
    verdict: 'risky',
    kind: 'KubeletSkew',
    namespace: '',
    workload: `Kubelet/1.${kubeletMinor}`,
    message: `The kubelet is ${distance} the API server's 1.${serverMinor}. ${consequence}`,
    advice: behind < 0 ? 'Upgrade the control plane.' : 'Roll these nodes to a newer image first.',
  };
}
