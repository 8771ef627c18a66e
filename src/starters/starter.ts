// Starts and signals an object's workflow. The files beside this one say when, for each kind of object.
import type { WorkflowSpec } from '../clients/temporal/workflow-client.js';
import { WorkQueue } from '../clients/work-queue.js';
import type { OperatorContext } from '../controllers/context.js';

/** An object that is `gone` has been deleted, replaced or released. `standing-by` means that Karpenter is in charge of it. */
export type Standing = 'managed' | 'gone' | 'standing-by';

/** Starts and signals the workflows of one kind of object, and keeps trying while Temporal is down. */
export class Starter<T> {
  private readonly wakes: WorkQueue<T>;
  /** Spot instances do not queue behind a mass deletion. */
  private readonly urgentWakes: WorkQueue<T>;
  private readonly starts: WorkQueue<T>;
  /** Wake-ups that came due while Mortise stood by. */
  private readonly deferred = new Map<string, T>();

  /** `standingOf` is asked just before each request, since the object may have changed while that was queued. */
  constructor(
    private readonly operator: OperatorContext,
    private readonly specOf: (seen: T) => WorkflowSpec,
    private readonly standingOf: (seen: T) => Standing = () => 'managed',
  ) {
    const wake = (seen: T): Promise<void> => this.signal(seen);
    this.wakes = new WorkQueue(operator, 'signal a workflow', 16, wake);
    this.urgentWakes = new WorkQueue(operator, 'signal a workflow', 16, wake);
    this.starts = new WorkQueue(operator, 'start a workflow', 4, (seen) => this.start(seen));
  }

  /** Signals the object's run, and first starts one if there is none. */
  wake(seen: T): void {
    const { workflowId, priority } = this.specOf(seen);
    (priority ? this.urgentWakes : this.wakes).add(workflowId, seen);
  }

  /** This adds nothing to the history of a run that is open already. */
  ensureRunning(seen: T): void {
    this.starts.add(this.specOf(seen).workflowId, seen);
  }

  /** Sends the deferred wake-ups, once Mortise may be in charge again. */
  catchUp(): void {
    for (const seen of this.deferred.values()) this.wake(seen);
    this.deferred.clear();
  }

  private async signal(seen: T): Promise<void> {
    const { workflows } = this.operator;
    const [spec, standing] = [this.specOf(seen), this.standingOf(seen)];
    if (standing === 'managed') await workflows.wake(spec);
    else if (standing === 'gone') await workflows.wakeIfRunning(spec.workflowId);
    else this.deferred.set(spec.workflowId, seen);
  }

  private async start(seen: T): Promise<void> {
    if (this.standingOf(seen) === 'managed') await this.operator.workflows.ensureRunning(this.specOf(seen));
  }
}
