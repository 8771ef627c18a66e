import pLimit from 'p-limit';
import type { Finding } from '../../domain/blockers/blocker.js';
import type { Provision, Recipe } from '../../domain/node-claim/launch-record.js';
import { TEMPLATE_UPDATES } from '../../domain/temporal/names.js';
import { templateSpec, type WorkflowClient } from './workflow-client.js';

/** How an activity reaches the workflow of a launch template. Each call starts that workflow if need be. */
export class TemplateWorkflows {
  /** A run takes ten updates at a time, so launches that ask together share one. */
  private readonly asking = new Map<string, Promise<Provision>>();
  private readonly inBulk = pLimit(8);

  constructor(
    private readonly workflows: WorkflowClient,
    private readonly cluster: string,
    private readonly idleMs: number,
  ) {}

  /** Resets the template's idle timer. */
  use(name: string, recipe: Recipe, missingId?: string): Promise<Provision> {
    const { cluster, idleMs } = this;
    const key = `${name} ${missingId ?? ''}`;
    const spec = templateSpec(cluster, name, idleMs);
    const ask = (): Promise<Provision> =>
      this.workflows.update(spec, TEMPLATE_UPDATES.use, { recipe, idleMs, missingId });
    const answer = this.asking.get(key) ?? ask().finally(() => this.asking.delete(key));
    this.asking.set(key, answer);
    return answer;
  }

  /** Resolves once the template is gone, or to what keeps it. */
  retire(name: string): Promise<Finding | undefined> {
    const spec = templateSpec(this.cluster, name, this.idleMs);
    return this.inBulk(() => this.workflows.update<Finding | undefined>(spec, TEMPLATE_UPDATES.retire));
  }

  adopt(name: string): Promise<void> {
    return this.inBulk(() => this.workflows.ensureRunning(templateSpec(this.cluster, name, this.idleMs)));
  }
}
