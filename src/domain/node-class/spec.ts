import { familyOf, type NodeClassSpec, nodeClassSpec } from '../api/ec2-node-class.js';
import { type FieldPath, parseSpec, type Problem } from '../api/rules.js';
import { settingsHashOf } from '../primitives/hash.js';
import { buildUserData, normalized } from '../user-data/build.js';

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

/** Everything that keeps a class from being Ready, and its spec if that can be resolved all the same. */
export function readNodeClassSpec(raw: unknown): { spec?: NodeClassSpec; problems: Problem[] } {
  const { spec, problems } = parseSpec(nodeClassSpec, raw);
  const unclear = spec ? unclearTerms(spec) : [];
  const unusable = spec ? [...unsupportedKubelet(spec), ...unusableUserData(spec)] : [];
  return {
    spec: unclear.length === 0 ? spec : undefined,
    problems: [...problems, ...unclear, ...unsupportedFields(raw), ...unusable],
  };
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

function unsupportedFields(raw: unknown): Problem[] {
  const fields = new Map(Object.entries(raw ?? {}));
  return UNSUPPORTED_FIELDS.filter((field) => asksForSomething(fields.get(field))).map((field) =>
    unsupported([field], 'is not supported by Mortise; remove it'),
  );
}

/** For each list, the fields that Karpenter uses alone, dropping the rest of their term. */
const LONE_FIELDS = {
  subnetSelectorTerms: ['id'],
  securityGroupSelectorTerms: ['id', 'name'],
  amiSelectorTerms: ['ssmParameter'],
};

function unclearTerms(spec: NodeClassSpec): Problem[] {
  return (Object.keys(LONE_FIELDS) as (keyof typeof LONE_FIELDS)[]).flatMap((list) =>
    spec[list].flatMap((term, index) => {
      const given = Object.entries(term).flatMap(([field, value]) => (asksForSomething(value) ? field : []));
      if (given.every((field) => field === 'owner'))
        return unsupported([list, index], 'is empty, and would select everything', 'InvalidSpec');
      const lone = LONE_FIELDS[list].find((field) => given.includes(field));
      return lone && given.length > 1
        ? unsupported([list, index, lone], 'cannot be combined with other fields; give it a term of its own')
        : [];
    }),
  );
}

function unsupportedKubelet(spec: NodeClassSpec): Problem[] {
  const family = familyOf(spec);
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

/** This assumes the least that a launch adds. If a claim's labels take it over the limit, the claim reports that. */
function unusableUserData(spec: NodeClassSpec): Problem[] {
  const cluster = { name: '', endpoint: '', caBundle: '', serviceCidr: '' };
  const built = buildUserData(spec, { cluster, labels: {}, taints: [], maxPods: 0 });
  return 'reason' in built ? [unsupported(['userData'], built.message, built.reason)] : [];
}

/** Hashes the fields that a running node cannot take on. What the selectors find is compared separately. */
export function classHashOf(spec: NodeClassSpec): string {
  const { role, instanceProfile, tags, kubelet, blockDeviceMappings, instanceStorePolicy, metadataOptions } =
    spec;
  return settingsHashOf({
    family: familyOf(spec),
    userData: normalized(spec.userData),
    role,
    instanceProfile,
    tags: Object.entries(tags ?? {}).map((pair) => pair.join('=')),
    kubelet,
    blockDeviceMappings,
    instanceStorePolicy,
    metadataOptions,
    associatePublicIPAddress: spec.associatePublicIPAddress,
    detailedMonitoring: spec.detailedMonitoring ?? false,
  });
}
