import { EventEmitter } from 'node:events';
import { pause } from '../../../src/clients/retry.js';
import { SECOND_MS } from '../../../src/domain/primitives/time.js';

/** A group first drains its own load balancers. */
const BEFORE_HOOKS_MS = SECOND_MS;

interface LifecycleAction {
  group: string;
  hook: string;
  instanceId: string;
}

export interface HookSettings {
  LifecycleHookName: string;
  LifecycleTransition: string;
  HeartbeatTimeout: number;
}

/** Holds a member in `Terminating:Wait` until each of its group's hooks is completed or times out. */
export class LifecycleHooks extends EventEmitter<{ action: [LifecycleAction] }> {
  /** Those that got neither a heartbeat nor an answer in time. */
  readonly timedOut: LifecycleAction[] = [];
  /** Members in `Terminating:Retained`, which only another request to terminate them ends. */
  readonly retained = new Set<string>();
  /** By instance and hook. */
  private readonly waits = new Map<string, Map<string, { timer: NodeJS.Timeout; end: () => void }>>();

  stateOf(instanceId: string): string | undefined {
    if (this.retained.has(instanceId)) return 'Terminating:Retained';
    return this.waits.get(instanceId)?.size ? 'Terminating:Wait' : undefined;
  }

  /** Resolves when the instance may be terminated. */
  async run(group: string, hooks: readonly HookSettings[], instanceId: string): Promise<void> {
    const terminating = hooks.filter(
      ({ LifecycleTransition }) => LifecycleTransition === 'autoscaling:EC2_INSTANCE_TERMINATING',
    );
    if (terminating.length === 0) return;
    await pause(BEFORE_HOOKS_MS);

    this.waits.set(instanceId, new Map());
    await Promise.all(
      terminating.map((hook) =>
        this.wait({ group, hook: hook.LifecycleHookName, instanceId }, hook.HeartbeatTimeout),
      ),
    );
    this.waits.delete(instanceId);
  }

  /** Returns false if the hook is not waiting for this instance. */
  answer(instanceId: string, hook: string, { isHeartbeat }: { isHeartbeat: boolean }): boolean {
    const wait = this.waits.get(instanceId)?.get(hook);
    if (isHeartbeat) wait?.timer.refresh();
    else wait?.end();
    return wait !== undefined;
  }

  private wait(action: LifecycleAction, timeoutSeconds: number): Promise<void> {
    const waits = this.waits.get(action.instanceId);
    return new Promise((resolve) => {
      const end = (): void => {
        clearTimeout(timer);
        waits?.delete(action.hook);
        resolve();
      };
      const timer = setTimeout(() => {
        this.timedOut.push(action);
        end();
      }, timeoutSeconds * SECOND_MS).unref();
      waits?.set(action.hook, { timer, end });
      this.emit('action', action);
    });
  }
}
