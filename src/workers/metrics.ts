import { Runtime } from '@temporalio/worker';
import { DEPRECATED_AMI } from '../domain/names.js';
import type { NodeClaim } from '../domain/node-claim/node-claim.js';

/** Returns the function that sets the gauge. It is served with the SDK's metrics. */
export function deprecatedAmiGauge(): (claims: readonly NodeClaim[]) => void {
  const gauge = Runtime.instance().metricMeter.createGauge(
    'mortise_deprecated_ami_nodes',
    'int',
    undefined,
    'NodeClaims that run on a deprecated AMI',
  );
  // A series cannot be withdrawn, so a pool that has gone stays at 0.
  const counts = new Map<string, number>();
  return (claims) => {
    for (const nodepool of counts.keys()) counts.set(nodepool, 0);
    for (const { pool, annotations } of claims) {
      const nodepool = pool?.name ?? '';
      counts.set(nodepool, (counts.get(nodepool) ?? 0) + Number(DEPRECATED_AMI in annotations));
    }
    for (const [nodepool, count] of counts) gauge.set(count, { nodepool });
  };
}
