import { parse, stringify, TomlError } from 'smol-toml';
import type { Taint } from '../kubernetes/objects.js';
import { type Bootstrap, MalformedUserData } from './bootstrap.js';

type Table = Record<string, unknown>;

const EPHEMERAL_STORAGE = ['apiclient', 'ephemeral-storage'];
const MOUNT_INSTANCE_STORAGE = {
  // Every release that has the command takes these folders; only later ones have defaults.
  commands: [
    [...EPHEMERAL_STORAGE, 'init'],
    [...EPHEMERAL_STORAGE, 'bind', '--dirs', '/var/lib/containerd', '/var/lib/kubelet', '/var/log/pods'],
  ],
  essential: true,
  mode: 'always',
};

/** The user's TOML with our settings over it. Only labels are merged by key. */
export function bottlerocketUserData(bootstrap: Bootstrap): string {
  const { cluster, kubelet, labels, taints, usesRaid, custom } = bootstrap;
  const document = parseToml(custom);
  const settings = tableIn(document, 'settings');
  const kubernetes = tableIn(settings, 'kubernetes');
  Object.assign(tableIn(kubernetes, 'node-labels'), labels);

  const ours: Table = {
    'cluster-name': cluster.name,
    'api-server': cluster.endpoint,
    'cluster-certificate': cluster.caBundle,
    'cluster-dns-ip': kubelet.clusterDNS?.[0],
    'max-pods': integer(kubelet.maxPods),
    'node-taints': taintTable(taints),
    'system-reserved': kubelet.systemReserved,
    'kube-reserved': kubelet.kubeReserved,
    'eviction-hard': kubelet.evictionHard,
    'eviction-soft': kubelet.evictionSoft,
    'eviction-soft-grace-period': kubelet.evictionSoftGracePeriod,
    'eviction-max-pod-grace-period': integer(kubelet.evictionMaxPodGracePeriod),
    'image-gc-high-threshold-percent': kubelet.imageGCHighThresholdPercent?.toString(),
    'image-gc-low-threshold-percent': kubelet.imageGCLowThresholdPercent?.toString(),
    'cpu-cfs-quota-enforced': kubelet.cpuCFSQuota,
  };
  for (const [key, value] of Object.entries(ours)) if (value !== undefined) kubernetes[key] = value;
  if (usesRaid)
    tableIn(settings, 'bootstrap-commands')['000-mount-instance-storage'] = MOUNT_INSTANCE_STORAGE;
  return stringify(document, { numbersAsFloat: true });
}

/** Integers are bigints throughout, so that a user's 1.0 does not come back as 1. */
function integer(value: number | undefined): bigint | undefined {
  return value === undefined ? undefined : BigInt(value);
}

function parseToml(text: string): Table {
  try {
    return parse(text, { integersAsBigInt: true });
  } catch (error) {
    if (!(error instanceof TomlError)) throw error;
    throw new MalformedUserData(`is not valid TOML, at line ${error.line}, column ${error.column}`);
  }
}

function tableIn(parent: Table, key: string): Table {
  const table = (parent[key] ??= {});
  if (typeof table === 'object' && !Array.isArray(table) && !(table instanceof Date)) return table as Table;
  throw new MalformedUserData(`has a value at "${key}", where Bottlerocket expects a table`);
}

function taintTable(taints: readonly Taint[]): Table {
  return Object.fromEntries(
    taints.map(({ key }) => [
      key,
      taints.filter((taint) => taint.key === key).map(({ value = '', effect }) => `${value}:${effect}`),
    ]),
  );
}
