import { replacementSpec, type WorkflowSpec } from '../clients/temporal/workflow-client.js';
import type { OperatorContext } from '../controllers/context.js';
import { rolloutOfPool } from '../domain/node-pool/node-pool.js';
import type { ReplacementSet } from '../domain/replacement/replacement.js';
import { Starter } from './starter.js';

/** Keeps a `replaceNode` open for each node that a pool or a repair has under way. */
export class ReplacementStarter {
  private readonly starter: Starter<WorkflowSpec>;

  constructor(private readonly operator: OperatorContext) {
    const { cache } = operator;
    this.starter = new Starter(operator, (spec: WorkflowSpec) => spec);
    cache.karpenter?.pools.on('change', (before, after) =>
      this.startFor(rolloutOfPool(after), rolloutOfPool(before)),
    );
  }

  /** Starts those that `before` did not have. */
  startFor(rollout: ReplacementSet | undefined, before?: ReplacementSet): void {
    const { cache, clusterName } = this.operator;
    if (!rollout || (rollout.kind === 'NodePool' && !cache.ownsKarpenterNodes)) return;
    for (const node of rollout.status.underWay) {
      const spec = replacementSpec(clusterName, rollout, node);
      if (!before?.status.underWay.some(({ uid }) => uid === node.uid)) this.starter.ensureRunning(spec);
    }
  }

  /** Brings back the pools' runs that were lost. */
  resync(): void {
    for (const pool of this.operator.cache.karpenter?.pools.all() ?? []) this.startFor(rolloutOfPool(pool));
  }
}
