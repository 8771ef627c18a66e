import {
  CancellationScope,
  ChildWorkflowCancellationType,
  executeChild,
  isCancellation,
  ParentClosePolicy,
  sleep,
} from '@temporalio/workflow';
import type { HookAnswer, HookRun, HookWorkflow } from '../../domain/hooks/run.js';
import { messageOf } from '../../domain/primitives/errors.js';
import { oneLine, withoutUrls } from '../../domain/primitives/text.js';
import { MINUTE_MS, SECOND_MS } from '../../domain/primitives/time.js';

const FIRST_RETRY_MS = 5 * SECOND_MS;
const MAX_RETRY_MS = 10 * MINUTE_MS;

/** Runs a hook's child workflow beside its parent's own steps, which decide when it is wanted. */
export class HookChild {
  private current: { workflowId: string; scope: CancellationScope } | undefined;
  /** Continuing as new would cancel the child, so the parent puts that off while this is true. */
  isRunning = false;

  /** `record` writes down how the child has ended, and wakes the parent. */
  constructor(private readonly record: (run: HookRun, answer: HookAnswer) => Promise<void>) {}

  get workflowId(): string | undefined {
    return this.current?.workflowId;
  }

  /** Starts this child unless it has been, and cancels any other. */
  want(hook: HookWorkflow | null | undefined): void {
    if (hook?.workflowId === this.workflowId) return;
    this.current?.scope.cancel();
    this.current = hook ? { workflowId: hook.workflowId, scope: new CancellationScope() } : undefined;
    if (hook) this.current?.scope.run(() => this.untilDone(hook)).catch(() => 'it is no longer wanted');
  }

  /** A child that fails is started again, as an endpoint that fails is asked again. */
  private async untilDone(hook: HookWorkflow): Promise<void> {
    for (let failures = 0; ; failures++) {
      const answer = await this.runOnce(hook);
      await this.record(hook.run, answer);
      if (answer.status === 'done') return;
      await sleep(Math.min(FIRST_RETRY_MS * 2 ** failures, MAX_RETRY_MS), {
        summary: 'Until the hook is tried again',
      });
    }
  }

  private async runOnce({ type, taskQueue, workflowId, input }: HookWorkflow): Promise<HookAnswer> {
    const scope = CancellationScope.current();
    this.isRunning = true;
    try {
      await executeChild(type, {
        taskQueue,
        workflowId,
        args: [input],
        // It is the user's code, and may have something to undo.
        parentClosePolicy: ParentClosePolicy.REQUEST_CANCEL,
        cancellationType: ChildWorkflowCancellationType.TRY_CANCEL,
      });
      return { status: 'done', text: 'it completed' };
    } catch (error) {
      if (isCancellation(error) && scope.consideredCancelled) throw error;
      return { status: 'refused', text: oneLine(withoutUrls(messageOf(error)), 200) };
    } finally {
      if ((this.workflowId ?? workflowId) === workflowId) this.isRunning = false;
    }
  }
}
