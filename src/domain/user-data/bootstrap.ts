// What every family's user data is made from.
import type { NodeClassSpec } from '../api/ec2-node-class.js';
import type { Taint } from '../kubernetes/objects.js';
import type { Labels } from '../primitives/label-selectors.js';
import { byText } from '../primitives/text.js';

export interface ClusterDetails {
  name: string;
  endpoint: string;
  /** Base64, as a kubeconfig has it. */
  caBundle: string;
  /** Only AL2023 needs it. */
  serviceCidr?: string;
  dnsIp?: string;
}

export interface Bootstrap {
  cluster: ClusterDetails;
  kubelet: NonNullable<NodeClassSpec['kubelet']>;
  labels: Labels;
  taints: readonly Taint[];
  usesRaid: boolean;
  /** The class's own user data. */
  custom: string;
}

/** The message completes "spec.userData …". It never quotes the data, which may hold secrets. */
export class MalformedUserData extends Error {}

export function pairs(map: Labels, separator = '='): string {
  return Object.entries(map)
    .sort(([a], [b]) => byText(a, b))
    .map((pair) => pair.join(separator))
    .join();
}

/** Some families' bootstrap scripts take the kubelet's settings as this one string of flags. */
export function kubeletFlags({ kubelet, labels, taints }: Bootstrap): string {
  const flags = {
    'node-labels': pairs(labels),
    'register-with-taints': taints
      .map(({ key, value, effect }) => `${key}${value ? `=${value}` : ''}:${effect}`)
      .join(),
    'max-pods': kubelet.maxPods,
    'pods-per-core': kubelet.podsPerCore,
    'system-reserved': pairs(kubelet.systemReserved ?? {}),
    'kube-reserved': pairs(kubelet.kubeReserved ?? {}),
    'eviction-hard': pairs(kubelet.evictionHard ?? {}, '<'),
    'eviction-soft': pairs(kubelet.evictionSoft ?? {}, '<'),
    'eviction-soft-grace-period': pairs(kubelet.evictionSoftGracePeriod ?? {}),
    'eviction-max-pod-grace-period': kubelet.evictionMaxPodGracePeriod,
    'image-gc-high-threshold': kubelet.imageGCHighThresholdPercent,
    'image-gc-low-threshold': kubelet.imageGCLowThresholdPercent,
    'cpu-cfs-quota': kubelet.cpuCFSQuota,
  };
  return Object.entries(flags)
    .flatMap(([flag, value = '']) => (value === '' ? [] : `--${flag}=${String(value)}`))
    .join(' ');
}
