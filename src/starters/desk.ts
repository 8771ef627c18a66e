import pLimit from 'p-limit';
import type { Desk } from '../activities/services.js';
import type { Finding } from '../domain/blocker.js';
import type { Provision, Recipe } from '../domain/launch/recipe.js';
import type { Identity } from '../domain/objects.js';
import { retireUpdate, useUpdate } from '../workflows/launch-template/run.js';
import type { Launcher } from './launcher.js';
import { claimSpec, templateSpec } from './specs.js';

export class TemporalDesk implements Desk {
  /** A run takes ten updates at a time, so launches that ask together share one. */
  private readonly asking = new Map<string, Promise<Provision>>();
  private readonly inBulk = pLimit(8);

  constructor(
    private readonly launcher: Launcher,
    private readonly cluster: string,
    private readonly idleMs: number,
  ) {}

  use(name: string, recipe: Recipe, missingId?: string): Promise<Provision> {
    const { cluster, idleMs } = this;
    const key = `${name} ${missingId ?? ''}`;
    const answer =
      this.asking.get(key) ??
      this.launcher
        .ask(templateSpec(cluster, name, idleMs), useUpdate, [{ recipe, idleMs, missingId }])
        .finally(() => this.asking.delete(key));
    this.asking.set(key, answer);
    return answer;
  }

  retire(name: string): Promise<Finding | undefined> {
    return this.inBulk(() =>
      this.launcher.ask(templateSpec(this.cluster, name, this.idleMs), retireUpdate, []),
    );
  }

  adopt(name: string): Promise<void> {
    return this.inBulk(() => this.launcher.ensureRunning(templateSpec(this.cluster, name, this.idleMs)));
  }

  wakeClaim(claim: Identity): Promise<void> {
    return this.launcher.wake(claimSpec(this.cluster, claim));
  }
}
