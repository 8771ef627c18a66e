// Reads NodeRolloutPolicies, and creates their rollouts.
import * as z from 'zod';
import { apiVersionOf, NODE_ROLLOUT, NODE_ROLLOUT_POLICY } from '../../domain/api/kinds.js';
import { policySpec, policyStatus } from '../../domain/api/node-rollout-policy.js';
import { POLICY } from '../../domain/names/names.js';
import type { PolicyDecision } from '../../domain/policy/decide.js';
import { readPolicySpec, type RolloutPolicy, subjectOfPolicy } from '../../domain/policy/policy.js';
import { actionsAnnotation } from '../../domain/rollout/actions.js';
import type { KubeApi } from './api.js';
import { unlessStatus } from './errors.js';
import { customResource } from './karpenter.js';
import { NODE_ROLLOUTS } from './rollouts.js';
import { metadata, parseObject } from './schemas.js';

const policySchema = z.object({ metadata, spec: z.unknown(), status: policyStatus.prefault({}) });

/** A later release's CRD may give a default to a field that this one does not know, at any depth. */
function withoutUnknownFields(stored: unknown): unknown {
  type Fields = Record<PropertyKey, unknown>;
  const spec = structuredClone(stored);
  for (const issue of policySpec.safeParse(spec).error?.issues ?? []) {
    if (issue.code !== 'unrecognized_keys') continue;
    const parent = issue.path.reduce((value, key) => value[key] as Fields, spec as Fields);
    for (const key of issue.keys) Reflect.deleteProperty(parent, key);
  }
  return spec;
}

function parsePolicy(raw: unknown): RolloutPolicy {
  const { metadata, spec, status } = parseObject('noderolloutpolicy', policySchema, raw);
  const { name, uid, resourceVersion, generation, creationTimestamp: createdAtMs } = metadata;
  const isDeleting = metadata.deletionTimestamp !== undefined;
  return {
    name,
    uid,
    resourceVersion,
    generation,
    createdAtMs,
    isDeleting,
    ...readPolicySpec(name, withoutUnknownFields(spec)),
    status,
  };
}

export const POLICIES = customResource(NODE_ROLLOUT_POLICY, parsePolicy);

/** Resolves to false if another reconcile has just created it. */
export async function createRolloutOf(
  api: KubeApi,
  policy: RolloutPolicy,
  { name, spec, origin: { stage, ...origin }, reason }: NonNullable<PolicyDecision['start']>,
  signal: AbortSignal,
): Promise<boolean> {
  const { kind } = NODE_ROLLOUT_POLICY;
  const manifest = {
    apiVersion: apiVersionOf(NODE_ROLLOUT),
    kind: NODE_ROLLOUT.kind,
    metadata: {
      name,
      labels: { [POLICY.name]: policy.name, [POLICY.stage]: stage },
      annotations: {
        [POLICY.version]: JSON.stringify(origin),
        ...actionsAnnotation([], { action: 'start', by: subjectOfPolicy(policy), reason, atMs: api.now() }),
      },
      ownerReferences: [
        {
          apiVersion: apiVersionOf(NODE_ROLLOUT_POLICY),
          kind,
          name: policy.name,
          uid: policy.uid,
          controller: true,
        },
      ],
    },
    spec,
  };
  // An earlier release's CRD would drop `olderThan` in silence.
  const options = { signal, query: { fieldValidation: 'Strict' } };
  return (await unlessStatus(api.create(NODE_ROLLOUTS.path, manifest, options), 409)) !== undefined;
}
