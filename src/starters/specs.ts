// How the workflows of own mode are opened.
import type { Identity } from '../domain/objects.js';
import { templateWorkflowIdOf, workflowIdOf } from '../domain/temporal-names.js';
import { markdownText } from '../domain/text.js';
import type { ManageLaunchTemplateInput } from '../workflows/launch-template/run.js';
import type { ManageNodeClaimInput } from '../workflows/node-claim/run.js';
import type { ManageNodeClassInput } from '../workflows/node-class/run.js';
import type { ManageNodePoolInput } from '../workflows/node-pool/manage-node-pool.js';
import { SEARCH_ATTRIBUTES } from '../workflows/search-attributes.js';
import type { SweepInput } from '../workflows/sweep.js';
import type { WorkflowSpec } from './launcher.js';

function specOf(
  cluster: string,
  type: string,
  workflowId: string,
  summary: string,
  input: object,
): WorkflowSpec {
  return {
    type,
    workflowId,
    input,
    summary: markdownText(summary),
    searchAttributes: [{ key: SEARCH_ATTRIBUTES.cluster, value: cluster }],
  };
}

export function classSpec(cluster: string, { name, uid }: Identity): WorkflowSpec {
  const input: ManageNodeClassInput = { target: { cluster, nodeClass: { name, uid } } };
  return specOf(
    cluster,
    'manageNodeClass',
    workflowIdOf(cluster, 'ec2nodeclass', { name, uid }),
    `Manage EC2NodeClass ${name}`,
    input,
  );
}

export function claimSpec(cluster: string, { name, uid }: Identity): WorkflowSpec {
  const input: ManageNodeClaimInput = { target: { cluster, claim: { name, uid } } };
  return specOf(
    cluster,
    'manageNodeClaim',
    workflowIdOf(cluster, 'nodeclaim', { name, uid }),
    `Manage NodeClaim ${name}`,
    input,
  );
}

export function poolSpec(cluster: string, { name, uid }: Identity): WorkflowSpec {
  const input: ManageNodePoolInput = { target: { cluster, pool: { name, uid } } };
  return specOf(
    cluster,
    'manageNodePool',
    workflowIdOf(cluster, 'nodepool', { name, uid }),
    `Manage NodePool ${name}`,
    input,
  );
}

export function templateSpec(cluster: string, name: string, idleMs: number): WorkflowSpec {
  const input: ManageLaunchTemplateInput = { target: { cluster, name }, idleMs };
  return specOf(
    cluster,
    'manageLaunchTemplate',
    templateWorkflowIdOf(cluster, name),
    `Manage launch template ${name}`,
    input,
  );
}

export function sweepSpec(cluster: string, workflowId: string, input: SweepInput): WorkflowSpec {
  return specOf(cluster, 'sweep', workflowId, 'Look for what has leaked', input);
}
