// The parts of an EC2NodeClass that describe the machine and its kubelet.
import * as z from 'zod';
import {
  atLeastOneOf,
  keysAmong,
  mapOf,
  matching,
  requires,
  type Rule,
  text,
  UNSIGNED_QUANTITY,
  withRules,
} from './rules.js';

const toggle = z.enum(['enabled', 'disabled']);

const VOLUME_SIZE =
  /^(([1-9][0-9]{0,3}|[1-4][0-9]{4}|5[0-8][0-9]{3}|59000)Gi|([1-9][0-9]{0,3}|[1-5][0-9]{4}|6[0-3][0-9]{3}|64000)G|([1-9]|[1-4][0-9]|5[0-8])Ti|([1-9]|[1-5][0-9]|6[0-4])T)$/;

const ebs = withRules(
  z.strictObject({
    deleteOnTermination: z.boolean().optional(),
    encrypted: z.boolean().optional(),
    iops: z.int().optional(),
    kmsKeyID: text.optional(),
    snapshotID: text.optional(),
    throughput: z.int().optional(),
    volumeInitializationRate: z.int().min(100).max(300).optional(),
    volumeSize: matching(VOLUME_SIZE, '20Gi, and be at most 59000Gi, 64000G, 58Ti or 64T').optional(),
    volumeType: z.enum(['standard', 'io1', 'io2', 'gp2', 'sc1', 'st1', 'gp3']).optional(),
  }),
  atLeastOneOf('snapshotID', 'volumeSize'),
  requires('volumeInitializationRate', 'snapshotID'),
);

export const blockDeviceMappings = withRules(
  z
    .array(
      z.strictObject({
        deviceName: text.optional(),
        ebs: ebs.optional(),
        rootVolume: z.boolean().optional(),
      }),
    )
    .max(50),
  {
    message: 'only one mapping can be the rootVolume',
    cel: 'self.filter(mapping, has(mapping.rootVolume) && mapping.rootVolume).size() <= 1',
    holds: (mappings) => mappings.filter(({ rootVolume }) => rootVolume).length <= 1,
  },
);

const metadataFields = z.strictObject({
  httpEndpoint: toggle.default('enabled'),
  httpProtocolIPv6: toggle.default('disabled'),
  httpPutResponseHopLimit: z.int().min(1).max(64).default(1),
  httpTokens: z.enum(['required', 'optional']).default('required'),
});
export const metadataOptions = metadataFields.default(metadataFields.parse({}));

export const cpuOptions = z.strictObject({ nestedVirtualization: toggle.optional() });

export const networkInterfaces = z
  .array(
    z.strictObject({
      networkCardIndex: z.int().min(0),
      deviceIndex: z.int().min(0),
      interfaceType: z.enum(['interface', 'efa-only']),
    }),
  )
  .max(150);

export const connectionTracking = z.strictObject({
  tcpEstablishedTimeout: z.int().min(60).max(432_000).optional(),
  udpStreamTimeout: z.int().min(60).max(180).optional(),
  udpTimeout: z.int().min(30).max(60).optional(),
});

const EVICTION_SIGNALS = [
  'memory.available',
  'nodefs.available',
  'nodefs.inodesFree',
  'imagefs.available',
  'imagefs.inodesFree',
  'pid.available',
];

const reserved = withRules(
  mapOf(matching(new RegExp(`^${UNSIGNED_QUANTITY}$`), '"100m" or "1Gi"')),
  keysAmong(['cpu', 'memory', 'ephemeral-storage', 'pid']),
);
const thresholds = withRules(
  mapOf(
    matching(
      new RegExp(`^(([0-9]{1,2}(\\.[0-9]{1,2})?|100(\\.0{1,2})?)%|${UNSIGNED_QUANTITY})?$`),
      '"5%" or "500Mi"',
    ),
  ),
  keysAmong(EVICTION_SIGNALS),
);
const percent = z.int().min(0).max(100);

type SoftField = 'evictionSoft' | 'evictionSoftGracePeriod';
function pairedWith(field: SoftField, other: SoftField): Rule<Partial<Record<SoftField, object>>> {
  return {
    message: `each signal in ${field} must be in ${other} too`,
    cel: `!has(self.${field}) || self.${field}.all(signal, has(self.${other}) && signal in self.${other})`,
    holds: (value) => Object.keys(value[field] ?? {}).every((signal) => signal in (value[other] ?? {})),
  };
}

export const kubelet = withRules(
  z.strictObject({
    clusterDNS: z.array(text).optional(),
    cpuCFSQuota: z.boolean().optional(),
    evictionHard: thresholds.optional(),
    evictionMaxPodGracePeriod: z.int().optional(),
    evictionSoft: thresholds.optional(),
    evictionSoftGracePeriod: withRules(mapOf(text), keysAmong(EVICTION_SIGNALS)).optional(),
    imageGCHighThresholdPercent: percent.optional(),
    imageGCLowThresholdPercent: percent.optional(),
    kubeReserved: reserved.optional(),
    maxPods: z.int().min(0).optional(),
    podsPerCore: z.int().min(0).optional(),
    systemReserved: reserved.optional(),
  }),
  {
    message: 'imageGCHighThresholdPercent must be above imageGCLowThresholdPercent',
    cel: '!has(self.imageGCHighThresholdPercent) || !has(self.imageGCLowThresholdPercent) || self.imageGCHighThresholdPercent > self.imageGCLowThresholdPercent',
    holds: ({ imageGCHighThresholdPercent: high = Infinity, imageGCLowThresholdPercent: low = -1 }) =>
      high > low,
  },
  pairedWith('evictionSoft', 'evictionSoftGracePeriod'),
  pairedWith('evictionSoftGracePeriod', 'evictionSoft'),
);
