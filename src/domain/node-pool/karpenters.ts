// What a rollout asks of a NodePool that a running Karpenter manages.
import type { Node } from '../kubernetes/objects.js';
import { LABELS, selectorOf } from '../kubernetes/well-known-labels.js';
import { POOL_HASH } from '../names/names.js';
import type { MachineNeeds } from '../node-claim/launch-record.js';
import { matches } from '../primitives/label-selectors.js';
import { claimManifest, type NodePool, type NodePoolSpec } from './node-pool.js';

type Budget = NodePoolSpec['disruption']['budgets'][number];

export const NO_DRIFT: Budget = { nodes: '0', reasons: ['Drifted'] };

/** Whether Karpenter replaces no drifted node at any hour. */
export function isDriftPaused({ disruption }: NodePoolSpec): boolean {
  return disruption.budgets.some(
    ({ nodes, reasons = [], schedule }) =>
      parseInt(nodes) === 0 &&
      schedule === undefined &&
      (reasons.length === 0 || reasons.includes('Drifted')),
  );
}

/**
 * A claim from the pool's template, with room for the old node's pods. Karpenter chooses its instance type. It stays in
 * the old node's zone and architecture if the pool still allows those.
 */
export function replacementClaimOf(
  pool: NodePool,
  spec: NodePoolSpec,
  name: string,
  old: Node,
  needs: MachineNeeds,
): object {
  const { template } = spec;
  const ofPool = selectorOf(template.spec.requirements);
  const alike = [LABELS.zone, LABELS.arch].flatMap((key) => {
    const value = old.labels[key];
    const isAllowed = matches(
      ofPool.filter((one) => one.key === key),
      old.labels,
    );
    return value !== undefined && isAllowed ? { key, operator: 'In' as const, values: [value] } : [];
  });
  const ofPods = needs.requirements.map(({ key, operator, values }) => ({
    key,
    operator,
    values: [...values],
  }));
  const requests = Object.entries(needs.requests).map(
    ([resource, amount]) => [resource, `${Math.ceil(amount * 1000)}m`] as const,
  );
  const claimSpec = {
    ...template.spec,
    requirements: [...template.spec.requirements, ...ofPods, ...alike],
    resources: { requests: Object.fromEntries(requests) },
  };
  // With Karpenter's own hash of the pool, the claim drifts later as any other does.
  const hash = Object.entries(pool.annotations).filter(([key]) => key.startsWith(POOL_HASH));
  return claimManifest(
    pool,
    { ...spec, template: { ...template, spec: claimSpec } },
    { name },
    '',
    Object.fromEntries(hash),
  );
}
