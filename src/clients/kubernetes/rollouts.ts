// Reads and writes NodeRollouts.
import { isDeepStrictEqual } from 'node:util';
import { LRUCache } from 'lru-cache';
import pLimit from 'p-limit';
import * as z from 'zod';
import { NODE_ROLLOUT, NODE_ROLLOUT_POLICY } from '../../domain/api/kinds.js';
import {
  nodeRolloutSpec,
  nodeRolloutStatus,
  type RolloutSpec,
  type RolloutStatus,
} from '../../domain/api/node-rollout.js';
import type { Identity, RolloutRef } from '../../domain/kubernetes/objects.js';
import { POLICY, ROLLOUT, ROLLOUT_ACTIONS, ROLLOUT_MARK, UNDOES } from '../../domain/names/names.js';
import { type NodePool, rolloutOfPool } from '../../domain/node-pool/node-pool.js';
import { asStored, parseJson } from '../../domain/primitives/json.js';
import { SECOND_MS } from '../../domain/primitives/time.js';
import { formatRecord, recordOfSet } from '../../domain/replacement/record.js';
import type { ReplacementSet } from '../../domain/replacement/replacement.js';
import { actionsAnnotation, parseActions, type RolloutAction } from '../../domain/rollout/actions.js';
import { type NodeRollout, readRolloutSpec, settingsOf } from '../../domain/rollout/rollout.js';
import { withSummary } from '../../domain/rollout/status.js';
import { type Clock, systemClock } from '../clock.js';
import type { KubeApi } from './api.js';
import { ifUnchanged } from './errors.js';
import { Informer } from './informer.js';
import { type OwnConfigMap, readOwnConfigMap } from './installation.js';
import { customResource, NODE_POOLS, patchCustom, readCustom, type Versioned } from './karpenter.js';
import { repairsIn, writeRepair } from './repairs.js';
import { metadata, parseObject } from './schemas.js';

/** A later release's CRD may give a default to a field that this one does not know, so unknown fields are dropped. */
const storedSpec = z.object({
  ...nodeRolloutSpec.shape,
  target: z.object(nodeRolloutSpec.shape.target.shape),
});
const rolloutSchema = z.object({ metadata, spec: storedSpec, status: nodeRolloutStatus.prefault({}) });

const originSchema = z.object({ version: z.string(), imageId: z.string().optional(), isForAge: z.boolean() });

const MAX_CONFLICTS = 5;

function parseRollout(raw: unknown): NodeRollout {
  const { metadata, spec, status } = parseObject('noderollout', rolloutSchema, raw);
  const { name, uid, resourceVersion, generation, finalizers, annotations } = metadata;
  const owner = metadata.ownerReferences.find(({ kind }) => kind === NODE_ROLLOUT_POLICY.kind);
  const [origin, stage] = [
    originSchema.safeParse(parseJson(annotations[POLICY.version])).data,
    metadata.labels[POLICY.stage],
  ];
  return {
    name,
    uid,
    resourceVersion,
    generation,
    finalizers,
    createdAtMs: metadata.creationTimestamp,
    undoes: annotations[UNDOES],
    owner: owner && { name: owner.name, uid: owner.uid },
    origin: origin && stage !== undefined ? { ...origin, stage } : undefined,
    actions: parseActions(annotations[ROLLOUT_ACTIONS]),
    spec,
    settings: settingsOf(
      spec,
      metadata.deletionTimestamp !== undefined,
      readRolloutSpec(name, spec).problems,
    ),
    status,
  };
}

export const NODE_ROLLOUTS = customResource(NODE_ROLLOUT, parseRollout);

/** Edits the spec, and records who has in the same write. Resolves to undefined if the rollout has gone. */
export async function editRolloutAs(
  api: KubeApi,
  { name, uid }: Identity,
  spec: Partial<RolloutSpec>,
  action: RolloutAction,
): Promise<NodeRollout | undefined> {
  for (let conflicts = 0; ; conflicts++) {
    const now = await readCustom(api, NODE_ROLLOUTS, name);
    if (now?.uid !== uid) return undefined;
    // A busy worker's writes of the status must not keep a pause out, so in the end the record takes its chance.
    const resourceVersion = conflicts < MAX_CONFLICTS ? now.resourceVersion : undefined;
    const metadata = { uid, resourceVersion, annotations: actionsAnnotation(now.actions, action) };
    const written = await ifUnchanged(
      api.patch(`${NODE_ROLLOUTS.path}/${name}`, 'merge', { metadata, spec }),
    );
    if (written) return parseRollout(written);
  }
}

/** The object is gone, or another has taken its name. */
export class RolloutGone extends Error {}

export function unlessRolloutGone(error: unknown): undefined {
  if (error instanceof RolloutGone) return undefined;
  throw error;
}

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

/** A process's view of the rollouts. NodeRollouts are optional: without the CRD or the permission, nothing else stops. */
export class RolloutStore {
  readonly informer: Informer<NodeRollout>;
  /** What our own requests have returned, by UID. It may be ahead of the watch. */
  private readonly replies = new LRUCache<string, ReplacementSet>({ max: 100 });
  /** The replacements of a rollout share its status, and would mostly conflict if they wrote side by side. */
  private readonly oneAtATime = pLimit(1);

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

  /** Writes the status that `change` makes of the rollout as it is. After a conflict, `change` is asked again. */
  update<Ref extends RolloutRef>(
    ref: Ref,
    change: (set: SetOf<Ref>) => RolloutStatus,
    signal?: AbortSignal,
  ): Promise<SetOf<Ref>> {
    return this.oneAtATime(async () => {
      for (let rollout = this.latest(ref); ; rollout = await this.read(ref, signal)) {
        const written = await this.storageOf(ref).write(rollout, change(rollout), signal);
        if (written) return this.keep(written as SetOf<Ref>);
      }
    });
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
