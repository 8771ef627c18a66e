import { familyOf, nodeClassSpec, type NodeClassSpec } from '../api/ec2-node-class.js';
import { parseSpec, type FieldPath, type Problem } from '../api/problems.js';

/** Karpenter acts on these and Mortise does not. */
const UNSUPPORTED_FIELDS = [
  'capacityReservationSelectorTerms',
  'placementGroupSelector',
  'networkInterfaces',
  'connectionTracking',
  'cpuOptions',
  'ipPrefixCount',
  'context',
] as const;

/** The spec if it is well-formed, and everything that keeps its class from being Ready. */
export function readNodeClassSpec(raw: unknown): { spec?: NodeClassSpec; problems: Problem[] } {
  const { spec, problems } = parseSpec(nodeClassSpec, raw);
  return spec
    ? {
        spec,
        problems: [...unsupportedFields(spec), ...ignoredTermFields(spec), ...unsupportedKubelet(spec)],
      }
    : { problems };
}

function unsupported(
  path: FieldPath,
  message: string,
  reason: Problem['reason'] = 'UnsupportedField',
): Problem {
  return { path: ['spec', ...path], message, reason };
}

/** Templating leaves `[]`, `{}`, `""` and 0 behind, and they ask for nothing. */
function asksForSomething(value: unknown): boolean {
  return typeof value === 'object' && value !== null ? Object.keys(value).length > 0 : Boolean(value);
}

function unsupportedFields(spec: NodeClassSpec): Problem[] {
  return UNSUPPORTED_FIELDS.filter((field) => asksForSomething(spec[field])).map((field) =>
    unsupported([field], 'is not supported by Mortise; remove it'),
  );
}

/** Karpenter takes such a term and uses only one of its fields. */
function ignoredTermFields({ amiSelectorTerms }: NodeClassSpec): Problem[] {
  return amiSelectorTerms.flatMap((term, index) =>
    term.ssmParameter && Object.values(term).filter(asksForSomething).length > 1
      ? unsupported(
          ['amiSelectorTerms', index, 'ssmParameter'],
          'cannot be combined with other fields; give it a term of its own',
        )
      : [],
  );
}

function unsupportedKubelet(spec: NodeClassSpec): Problem[] {
  const family = familyOf(spec) ?? 'Custom';
  const { clusterDNS = [], podsPerCore } = spec.kubelet ?? {};
  const refuse = (field: string, message: string): Problem =>
    unsupported(['kubelet', field], message, 'UnsupportedKubeletConfiguration');
  return [
    ...(clusterDNS.length > 1 && !['AL2023', 'Custom'].includes(family)
      ? [refuse('clusterDNS', `takes one address on ${family}`)]
      : []),
    ...(podsPerCore && family === 'Bottlerocket'
      ? [refuse('podsPerCore', 'has no effect on Bottlerocket; remove it')]
      : []),
  ];
}
