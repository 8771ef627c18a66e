import * as z from 'zod';
import { nodeClassStatus } from '../../domain/api/ec2-node-class.js';
import { EC2_NODE_CLASS } from '../../domain/api/kinds.js';
import { BLOCKED, PROFILE_LEDGER } from '../../domain/kubernetes/names.js';
import { type NodeClass, profileLedger } from '../../domain/node-class/node-class.js';
import { readNodeClassSpec } from '../../domain/node-class/spec.js';
import { parseJson } from '../../domain/primitives/json.js';
import { parseBlockers } from '../../domain/termination/blocked-record.js';
import { customResource } from './custom.js';
import { metadata } from './schemas.js';

const nodeClassSchema = z.object({
  metadata,
  spec: z.looseObject({ role: z.string().optional(), instanceProfile: z.string().optional() }).default({}),
  status: nodeClassStatus.catch({}),
});

function parseNodeClass(raw: unknown): NodeClass {
  const { metadata, spec, status } = nodeClassSchema.parse(raw);
  const { name, uid, resourceVersion, generation, finalizers, annotations } = metadata;
  const ledger = profileLedger.safeParse(parseJson(annotations[PROFILE_LEDGER])).data;
  return {
    name,
    uid,
    resourceVersion,
    generation,
    finalizers,
    annotations,
    deleting: metadata.deletionTimestamp !== undefined,
    deletedAtMs: metadata.deletionTimestamp,
    ...readNodeClassSpec(spec),
    role: spec.role,
    suppliedProfile: spec.instanceProfile,
    status,
    blockers: parseBlockers(annotations[BLOCKED]),
    ledger: ledger?.classUid === uid ? ledger : undefined,
  };
}

export const NODE_CLASSES = customResource(EC2_NODE_CLASS, parseNodeClass);
