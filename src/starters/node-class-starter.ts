import { Mirror } from '../clients/kubernetes/mirror.js';
import { NODE_CLAIMS, NODE_CLASSES } from '../clients/kubernetes/node-classes.js';
import { NODE_CLASS_FINALIZER } from '../domain/names.js';
import { isStillManaged, type NodeClaim, type NodeClass } from '../domain/node-class/node-class.js';
import { workflowIdOf } from '../domain/temporal-names.js';
import { markdownText } from '../domain/text.js';
import type { KarpenterPresence } from '../inspect/karpenter-presence.js';
import type { ManageNodeClassInput } from '../workflows/node-class/run.js';
import { SEARCH_ATTRIBUTES } from '../workflows/search-attributes.js';
import type { WorkflowSpec } from './launcher.js';
import type { Shim } from './shim.js';
import { WorkQueue } from './work-queue.js';

/** Opens a `manageNodeClass` for each class, and wakes it for an edit, a deletion or a claim that has gone. */
export class NodeClassStarter {
  private readonly classes: Mirror<NodeClass>;
  private readonly claims: Mirror<NodeClaim>;
  private readonly wakes: WorkQueue<NodeClass>;
  private readonly resyncs: WorkQueue<NodeClass>;
  private wasStandingBy = true;

  constructor(
    private readonly shim: Shim,
    private readonly karpenter: KarpenterPresence,
  ) {
    const { api, log, signal } = shim;
    this.classes = new Mirror(api, NODE_CLASSES);
    this.claims = new Mirror(api, NODE_CLAIMS);
    this.wakes = new WorkQueue({
      purpose: 'signal a workflow',
      concurrency: 4,
      handle: (seen) => this.reach(seen, 'wake'),
      log,
      signal,
    });
    this.resyncs = new WorkQueue({
      purpose: 'resync a workflow',
      concurrency: 1,
      handle: (seen) => this.reach(seen, 'ensureRunning'),
      log,
      signal,
    });

    this.classes.on('change', (before, after) => {
      if (before && before.uid !== after?.uid) this.wake(before);
      if (after && isNews(before, after)) this.wake(after);
    });
    this.claims.on('change', (before, after) => {
      const nodeClass = this.classes.get(before?.className ?? '');
      if (nodeClass && !after && (nodeClass.deleting || nodeClass.ledger?.retired.length))
        this.wake(nodeClass);
    });
  }

  async run(): Promise<void> {
    const { log, signal } = this.shim;
    await Promise.all([this.classes.run(log, signal), this.claims.run(log, signal)]);
  }

  resync(): void {
    for (const nodeClass of this.classes.all()) this.resyncs.add(nodeClass.uid, nodeClass);
  }

  /** A Lease runs out without an event, so this is called on a timer. */
  checkStandby(): void {
    const isStandingBy = this.karpenter.standbyReason !== undefined;
    if (this.wasStandingBy && !isStandingBy) for (const nodeClass of this.classes.all()) this.wake(nodeClass);
    this.wasStandingBy = isStandingBy;
  }

  private wake(nodeClass: NodeClass): void {
    this.wakes.add(nodeClass.uid, nodeClass);
  }

  private async reach(seen: NodeClass, how: 'wake' | 'ensureRunning'): Promise<void> {
    const { launcher, clusterName } = this.shim;
    const spec = specOf(clusterName, seen);
    if (!isStillManaged(this.classes.get(seen.name), seen)) await launcher.wakeIfRunning(spec.workflowId);
    else if (this.karpenter.standbyReason) this.wasStandingBy = true;
    else await launcher[how](spec);
  }
}

/** Deletion raises the generation too. The workflow's own writes do not, and so wake nothing. */
function isNews(before: NodeClass | undefined, after: NodeClass): boolean {
  return (
    before?.uid !== after.uid ||
    before.generation !== after.generation ||
    !after.finalizers.includes(NODE_CLASS_FINALIZER)
  );
}

function specOf(cluster: string, { name, uid }: NodeClass): WorkflowSpec {
  return {
    type: 'manageNodeClass',
    workflowId: workflowIdOf(cluster, 'ec2nodeclass', { name, uid }),
    input: { target: { cluster, nodeClass: { name, uid } } } satisfies ManageNodeClassInput,
    summary: markdownText(`Manage EC2NodeClass ${name}`),
    searchAttributes: [{ key: SEARCH_ATTRIBUTES.cluster, value: cluster }],
  };
}
