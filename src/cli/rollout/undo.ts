// `mortise rollout undo`. It edits the group with its user's AWS credentials: the worker never changes what a group launches.
import type { RolloutSpec } from '../../domain/api/node-rollout.js';
import { isOpen } from '../../domain/explain/rollout.js';
import { UNDOES } from '../../domain/names/names.js';
import { UserError } from '../../domain/primitives/errors.js';
import { quoted, shell } from '../../domain/primitives/text.js';
import { describeLaunch } from '../../domain/replacement/group.js';
import { overlapFinding, rivalsOf, undoableGroups } from '../../domain/rollout/plan.js';
import type { NodeRollout } from '../../domain/rollout/rollout.js';
import type { Snapshot } from '../../inspect/snapshot.js';
import { confirm } from '../shared/confirm.js';
import { print, printAs } from '../shared/print.js';
import type { RolloutFlags } from './flags.js';
import {
  connectAws,
  connectTo,
  createRollout,
  editRollout,
  explainAwsFailure,
  findRollout,
  freeName,
  listRollouts,
} from './objects.js';
import { conclude, resultOf } from './status.js';

/** One rollout that goes back. `pointBack` is what has to change in AWS first. */
interface WayBack {
  target: RolloutSpec['target'];
  /** How the output names the group, and its two versions. */
  view: { name: string; from: string; to: string };
  preview: (rollout: string) => string[];
  pointBack?: () => Promise<void>;
}

export async function undo(name: string, flags: RolloutFlags): Promise<void> {
  const snapshot = await connectTo(flags);
  const rollout = await findRollout(snapshot, name);
  const { spec, status } = rollout;
  const { nodeGroup, into } = spec.target;
  const groups = undoableGroups(status);
  if (groups.length === 0 && into === undefined)
    throw new UserError(
      `${whyNoUndo(rollout)} ${isOpen(rollout) ? `To stop it, run: ${shell`mortise rollout abort ${rollout.name}`}` : ''}`,
    );

  const others = (await listRollouts(snapshot)).filter(({ uid }) => uid !== rollout.uid);
  const [rival] = rivalsOf({ old: [], groups: into ? status.groups : groups }, others);
  if (rival)
    throw new UserError(
      `${overlapFinding(rival).message} See: ${shell`mortise rollout status ${rival.name}`}`,
    );

  const ways =
    nodeGroup && into
      ? [movingBack(into, nodeGroup)]
      : await pointingBack(snapshot, groups).catch(explainAwsFailure);
  const changes = ways.map((way, index) => ({
    ...way,
    rollout: freeName(rollout.name, index > 0 ? `undo${index + 1}` : 'undo', others),
  }));
  const preview = [
    ...(isOpen(rollout) ? [`Rollout ${rollout.name} is aborted first.`] : []),
    ...changes.flatMap((change) => change.preview(change.rollout)),
  ];
  const more = { undone: rollout.name, groups: changes.map(({ view, rollout }) => ({ ...view, rollout })) };
  if (!(await confirm(snapshot, flags, preview))) {
    printAs(flags.output, resultOf(snapshot, flags, 'undo', more), () => []);
    return;
  }

  // AWS goes first, so that nothing has changed if it refuses.
  for (const { pointBack } of changes) await pointBack?.().catch(explainAwsFailure);
  const { reason } = flags;
  await editRollout(snapshot, rollout, isOpen(rollout) ? { aborted: true } : {}, { action: 'undo', reason });

  const { maxSurge, parallel, joinTimeout, healthTimeout } = spec;
  const created = [];
  for (const change of changes) {
    const back = { target: change.target, maxSurge, parallel, joinTimeout, healthTimeout, soak: '0s' };
    created.push(
      await createRollout(snapshot, change.rollout, back, {
        reason,
        annotations: { [UNDOES]: rollout.name },
      }),
    );
    print([
      `Rollout ${change.rollout} is created.${flags.wait ? '' : ` To follow it, run: ${shell`mortise rollout status ${change.rollout} --watch`}`}`,
    ]);
  }
  for (const one of created) await conclude(snapshot, one, flags, { action: 'undo', more });
}

function movingBack(from: string, to: string): WayBack {
  return {
    target: { nodeGroup: from, into: to },
    view: { name: from, from: `nodegroup/${from}`, to: `nodegroup/${to}` },
    preview: (rollout) => [
      `Rollout ${rollout} moves every node of node group ${from} to ${to}, new before old, with no soak and no window.`,
    ],
  };
}

async function pointingBack(
  snapshot: Snapshot,
  groups: ReturnType<typeof undoableGroups>,
): Promise<WayBack[]> {
  const { groupCapacity } = await connectAws(snapshot);
  const ways = groups.map(async ({ name, previous }): Promise<WayBack> => {
    const group = await groupCapacity.read(name);
    if (!group)
      throw new UserError(
        `Auto Scaling group ${quoted(name)} no longer exists, or is in another region or account.`,
      );
    if (Object.keys(group.overrides).length > 0)
      throw new UserError(
        `Auto Scaling group ${quoted(name)} has launch templates in its overrides. Point each back by hand, and start a new rollout.`,
      );
    // This call throws if the old version has been deleted.
    await groupCapacity.launchesOf({ ...group, source: previous });
    const [from, to] = [describeLaunch(group.source), describeLaunch(previous)];
    return {
      target: { autoScalingGroup: name },
      view: { name, from, to },
      preview: (rollout) => [
        `Auto Scaling group ${name} is pointed from ${from} back at ${to}. No launch template is edited.`,
        `Rollout ${rollout} then replaces its members that are on another version, new before old, with no soak and no window.`,
        'If Terraform or CloudFormation manages the group, change it there too, or its next run points the group forward again.',
      ],
      pointBack: () => groupCapacity.pointAt(name, previous),
    };
  });
  return Promise.all(ways);
}

function whyNoUndo({ name, spec, status }: NodeRollout): string {
  if (spec.drainOnly)
    return `Rollout ${name} only drains. To go back, uncordon the old nodes, and drain the new ones in the same way.`;
  if (spec.target.nodePool ?? status.pools[0])
    return `To take a NodePool back, revert the change to it or to its EC2NodeClass; its nodes then drift back.`;
  if (status.groups.length > 0 && status.groups.every(({ nodeGroup }) => nodeGroup))
    return `Rollout ${name} replaced nodes within their managed node group, and only EKS can change what that launches.`;
  if (status.groups.length === 0) return `Rollout ${name} has changed no Auto Scaling group.`;
  return `The old nodes of rollout ${name} came from the same version of the launch template, so there is none to point back at. If its image is an SSM parameter, point that back, and start a new rollout.`;
}
