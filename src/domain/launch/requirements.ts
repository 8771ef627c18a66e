// Requirements that no machine could meet, as far as that can be told with no account to ask.
import {
  describesMachine,
  INSTANCE_LABEL_PREFIX,
  LABEL_VALUE,
  LABELS,
} from '../kubernetes/well-known-labels.js';
import { type Labels, matches, type Requirement, type Selector } from '../primitives/label-selectors.js';
import { nearestName } from '../primitives/nearest.js';
import { quoted } from '../primitives/text.js';

const CLOSED_VALUES = new Map<string, string[]>([
  [LABELS.arch, ['amd64', 'arm64']],
  [LABELS.os, ['linux', 'windows']],
  [LABELS.capacityType, ['spot', 'on-demand']],
  [LABELS.tenancy, ['default', 'dedicated']],
]);

/** What follows `karpenter.k8s.aws/instance-` in the labels that Mortise gives a machine. */
export const INSTANCE_TRAITS = [
  'family',
  'size',
  'category',
  'generation',
  'cpu',
  'cpu-manufacturer',
  'cpu-sustained-clock-speed-mhz',
  'memory',
  'hypervisor',
  'capability-flex',
  'encryption-in-transit-supported',
  'network-bandwidth',
  'ebs-bandwidth',
  'local-nvme',
  'gpu-name',
  'gpu-manufacturer',
  'gpu-count',
  'gpu-memory',
  'accelerator-name',
  'accelerator-manufacturer',
  'accelerator-count',
] as const;

const MACHINE_LABELS = [
  ...Object.values<string>(LABELS),
  ...INSTANCE_TRAITS.map((trait) => INSTANCE_LABEL_PREFIX + trait),
];

export interface RequirementFault {
  index: number;
  requirement: Requirement;
  message: string;
  /** Nothing can be launched. Otherwise only one of its values is of no use. */
  isFatal: boolean;
}

/** `labels` are those that the claim or the pool's template sets itself. */
export function requirementFaults(requirements: Selector, labels: Labels): RequirementFault[] {
  return requirements.flatMap((requirement, index): RequirementFault[] => {
    const { key, operator, values } = requirement;
    const fatal = (message: string): RequirementFault[] => [{ index, requirement, message, isFatal: true }];
    if (describesMachine(key) && !MACHINE_LABELS.includes(key) && !matches([requirement], {})) {
      const meant = nearestName(key, MACHINE_LABELS);
      return fatal(
        `asks for a label that Mortise gives no machine${meant ? `; did you mean ${meant}?` : ''}`,
      );
    }

    const closed = CLOSED_VALUES.get(key);
    const useless =
      operator === 'In'
        ? values.filter((value) => !(closed?.includes(value) ?? LABEL_VALUE.test(value)))
        : [];
    if (useless.length > 0) {
      const message = `has ${quoted(useless[0] ?? '')}, which is ${closed ? `not one of ${closed.join(', ')}` : 'no label value'}`;
      return [{ index, requirement, message, isFatal: useless.length === values.length }];
    }

    // The fault is laid at the first requirement with which the ones on its key can no longer all hold.
    const ofKey = (count: number): Selector =>
      requirements.slice(0, count).filter((other) => other.key === key);
    if (!canHold(ofKey(index), key, labels) || canHold(ofKey(index + 1), key, labels)) return [];
    return fatal(
      `can never hold, given ${Object.hasOwn(labels, key) ? 'the label of that name' : `the values that ${key} can have and the requirements before it`}`,
    );
  });
}

function canHold(requirements: Selector, key: string, labels: Labels): boolean {
  if (Object.hasOwn(labels, key)) return matches(requirements, labels);
  const closed = CLOSED_VALUES.get(key);
  // If any value will do, so will one that is named, the number beside one, or one that is named nowhere.
  const named = requirements.flatMap(({ values }) => values);
  const near = named.flatMap((value) => [value, String(Number(value) + 1), String(Number(value) - 1)]);
  return (
    (closed ?? [...near, 'any-other']).some((value) => matches(requirements, { [key]: value })) ||
    (!closed && matches(requirements, {}))
  );
}
