// A real RolloutStore whose NodeRollouts are kept as objects, since parsing a status at each write would be slow.
import { RolloutStore } from '../../../src/clients/kubernetes/rollout-store.js';
import { NODE_ROLLOUTS, RolloutGone } from '../../../src/clients/kubernetes/rollouts.js';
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
  /** What was sent for each, by name. */
  private readonly manifests = new Map();

  constructor(
    private readonly world,
    api,
    pools,
    private readonly onChange,
  ) {
    super(api, pools);
    this.informer.problem = undefined;
    this.storages.NodeRollout = {
      watched: (ref) => this.named(ref),
      isCurrent: () => true,
      read: async (ref) => this.named(ref),
      write: async (rollout, changed) => {
        if (changed === rollout.status && rollout.generation === changed.observedGeneration) return rollout;
        const status = withSummary({ ...rollout, status: changed }, world.nowMs);
        return isSame(status, rollout.status)
          ? rollout
          : this.put({ ...rollout, status: { ...status, changedAtMs: world.nowMs } });
      },
    };
  }

  /** The one that a scenario creates. */
  get rollout() {
    return this.informer.get(NAME);
  }

  override latest(ref) {
    return ref.kind ? super.latest(ref) : this.named(ref);
  }

  /** One step looks at a time, so a NodeRollout's writes need no queue and meet no conflict. */
  override update(ref, change, signal) {
    return ref.kind
      ? super.update(ref, change, signal)
      : (async () => this.storages.NodeRollout.write(this.named(ref), change(this.named(ref))))();
  }

  override async setFinalizer(identity, isWanted) {
    const rollout = this.named(identity);
    const finalizers = isWanted(rollout) ? [ROLLOUT_MARK] : [];
    if (finalizers.length !== rollout.finalizers.length) this.put({ ...rollout, finalizers });
  }

  /** Creates a NodeRollout, or edits it, and returns its manifest. As in the API server, an edit that changes nothing is no write. */
  apply(fields, { name = NAME, annotations = {}, ...more } = {}) {
    const before = this.manifests.get(name);
    const spec = { ...before?.spec, ...fields };
    if (isSame(spec, before?.spec)) return this.manifestOf(name);
    const metadata = {
      name,
      uid: `uid-${name}`,
      resourceVersion: '0',
      creationTimestamp: timestamp(name === NAME ? START_MS : this.world.nowMs),
      ...before?.metadata,
      ...more,
      generation: (before?.metadata.generation ?? 0) + 1,
      annotations: { ...before?.metadata.annotations, ...annotations },
    };
    this.manifests.set(name, { metadata, spec });
    // The status is parsed too, which shows whether the real schema accepts what the steps have written.
    this.put(NODE_ROLLOUTS.parse(this.manifestOf(name)));
    return this.manifestOf(name);
  }

  manifestOf(name) {
    const { metadata, spec } = this.manifests.get(name);
    const { finalizers, status } = this.informer.get(name) ?? {};
    return JSON.parse(JSON.stringify({ metadata: { ...metadata, finalizers }, spec, status }));
  }

  remove(name) {
    this.manifests.delete(name);
    this.informer.objects.delete(name);
    this.world.touch();
  }

  private named({ name }) {
    const rollout = this.informer.get(name);
    if (!rollout) throw new RolloutGone();
    return rollout;
  }

  private put(changed) {
    const before = this.informer.get(changed.name);
    const rollout = { ...changed, resourceVersion: String(this.world.touch()) };
    this.informer.objects.set(rollout.name, rollout);
    this.onChange(before, rollout);
    return rollout;
  }
}
