import type { Services } from '../activities/shared/services.js';
import { patchMetadata } from '../clients/kubernetes/nodes.js';
import { WorkQueue } from '../clients/work-queue.js';
import type { Node } from '../domain/kubernetes/objects.js';
import { OVERRIDE_RECEIPT, PING } from '../domain/names/names.js';
import { receiptOf } from '../domain/overrides/overrides.js';
import { describeOverride } from '../domain/termination/step.js';

/**
 * A worker answers each override with a receipt on the Node, an Event and a log line. That tells the command that a
 * worker is alive, without a Temporal address and without heartbeats while nothing happens.
 */
export function acknowledgeOverrides(
  { api, cache, events, log }: Services,
  problemOf: () => Promise<string | undefined>,
  signal: AbortSignal,
): void {
  async function handle(node: Node): Promise<void> {
    if (node.isPinged) {
      await patchMetadata(api, node, { annotations: { [PING]: null } }, signal);
      return;
    }
    const problem = await problemOf();
    if (problem) throw new Error(problem);
    const override = node.overrides.at(-1);
    const annotations = { [OVERRIDE_RECEIPT]: receiptOf(node) ?? '' };
    if (!override || !(await patchMetadata(api, node, { annotations }, signal))) return;
    events.recordAndLog({ kind: 'Node', ...node }, 'Normal', 'Steered', describeOverride(override), {
      node: node.name,
    });
  }

  const queue = new WorkQueue({ log, signal }, 'acknowledge an override', 4, handle);
  const consider = (node: Node | undefined): void => {
    const receipt = node && receiptOf(node);
    if (node?.isPinged === true || (receipt && receipt !== node.receipt && !node.released))
      queue.add(node.uid, node);
  };
  cache.nodes.on('change', (_before, after) => consider(after));
  cache.nodes.all().forEach(consider);
}
