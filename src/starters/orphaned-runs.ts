import { WorkQueue } from '../clients/work-queue.js';
import type { OperatorContext } from '../controllers/context.js';
import type { Identity } from '../domain/kubernetes/objects.js';
import { workflowIdOf } from '../domain/temporal/names.js';

interface Watched {
  all(): Identity[];
  problem: string | undefined;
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
  async function check([kind, objects]: [string, Watched]): Promise<void> {
    const running = await workflows.runningIds(`${clusterName}/${kind}/`);
    const expected = new Set(objects.all().map((object) => workflowIdOf(clusterName, kind, object)));
    for (const id of running) if (!expected.has(id)) await workflows.wakeIfRunning(id);
  }
  const checks = new WorkQueue({ log, signal }, 'wake the workflows of objects that are gone', 1, check);
  for (const [kind, objects] of Object.entries(byKind)) {
    const queue = (): void => checks.add(kind, [kind, objects]);
    if (objects.problem === undefined) queue();
    else objects.once('current', queue);
  }
}
