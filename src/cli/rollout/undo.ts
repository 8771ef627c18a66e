// `mortise rollout undo`. It edits the group with its user's AWS credentials: the worker never changes what a group launches.
import { isOpen } from '../../domain/explain/rollout.js';
import { UserError } from '../../domain/primitives/errors.js';
import { quoted, shell } from '../../domain/primitives/text.js';
import { describeLaunch } from '../../domain/replacement/group.js';
import { overlapFinding, rivalsOf, undoableGroups } from '../../domain/rollout/plan.js';
import type { NodeRollout } from '../../domain/rollout/rollout.js';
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

export async function undo(name: string, flags: RolloutFlags): Promise<void> {
  const snapshot = await connectTo(flags);
  const rollout = await findRollout(snapshot, name);
  const { spec, status } = rollout;
  const groups = undoableGroups(status);
  if (groups.length === 0)
    throw new UserError(
      `${whyNoUndo(rollout)} ${isOpen(rollout) ? `To stop it, run: ${shell`mortise rollout abort ${rollout.name}`}` : ''}`,
    );

  const { groupCapacity } = await connectAws(snapshot);
  const others = (await listRollouts(snapshot)).filter(({ uid }) => uid !== rollout.uid);
  const [rival] = rivalsOf({ old: [], groups }, others);
  if (rival)
    throw new UserError(
      `${overlapFinding(rival).message} See: ${shell`mortise rollout status ${rival.name}`}`,
    );

  const changes = await Promise.all(
    groups.map(async ({ name, previous }, index) => {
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
      return {
        group: name,
        from: describeLaunch(group.source),
        to: describeLaunch(previous),
        previous,
        rollout: freeName(rollout.name, index > 0 ? `undo${index + 1}` : 'undo', others),
      };
    }),
  ).catch(explainAwsFailure);

  const preview = [
    ...changes.flatMap((change) => [
      `Auto Scaling group ${change.group} is pointed from ${change.from} back at ${change.to}. No launch template is edited.`,
      `Rollout ${change.rollout} then replaces its members that are on another version, new before old, with no soak and no window.`,
    ]),
    ...(isOpen(rollout) ? [`Rollout ${rollout.name} is aborted first.`] : []),
    'If Terraform or CloudFormation manages the group, change it there too, or its next run points the group forward again.',
  ];
  const more = {
    undone: rollout.name,
    groups: changes.map(({ group, from, to, rollout }) => ({ name: group, from, to, rollout })),
  };
  if (!(await confirm(snapshot, flags, preview))) {
    printAs(flags.output, resultOf(snapshot, flags, 'undo', more), () => []);
    return;
  }

  // AWS goes first, so that nothing has changed if it refuses.
  for (const { group, previous } of changes)
    await groupCapacity.pointAt(group, previous).catch(explainAwsFailure);
  if (isOpen(rollout)) await editRollout(snapshot, rollout, { aborted: true });

  const { maxSurge, parallel, joinTimeout, healthTimeout } = spec;
  const created = [];
  for (const change of changes) {
    const target = { autoScalingGroup: change.group };
    created.push(
      await createRollout(snapshot, change.rollout, {
        target,
        maxSurge,
        parallel,
        joinTimeout,
        healthTimeout,
        soak: '0s',
      }),
    );
    print([
      `Rollout ${change.rollout} is created.${flags.wait ? '' : ` To follow it, run: ${shell`mortise rollout status ${change.rollout} --watch`}`}`,
    ]);
  }
  for (const one of created) await conclude(snapshot, one, flags, { action: 'undo', more });
}

function whyNoUndo({ name, spec, status }: NodeRollout): string {
  if (spec.drainOnly)
    return `Rollout ${name} only drains. To go back, uncordon the old nodes, and drain the new ones in the same way.`;
  if (spec.target.nodePool ?? status.pools[0])
    return `To take a NodePool back, revert the change to it or to its EC2NodeClass; its nodes then drift back.`;
  if (status.groups.length === 0) return `Rollout ${name} has changed no Auto Scaling group.`;
  return `The old nodes of rollout ${name} came from the same version of the launch template, so there is none to point back at. If its image is an SSM parameter, point that back, and start a new rollout.`;
}
