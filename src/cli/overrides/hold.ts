import { steer } from '../../clients/kubernetes/overrides.js';
import { OVERRIDES } from '../../domain/kubernetes/names.js';
import { assertHoldable } from '../../domain/overrides/checks.js';
import { shell } from '../../domain/primitives/text.js';
import { formatTimestamp } from '../../domain/primitives/time.js';
import { deadlineOf } from '../../domain/termination/deadline.js';
import { print, warn } from '../print.js';
import { Session, type SteeringFlags } from './session.js';

export async function hold(name: string, flags: SteeringFlags): Promise<void> {
  const session = await Session.open(flags);
  const { snapshot } = session;
  const written = await session.change(snapshot.node(name), (node) => {
    assertHoldable(node, session.standing(node));
    return steer(snapshot.api, node, { [OVERRIDES.hold]: session.reason, ...session.entry(node, 'hold') });
  });
  print([
    `Holding ${written.name}: Mortise evicts and terminates nothing more on it, deadline or not, until you run: ${shell`mortise resume ${written.name}`}`,
    'A hold cannot stop EC2, EKS or an autoscaler, nor pods that are exiting already.',
  ]);
  await session.expectWorker(written);
}

export async function resume(name: string, flags: SteeringFlags): Promise<void> {
  const session = await Session.open(flags);
  const { snapshot } = session;
  const seen = snapshot.node(name);
  if (seen.hold === undefined) {
    print([`${seen.name} is not on hold.`]);
    return;
  }
  const written = await session.change(seen, (node) =>
    steer(snapshot.api, node, { [OVERRIDES.hold]: null, ...session.entry(node, 'resume') }),
  );
  print([`Resumed ${written.name}.`]);
  const deadlineMs = deadlineOf(snapshot.factsOf(written)) ?? Infinity;
  if (deadlineMs <= Date.now())
    warn(`Its deadline, ${formatTimestamp(deadlineMs)}, has passed, so its pods are deleted at once.`);
  await session.expectWorker(written);
}
