import * as z from 'zod';
import { SURGE } from '../../domain/kubernetes/names.js';
import { type Deployment, qualifiedName } from '../../domain/kubernetes/objects.js';
import { SECOND_MS } from '../../domain/primitives/time.js';
import type { Resource } from './informer.js';
import { listOf, metadata } from './schemas.js';

const deploymentSchema = z.object({
  metadata,
  spec: z.object({
    replicas: z.number().default(1),
    minReadySeconds: z.number().default(0),
    strategy: z
      .object({
        type: z.string().optional(),
        rollingUpdate: z.object({ maxSurge: z.coerce.string().optional() }).optional(),
      })
      .default({}),
    template: z.object({
      spec: z.object({ containers: listOf(z.object({ image: z.string().default('') })) }),
    }),
  }),
});

function parseDeployment(raw: unknown): Deployment {
  const { metadata, spec } = deploymentSchema.parse(raw);
  const { name, uid, namespace, labels, annotations } = metadata;
  const { type, rollingUpdate } = spec.strategy;
  const withoutSurge = /^0+%?$/.test(rollingUpdate?.maxSurge ?? '') ? 'maxSurge: 0' : undefined;
  return {
    name,
    uid,
    namespace,
    replicas: spec.replicas,
    minReadyMs: spec.minReadySeconds * SECOND_MS,
    wantsSurge: annotations[SURGE] === 'true',
    forbidsSurge: type === 'Recreate' ? type : withoutSurge,
    isKarpenter:
      [name, labels['app.kubernetes.io/name']].includes('karpenter') ||
      spec.template.spec.containers.some(({ image }) => /karpenter\/controller([:@]|$)/.test(image)),
  };
}

export const DEPLOYMENTS: Resource<Deployment> = {
  path: '/apis/apps/v1/deployments',
  parse: parseDeployment,
  keyOf: qualifiedName,
  groupOf: ({ isKarpenter }) => (isKarpenter ? 'karpenter' : undefined),
};
