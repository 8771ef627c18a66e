import * as z from 'zod';
import { type Attachment, qualifiedName, type Volume } from '../../domain/kubernetes/objects.js';
import type { Requirement } from '../../domain/kubernetes/selector.js';
import type { Resource } from './informer.js';
import { listOf, metadata, requirements } from './schemas.js';

const attachmentSchema = z.object({
  metadata,
  spec: z.object({ nodeName: z.string(), source: z.object({ persistentVolumeName: z.string().optional() }) }),
});

function parseAttachment(raw: unknown): Attachment {
  const { metadata, spec } = attachmentSchema.parse(raw);
  return {
    name: metadata.name,
    uid: metadata.uid,
    nodeName: spec.nodeName,
    volumeName: spec.source.persistentVolumeName,
  };
}

export const ATTACHMENTS: Resource<Attachment> = {
  path: '/apis/storage.k8s.io/v1/volumeattachments',
  parse: parseAttachment,
  keyOf: (attachment) => attachment.name,
  groupOf: (attachment) => attachment.nodeName,
};

const nodeSelectorTerms = listOf(z.object({ matchExpressions: requirements, matchFields: requirements }));
const volumeSchema = z.object({
  metadata,
  spec: z.object({
    accessModes: listOf(z.string()),
    local: z.object({}).optional(),
    hostPath: z.object({}).optional(),
    claimRef: z.object({ namespace: z.string().default(''), name: z.string().default('') }).optional(),
    nodeAffinity: z.object({ required: z.object({ nodeSelectorTerms }).optional() }).optional(),
  }),
  status: z.object({ phase: z.string().optional() }),
});

/** CSI drivers for local disks (TopoLVM, OpenEBS) pin a volume by a key that ends like this; EBS pins by zone. */
function namesOneNode({ key, operator, values }: Requirement): boolean {
  return (
    operator === 'In' && values.length === 1 && /(hostname|node|nodename|nodeid|metadata\.name)$/i.test(key)
  );
}

function parseVolume(raw: unknown): Volume {
  const { metadata, spec, status } = volumeSchema.parse(raw);
  const terms = (spec.nodeAffinity?.required?.nodeSelectorTerms ?? [])
    .map(({ matchExpressions, matchFields }) => ({ labels: matchExpressions, fields: matchFields }))
    .filter(({ labels, fields }) => labels.length + fields.length > 0);
  const pinned =
    terms.length === 1 && terms.some(({ labels, fields }) => [...labels, ...fields].some(namesOneNode));
  return {
    name: metadata.name,
    uid: metadata.uid,
    claim: status.phase === 'Bound' ? spec.claimRef : undefined,
    isShareable: spec.accessModes.some((mode) => mode.endsWith('Many')),
    localTo: (spec.local ?? spec.hostPath) || pinned ? terms : undefined,
  };
}

/** The informer indexes these by claim, and as `local`. */
export const VOLUMES: Resource<Volume> = {
  path: '/api/v1/persistentvolumes',
  parse: parseVolume,
  keyOf: (volume) => volume.name,
  groupOf: ({ localTo, claim }) => [localTo && 'local', claim && qualifiedName(claim)],
};
