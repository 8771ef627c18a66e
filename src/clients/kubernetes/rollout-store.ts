// Where the record of a rollout, a pool or a repair is kept, and how a process reads and changes it.
import { isDeepStrictEqual } from 'node:util';
import { LRUCache } from 'lru-cache';
import pLimit from 'p-limit';
import { type RolloutStatus } from '../../domain/api/node-rollout.js';
import type { Identity, RolloutRef } from '../../domain/kubernetes/objects.js';
import { ROLLOUT, ROLLOUT_MARK } from '../../domain/names/names.js';
import { type NodePool, rolloutOfPool } from '../../domain/node-pool/node-pool.js';
import { asStored } from '../../domain/primitives/json.js';
import { SECOND_MS } from '../../domain/primitives/time.js';
import { formatRecord, recordOfSet } from '../../domain/replacement/record.js';
import type { ReplacementSet } from '../../domain/replacement/replacement.js';
import { type NodeRollout } from '../../domain/rollout/rollout.js';
import { withSummary } from '../../domain/rollout/status.js';
import { type Clock, systemClock } from '../clock.js';
import type { KubeApi } from './api.js';
import { Informer } from './informer.js';
import { type OwnConfigMap, readOwnConfigMap } from './installation.js';
import { NODE_POOLS, patchCustom, readCustom, type Versioned } from './karpenter.js';
import { repairsIn, writeRepair } from './repairs.js';
import { NODE_ROLLOUTS, RolloutGone } from './rollouts.js';

/** No watch covers the ConfigMap, so a repair is read again once it is this old. */
const REPAIR_REREAD_MS = SECOND_MS;

/** Where one kind of replacement set is stored. Each answers with undefined if it is not there, or a write meets a conflict. */
interface Storage<Set extends ReplacementSet = ReplacementSet> {
  watched(ref: RolloutRef): Set | undefined;
  isCurrent(ref: RolloutRef): boolean;
  read(ref: RolloutRef, signal?: AbortSignal): Promise<Set | undefined>;
  /** Sends nothing if the status would stay as it is. */
  write(set: Set, status: RolloutStatus, signal?: AbortSignal): Promise<Set | undefined>;
}

/** A reference with no `kind` is to a NodeRollout. */
type SetOf<Ref> = 'kind' extends keyof Ref ? ReplacementSet : NodeRollout;

function inNodeRollouts(api: KubeApi, informer: Informer<NodeRollout>, clock: Clock): Storage<NodeRollout> {
  return {
    watched: ({ name }) => informer.get(name),
    isCurrent: ({ name, uid }) => informer.problem === undefined && informer.get(name)?.uid === uid,
    read: ({ name }, signal) => readCustom(api, NODE_ROLLOUTS, name, signal),
    async write(rollout, changed, signal) {
      const status = asStored(withSummary({ ...rollout, status: changed }, clock.now()));
      const [before, after]: Record<string, unknown>[] = [asStored(rollout.status), status];
      // The records for the report are long, and change seldom.
      const fields = Object.keys({ ...before, ...after }).filter(
        (key) => !isDeepStrictEqual(before?.[key], after?.[key]),
      );
      if (fields.length === 0) return rollout;
      const changes = Object.fromEntries(fields.map((key) => [key, after?.[key] ?? null]));
      const patch = { status: { ...changes, changedAtMs: clock.now() } };
      return patchCustom(api, NODE_ROLLOUTS, rollout, patch, signal);
    },
  };
}

function inNodePools(api: KubeApi, pools: Informer<NodePool> | undefined): Storage {
  return {
    watched: ({ name }) => rolloutOfPool(pools?.get(name)),
    isCurrent: ({ name, uid }) =>
      pools?.problem === undefined && rolloutOfPool(pools?.get(name))?.uid === uid,
    read: async ({ name }, signal) => pools && rolloutOfPool(await readCustom(api, NODE_POOLS, name, signal)),
    async write(set, status, signal) {
      const record = formatRecord(recordOfSet({ ...set, status }));
      if (record === formatRecord(recordOfSet(set))) return set;
      const metadata = { annotations: { [ROLLOUT.record]: record } };
      return rolloutOfPool(await patchCustom(api, NODE_POOLS, set, { metadata }, signal));
    },
  };
}

function inConfigMap(api: KubeApi): Storage {
  const fresh = new LRUCache<string, true>({ max: 100, ttl: REPAIR_REREAD_MS });
  const repairIn = (configMap: OwnConfigMap | undefined, ref: RolloutRef): ReplacementSet | undefined =>
    configMap && repairsIn(configMap).find(({ uid }) => uid === ref.uid);
  return {
    watched: () => undefined,
    isCurrent: ({ uid }) => fresh.has(uid),
    async read(ref, signal) {
      const repair = repairIn(await readOwnConfigMap(api, signal), ref);
      if (repair) fresh.set(ref.uid, true);
      return repair;
    },
    async write(repair, status, signal) {
      const record = recordOfSet({ ...repair, status });
      return formatRecord(record) === formatRecord(recordOfSet(repair))
        ? repair
        : repairIn(await writeRepair(api, repair, record, signal), repair);
    },
  };
}

interface Update {
  change: (set: ReplacementSet) => RolloutStatus;
  signal?: AbortSignal;
  /** Set once the change has thrown or has been cancelled, which leaves it out of the write. */
  failure?: { error: unknown };
}

interface NextWrite {
  updates: Update[];
  written: Promise<ReplacementSet>;
}

