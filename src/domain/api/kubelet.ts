import * as z from 'zod';
import { keysAmong, mapOf, matching, type Rule, text, UNSIGNED_QUANTITY, withRules } from './rules.js';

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
