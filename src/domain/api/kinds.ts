import type * as z from 'zod';
import type { Identity } from '../kubernetes/objects.js';
import { NODE_POOL_LABEL } from '../names/names.js';
import { nodeClassSpec, nodeClassStatus } from './ec2-node-class.js';
import { nodeClaimSpec, nodeClaimStatus, nodePoolSpec, nodePoolStatus } from './node-pool.js';
import { nodeRolloutSpec, nodeRolloutStatus } from './node-rollout.js';
import { policySpec, policyStatus } from './node-rollout-policy.js';

interface Column {
  name: string;
  jsonPath: string;
  type: 'string' | 'integer' | 'date';
  priority?: 1;
}

/** A cluster-scoped kind. */
export interface Kind {
  kind: string;
  group: string;
  /** Karpenter's kinds leave this out, and are `v1`. */
  version?: string;
  plural: string;
  shortNames?: string[];
  description: string;
  spec: z.ZodType;
  status: z.ZodType;
  columns: Column[];
  scale?: { specReplicasPath: string; statusReplicasPath: string };
}

const column = (name: string, jsonPath: string): Column => ({ name, jsonPath, type: 'string' });
const wide = (name: string, jsonPath: string): Column => ({ ...column(name, jsonPath), priority: 1 });
const label = (key: string): string => `.metadata.labels.${key.replaceAll('.', '\\.')}`;
const condition = (type: string): string => `.status.conditions[?(@.type=="${type}")].status`;
const READY_AND_AGE: Column[] = [
  column('Ready', condition('Ready')),
  { name: 'Age', jsonPath: '.metadata.creationTimestamp', type: 'date' },
];

export const EC2_NODE_CLASS: Kind = {
  kind: 'EC2NodeClass',
  group: 'karpenter.k8s.aws',
  plural: 'ec2nodeclasses',
  shortNames: ['ec2nc', 'ec2ncs'],
  description: 'The AWS settings of a group of nodes.',
  spec: nodeClassSpec,
  status: nodeClassStatus,
  columns: [...READY_AND_AGE, wide('Role', '.spec.role')],
};

export const NODE_CLAIM: Kind = {
  kind: 'NodeClaim',
  group: 'karpenter.sh',
  plural: 'nodeclaims',
  description: 'A request for one node.',
  spec: nodeClaimSpec,
  status: nodeClaimStatus,
  columns: [
    column('Type', label('node.kubernetes.io/instance-type')),
    column('Capacity', label('karpenter.sh/capacity-type')),
    column('Zone', label('topology.kubernetes.io/zone')),
    column('Node', '.status.nodeName'),
    ...READY_AND_AGE,
    wide('ImageID', '.status.imageID'),
    wide('ID', '.status.providerID'),
    wide('NodePool', label(NODE_POOL_LABEL)),
    wide('NodeClass', '.spec.nodeClassRef.name'),
    wide('Drifted', condition('Drifted')),
  ],
};

export const NODE_POOL: Kind = {
  kind: 'NodePool',
  group: 'karpenter.sh',
  plural: 'nodepools',
  description: 'A group of nodes made from one template.',
  spec: nodePoolSpec,
  status: nodePoolStatus,
  columns: [
    column('NodeClass', '.spec.template.spec.nodeClassRef.name'),
    column('Nodes', '.status.nodes'),
    ...READY_AND_AGE,
    wide('Weight', '.spec.weight'),
    wide('CPU', '.status.resources.cpu'),
    wide('Memory', '.status.resources.memory'),
  ],
  scale: { specReplicasPath: '.spec.replicas', statusReplicasPath: '.status.nodes' },
};

export const NODE_ROLLOUT: Kind = {
  kind: 'NodeRollout',
  group: 'mortise.sh',
  version: 'v1alpha1',
  plural: 'noderollouts',
  description: 'Replaces a set of nodes, new before old, and stops at the first harm.',
  spec: nodeRolloutSpec,
  status: nodeRolloutStatus,
  columns: [
    column('Phase', '.status.phase'),
    ...['Replaced', 'Total'].map((name): Column => ({
      name,
      jsonPath: `.status.${name.toLowerCase()}`,
      type: 'integer',
    })),
    ...READY_AND_AGE.slice(1),
    wide('Message', '.status.message'),
  ],
};

export const NODE_ROLLOUT_POLICY: Kind = {
  kind: 'NodeRolloutPolicy',
  group: 'mortise.sh',
  version: 'v1alpha1',
  plural: 'noderolloutpolicies',
  description: 'Creates NodeRollouts, stage by stage, for the nodes that are outdated or old.',
  spec: policySpec,
  status: policyStatus,
  columns: [
    column('Phase', '.status.phase'),
    column('Fresh', condition('Fresh')),
    ...READY_AND_AGE.slice(1),
    wide('Message', '.status.message'),
  ],
};

export const OWN_KINDS = [NODE_ROLLOUT, NODE_ROLLOUT_POLICY];

/** Karpenter's kinds. */
export const KINDS = [EC2_NODE_CLASS, NODE_CLAIM, NODE_POOL];

export function apiVersionOf({ group, version = 'v1' }: Kind): string {
  return `${group}/${version}`;
}

export function ownerReferenceTo(kind: Kind, { name, uid }: Identity): object {
  return { apiVersion: apiVersionOf(kind), kind: kind.kind, name, uid, blockOwnerDeletion: true };
}
