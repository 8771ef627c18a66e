import { groupSupplier } from './groups/supplier.js';
import { karpenterSupplier } from './karpenter-supplier.js';
import { poolSupplier } from './pool-supplier.js';
import { DONE, type ReplacementScope, type StepState } from './shared/scope.js';
import type { Supplier } from './shared/supplier.js';

const done = (): Promise<StepState> => Promise.resolve(DONE);

/** The pods have to fit on the other nodes, or an autoscaler has to make room for them. */
const NOBODY: Supplier = {
  ask: done,
  follow: done,
  whyNotReady: () => Promise.resolve(undefined),
  whyLate: () => Promise.resolve(undefined),
  conclude: done,
  takeBack: done,
};

export function supplierOf({ replacement: { group, pool }, rollout }: ReplacementScope): Supplier {
  if (group !== undefined) return groupSupplier(group);
  if (pool === undefined) return NOBODY;
  return rollout.status.karpenterPools?.includes(pool) ? karpenterSupplier(pool) : poolSupplier(pool);
}
