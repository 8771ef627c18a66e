import {
  type EC2Client,
  paginateDescribeInstanceTypeOfferings,
  paginateDescribeInstanceTypes,
} from '@aws-sdk/client-ec2';
import * as z from 'zod';
import { ARCHITECTURES, INSTANCE_LABEL_PREFIX, LABELS } from '../../domain/kubernetes/well-known-labels.js';
import { type InstanceType, withReservedEnis } from '../../domain/launch/instance-type.js';
import type { INSTANCE_TRAITS } from '../../domain/launch/requirements.js';
import { HOUR_MS } from '../../domain/primitives/time.js';
import { remembered } from '../remembered.js';
import { callerFor } from './call.js';

const number = z.number().optional();
const device = z.object({
  Name: z.string().default(''),
  Manufacturer: z.string().default('aws'),
  Count: z.number().default(0),
  MemoryInfo: z.object({ SizeInMiB: number }).optional(),
  CoreInfo: z.object({ Count: number }).optional(),
});
const devices = z.array(device).default([]);

const typeSchema = z.object({
  InstanceType: z.string(),
  CurrentGeneration: z.boolean().default(true),
  BareMetal: z.boolean().default(false),
  BurstablePerformanceSupported: z.boolean().default(false),
  Hypervisor: z.string().default(''),
  SupportedUsageClasses: z.array(z.string()).default([]),
  VCpuInfo: z.object({ DefaultVCpus: z.number() }),
  MemoryInfo: z.object({ SizeInMiB: z.number() }),
  ProcessorInfo: z.object({
    SupportedArchitectures: z.array(z.string()),
    Manufacturer: z.string().optional(),
    SustainedClockSpeedInGhz: z.number().default(0),
  }),
  NetworkInfo: z.object({
    DefaultNetworkCardIndex: z.number().default(0),
    Ipv4AddressesPerInterface: z.number(),
    EncryptionInTransitSupported: z.boolean().default(false),
    NetworkCards: z.array(
      z.object({ MaximumNetworkInterfaces: z.number(), BaselineBandwidthInGbps: z.number().default(0) }),
    ),
  }),
  EbsInfo: z
    .object({
      EbsOptimizedSupport: z.string().optional(),
      EbsOptimizedInfo: z.object({ MaximumBandwidthInMbps: number }).optional(),
    })
    .optional(),
  InstanceStorageInfo: z.object({ TotalSizeInGB: number, NvmeSupport: z.string().optional() }).optional(),
  GpuInfo: z.object({ Gpus: devices }).optional(),
  NeuronInfo: z.object({ NeuronDevices: devices }).optional(),
  InferenceAcceleratorInfo: z.object({ Accelerators: devices }).optional(),
});
type Described = z.output<typeof typeSchema>;

const GPU_RESOURCES: Partial<Record<string, string>> = {
  NVIDIA: 'nvidia.com/gpu',
  AMD: 'amd.com/gpu',
  Habana: 'habana.ai/gaudi',
};

/** With less, the kubelet's reserve and the usual DaemonSets leave next to nothing for pods. */
const MIN_USEFUL_MEMORY_MIB = 2048;

/** The region's instance types, read when first needed and again after an hour. */
export function instanceTypeCatalog(client: EC2Client): (reservedEnis: number) => Promise<InstanceType[]> {
  const call = callerFor('ec2', 10);
  const read = remembered(HOUR_MS, async () => {
    const typePages = paginateDescribeInstanceTypes({ client, pageSize: 100 }, {});
    const byZone = { LocationType: 'availability-zone' } as const;
    const offeringPages = paginateDescribeInstanceTypeOfferings({ client, pageSize: 1000 }, byZone);
    const [described, offerings] = await Promise.all([
      call.list('DescribeInstanceTypes', typePages, 'InstanceTypes'),
      call.list('DescribeInstanceTypeOfferings', offeringPages, 'InstanceTypeOfferings'),
    ]);
    const zones = new Map<string, string[]>();
    for (const { InstanceType = '', Location = '' } of offerings)
      zones.set(InstanceType, [...(zones.get(InstanceType) ?? []), Location]);
    // One type that AWS describes oddly must not stop every launch.
    return described
      .flatMap((raw) => typeSchema.safeParse(raw).data ?? [])
      .map((type) => instanceTypeOf(type, zones.get(type.InstanceType) ?? []));
  });
  return async (reservedEnis) => (await read()).map((type) => withReservedEnis(type, reservedEnis));
}

