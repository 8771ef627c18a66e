import type { ConfiguredHook, HookPayload, HookRun, HookWorkflow } from '../annotations/hook-run.js';
import { parseProviderId } from '../aws/instance.js';
import type { Identity, Node } from '../kubernetes/objects.js';

export function payloadOf(cluster: string, node: Node, { name, at }: HookRun): HookPayload {
  return {
    hook: name,
    at,
    cluster,
    node: summaryOfNode(node),
    rollout: node.rollout?.kind ? undefined : node.rollout?.name,
  };
}

export function summaryOfNode({ name, uid, providerId, labels }: Node): HookPayload['node'] {
  return { name, uid, instanceId: parseProviderId(providerId)?.id ?? '', labels };
}

/** The key is the same for every try, in any process, and differs for a node that is retired a second time. */
export function idempotencyKeyOf({ uid }: Identity, { name, at, startedAtMs }: HookRun): string {
  return [uid, at, name, startedAtMs].join(':');
}

/** The workflow of the run that is open, if that is a workflow's. */
export function hookWorkflowOf(
  cluster: string,
  node: Node,
  runs: readonly HookRun[] = [],
  configured: readonly ConfiguredHook[] = [],
): HookWorkflow | undefined {
  const run = runs.find(({ kind, outcome }) => kind === 'workflow' && !outcome);
  const workflow = run && configured.find(({ name, at }) => name === run.name && at === run.at)?.workflow;
  if (!run || !workflow) return undefined;

  const idempotencyKey = idempotencyKeyOf(node, run);
  return {
    ...workflow,
    workflowId: [cluster, 'hook', node.name, idempotencyKey].join('/'),
    run,
    input: { ...payloadOf(cluster, node, run), idempotencyKey },
  };
}
