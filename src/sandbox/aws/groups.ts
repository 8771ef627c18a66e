import { EventEmitter } from 'node:events';
import { SECOND_MS } from '../../domain/primitives/time.js';
import {
  type Call,
  editReply,
  errorReply,
  type Handler,
  type Item,
  type Layer,
  membersOf,
  type Reply,
  withParams,
  xmlReply,
} from './call.js';

const TERMINATE = 'autoscaling:TerminateInstanceInAutoScalingGroup';

/** A group first drains its own load balancers. */
const BEFORE_HOOKS_MS = SECOND_MS;

interface LifecycleAction {
  group: string;
  hook: string;
  instanceId: string;
}

interface Wait {
  /** By hook. */
  timers: Map<string, NodeJS.Timeout>;
  finish: () => Promise<unknown>;
}

/** moto stores lifecycle hooks and runs none. This holds a member in `Terminating:Wait` until its hooks end. */
export class LifecycleHooks extends EventEmitter<{ action: [LifecycleAction] }> {
  /** Those that got neither a heartbeat nor an answer in time. */
  readonly timedOut: LifecycleAction[] = [];
  private readonly waits = new Map<string, Wait>();

  readonly layer: Layer = async (call, next) => {
    switch (call.action) {
      case TERMINATE:
        return this.terminate(call, next);
      case 'autoscaling:RecordLifecycleActionHeartbeat':
      case 'autoscaling:CompleteLifecycleAction':
        return this.answer(call);
      case 'autoscaling:DescribeAutoScalingInstances':
        return editReply(await next(call), (body) => {
          for (const member of membersOf(body, 'AutoScalingInstances'))
            if (this.waits.has(String(member.InstanceId)))
              member.LifecycleState = this.waits.get(String(member.InstanceId))?.timers.size
                ? 'Terminating:Wait'
                : 'Terminating';
        });
      default:
        return next(call);
    }
  };

  private async terminate(call: Call, next: Handler): Promise<Reply | 'lost'> {
    const instanceId = call.params.get('InstanceId') ?? '';
    if (this.waits.has(instanceId))
      return errorReply(call, 400, 'ScalingActivityInProgress', 'It is terminating.');
    const [member] = await ask(call, next, 'AutoScalingInstances', { 'InstanceIds.member.1': instanceId });
    if (!member) return errorReply(call, 400, 'ValidationError', 'Instance Id not found');
    const group = String(member.AutoScalingGroupName);
    const hooks = (await ask(call, next, 'LifecycleHooks', { AutoScalingGroupName: group })).filter(
      ({ LifecycleTransition }) => LifecycleTransition === 'autoscaling:EC2_INSTANCE_TERMINATING',
    );
    if (hooks.length === 0) return next(call);

    const wait: Wait = { timers: new Map(), finish: () => next(call) };
    this.waits.set(instanceId, wait);
    setTimeout(() => this.begin(wait, hooks, group, instanceId), BEFORE_HOOKS_MS).unref();
    return done(call);
  }

  private begin(wait: Wait, hooks: Item[], group: string, instanceId: string): void {
    for (const { LifecycleHookName, HeartbeatTimeout } of hooks) {
      const action = { group, hook: String(LifecycleHookName), instanceId };
      const timeOut = (): void => {
        this.timedOut.push(action);
        this.end(instanceId, action.hook).catch(() => 'the sandbox has stopped');
      };
      wait.timers.set(action.hook, setTimeout(timeOut, Number(HeartbeatTimeout) * SECOND_MS).unref());
      this.emit('action', action);
    }
  }

  private async answer(call: Call): Promise<Reply> {
    const [instanceId = ''] = call.instanceIds;
    const hook = call.params.get('LifecycleHookName') ?? '';
    const timer = this.waits.get(instanceId)?.timers.get(hook);
    if (!timer) {
      const message = `No active Lifecycle Action found with instance ID ${instanceId}`;
      return errorReply(call, 400, 'ValidationError', message);
    }
    if (call.action.endsWith('Heartbeat')) timer.refresh();
    else await this.end(instanceId, hook);
    return done(call);
  }

  private async end(instanceId: string, hook: string): Promise<void> {
    const wait = this.waits.get(instanceId);
    clearTimeout(wait?.timers.get(hook));
    wait?.timers.delete(hook);
    if (wait?.timers.size !== 0) return;
    await wait.finish();
    this.waits.delete(instanceId);
  }
}

async function ask(call: Call, next: Handler, list: string, query: Record<string, string>): Promise<Item[]> {
  const Action = `Describe${list}`;
  const asking = withParams(call, (params) => {
    for (const [name, value] of Object.entries({ Action, ...query })) params.set(name, value);
  });
  let members: Item[] = [];
  editReply(
    await next({ ...asking, action: `autoscaling:${Action}` }),
    (body) => (members = membersOf(body, list)),
  );
  return members;
}

function done({ params }: Call): Reply {
  const operation = params.get('Action') ?? '';
  return xmlReply({ [`${operation}Response`]: { [`${operation}Result`]: {} } });
}
