import * as z from 'zod';
import { TEMPLATE_HASH_LABEL } from '../../domain/kubernetes/names.js';
import type { Service } from '../../domain/kubernetes/objects.js';
import type { Resource } from './informer.js';
import { equalities, metadata, stringMap } from './schemas.js';

const serviceSchema = z.object({
  metadata,
  spec: z.object({ selector: stringMap, externalTrafficPolicy: z.string().optional() }),
});

function parseService(raw: unknown): Service {
  const { metadata, spec } = serviceSchema.parse(raw);
  const selector = equalities(spec.selector);
  return {
    name: metadata.name,
    uid: metadata.uid,
    namespace: metadata.namespace,
    selector: selector.length > 0 ? selector : undefined,
    isLocal: spec.externalTrafficPolicy === 'Local',
  };
}

export function mattersToDrains({ isLocal, selector = [] }: Service): boolean {
  return isLocal || selector.some(({ key }) => key === TEMPLATE_HASH_LABEL);
}

/** Those that matter are grouped by namespace. */
export const SERVICES: Resource<Service> = {
  path: '/api/v1/services',
  parse: parseService,
  keyOf: (service) => service.uid,
  groupOf: (service) => (mattersToDrains(service) ? service.namespace : undefined),
};
