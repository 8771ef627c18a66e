// The reads that only the pre-flight makes. Without a namespace, each is of the whole cluster.
import * as z from 'zod';
import type { Hpa } from '../../domain/kubernetes/objects.js';
import { ACCEPT } from '../../domain/names/names.js';
import type { KubeApi } from './api.js';
import { inNamespace } from './informer.js';
import { metadata, parseObject } from './schemas.js';

const hpaSchema = z.object({
  metadata,
  spec: z.object({
    scaleTargetRef: z.object({ kind: z.string(), name: z.string() }),
    minReplicas: z.number().default(1),
    maxReplicas: z.number(),
  }),
});

/** By the `namespace/Kind/name` of what each scales. */
export async function listHpas(api: KubeApi, namespace?: string): Promise<Map<string, Hpa>> {
  const path = inNamespace('/apis/autoscaling/v2/horizontalpodautoscalers', namespace);
  const { items } = await api.list(path, (raw) => parseObject('horizontalpodautoscaler', hpaSchema, raw));
  return new Map(
    items.map(({ metadata: { namespace, name, ownerReferences }, spec }) => {
      const scaledObject = ownerReferences.find(({ kind }) => kind === 'ScaledObject')?.name;
      const { scaleTargetRef: target, minReplicas: min, maxReplicas: max } = spec;
      return [`${namespace}/${target.kind}/${target.name}`, { name, min, max, scaledObject }];
    }),
  );
}

/** The kinds of workload whose own annotations are read. Any other can accept through its pods' template. */
export const WORKLOAD_PATHS: Record<string, string> = {
  Deployment: '/apis/apps/v1/deployments',
  StatefulSet: '/apis/apps/v1/statefulsets',
};

const annotated = z.object({ metadata });

/** The value of `mortise.sh/accept` on each workload of this kind that has it, by `namespace/Kind/name`. */
export async function listAcceptances(
  api: KubeApi,
  kind: string,
  namespace?: string,
): Promise<[string, string][]> {
  const path = inNamespace(WORKLOAD_PATHS[kind] ?? '', namespace);
  const { items } = await api.list(path, (raw) => parseObject(kind.toLowerCase(), annotated, raw).metadata);
  return items.flatMap(({ namespace = '', name, annotations: { [ACCEPT]: text } }) =>
    text === undefined ? [] : [[`${namespace}/${kind}/${name}`, text] as [string, string]],
  );
}

/** The same for namespaces, by name. */
export async function listNamespaceAcceptances(
  api: KubeApi,
  namespace?: string,
): Promise<[string, string][]> {
  const parse = (raw: unknown): z.output<typeof metadata> =>
    parseObject('namespace', annotated, raw).metadata;
  // Whoever may read a namespace's objects may usually get the namespace too, and may not list all of them.
  const items = namespace
    ? [parse(await api.get(`/api/v1/namespaces/${namespace}`))]
    : (await api.list('/api/v1/namespaces', parse)).items;
  return items.flatMap(({ name, annotations: { [ACCEPT]: text } }) =>
    text === undefined ? [] : [[name, text] as [string, string]],
  );
}
