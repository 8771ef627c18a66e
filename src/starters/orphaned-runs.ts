import { WorkQueue } from '../clients/work-queue.js';
import type { Identity } from '../domain/kubernetes/objects.js';
import { workflowIdOf } from '../domain/lifecycle/temporal-names.js';
import type { OperatorContext } from './context.js';

interface Watched {
  all(): Identity[];
  once(event: 'current', listener: () => void): unknown;
}

/** No watch reports an object that went while no operator ran, so its run would sleep on until its timer. */
export function wakeOrphanedRuns({ workflows, cache, clusterName, log, signal }: OperatorContext): void {
  const { nodes, karpenter } = cache;
  const byKind: Record<string, Watched> = {
    node: nodes,
    ...(karpenter && {
      ec2nodeclass: karpenter.classes,
      nodeclaim: karpenter.claims,
      nodepool: karpenter.pools,
    }),
  };
  const checks = new WorkQueue<[kind: string, objects: Watched]>({
    purpose: 'wake the workflows of objects that are gone',
    concurrency: 1,
    async handle([kind, objects]) {
      const running = await workflows.runningIds(`${clusterName}/${kind}/`);
      const expected = new Set(objects.all().map((object) => workflowIdOf(clusterName, kind, object)));
      for (const id of running) if (!expected.has(id)) await workflows.wakeIfRunning(id);
    },
    log,
    signal,
  });
  for (const [kind, objects] of Object.entries(byKind))
    objects.once('current', () => checks.add(kind, [kind, objects]));
}
