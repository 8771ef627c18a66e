// A termination's dealings with an Auto Scaling group.
import { AwsError } from '../../clients/aws/call.js';
import { readNode, recordNotices, recordProgress } from '../../clients/kubernetes/nodes.js';
import { withDeadline } from '../../clients/retry.js';
import type { Hook } from '../../domain/annotations/notices.js';
import { describeNotices } from '../../domain/interruptions/notices.js';
import type { Node, Progress } from '../../domain/kubernetes/objects.js';
import { asksForTermination } from '../../domain/ownership/owner.js';
import { messageOf } from '../../domain/primitives/errors.js';
import { MINUTE_MS, SECOND_MS } from '../../domain/primitives/time.js';
import type { Facts } from '../../domain/termination/facts.js';
import { decideGroupStep, hasOpenHook, openNotices } from '../../domain/termination/group.js';
import type { HookBeat, Interruption } from '../../domain/termination/step.js';
import { shrinkGroup } from '../rollout/groups/changes.js';
import { nodeEvent } from './events.js';
import type { NodeState, StepScope } from './node-state.js';

/** The least that Auto Scaling allows, which is safe to assume. */
const MIN_HOOK_TIMEOUT_MS = 30 * SECOND_MS;
/** Three quarters of the timeout are left for a worker to die and be replaced. */
const BEATS_PER_TIMEOUT = 4;
const MAX_BEAT_GAP_MS = 5 * MINUTE_MS;
const FAILED_BEAT_GAP_MS = 5 * SECOND_MS;

/** Takes a drained member one step further. Returns false if the instance is not the group's to terminate after all. */
export async function terminateInGroup(
  state: NodeState,
  facts: Facts,
  group: string,
  isStillWanted: () => boolean,
): Promise<boolean> {
  const { scope } = state;
  const { api, groups, instances } = scope.services;
  const { id } = scope.target.instance;
  // This write takes no abort signal, because it is what keeps the next worker from asking again.
  const note = async (progress: Progress): Promise<void> =>
    state.wrote(await recordProgress(api, facts.node, progress));
  try {
    const membership = await groups.membershipOf(id);
    const next = decideGroupStep(facts, membership, state.nowMs);
    switch (next.step) {
      case 'terminate-directly':
        return false;
      case 'wait':
        state.noteAnswers({ awaitedGroup: membership ?? { group, lifecycle: 'no longer listed' } });
        break;
      case 'complete-hook': {
        if (!isStillWanted()) break;
        const wasWaiting = await groups.complete({ name: next.hook, group: next.group }, id);
        if (wasWaiting)
          nodeEvent(scope, 'Normal', 'HookCompleted', `Completed hook ${next.hook} of group ${next.group}.`);
        await note({
          hookAnsweredAtMs: state.nowMs,
          ...(wasWaiting && { groupAskedAtMs: state.nowMs }),
        });
        break;
      }
      case 'ask-group': {
        // A group ignores termination protection, so it is checked here.
        const [protection] = await instances.protectionsOf(id);
        if (protection) {
          const failure = { action: 'ec2:DescribeInstanceAttribute', code: protection, message: protection };
          state.noteAnswers({ terminateFailure: { kind: 'protected', ...failure } });
        } else if (
          (await shrinkGroup(scope.services, facts.node, id, isStillWanted, scope.signal)) ??
          (await groups.terminate(id, isStillWanted))
        ) {
          nodeEvent(
            scope,
            'Normal',
            'InstanceTerminating',
            `Group ${group} accepted the termination of instance ${id}.`,
          );
          await note({ groupAskedAtMs: state.nowMs });
        }
      }
    }
  } catch (error) {
    if (!(error instanceof AwsError)) throw error;
    state.noteAnswers({ terminateFailure: error.failure });
  }
  return true;
}

export function interruptionOf(node: Node | undefined): Interruption | undefined {
  if (!node) return undefined;
  const notes = describeNotices(openNotices(node));
  const isSpot = node.notices.reclaimAtMs !== undefined;
  return notes.length > 0 ? { isSpot, hasOpenHook: hasOpenHook(node), notes } : undefined;
}

/** One heartbeat, unless the Node says that none is needed. A failure is recorded there, for `why`. */
export async function heartbeatHook(scope: StepScope): Promise<HookBeat> {
  const { services, target, signal } = scope;
  const { api, cache } = services;
  // The hook must outlive an outage of the API server, so what was last seen will do.
  const node = await withDeadline(2 * SECOND_MS, signal, (bounded) =>
    readNode(api, target.node.name, bounded),
  ).catch((error: unknown) => cache.nodes.get(target.node.name) ?? Promise.reject(error as Error));
  const known = node?.notices.hook;
  // This may be a stale cache, so only the result of a stage's activity ends the heartbeats.
  if (node?.uid !== target.node.uid || !known || !asksForTermination(node) || !hasOpenHook(node))
    return { againInMs: FAILED_BEAT_GAP_MS };

  const hook = await beat(scope, known);
  if (hook.problem) nodeEvent(scope, 'Warning', 'HookHeartbeatFailed', hook.problem);
  const notices = { ...node.notices, hook };
  if (hook.timeoutMs !== known.timeoutMs || hook.problem !== known.problem)
    await recordNotices(api, node, notices, {}, signal).catch(() => 'the next heartbeat tries again');
  const gapMs = Math.min((hook.timeoutMs ?? MIN_HOOK_TIMEOUT_MS) / BEATS_PER_TIMEOUT, MAX_BEAT_GAP_MS);
  return {
    againInMs: hook.problem && hook.problem !== INACTIVE ? FAILED_BEAT_GAP_MS : gapMs,
    interruption: interruptionOf({ ...node, notices }),
  };
}

/** The group can also give this answer before it is ready, so the heartbeats go on. */
const INACTIVE = 'Auto Scaling is not waiting on the hook: it may have timed out, or someone completed it.';

async function beat({ services: { groups }, target }: StepScope, hook: Hook): Promise<Hook> {
  try {
    const isActive = await groups.heartbeat(hook, target.instance.id);
    // Without its timeout the heartbeats are only more frequent.
    const timeoutMs = hook.timeoutMs ?? (await groups.heartbeatTimeoutMs(hook).catch(() => undefined));
    return { ...hook, timeoutMs, problem: isActive ? undefined : INACTIVE };
  } catch (error) {
    return { ...hook, problem: messageOf(error) };
  }
}
