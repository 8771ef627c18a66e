// The NodeClaim that a replacement creates in a pool, whether Mortise or Karpenter launches it.
import { NODE_CLAIMS, readCustom } from '../../clients/kubernetes/karpenter.js';
import type { Replacement } from '../../domain/api/node-rollout.js';
import { parseProviderId } from '../../domain/aws/instance.js';
import type { Identity, Node } from '../../domain/kubernetes/objects.js';
import { isRecreated } from '../../domain/kubernetes/pod-health.js';
import type { MachineNeeds } from '../../domain/node-claim/launch-record.js';
import type { NodeClaim } from '../../domain/node-claim/node-claim.js';
import { needsOf, runningOn } from '../../domain/placement/needs.js';
import { isStopping, withReplacement } from '../../domain/replacement/replacement.js';
import { newClaimName } from '../node-pool/manage.js';
import { DONE, notYet, type ReplacementScope, type StepState } from './shared/scope.js';

/** The cache is not believed about a claim that is missing. */
export async function readClaim({
  services,
  replacement: { claimName },
  signal,
}: ReplacementScope): Promise<NodeClaim | undefined> {
  if (claimName === undefined) return undefined;
  return (
    services.own?.karpenter.claims.get(claimName) ?? readCustom(services.api, NODE_CLAIMS, claimName, signal)
  );
}

/** The name is written first, so that an attempt that crashed or is still running creates the very same claim. A rollout that is stopping gets none. */
export async function recordClaim(scope: ReplacementScope, pool: Identity, old: Node): Promise<Replacement> {
  const needs = scope.replacement.needs ?? JSON.stringify(await needsOfNode(scope, old));
  const proposed = newClaimName(pool);
  await scope.update((now) => {
    const { uid, claimName = proposed } = scope.replacementIn(now);
    return isStopping(now) ? now.status : withReplacement(now.status, uid, { claimName, needs });
  });
  return { ...scope.replacement, needs };
}

async function needsOfNode(
  { services: { cache, placement }, signal }: ReplacementScope,
  old: Node,
): Promise<MachineNeeds> {
  const hasPodsToMove = runningOn(old, cache.pods.group(old.name)).some(isRecreated);
  return needsOf(
    old,
    hasPodsToMove ? await placement.facts(signal) : { pods: [], volumeOf: () => undefined },
  );
}

export async function awaitLaunch(scope: ReplacementScope, { name, status }: NodeClaim): Promise<StepState> {
  const id = parseProviderId(status.providerID)?.id;
  if (id && id !== scope.replacement.newInstanceId) await scope.record({ newInstanceId: id });
  const message = `NodeClaim ${name} has yet to launch.`;
  return id
    ? DONE
    : notYet({ kind: 'NodeNotJoined', subject: `nodeclaim/${name}`, message, clearsByItself: true });
}
