// The start of a retirement: checking that the ones before it did no harm, and recording what this one must not harm.
import { unless } from '../../clients/aws/call.js';
import { hasStatus } from '../../clients/kubernetes/errors.js';
import { recordProgress } from '../../clients/kubernetes/nodes.js';
import { readRetirements, recordRetirement } from '../../clients/kubernetes/retirements.js';
import { blockerKey, type Finding } from '../../domain/blockers/blocker.js';
import {
  concerns,
  type GroupState,
  recoveryFinding,
  type Retirement,
  retirementOf,
  unrecoveredGroup,
  unrecoveredWorkloads,
} from '../../domain/judge/retirements.js';
import type { ClusterView } from '../../domain/judge/workload.js';
import type { Node } from '../../domain/kubernetes/objects.js';
import { TAGS } from '../../domain/names/names.js';
import { isLeaving } from '../../domain/ownership/owner.js';
import { allFinished } from '../../domain/primitives/all-finished.js';
import { messageOf } from '../../domain/primitives/errors.js';
import { oneLine } from '../../domain/primitives/text.js';
import type { Facts } from '../../domain/termination/facts.js';
import { joiningAmong } from '../../domain/termination/joining.js';
import type { EarlierRetirements } from '../../domain/termination/stage.js';
import { awaitTurnStage, type BeginRetirement } from '../../domain/termination/stages/await-turn.js';
import type { Services } from '../shared/services.js';
import { nodeEvent } from './events.js';
import type { NodeState, StepScope } from './node-state.js';
import type { TerminationStep } from './reconcile.js';

export const awaitTurn: TerminationStep<BeginRetirement> = {
  stage: awaitTurnStage,
  perform: beginRetirement,
};

async function beginRetirement(state: NodeState, { earlier }: BeginRetirement, facts: Facts): Promise<void> {
  const { scope } = state;
  const { node } = facts;
  try {
    const unrecovered = await checkAndRecord(scope, facts, earlier);
    if (unrecovered.length > 0) {
      state.noteAnswers({ unrecovered });
      return;
    }
  } catch (error) {
    scope.signal.throwIfAborted();
    const problem = `Mortise cannot check or record how retirements fare: ${oneLine(messageOf(error))}.`;
    // An installation whose role has never let it write its ConfigMap could always retire nodes.
    if (earlier === 'await' && !hasStatus(error, 403)) {
      state.noteAnswers({ unrecovered: [recoveryFinding(node, `node/${node.name}`, problem, false)] });
      return;
    }
    nodeEvent(scope, 'Warning', 'RecoveryNotChecked', problem);
  }
  await state.wrote(
    await recordProgress(
      scope.services.api,
      node,
      { recoveryCheckedAtMs: scope.services.clock.now() },
      scope.signal,
    ),
  );
}

async function checkAndRecord(
  { services, signal }: StepScope,
  facts: Facts,
  earlier: EarlierRetirements,
): Promise<Finding[]> {
  const { api, cache, controllers, clock } = services;
  const { node, instance, target } = facts;
  const controllerOf = await controllers.current(signal);
  const cluster = (): ClusterView => cache.viewAt(clock.now(), controllerOf);
  const nodeOf = (retirement: Retirement): Node | undefined => {
    const found = cache.nodes.get(retirement.node.name);
    return found?.uid === retirement.node.uid ? found : undefined;
  };

  const others = (await readRetirements(api, signal)).filter((other) => other.node.uid !== node.uid);
  const drained = others.filter(
    (other) => concerns(other, node) && (!nodeOf(other) || nodeOf(other)?.deletedAtMs !== undefined),
  );
  const checks = (earlier === 'await' ? drained : []).map(async (last) => [
    ...(last.group
      ? unrecoveredGroup(
          last,
          await groupState(services, last.group.name, last.instanceId),
          node,
          clock.now(),
        )
      : []),
    ...unrecoveredWorkloads(last, cluster(), node),
  ]);
  const findings = (await allFinished(checks)).flat();
  if (findings.length > 0)
    return [...new Map(findings.map((finding) => [blockerKey(finding), finding])).values()];

  const name = 'group' in instance ? instance.group : undefined;
  const group =
    name === undefined ? undefined : { name, state: await groupState(services, name, target.instance.id) };
  // What was overridden becomes the new normal, or one broken workload would hold up retirements for ever.
  const outdated = others.filter((other) => {
    const found = nodeOf(other);
    return drained.includes(other) ? earlier !== 'leave' : !(found && isLeaving(found));
  });
  await recordRetirement(api, retirementOf(facts, cluster(), group), outdated, signal);
  return [];
}

async function groupState(
  { aws, groupCapacity, cache }: Services,
  group: string,
  retiredId: string,
): Promise<GroupState> {
  const readDesired = async (): Promise<number> => (await groupCapacity.read(group))?.desired ?? 0;
  const [members, desired] = await allFinished([
    aws.finder.running({ [TAGS.group]: group }),
    // The IAM policy of an earlier release does not allow this call.
    unless(readDesired(), 'AccessDenied'),
  ]);
  const others = members.filter(({ id }) => id !== retiredId);
  return {
    ready: others.filter(({ id }) => cache.nodesOn(id).some(({ ready }) => ready)).length,
    running: others.length,
    joining: joiningAmong(others, (id) => cache.nodesOn(id)),
    desired,
  };
}
