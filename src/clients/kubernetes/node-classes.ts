import { z } from 'zod';
import { nodeClassStatus, type NodeClassStatus } from '../../domain/api/ec2-node-class.js';
import { apiVersionOf, EC2_NODE_CLASS, NODE_CLAIM, type Kind } from '../../domain/api/kinds.js';
import { CLAIM_PROFILE_ANNOTATION, PROFILE_LEDGER } from '../../domain/names.js';
import type { NodeClaim, NodeClass } from '../../domain/node-class/node-class.js';
import { profileLedger } from '../../domain/node-class/profiles.js';
import { readNodeClassSpec } from '../../domain/node-class/spec.js';
import { asStored, parseJson } from '../../domain/json.js';
import type { KubeApi } from './api.js';
import { hasStatus, isOvertaken } from './errors.js';
import type { Resource } from './mirror.js';
import { metadata } from './schemas.js';

const pathOf = (kind: Kind): string => `/apis/${apiVersionOf(kind)}/${kind.plural}`;

const nodeClassSchema = z.object({
  metadata,
  spec: z.looseObject({ role: z.string().optional(), instanceProfile: z.string().optional() }).default({}),
  status: nodeClassStatus.catch({}),
});

function parseNodeClass(raw: unknown): NodeClass {
  const { metadata, spec, status } = nodeClassSchema.parse(raw);
  const { name, uid, resourceVersion, generation, finalizers } = metadata;
  const ledger = profileLedger.safeParse(parseJson(metadata.annotations[PROFILE_LEDGER])).data;
  return {
    name,
    uid,
    resourceVersion,
    generation,
    finalizers,
    deleting: metadata.deletionTimestamp !== undefined,
    ...readNodeClassSpec(spec),
    role: spec.role,
    suppliedProfile: spec.instanceProfile,
    status,
    ledger: ledger?.classUid === uid ? ledger : undefined,
  };
}

export const NODE_CLASSES: Resource<NodeClass> = {
  path: pathOf(EC2_NODE_CLASS),
  isCustom: true,
  parse: parseNodeClass,
  keyOf: ({ name }) => name,
};

const nodeClaimSchema = z.object({
  metadata,
  spec: z.object({ nodeClassRef: z.object({ group: z.string(), kind: z.string(), name: z.string() }) }),
  status: z.object({ providerID: z.string().optional() }).optional(),
});

export const NODE_CLAIMS: Resource<NodeClaim> = {
  path: pathOf(NODE_CLAIM),
  isCustom: true,
  parse(raw) {
    const { metadata, spec, status } = nodeClaimSchema.parse(raw);
    const { group, kind, name } = spec.nodeClassRef;
    return {
      name: metadata.name,
      uid: metadata.uid,
      className: group === EC2_NODE_CLASS.group && kind === EC2_NODE_CLASS.kind ? name : undefined,
      launched: Boolean(status?.providerID),
      profileName: metadata.annotations[CLAIM_PROFILE_ANNOTATION],
    };
  },
  keyOf: ({ name }) => name,
};

/** Without the CRD there are none. */
export async function listCustom<T>(
  api: KubeApi,
  { path, parse }: Resource<T>,
  signal?: AbortSignal,
): Promise<T[]> {
  try {
    return (await api.list(path, parse, { signal })).items;
  } catch (error) {
    if (hasStatus(error, 404)) return [];
    throw error;
  }
}

export async function readNodeClass(
  api: KubeApi,
  name: string,
  signal?: AbortSignal,
): Promise<NodeClass | undefined> {
  try {
    return parseNodeClass(await api.get(`${NODE_CLASSES.path}/${name}`, { signal }));
  } catch (error) {
    if (hasStatus(error, 404)) return undefined;
    throw error;
  }
}

export interface ClassPatch {
  metadata?: { finalizers?: readonly string[]; annotations?: Record<string, string> };
  status?: NodeClassStatus;
}

/** The class as written, or nothing if it had changed. The version is the fence: `/status` ignores a wrong UID. */
export async function patchNodeClass(
  api: KubeApi,
  nodeClass: NodeClass,
  patch: ClassPatch,
  signal?: AbortSignal,
): Promise<NodeClass | undefined> {
  const path = `${NODE_CLASSES.path}/${nodeClass.name}${patch.status ? '/status' : ''}`;
  // A merge patch keeps what it does not name.
  const erased = Object.fromEntries(Object.keys(nodeClass.status).map((field) => [field, null]));
  const body = {
    metadata: { ...patch.metadata, resourceVersion: nodeClass.resourceVersion },
    status: patch.status && { ...erased, ...asStored(patch.status) },
  };
  try {
    return parseNodeClass(await api.patch(path, 'merge', body, { signal }));
  } catch (error) {
    if (isOvertaken(error)) return undefined;
    throw error;
  }
}
