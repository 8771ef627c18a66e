// What starts and wakes the workflows: the NodeRollout's starter, each pool's reconcile, and the real Repairer.
import { nodePoolActivities } from '../../../src/activities/node-pool/index.js';
import { replacementSpec, rolloutSpec } from '../../../src/clients/temporal/workflow-client.js';
import { Repairer } from '../../../src/controllers/repairs.js';
import { haltAnnotations } from '../../../src/domain/node-pool/halt.js';
import { rolloutFactsOf } from '../../../src/domain/node-pool/revision.js';
import { hasWorkLeft, isToBeRetried } from '../../../src/domain/rollout/rollout.js';
import { TIMEOUTS } from './services.js';

const CLUSTER = 'simulated';

export class Operator {
  /** What each pool's last reconcile answered. */
  readonly poolResults = new Map();
  private readonly poolLooks = new Map();
  private readonly repairer;
  private isWakeDue = false;

  constructor(
    private readonly world,
    private readonly services,
    private readonly temporal,
    signal,
  ) {
    const starter = { startFor: (owner) => this.startReplacements(owner, owner?.status.underWay) };
    this.repairer =
      services.repair && new Repairer({ ...services, signal }, starter, services.repair, TIMEOUTS);
    world.listeners.push((what, machine) => what === 'claimTimeout' && this.failClaim(machine));
  }

  noteChange(before, after) {
    const inputsOf = (rollout) =>
      `${rollout.generation} ${rollout.status.halt?.atMs} ${isToBeRetried(rollout)}`;
    if (!before || inputsOf(before) !== inputsOf(after)) this.isWakeDue = true;
  }

  /** The real operator brings back a lost run at its next resync, and this one at once. */
  startWorkflows() {
    for (const rollout of this.services.rollouts.informer.all().filter(hasWorkLeft)) {
      const spec = rolloutSpec(CLUSTER, rollout);
      const isRunning = this.temporal.runs.has(spec.workflowId);
      if (this.isWakeDue)
        for (const workflowId of this.temporal.runs.keys()) this.temporal.signal(workflowId);
      if (!isRunning) this.temporal.ensureRunning(spec);
    }
    this.isWakeDue = false;
    for (const { name, uid, record } of this.services.cache.karpenter?.pools.all() ?? [])
      this.startReplacements({ kind: 'NodePool', name, uid }, record?.status.underWay);
  }

  /** A pool is reconciled when a claim, a Node or the pool has changed, and when its own sleep is over. */
  async reconcilePools() {
    const { world, services } = this;
    if (!services.own) return;
    const stampOf = () =>
      [world.pools, world.claims, world.nodes, world.classes]
        .flatMap((objects) => objects.all().map(({ metadata }) => metadata.resourceVersion))
        .join();
    for (const { name, uid } of services.cache.karpenter.pools.all()) {
      const [stamp, last] = [stampOf(), this.poolLooks.get(name)];
      if (last?.stamp === stamp && world.nowMs < last.untilMs) continue;
      const input = { target: { cluster: CLUSTER, pool: { name, uid } }, shown: [] };
      const result = await nodePoolActivities(services.own).reconcileNodePool(input);
      if (result.status === 'waiting' && !result.counts) throw new Error(result.blockers.first[0].message);
      if (result.counts) this.poolResults.set(name, result);
      this.poolLooks.set(name, { stamp, untilMs: world.nowMs + (result.sleepMs ?? 0) });
    }
  }

  async reconcileRepairs() {
    if (!this.repairer) return;
    this.repairer.lastContactMs = this.world.nowMs;
    await this.repairer.reconcile();
  }

  private startReplacements(owner, underWay = []) {
    for (const node of underWay) this.temporal.ensureRunning(replacementSpec(CLUSTER, owner, node));
  }

  /** A claim whose node does not come up is deleted by its own workflow, which halts the pool if it was a replacement. */
  private failClaim({ claim, group: { name }, node }) {
    const { pools, classes, claims } = this.services.cache.karpenter;
    const { annotations = {} } = claims.get(claim) ?? {};
    const reason = node ? 'InitializationFailed' : 'RegistrationFailed';
    if ('mortise.sh/replaces' in annotations) {
      const facts = rolloutFactsOf(pools.get(name), classes.get(name));
      const halt = haltAnnotations(
        facts,
        { reason, message: 'Its node did not come up.', claim },
        this.world.nowMs,
      );
      this.world.pools.patch(name, { metadata: { annotations: halt } });
    }
    this.world.tell(`NodeClaim ${claim} is deleted: ${reason}.`);
    this.world.claims.delete(claim);
  }
}
