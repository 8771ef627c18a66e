// A real RolloutStore whose one NodeRollout is kept as an object, since parsing its status at each write would be slow.
import { NODE_ROLLOUTS, RolloutStore } from '../../../src/clients/kubernetes/rollouts.js';
import { ROLLOUT_MARK } from '../../../src/domain/names/names.js';
import { withSummary } from '../../../src/domain/rollout/status.js';
import { START_MS, timestamp } from '../world/timeline.js';

const NAME = 'patch';

/** As after a trip through JSON, a field that is undefined equals one that is absent. */
export function isSame(one, other) {
  if (one === other) return true;
  if (!one || !other || typeof one !== 'object' || typeof other !== 'object') return false;
  for (const key in one) if (!isSame(one[key], other[key])) return false;
  for (const key in other) if (other[key] !== undefined && one[key] === undefined) return false;
  return true;
}

export class SimulatedRollouts extends RolloutStore {
  rollout = undefined;
  private rawSpec = {};

  constructor(
    private readonly world,
    api,
    pools,
    private readonly onChange,
  ) {
    super(api, pools);
    this.informer.problem = undefined;
    this.storages.NodeRollout = {
      watched: () => this.rollout,
      isCurrent: () => true,
      read: async () => this.rollout,
      write: async (rollout, changed) => {
        if (changed === rollout.status && rollout.generation === changed.observedGeneration) return rollout;
        const status = withSummary({ ...rollout, status: changed }, world.nowMs);
        return isSame(status, rollout.status)
          ? rollout
          : this.put({ ...rollout, status: { ...status, changedAtMs: world.nowMs } });
      },
    };
  }

  override latest(ref) {
    return ref.kind ? super.latest(ref) : this.rollout;
  }

  /** One step looks at a time, so the NodeRollout's writes need no queue and meet no conflict. */
  override update(ref, change, signal) {
    return ref.kind
      ? super.update(ref, change, signal)
      : (async () => this.storages.NodeRollout.write(this.rollout, change(this.rollout)))();
  }

  override async setFinalizer(_identity, isWanted) {
    const finalizers = isWanted(this.rollout) ? [ROLLOUT_MARK] : [];
    if (finalizers.length !== this.rollout.finalizers.length) this.put({ ...this.rollout, finalizers });
  }

  /** Creates the NodeRollout, or edits its spec. As in the API server, an edit that changes nothing is no write. */
  apply(fields) {
    const spec = { ...this.rawSpec, ...fields };
    if (isSame(spec, this.rawSpec)) return;
    this.rawSpec = spec;
    const { generation = 0, finalizers, status } = this.rollout ?? {};
    const metadata = {
      name: NAME,
      uid: `uid-${NAME}`,
      resourceVersion: '0',
      generation: generation + 1,
      creationTimestamp: timestamp(START_MS),
      finalizers,
    };
    // The status is parsed too, which shows whether the real schema accepts what the steps have written.
    this.put(NODE_ROLLOUTS.parse(JSON.parse(JSON.stringify({ metadata, spec, status }))));
  }

  private put(rollout) {
    const before = this.rollout;
    this.rollout = { ...rollout, resourceVersion: String(this.world.touch()) };
    this.informer.objects.set(NAME, this.rollout);
    this.onChange(before, this.rollout);
    return this.rollout;
  }
}
