import { timestamp } from './timeline.js';

/** One resource of the API server: raw objects with versions and finalizers. An object is replaced, and never edited. */
export class Objects {
  readonly byName = new Map();
  /** The names that the watch has yet to deliver. */
  readonly changed = new Set();

  constructor(
    private readonly world,
    private readonly onChange = () => undefined,
  ) {}

  get(name) {
    return this.byName.get(name);
  }

  all() {
    return [...this.byName.values()];
  }

  create(object, createdAtMs = this.world.nowMs) {
    const metadata = {
      uid: `uid-${object.metadata.name}`,
      creationTimestamp: timestamp(createdAtMs),
      generation: 1,
      labels: {},
      annotations: {},
      ...object.metadata,
    };
    return this.store({ ...object, metadata });
  }

  patch(name, patch) {
    const before = this.get(name);
    return before && this.store(merged(before, patch));
  }

  delete(name) {
    if (this.get(name)?.metadata.deletionTimestamp) return this.get(name);
    return this.patch(name, { metadata: { deletionTimestamp: timestamp(this.world.nowMs) } });
  }

  private store(object) {
    const { name, deletionTimestamp, finalizers } = object.metadata;
    const before = this.get(name);
    const metadata = { ...object.metadata, resourceVersion: String(this.world.touch()) };
    const after = { ...object, metadata };
    const isGone = deletionTimestamp && !finalizers?.length;
    if (isGone) this.byName.delete(name);
    else this.byName.set(name, after);
    this.changed.add(name);
    this.onChange(name, isGone ? undefined : after, before);
    return after;
  }
}

/** A JSON merge patch. */
function merged(target, patch) {
  if (typeof patch !== 'object' || Array.isArray(patch)) return patch;
  const result = {};
  for (const key in target) if (patch[key] !== null) result[key] = target[key];
  for (const key in patch)
    if (patch[key] !== null && patch[key] !== undefined) result[key] = merged(target?.[key], patch[key]);
  return result;
}
