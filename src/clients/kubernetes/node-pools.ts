import * as z from 'zod';
import { EC2_NODE_CLASS, NODE_POOL } from '../../domain/api/kinds.js';
import { nodePoolStatus } from '../../domain/api/node-pool.js';
import { LAUNCH_OUTCOMES, PENDING_CLAIMS, PENDING_REMOVALS, ROLLOUT } from '../../domain/kubernetes/names.js';
import {
  halt,
  launchOutcomes,
  type NodePool,
  pendingClaims,
  readNodePoolSpec,
} from '../../domain/node-pool/node-pool.js';
import { parseJson } from '../../domain/primitives/json.js';
import { customResource } from './custom.js';
import { metadata } from './schemas.js';

const nodePoolSchema = z.object({ metadata, spec: z.unknown(), status: nodePoolStatus.catch({ nodes: 0 }) });
const classRefSchema = z.object({
  template: z.object({
    spec: z.object({
      nodeClassRef: z.object({
        group: z.literal(EC2_NODE_CLASS.group),
        kind: z.literal(EC2_NODE_CLASS.kind),
        name: z.string(),
      }),
    }),
  }),
});

function parseNodePool(raw: unknown): NodePool {
  const { metadata, spec, status } = nodePoolSchema.parse(raw);
  const { name, uid, resourceVersion, generation, annotations } = metadata;
  return {
    name,
    uid,
    resourceVersion,
    generation,
    annotations,
    deleting: metadata.deletionTimestamp !== undefined,
    className: classRefSchema.safeParse(spec).data?.template.spec.nodeClassRef.name,
    ...readNodePoolSpec(name, spec),
    status,
    pending: pendingClaims.catch([]).parse(parseJson(annotations[PENDING_CLAIMS])),
    pendingRemovals: annotations[PENDING_REMOVALS]?.split(',') ?? [],
    halt: halt.safeParse(parseJson(annotations[ROLLOUT.halted])).data,
    launches: launchOutcomes.safeParse(parseJson(annotations[LAUNCH_OUTCOMES])).data,
  };
}

export const NODE_POOLS = customResource(NODE_POOL, parseNodePool);
