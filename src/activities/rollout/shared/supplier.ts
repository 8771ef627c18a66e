// Who adds a node ahead of an old one, and takes it back: an Auto Scaling group, a NodePool, or nobody.
import type { Replacement } from '../../../domain/api/node-rollout.js';
import { wasReclaimed } from '../../../domain/aws/instance.js';
import { restartJoinClock } from '../../../domain/judge/joining.js';
import type { Node } from '../../../domain/kubernetes/objects.js';
import { notYet, type ReplacementScope, type StepState } from './scope.js';

export interface Supplier {
  /** Asks for a new node, unless that has been done. */
  ask: (scope: ReplacementScope, old: Node) => Promise<StepState>;
  /** Whether it is being asked for another node just now, and takes one request at a time. */
  isBusy?: (scope: ReplacementScope) => boolean;
  /** Keeps `newInstanceId` true, through the loss of an instance. It is done when there is one, or none is coming. */
  follow: (scope: ReplacementScope) => Promise<StepState>;
  /** Why a Node that looks fit is not in service yet. */
  whyNotReady: (scope: ReplacementScope, node: Node) => Promise<string | undefined>;
  /** What it can tell of why no node has come. */
  whyLate: (scope: ReplacementScope) => Promise<string | undefined>;
  /** Settles what is left once the old node is on its way out. */
  conclude: (scope: ReplacementScope) => Promise<StepState>;
  /** Removes the new node, once the old one is back in service. */
  takeBack: (scope: ReplacementScope) => Promise<StepState>;
}

/** One loss is bad luck. This many in a row is an image on which nodes die. */
const MAX_LOSSES = 3;

/** Records that the new node has gone, and starts the wait for its successor. `forgotten` is what no longer holds of it. */
export async function noteLoss(scope: ReplacementScope, forgotten: Partial<Replacement>): Promise<StepState> {
  const { name, newInstanceId = '', joinedAtMs, losses: before = 0 } = scope.replacement;
  if (joinedAtMs === undefined) {
    await scope.record({ ...forgotten, joinClock: restartJoinClock(scope.replacement, scope.nowMs) });
    return notYet();
  }

  const instance = await scope.services.instances.read({ id: newInstanceId, zone: '' });
  const losses = before + Number(!wasReclaimed(instance));
  if (losses >= MAX_LOSSES)
    return scope.halt({
      reason: 'NodeNotReady',
      message: `${losses} new nodes for ${name} were Ready and then went down; the last was instance ${newInstanceId}.`,
    });
  await scope.record({
    ...forgotten,
    losses,
    joinClock: undefined,
    joinedAtMs: undefined,
    unfitSinceMs: undefined,
    askedAtMs: scope.nowMs,
  });
  return notYet();
}
