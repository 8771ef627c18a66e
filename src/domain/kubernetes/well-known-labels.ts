// The labels that describe a machine, and requirements on them.
import { CAPACITY_TYPE_LABEL } from '../names/names.js';
import { type Labels, matches, type Requirement, type Selector } from '../primitives/label-selectors.js';

export const INSTANCE_LABEL_PREFIX = 'karpenter.k8s.aws/instance-';

export const LABELS = {
  arch: 'kubernetes.io/arch',
  os: 'kubernetes.io/os',
  windowsBuild: 'node.kubernetes.io/windows-build',
  instanceType: 'node.kubernetes.io/instance-type',
  region: 'topology.kubernetes.io/region',
  zone: 'topology.kubernetes.io/zone',
  zoneId: 'topology.k8s.aws/zone-id',
  capacityType: CAPACITY_TYPE_LABEL,
  tenancy: `${INSTANCE_LABEL_PREFIX}tenancy`,
  gpuCount: `${INSTANCE_LABEL_PREFIX}gpu-count`,
  acceleratorCount: `${INSTANCE_LABEL_PREFIX}accelerator-count`,
} as const;

/** From EC2's spelling to Kubernetes'. */
export const ARCHITECTURES: Partial<Record<string, string>> = { x86_64: 'amd64', arm64: 'arm64' };

const OLDER_SPELLINGS = new Map([
  ['beta.kubernetes.io/arch', LABELS.arch],
  ['beta.kubernetes.io/os', LABELS.os],
  ['beta.kubernetes.io/instance-type', LABELS.instanceType],
  ['failure-domain.beta.kubernetes.io/region', LABELS.region],
  ['failure-domain.beta.kubernetes.io/zone', LABELS.zone],
  ['topology.ebs.csi.aws.com/zone', LABELS.zone],
]);

export const LABEL_VALUE = /^([A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?)?$/;

export interface ClaimRequirement extends Requirement {
  minValues?: number;
}

/** The CRDs admit no other operators. */
export function selectorOf(
  requirements: readonly { key: string; operator: string; values?: string[]; minValues?: number }[],
): ClaimRequirement[] {
  return requirements.map(({ key, operator, values = [], minValues }) => ({
    key: OLDER_SPELLINGS.get(key) ?? key,
    operator: operator as Requirement['operator'],
    values,
    minValues,
  }));
}

/** Whether the machine determines this label's value. Any other label can be set to whatever is required. */
export function describesMachine(key: string): boolean {
  return (
    /^karpenter\.k8s\.aws\/(instance|capacity-reservation|placement-group)-/.test(key) ||
    Object.values<string>(LABELS).includes(key)
  );
}

/** Adds a value for each required label that no machine determines. The same input always gives the same value. */
export function withRequiredLabels(labels: Labels, requirements: Selector): Labels {
  const keys = new Set(requirements.map(({ key }) => key).filter((key) => !describesMachine(key)));
  const added = [...keys].flatMap((key): [string, string][] => {
    const own = requirements.filter((requirement) => requirement.key === key);
    const guesses = own.flatMap(({ operator, values }) =>
      operator === 'In'
        ? values
        : [0, 1, -1].map((step) => String(Number(values[0]) + step)).filter((guess) => /^\d+$/.test(guess)),
    );
    const value = [...guesses, 'true'].find(
      (guess) => LABEL_VALUE.test(guess) && matches(own, { [key]: guess }),
    );
    return value === undefined || matches(own, labels) ? [] : [[key, value]];
  });
  return { ...Object.fromEntries(added), ...labels };
}
