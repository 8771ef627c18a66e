// One NodeRolloutPolicy, with its real workflow and activities. Its rollouts are the simulator's own.
import { policyActivities } from '../../../src/activities/policy/index.js';
import { POLICIES } from '../../../src/clients/kubernetes/policies.js';
import { NODE_ROLLOUTS } from '../../../src/clients/kubernetes/rollouts.js';
import { hasWorkLeft } from '../../../src/domain/rollout/rollout.js';
import { Temporal } from './temporal.js';

const NAME = 'prod';

export class SimulatedPolicy {
  /** How many activities its workflow has scheduled. A retry adds nothing to a history, and is not counted. */
  activities = 0;
  readonly temporal;
  private readonly steps;
  private readonly rollouts;
  private seen = '';

  constructor(
    private readonly world,
    services,
    refreshMs,
  ) {
    this.temporal = new Temporal(world);
    this.rollouts = services.rollouts;
    this.steps = policyActivities({ ...services, api: withRollouts(services, world) }, refreshMs);
  }

  apply(spec) {
    const { policies } = this.world;
    const generation = (policies.get(NAME)?.metadata.generation ?? 0) + 1;
    if (generation === 1) policies.create({ metadata: { name: NAME }, spec });
    else policies.patch(NAME, { metadata: { generation }, spec });
  }

  get status() {
    return POLICIES.parse(this.world.policies.get(NAME)).status;
  }

  get nextRetryAtMs() {
    return Math.min(...this.temporal.activities.map(({ retryAtMs = 0 }) => retryAtMs));
  }

  /** Runs the workflow until it has nothing left to do at this instant. */
  async settle() {
    const { world, temporal } = this;
    const { uid, generation } = world.policies.get(NAME).metadata;
    const input = { target: { cluster: 'simulated', policy: { name: NAME, uid } } };
    temporal.ensureRunning({ workflowId: NAME, type: 'keepNodesFresh', input });
    const inputs = this.rollouts.informer
      .all()
      .map((one) => [one.generation, one.status.halt?.atMs, hasWorkLeft(one)]);
    const seen = [generation, ...inputs].join();
    if (seen !== this.seen) temporal.signal(NAME);
    this.seen = seen;

    for (;;) {
      await temporal.resume();
      const wait = temporal.activities.find(({ retryAtMs = 0 }) => retryAtMs <= world.nowMs);
      if (!wait) return;
      if (wait.retryAtMs === undefined) this.activities++;
      try {
        wait.outcome = { value: await this.steps[wait.activity](...wait.args) };
      } catch (error) {
        if (!error.nextRetryDelay) throw error;
        wait.retryAtMs = world.nowMs + error.nextRetryDelay;
      }
    }
  }
}

function withRollouts({ api, rollouts }, world) {
  const serving =
    (method, serve) =>
    (path, ...rest) =>
      path.startsWith(`${NODE_ROLLOUTS.path}/`) || path === NODE_ROLLOUTS.path
        ? Promise.resolve(serve(path.split('/').at(-1), ...rest))
        : api[method](path, ...rest);
  return {
    ...api,
    now: () => world.nowMs,
    get: serving('get', (name) => rollouts.manifestOf(name)),
    create: serving('create', (_plural, { metadata, spec }) => rollouts.apply(spec, metadata)),
    patch: serving('patch', (name, _type, { metadata: { annotations }, spec }) =>
      rollouts.apply(spec, { name, annotations }),
    ),
    delete: serving('delete', (name) => rollouts.remove(name)),
  };
}