/** Each change sees the status as the ones before it have left it. */
function statusAfter(set: ReplacementSet, updates: readonly Update[]): RolloutStatus {
  let { status } = set;
  for (const update of updates.filter(({ failure }) => !failure)) {
    try {
      update.signal?.throwIfAborted();
      status = update.change({ ...set, status });
    } catch (error) {
      update.failure = { error };
    }
  }
  return status;
}

/** A process's view of the rollouts. NodeRollouts are optional: without the CRD or the permission, nothing else stops. */
export class RolloutStore {
  readonly informer: Informer<NodeRollout>;
  /** What our own requests have returned, by UID. It may be ahead of the watch. */
  private readonly replies = new LRUCache<string, ReplacementSet>({ max: 100 });
  /** The replacements of a rollout share its status, and would mostly conflict if they wrote side by side. */
  private readonly oneAtATime = pLimit(1);
  /** By UID, the write that is waiting for its turn. */
  private readonly nextWrites = new Map<string, NextWrite>();

  private readonly storages: Record<NonNullable<RolloutRef['kind']> | 'NodeRollout', Storage>;

  /** `pools` is given in own mode only. */
  constructor(
    private readonly api: KubeApi,
    pools?: Informer<NodePool>,
    clock: Clock = systemClock,
  ) {
    this.informer = new Informer(api, NODE_ROLLOUTS).setMaxListeners(0);
    this.storages = {
      NodeRollout: inNodeRollouts(api, this.informer, clock),
      NodePool: inNodePools(api, pools),
      Repair: inConfigMap(api),
    };
  }

  /** The newest version that this process has seen. Call `read` first. */
  latest<Ref extends RolloutRef>(ref: Ref): SetOf<Ref>;
  latest(ref: RolloutRef): ReplacementSet {
    const [watched, replied] = [this.storageOf(ref).watched(ref), this.replies.get(ref.uid)];
    if (watched?.uid === ref.uid && (!replied || isNewer(watched, replied))) return watched;
    if (!replied) throw new RolloutGone();
    return replied;
  }

  /** Whether `latest` can be relied on with no further read. */
  isCurrent(ref: RolloutRef): boolean {
    return this.storageOf(ref).isCurrent(ref);
  }

  read<Ref extends RolloutRef>(ref: Ref, signal?: AbortSignal): Promise<SetOf<Ref>>;
  async read(ref: RolloutRef, signal?: AbortSignal): Promise<ReplacementSet> {
    const rollout = await this.storageOf(ref).read(ref, signal);
    if (rollout?.uid !== ref.uid) throw new RolloutGone();
    return this.keep(rollout);
  }

  /**
   * Writes the status that `change` makes of the rollout as it is. After a conflict, `change` is asked again. A write costs
   * as much as the whole status is long, so the changes that are waiting for their turn share one.
   */
  async update<Ref extends RolloutRef>(
    ref: Ref,
    change: (set: SetOf<Ref>) => RolloutStatus,
    signal?: AbortSignal,
  ): Promise<SetOf<Ref>> {
    const own: Update = { change: (set) => change(set as SetOf<Ref>), signal };
    const { updates, written } = this.nextWrites.get(ref.uid) ?? this.queueWrite(ref);
    updates.push(own);
    const set = await written;
    if (own.failure) throw own.failure.error;
    return set as SetOf<Ref>;
  }

  /** The finalizer keeps the status, which is the record of what has to be put back. */
  async setFinalizer(
    identity: Identity,
    isWanted: (rollout: NodeRollout) => boolean,
    signal?: AbortSignal,
  ): Promise<void> {
    for (let rollout = this.latest(identity); ; rollout = await this.read(identity, signal)) {
      if (rollout.finalizers.includes(ROLLOUT_MARK) === isWanted(rollout)) return;

      const others = rollout.finalizers.filter((finalizer) => finalizer !== ROLLOUT_MARK);
      const finalizers = isWanted(rollout) ? [...others, ROLLOUT_MARK] : others;
      const written = await patchCustom(
        this.api,
        NODE_ROLLOUTS,
        rollout,
        { metadata: { finalizers } },
        signal,
      );
      if (written) return void this.keep(written);
    }
  }

  private queueWrite(ref: RolloutRef): NextWrite {
    const updates: Update[] = [];
    const written = this.oneAtATime(async () => {
      this.nextWrites.delete(ref.uid);
      // One step's cancellation must not cut off a write that others are waiting for.
      const signal = updates.length === 1 ? updates[0]?.signal : undefined;
      for (let set = this.latest(ref); ; set = await this.read(ref, signal)) {
        const status = statusAfter(set, updates);
        if (updates.every(({ failure }) => failure)) return set;
        const stored = await this.storageOf(ref).write(set, status, signal);
        if (stored) return this.keep(stored);
      }
    });
    this.nextWrites.set(ref.uid, { updates, written });
    return { updates, written };
  }

  private storageOf({ kind }: RolloutRef): Storage {
    return this.storages[kind ?? 'NodeRollout'];
  }

  private keep<Set extends ReplacementSet>(rollout: Set): Set {
    const known = this.replies.get(rollout.uid);
    if (!known || isNewer(rollout, known)) this.replies.set(rollout.uid, rollout);
    return rollout;
  }
}

function isNewer(one: Versioned, other: Versioned): boolean {
  return BigInt(one.resourceVersion) > BigInt(other.resourceVersion);
}
