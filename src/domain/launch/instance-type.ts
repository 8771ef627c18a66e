// What an instance type offers under a class's disks and kubelet settings. Max pods and reserves follow Karpenter.
// https://github.com/aws/karpenter-provider-aws/blob/main/pkg/providers/instancetype/types.go
import { type AmiFamily, familyOf, type NodeClassSpec } from '../api/ec2-node-class.js';
import { amountOf, GIB, MIB } from '../kubernetes/quantity.js';
import { LABELS } from '../kubernetes/well-known-labels.js';
import { WINDOWS_BUILDS } from '../node-class/amis.js';
import type { Labels } from '../primitives/label-selectors.js';

export type CapacityType = 'spot' | 'on-demand';
type Amounts = Record<string, number>;

export interface InstanceType {
  name: string;
  labels: Labels;
  zones: readonly string[];
  capacityTypes: readonly string[];
  vcpus: number;
  memoryMib: number;
  /** How many network interfaces the type can have, and how many IPv4 addresses on each. */
  enis: { count: number; addresses: number };
  /** How many pods the VPC CNI has addresses for. */
  addressablePods: number;
  localDiskBytes?: number;
  /** Extended resources, such as `nvidia.com/gpu`. */
  devices: Amounts;
  tier: (typeof TIERS)[number];
}

/** A type is chosen only when none of an earlier tier will do. Old, bare-metal and accelerated types are `special`. */
export const TIERS = ['ordinary', 'burstable', 'special', 'tiny', 'fractional-gpu'] as const;

/** Each interface keeps one address, and two pods use the host's, as in Karpenter's `ENILimitedPods`. */
export function withReservedEnis(
  type: Omit<InstanceType, 'addressablePods'>,
  reserved: number,
): InstanceType {
  const { count, addresses } = type.enis;
  return { ...type, addressablePods: count > reserved ? (count - reserved) * (addresses - 1) + 2 : 0 };
}

/** AL2023 needs instructions that the first Graviton lacks. */
// https://docs.aws.amazon.com/linux/al2023/ug/system-requirements.html
export function canRun({ name }: InstanceType, spec: NodeClassSpec): boolean {
  return !(name.startsWith('a1.') && familyOf(spec) === 'AL2023');
}

/** The share of memory that the hypervisor and the kernel keep. */
const MEMORY_OVERHEAD = 0.075;
const WINDOWS_MAX_PODS = 110;
const DEFAULT_DISK = '20Gi';

type Disks = NonNullable<NodeClassSpec['blockDeviceMappings']>;

function isWindows(family: AmiFamily): boolean {
  return family.startsWith('Windows');
}

function defaultDisks(family: AmiFamily): Record<string, string> {
  if (family === 'Custom') return {};
  if (family === 'Bottlerocket') return { '/dev/xvda': '4Gi', '/dev/xvdb': DEFAULT_DISK };
  return isWindows(family) ? { '/dev/sda1': '50Gi' } : { '/dev/xvda': DEFAULT_DISK };
}

export function disksOf(spec: NodeClassSpec): Disks {
  if (spec.blockDeviceMappings?.length) return spec.blockDeviceMappings;
  return Object.entries(defaultDisks(familyOf(spec))).map(([deviceName, volumeSize]) => ({
    deviceName,
    ebs: { volumeSize, volumeType: 'gp3', encrypted: true },
  }));
}

export function systemLabels(spec: NodeClassSpec): Labels {
  const build = WINDOWS_BUILDS[familyOf(spec).replace('Windows', '')];
  return build ? { [LABELS.os]: 'windows', [LABELS.windowsBuild]: build } : { [LABELS.os]: 'linux' };
}

export function maxPodsOf({ addressablePods, vcpus }: InstanceType, spec: NodeClassSpec): number {
  const { maxPods = isWindows(familyOf(spec)) ? WINDOWS_MAX_PODS : addressablePods, podsPerCore } =
    spec.kubelet ?? {};
  return podsPerCore ? Math.min(maxPods, podsPerCore * vcpus) : maxPods;
}

export function resourcesOf(
  type: InstanceType,
  spec: NodeClassSpec,
): { capacity: Amounts; allocatable: Amounts } {
  const { kubeReserved = {}, systemReserved = {}, evictionHard = {} } = spec.kubelet ?? {};
  const pods = maxPodsOf(type, spec);
  const cpu = type.vcpus;
  const memory = Math.floor(type.memoryMib * (1 - MEMORY_OVERHEAD)) * MIB;
  const storage = storageOf(type, spec);

  const spare = (name: string, total: number, imageReserves: number, threshold = ''): number => {
    const forEviction = threshold.endsWith('%')
      ? (total * (parseFloat(threshold) % 100)) / 100
      : amountOf(threshold);
    const reserved = amountOf(kubeReserved[name] ?? imageReserves) + amountOf(systemReserved[name] ?? 0);
    return Math.max(0, total - reserved - forEviction);
  };
  const capacity = { ...type.devices, cpu, memory, pods, 'ephemeral-storage': storage };
  const allocatable = {
    ...capacity,
    cpu: spare('cpu', cpu, reservedCpu(cpu)),
    memory: spare('memory', memory, (255 + 11 * pods) * MIB, evictionHard['memory.available'] ?? '100Mi'),
    'ephemeral-storage': spare('ephemeral-storage', storage, GIB, evictionHard['nodefs.available'] ?? '10%'),
  };
  return { capacity, allocatable };
}

/** 6% of the first core, 1% of the second, 0.5% of the next two and 0.25% of the rest. */
function reservedCpu(cores: number): number {
  const between = (from: number, to: number): number => Math.max(0, Math.min(cores, to) - from);
  return 0.06 * between(0, 1) + 0.01 * between(1, 2) + 0.005 * between(2, 4) + 0.0025 * between(4, Infinity);
}

function storageOf({ localDiskBytes }: InstanceType, spec: NodeClassSpec): number {
  if (spec.instanceStorePolicy === 'RAID0' && localDiskBytes) return localDiskBytes;
  const disks = disksOf(spec);
  // Pods' data is on the last of a family's disks.
  const [device = disks.at(-1)?.deviceName, size = DEFAULT_DISK] =
    Object.entries(defaultDisks(familyOf(spec))).at(-1) ?? [];
  const disk =
    disks.find(({ rootVolume }) => rootVolume) ?? disks.find(({ deviceName }) => deviceName === device);
  return amountOf(disk?.ebs?.volumeSize ?? size);
}
