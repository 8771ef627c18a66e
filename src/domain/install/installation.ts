import * as z from 'zod';
import { policySchema } from '../annotations/policy.js';
import { repairSettings } from '../repair/settings.js';

/** What a worker publishes of its settings, so that the command line needs only a kubeconfig. It holds no secret. */
export const installationSchema = z.object({
  clusterName: z.string(),
  karpenterApi: z.enum(['observe', 'own']),
  nodeSelector: z.string(),
  policy: policySchema,
  interruptionQueue: z.string().optional(),
  repair: repairSettings.optional(),
  probeNamespace: z.string().optional(),
  probeImage: z.string().optional(),
  probePullSecrets: z.array(z.string()).readonly().optional(),
  temporal: z.object({
    namespace: z.string(),
    uiUrl: z.url({ protocol: /^https?$/ }).optional(),
    /** Only the embedded server's, which is on loopback and takes no credentials. */
    embeddedAddress: z
      .string()
      .regex(/^127\.0\.0\.1:\d+$/)
      .optional(),
  }),
});

export type Installation = z.output<typeof installationSchema>;

// The RBAC permissions of the service. Tests compare deploy/rbac.yaml and the chart with them.

type Mode = Installation['karpenterApi'];

export interface Access {
  verb: string;
  group: string;
  /** With its subresource, as a role spells it. */
  resource: string;
  /** Always in kube-system. */
  name?: string;
  /** It is needed only where the network probe's pods are created. */
  isForProbes: boolean;
  /** Only rollouts, the pacing of retirements and a hand-back to Karpenter use it. */
  isOptional?: boolean;
}

type Rule = [group: string, resources: string, verbs: string, name?: string];

const KARPENTER = 'karpenter.sh';
const RULES: Record<Mode, Rule[]> = {
  observe: [
    ['', 'namespaces', 'get', 'kube-system'],
    ['', 'nodes', 'get list watch patch delete'],
    ['', 'nodes/status', 'patch'],
    ['', 'pods', 'get list watch patch delete'],
    ['', 'pods/eviction events', 'create'],
    ['', 'persistentvolumes services', 'list watch'],
    ['apps', 'deployments', 'list watch'],
    ['', 'configmaps', 'create patch', 'mortise'],
    ['policy', 'poddisruptionbudgets', 'list watch'],
    ['storage.k8s.io', 'volumeattachments', 'list watch'],
    [KARPENTER, 'nodeclaims', 'delete'],
  ],
  own: [
    ['karpenter.k8s.aws', 'ec2nodeclasses', 'get list watch patch'],
    ['karpenter.k8s.aws', 'ec2nodeclasses/status', 'patch'],
    [KARPENTER, 'nodeclaims', 'get list watch create patch'],
    [KARPENTER, 'nodepools', 'get list watch patch'],
    [KARPENTER, 'nodeclaims/status nodepools/status', 'patch'],
    [KARPENTER, 'nodeclaims/finalizers nodepools/finalizers', 'update'],
    ['', 'services', 'get', 'kube-dns'],
    ['coordination.k8s.io', 'leases', 'list watch'],
  ],
};

/** An install that lacks these goes on working, without what they are for. */
const OPTIONAL_RULES: Rule[] = [
  ['apps', 'statefulsets daemonsets replicasets', 'list watch'],
  ['mortise.sh', 'noderollouts', 'get list watch create patch delete'],
  ['mortise.sh', 'noderolloutpolicies', 'get list watch'],
  ['mortise.sh', 'noderollouts/status noderolloutpolicies/status', 'patch'],
  ['', 'namespaces events', 'list'],
  ['', 'pods', 'create'],
  ['storage.k8s.io', 'csinodes', 'list'],
  [KARPENTER, 'nodeclaims', 'get list create'],
  [KARPENTER, 'nodepools/finalizers', 'update'],
  ['karpenter.k8s.aws', 'ec2nodeclasses', 'get'],
  [KARPENTER, 'nodepools', 'get list patch'],
];

export function kubernetesAccess(mode: Mode): Access[] {
  const needed = accessOf([...RULES.observe, ...(mode === 'own' ? RULES.own : [])]);
  const optional = accessOf(OPTIONAL_RULES).filter(
    (access) => !needed.map(describeAccess).includes(describeAccess(access)),
  );
  return [...needed, ...optional.map((access) => ({ ...access, isOptional: true }))];
}

function accessOf(rules: readonly Rule[]): Access[] {
  return rules.flatMap(([group, resources, verbs, name]) =>
    resources.split(' ').flatMap((resource) =>
      verbs.split(' ').map((verb) => ({
        verb,
        group,
        resource,
        name,
        isForProbes: resource === 'pods' && verb === 'create',
      })),
    ),
  );
}

export function describeAccess({ verb, group, resource, name }: Omit<Access, 'isForProbes'>): string {
  return `${verb} ${resource}${group && ` in ${group}`}${name ? ` named ${name}` : ''}`;
}
