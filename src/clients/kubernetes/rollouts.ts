// Reads and writes NodeRollouts.
import * as z from 'zod';
import { NODE_ROLLOUT, NODE_ROLLOUT_POLICY } from '../../domain/api/kinds.js';
import { nodeRolloutSpec, nodeRolloutStatus, type RolloutSpec } from '../../domain/api/node-rollout.js';
import type { Identity } from '../../domain/kubernetes/objects.js';
import { POLICY, ROLLOUT_ACTIONS, UNDOES } from '../../domain/names/names.js';
import { parseJson } from '../../domain/primitives/json.js';
import { actionsAnnotation, parseActions, type RolloutAction } from '../../domain/rollout/actions.js';
import { type NodeRollout, readRolloutSpec, settingsOf } from '../../domain/rollout/rollout.js';
import type { KubeApi } from './api.js';
import { ifUnchanged } from './errors.js';
import { customResource, readCustom } from './karpenter.js';
import { metadata, parseObject } from './schemas.js';

/** A later release's CRD may give a default to a field that this one does not know, so unknown fields are dropped. */
const storedSpec = z.object({
  ...nodeRolloutSpec.shape,
  target: z.object(nodeRolloutSpec.shape.target.shape),
});
const rolloutSchema = z.object({ metadata, spec: storedSpec, status: nodeRolloutStatus.prefault({}) });

const originSchema = z.object({ version: z.string(), imageId: z.string().optional(), isForAge: z.boolean() });

const MAX_CONFLICTS = 5;

function parseRollout(raw: unknown): NodeRollout {
  const { metadata, spec, status } = parseObject('noderollout', rolloutSchema, raw);
  const { name, uid, resourceVersion, generation, finalizers, annotations } = metadata;
  const owner = metadata.ownerReferences.find(({ kind }) => kind === NODE_ROLLOUT_POLICY.kind);
  const [origin, stage] = [
    originSchema.safeParse(parseJson(annotations[POLICY.version])).data,
    metadata.labels[POLICY.stage],
  ];
  return {
    name,
    uid,
    resourceVersion,
    generation,
    finalizers,
    createdAtMs: metadata.creationTimestamp,
    undoes: annotations[UNDOES],
    owner: owner && { name: owner.name, uid: owner.uid },
    origin: origin && stage !== undefined ? { ...origin, stage } : undefined,
    actions: parseActions(annotations[ROLLOUT_ACTIONS]),
    spec,
    settings: settingsOf(
      spec,
      metadata.deletionTimestamp !== undefined,
      readRolloutSpec(name, spec).problems,
    ),
    status,
  };
}

export const NODE_ROLLOUTS = customResource(NODE_ROLLOUT, parseRollout);

/** Edits the spec, and records who has in the same write. Resolves to undefined if the rollout has gone. */
export async function editRolloutAs(
  api: KubeApi,
  { name, uid }: Identity,
  spec: Partial<RolloutSpec>,
  action: RolloutAction,
): Promise<NodeRollout | undefined> {
  for (let conflicts = 0; ; conflicts++) {
    const now = await readCustom(api, NODE_ROLLOUTS, name);
    if (now?.uid !== uid) return undefined;
    // A busy worker's writes of the status must not keep a pause out, so in the end the record takes its chance.
    const resourceVersion = conflicts < MAX_CONFLICTS ? now.resourceVersion : undefined;
    const metadata = { uid, resourceVersion, annotations: actionsAnnotation(now.actions, action) };
    const written = await ifUnchanged(
      api.patch(`${NODE_ROLLOUTS.path}/${name}`, 'merge', { metadata, spec }),
    );
    if (written) return parseRollout(written);
  }
}

/** The object is gone, or another has taken its name. */
export class RolloutGone extends Error {}

export function unlessRolloutGone(error: unknown): undefined {
  if (error instanceof RolloutGone) return undefined;
  throw error;
}
