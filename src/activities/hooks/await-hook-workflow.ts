import { pause } from '../../clients/retry.js';
import type { WorkflowClient } from '../../clients/temporal/workflow-client.js';
import type { HookAnswer } from '../../domain/annotations/hook-run.js';
import { SECOND_MS } from '../../domain/primitives/time.js';
import { heartbeating } from '../shared/temporal.js';

const POLL_MS = 2 * SECOND_MS;

export interface HookActivities {
  /** Waits for a hook's workflow that is not the caller's own child. */
  awaitHookWorkflow: (workflowId: string) => Promise<HookAnswer>;
}

export function hookActivities(workflows: WorkflowClient): HookActivities {
  async function awaitEnd(workflowId: string, signal: AbortSignal): Promise<HookAnswer> {
    for (;;) {
      const { status, raw } = await workflows.describe(workflowId);
      // A workflow may answer a request to cancel by undoing its work, and then returning as usual.
      const ending = raw.workflowExtendedInfo?.cancelRequested ? 'CANCELLED' : status.name;
      if (ending === 'COMPLETED') return { status: 'done', text: 'it completed' };
      if (status.name !== 'RUNNING')
        return { status: 'refused', text: `it ended as ${ending.toLowerCase()}` };
      await pause(POLL_MS, signal);
      signal.throwIfAborted();
    }
  }
  return { awaitHookWorkflow: (workflowId) => heartbeating((signal) => awaitEnd(workflowId, signal)) };
}
