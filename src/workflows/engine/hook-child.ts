import {
  CancellationScope,
  ChildWorkflowCancellationType,
  executeChild,
  getExternalWorkflowHandle,
  isCancellation,
  ParentClosePolicy,
  proxyActivities,
  sleep,
} from '@temporalio/workflow';
import type { HookActivities } from '../../activities/hooks/await-hook-workflow.js';
import type { HookAnswer, HookRun, HookWorkflow } from '../../domain/annotations/hook-run.js';
import { messageOf } from '../../domain/primitives/errors.js';
import { oneLine, withoutUrls } from '../../domain/primitives/text.js';
import { MINUTE_MS, SECOND_MS } from '../../domain/primitives/time.js';
import { isHistoryAtItsLimit, STEP_OPTIONS } from './temporal.js';

const { awaitHookWorkflow } = proxyActivities<HookActivities>(STEP_OPTIONS);

const FIRST_RETRY_MS = 5 * SECOND_MS;
const MAX_RETRY_MS = 10 * MINUTE_MS;

/** Runs a hook's child workflow beside its parent's own steps, which decide when it is wanted. */
export class HookChild {
  private current: { workflowId: string; scope: CancellationScope } | undefined;
  private isRunning = false;
  /** The id of a hook's workflow that an earlier run of the parent started, while this run waits for it. */
  private adoptedId: string | undefined;
  /** Set once such a workflow has been asked to cancel. It resolves when Temporal has passed that on. */
  cancellation: Promise<unknown> | undefined;

  /** `record` writes down how the child has ended, and wakes the parent. */
  constructor(private readonly record: (run: HookRun, answer: HookAnswer) => Promise<void>) {}

  get workflowId(): string | undefined {
    return this.current?.workflowId;
  }

  /** Continuing as new would cancel the child, so the parent puts that off for as long as it can. */
  get canBeRestarted(): boolean {
    return !this.isRunning || isHistoryAtItsLimit();
  }

  /** Starts this child unless it has been, and cancels any other. */
  want(hook: HookWorkflow | undefined): void {
    if (hook?.workflowId === this.workflowId) return;
    this.current?.scope.cancel();
    if (this.adoptedId !== undefined)
      this.cancellation = getExternalWorkflowHandle(this.adoptedId)
        .cancel()
        .catch(() => 'it has ended by itself');
    this.adoptedId = undefined;
    this.current = hook ? { workflowId: hook.workflowId, scope: new CancellationScope() } : undefined;
    if (hook) this.current?.scope.run(() => this.untilDone(hook)).catch(() => 'it is no longer wanted');
  }

  /** A child that fails is started again, as an endpoint that fails is asked again. */
  private async untilDone(hook: HookWorkflow): Promise<void> {
    for (let failures = 0; ; failures++) {
      const answer = await this.runOnce(hook, failures === 0);
      await this.record(hook.run, answer);
      if (answer.status === 'done') return;
      await sleep(Math.min(FIRST_RETRY_MS * 2 ** failures, MAX_RETRY_MS), {
        summary: 'Until the hook is tried again',
      });
    }
  }

  private async runOnce(
    { type, taskQueue, workflowId, input }: HookWorkflow,
    isFirstTry: boolean,
  ): Promise<HookAnswer> {
    const scope = CancellationScope.current();
    this.isRunning = true;
    try {
      await executeChild(type, {
        taskQueue,
        workflowId,
        args: [input],
        // An earlier run of the parent may have seen it through without recording that.
        workflowIdReusePolicy: isFirstTry ? 'ALLOW_DUPLICATE_FAILED_ONLY' : 'ALLOW_DUPLICATE',
        // The hook is the user's code, and may have something to undo.
        parentClosePolicy: ParentClosePolicy.REQUEST_CANCEL,
        cancellationType: ChildWorkflowCancellationType.TRY_CANCEL,
      });
      return { status: 'done', text: 'it completed' };
    } catch (error) {
      if (isCancellation(error) && scope.consideredCancelled) throw error;
      if (error instanceof Error && error.name === 'WorkflowExecutionAlreadyStartedError')
        return await this.adopt(workflowId);
      return { status: 'refused', text: oneLine(withoutUrls(messageOf(error)), 200) };
    } finally {
      if ((this.workflowId ?? workflowId) === workflowId) this.isRunning = false;
    }
  }

  private async adopt(workflowId: string): Promise<HookAnswer> {
    this.adoptedId = workflowId;
    const answer = await awaitHookWorkflow(workflowId);
    this.adoptedId = undefined;
    return answer;
  }
}
