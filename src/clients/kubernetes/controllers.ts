// Reads what StatefulSets, DaemonSets and Argo Rollouts want of their pods.
import * as z from 'zod';
import type { Controller } from '../../domain/judge/workload.js';
import { workloadOf } from '../../domain/kubernetes/operators.js';
import { ARGO_HASH_LABEL } from '../../domain/names/names.js';
import { SECOND_MS } from '../../domain/primitives/time.js';
import type { Informer, Resource } from './informer.js';
import { equalities, metadata, nodeAffinity, parseObject, stringMap } from './schemas.js';

/** `key` is that of the workload, as `namespace/Kind/name`. An Argo Rollout has one of these for each of its ReplicaSets. */
export interface ControllerPart extends Controller {
  uid: string;
  key: string;
}

const controllerSchema = z.object({
  metadata,
  spec: z.object({
    replicas: z.number().optional(),
    minReadySeconds: z.number().default(0),
    template: z.object({
      spec: z.object({
        nodeSelector: stringMap,
        affinity: z
          .object({
            nodeAffinity,
          })
          .optional(),
      }),
    }),
  }),
});

function resourceOf(kind: string, labelSelector?: string): Resource<ControllerPart> {
  function parse(raw: unknown): ControllerPart {
    const { metadata, spec } = parseObject(kind.toLowerCase(), controllerSchema, raw);
    const { nodeSelector, affinity } = spec.template.spec;
    const workload = workloadOf({ kind, name: metadata.name }, metadata.labels);
    const nodeTerms =
      affinity?.nodeAffinity?.requiredDuringSchedulingIgnoredDuringExecution?.nodeSelectorTerms;
    return {
      uid: metadata.uid,
      key: `${metadata.namespace}/${workload.kind}/${workload.name}`,
      replicas: spec.replicas,
      minReadyMs: spec.minReadySeconds * SECOND_MS,
      placement: kind === 'DaemonSet' ? { nodeSelector: equalities(nodeSelector), nodeTerms } : undefined,
    };
  }
  return {
    path: `/apis/apps/v1/${kind.toLowerCase()}s`,
    query: labelSelector === undefined ? undefined : { labelSelector },
    parse,
    keyOf: ({ uid }) => uid,
    groupOf: ({ key }) => key,
  };
}

/** By the kind in a workload's key. */
export const CONTROLLERS = {
  StatefulSet: resourceOf('StatefulSet'),
  DaemonSet: resourceOf('DaemonSet'),
  Rollout: resourceOf('ReplicaSet', ARGO_HASH_LABEL),
};

/** A workload whose object has gone wants no pods. */
export function controllerIn(informer: Informer<ControllerPart>, key: string): Controller {
  const [first = { replicas: 0, minReadyMs: 0 }, ...others] = informer.group(key);
  if (first.replicas === undefined) return first;
  return { ...first, replicas: others.reduce((sum, { replicas = 0 }) => sum + replicas, first.replicas) };
}