function instanceTypeOf(type: Described, zones: string[]): Omit<InstanceType, 'addressablePods'> {
  const { NetworkCards, DefaultNetworkCardIndex, Ipv4AddressesPerInterface } = type.NetworkInfo;
  const interfaces = NetworkCards[DefaultNetworkCardIndex]?.MaximumNetworkInterfaces ?? 0;
  const localGb = type.InstanceStorageInfo?.TotalSizeInGB;
  return {
    name: type.InstanceType,
    labels: labelsOf(type),
    zones,
    capacityTypes: type.SupportedUsageClasses,
    vcpus: type.VCpuInfo.DefaultVCpus,
    memoryMib: type.MemoryInfo.SizeInMiB,
    enis: { count: interfaces, addresses: Ipv4AddressesPerInterface },
    localDiskBytes: localGb && localGb * 1e9,
    devices: devicesOf(type),
    tier: tierOf(type),
  };
}

function tierOf({
  CurrentGeneration,
  BareMetal,
  BurstablePerformanceSupported,
  MemoryInfo,
  GpuInfo,
  NeuronInfo,
  InferenceAcceleratorInfo,
}: Described): InstanceType['tier'] {
  // A type with a slice of a GPU, such as g6f, reports a count of 0.
  if (GpuInfo?.Gpus.every(({ Count }) => Count === 0)) return 'fractional-gpu';
  if (MemoryInfo.SizeInMiB < MIN_USEFUL_MEMORY_MIB) return 'tiny';
  if (!CurrentGeneration || BareMetal || (GpuInfo ?? NeuronInfo ?? InferenceAcceleratorInfo))
    return 'special';
  return BurstablePerformanceSupported ? 'burstable' : 'ordinary';
}

function devicesOf({ GpuInfo, NeuronInfo }: Described): Record<string, number> {
  const [gpu] = GpuInfo?.Gpus ?? [];
  const [neuron] = NeuronInfo?.NeuronDevices ?? [];
  const gpuResource = GPU_RESOURCES[gpu?.Manufacturer ?? ''];
  return {
    ...(gpu && gpuResource && { [gpuResource]: gpu.Count }),
    ...(neuron && {
      'aws.amazon.com/neuron': neuron.Count,
      'aws.amazon.com/neuroncore': neuron.Count * (neuron.CoreInfo?.Count ?? 0),
    }),
  };
}

function labelsOf(type: Described): Record<string, string> {
  const { ProcessorInfo, NetworkInfo, EbsInfo, InstanceStorageInfo: storage } = type;
  const [family = '', size] = type.InstanceType.split('.');
  const [, category, generation] = /^([a-z]+)(?:-\d+tb)?(\d+)/.exec(family) ?? [];
  const [gpu] = type.GpuInfo?.Gpus ?? [];
  const [accelerator] = type.NeuronInfo?.NeuronDevices ?? type.InferenceAcceleratorInfo?.Accelerators ?? [];
  const gbps = NetworkInfo.NetworkCards.reduce((sum, card) => sum + card.BaselineBandwidthInGbps, 0);
  const traits: Record<(typeof INSTANCE_TRAITS)[number], string | number | boolean | undefined> = {
    family,
    size,
    category,
    generation,
    cpu: type.VCpuInfo.DefaultVCpus,
    'cpu-manufacturer': ProcessorInfo.Manufacturer,
    'cpu-sustained-clock-speed-mhz': Math.round(ProcessorInfo.SustainedClockSpeedInGhz * 1000),
    memory: type.MemoryInfo.SizeInMiB,
    hypervisor: type.Hypervisor,
    'capability-flex': family.includes('-flex'),
    'encryption-in-transit-supported': NetworkInfo.EncryptionInTransitSupported,
    'network-bandwidth': Math.round(gbps * 1000) || undefined,
    'ebs-bandwidth':
      EbsInfo?.EbsOptimizedSupport === 'default'
        ? EbsInfo.EbsOptimizedInfo?.MaximumBandwidthInMbps
        : undefined,
    'local-nvme': storage?.NvmeSupport === 'unsupported' ? undefined : storage?.TotalSizeInGB,
    'gpu-name': gpu?.Name,
    'gpu-manufacturer': gpu?.Manufacturer,
    'gpu-count': gpu?.Count,
    'gpu-memory': gpu?.MemoryInfo?.SizeInMiB,
    'accelerator-name': accelerator?.Name,
    'accelerator-manufacturer': accelerator?.Manufacturer,
    'accelerator-count': accelerator?.Count,
  };
  const labels = Object.entries(traits).flatMap(([trait, value]): [string, string][] =>
    value === undefined
      ? []
      : [[INSTANCE_LABEL_PREFIX + trait, String(value).toLowerCase().replaceAll(' ', '-')]],
  );
  const arch = ProcessorInfo.SupportedArchitectures.map((name) => ARCHITECTURES[name]).find(Boolean);
  return {
    ...Object.fromEntries(labels),
    ...(arch && { [LABELS.arch]: arch }),
    [LABELS.instanceType]: type.InstanceType,
  };
}
