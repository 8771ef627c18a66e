import type { Replacement } from '../../domain/api/node-rollout.js';
import { TAGS } from '../../domain/names/names.js';
import { allFinished } from '../../domain/primitives/all-finished.js';
import { oneLine } from '../../domain/primitives/text.js';
import { SECOND_MS } from '../../domain/primitives/time.js';
import { isActive, isShort, memberOf } from '../../domain/replacement/group.js';
import { isStopping } from '../../domain/replacement/replacement.js';
import { groupSupplier } from './groups/supplier.js';
import { poolSupplier } from './pool-supplier.js';
import { DONE, notYet, type ReplacementScope, type StepState } from './scope.js';
import type { Supplier } from './supplier.js';

const done = (): Promise<StepState> => Promise.resolve(DONE);

/** The pods have to fit on the other nodes, or an autoscaler has to make room for them. */
const NOBODY: Supplier = {
  ask: done,
  follow: done,
  whyNotReady: () => Promise.resolve(undefined),
  whyLate: () => Promise.resolve(undefined),
  conclude: awaitSuccessor,
  takeBack: done,
};

const SUCCESSOR_POLL_MS = 2 * SECOND_MS;

/** The group of an EKS managed node group replaces a member only once it has gone, and the next node waits for that. */
async function awaitSuccessor(scope: ReplacementScope): Promise<StepState> {
  const { aws, cache, groupCapacity } = scope.services;
  const { name, instanceId, drainBeganAtMs = 0, terminatedAtMs } = scope.replacement;
  const groupName = isStopping(scope.rollout)
    ? undefined
    : (await aws.finder.recently(instanceId))?.tags.get(TAGS.group);
  const group =
    groupName === undefined
      ? undefined
      : await groupCapacity.read(groupName, terminatedAtMs ? SUCCESSOR_POLL_MS : 0);
  if (!group) return DONE;

  const unready = group.members.filter(
    (member) => isActive(member) && !cache.nodesOn(member.id).some(({ ready }) => ready),
  );
  const instances = await allFinished(unready.map(({ id }) => aws.finder.recently(id)));
  // A member that was down before has nothing to do with this rollout.
  const joining = unready.find(
    (_member, index) => (instances[index]?.launchedAtMs ?? Infinity) + SECOND_MS > drainBeganAtMs,
  );
  if (!joining && !isShort(group) && !isActive(memberOf(group, instanceId))) return DONE;

  if (terminatedAtMs === undefined) await scope.record({ terminatedAtMs: scope.nowMs });
  const progress = joining ? `instance ${joining.id} is not a Ready Node` : 'it has launched nothing';
  const message = `Auto Scaling group ${oneLine(group.name)} has yet to replace ${name}: ${progress}.`;
  if (scope.nowMs < (terminatedAtMs ?? Infinity) + scope.rollout.settings.joinTimeoutMs)
    return notYet({ kind: 'NodeNotJoined', subject: `asg/${group.name}`, message, clearsByItself: true });
  await scope.halt({ reason: 'NodeNotJoined', message });
  return DONE;
}

export function supplierOf({ group, pool }: Replacement): Supplier {
  if (group !== undefined) return groupSupplier(group);
  return pool === undefined ? NOBODY : poolSupplier(pool);
}
