// One reconcile of a static pool: keeping its replicas, and choosing the nodes to replace.
import { randomInt } from 'node:crypto';
import { isDeepStrictEqual } from 'node:util';
import { unlessStatus } from '../../clients/kubernetes/errors.js';
import { listCustom, NODE_CLAIMS, NODE_POOLS } from '../../clients/kubernetes/karpenter.js';
import { erasing } from '../../clients/kubernetes/overrides.js';
import { karpenterMetrics } from '../../clients/metrics.js';
import type { Replacement } from '../../domain/api/node-rollout.js';
import type { Finding } from '../../domain/blockers/blocker.js';
import type { Identity } from '../../domain/kubernetes/objects.js';
import {
  FINALIZER,
  NODE_POOL_LABEL,
  PENDING_CLAIMS,
  PENDING_REMOVALS,
  ROLLOUT,
} from '../../domain/names/names.js';
import type { NodeClaim } from '../../domain/node-claim/node-claim.js';
import { hasPoolFinalizer } from '../../domain/node-pool/deletion.js';
import { currentHalt, imageAnnotations, rollbackOf } from '../../domain/node-pool/halt.js';
import { groupMembers, type MemberGroups, type PoolFacts } from '../../domain/node-pool/members.js';
import {
  belongsTo,
  claimManifest,
  claimNameOf,
  MAX_POOL_NAME_LENGTH,
  type NodePool,
  type NodePoolStatus,
} from '../../domain/node-pool/node-pool.js';
import { claimsDriftedAgain, recordOf, updatedRecords } from '../../domain/node-pool/records.js';
import { planReplacing } from '../../domain/node-pool/replacing.js';
import { planScaling, type Removal } from '../../domain/node-pool/scaling.js';
import { allFinished } from '../../domain/primitives/all-finished.js';
import { asStored } from '../../domain/primitives/json.js';
import { counted } from '../../domain/primitives/text.js';
import { earliest } from '../../domain/primitives/time.js';
import { emptyStatus } from '../../domain/replacement/record.js';
import { unlessFailed } from '../shared/drift.js';
import type { OwnServices } from '../shared/services.js';
import { ClaimWriter, ObjectWriter, unlessConflict } from '../shared/writers.js';

export class PoolWriter extends ObjectWriter<NodePool> {
  constructor(services: OwnServices, pool: NodePool, signal: AbortSignal) {
    super(services, NODE_POOLS, pool, signal);
  }

  get pool(): NodePool {
    return this.object;
  }

  async listClaims(): Promise<NodeClaim[]> {
    const { name } = this.pool;
    if (name.length > MAX_POOL_NAME_LENGTH) return [];
    const listed = await listCustom(this.services.api, NODE_CLAIMS, this.signal, {
      labelSelector: `${NODE_POOL_LABEL}=${name}`,
    });
    return listed.filter((claim) => belongsTo(claim, this.pool));
  }

  async addFinalizer(): Promise<void> {
    if (!hasPoolFinalizer(this.pool))
      await this.patch({ metadata: { finalizers: [...this.pool.finalizers, FINALIZER] } });
  }

  /**
   * Creates `count` claims. Their names are written on the pool first, and names that are there already are
   * reused, so an attempt that crashed or is still running creates the very same claims.
   */
  async addClaims(facts: PoolFacts, count: number): Promise<void> {
    const { spec, members } = facts;
    const existing = new Set(members.map(({ claim }) => claim.name));
    const unused = this.pool.pending.filter(
      ({ name, replaces }) => !existing.has(name) && replaces === undefined,
    );
    const pending = Array.from(
      { length: count },
      (_, index) => unused[index] ?? { name: newClaimName(this.pool) },
    );
    if (count > 0)
      await this.patch({ metadata: { annotations: { [PENDING_CLAIMS]: JSON.stringify(pending) } } });
    await allFinished(
      pending.map((claim) =>
        this.create(claimManifest(this.pool, spec, claim, facts.revision, imageAnnotations(facts))),
      ),
    );
    await this.annotate({ [PENDING_CLAIMS]: null });
  }

  async setStatus(status: NodePoolStatus): Promise<void> {
    if (isDeepStrictEqual(asStored(status), this.pool.status)) return;
    const erased = erasing(Object.keys(this.pool.status.resources ?? {}));
    await this.patch({ status: { ...status, resources: { ...erased, ...status.resources } } });
  }

  private async create(manifest: object): Promise<void> {
    this.assertInCharge();
    const creation = this.services.api.create(NODE_CLAIMS.path, manifest, { signal: this.signal });
    if (await unlessStatus(creation, 409))
      karpenterMetrics.claimsCreated.inc({ reason: 'provisioned', nodepool: this.pool.name });
  }
}

export function newClaimName({ name }: Identity): string {
  return claimNameOf(name, randomInt(36 ** 7, 36 ** 8).toString(36));
}

export interface PoolOutcome {
  /** Claims were made or deleted, so the rest of this is out of date. */
  hasActed: boolean;
  due: number;
  scaling: Finding[];
  rollout: Finding[];
  wakeAtMs?: number;
}

export async function manage(writer: PoolWriter, seen: PoolFacts): Promise<PoolOutcome> {
  const groups = groupMembers(seen);
  const facts = await updateRecords(writer, seen, groups);
  const nowMs = writer.services.clock.now();
  const scaling = planScaling(facts, groups, nowMs);
  const { due, starts, findings, wakeAtMs } = planReplacing(facts, groups, nowMs);
  const outcome = {
    hasActed: true,
    due,
    scaling: scaling.finding ? [scaling.finding] : [],
    rollout: findings,
    wakeAtMs: earliest(scaling.wakeAtMs, wakeAtMs),
  };

  // A reconcile makes only one kind of change, since each alters what the next should be.
  if (scaling.removals.length > 0) {
    // The choice is recorded so that a concurrent attempt, with another cache of the pods, takes the same claims.
    const uids = scaling.removals.map(({ member }) => member.claim.uid).join();
    await writer.patch({ metadata: { annotations: { [PENDING_REMOVALS]: uids } } });
    // A replacement whose new claim went before its old one would launch another.
    const isNew = ({ member }: Removal): boolean => groups.pairs.some(({ fresh }) => fresh === member);
    for (const removals of [scaling.removals.filter((one) => !isNew(one)), scaling.removals.filter(isNew)])
      await allFinished(removals.map((removal) => remove(writer, removal)));
    return outcome;
  }
  await writer.annotate({ [PENDING_REMOVALS]: null });

  await writer.addClaims(facts, scaling.additions);
  if (scaling.additions > 0)
    writer.services.log.info(
      { nodepool: facts.pool.name },
      `Adding ${counted(scaling.additions, 'NodeClaim')}`,
    );
  if (starts.length > 0) await start(writer, facts, starts);
  return { ...outcome, hasActed: scaling.additions + starts.length > 0 };
}

/** The operator starts a `replaceNode` for each node that the record has. */
async function start(writer: PoolWriter, facts: PoolFacts, starts: readonly Replacement[]): Promise<void> {
  const { revision } = facts;
  const { status = { ...emptyStatus(), revision, plannedAtMs: writer.services.clock.now() } } =
    writer.pool.record ?? {};
  await writer.annotate({
    [ROLLOUT.record]: recordOf(
      { ...facts, pool: writer.pool },
      { ...status, underWay: [...status.underWay, ...starts] },
      writer.services.timeouts,
    ),
  });
  for (const { name, cause } of starts)
    writer.event(
      'Normal',
      'DisruptionLaunching',
      `Launching a replacement for ${name}. ${cause?.message ?? ''}`,
    );
}

async function updateRecords(writer: PoolWriter, seen: PoolFacts, groups: MemberGroups): Promise<PoolFacts> {
  const { services, signal } = writer;
  const latest = (): PoolFacts => ({ ...seen, pool: writer.pool });
  // A new halt, or a first record of the proven AMIs, changes what the other annotations should be.
  for (let pass = 0; pass < 2; pass++)
    await writer.annotate(updatedRecords(latest(), groups, services.timeouts, services.clock.now()));
  await noteDeregistered(writer, latest());

  // Once the halt is lifted these are replaced one more time, and not taken for the same evidence again.
  for (const claim of currentHalt(latest()) ? claimsDriftedAgain(latest(), groups) : [])
    await new ClaimWriter(services, claim, signal).annotate({ [ROLLOUT.replacedFor]: null });
  return latest();
}

/** An image that is merely deprecated is still listed, and still launches. */
async function noteDeregistered(writer: PoolWriter, facts: PoolFacts): Promise<void> {
  const halt = currentHalt(facts);
  if (!halt || !rollbackOf(facts)) return;
  const ids = facts.pool.provenImages?.amis.map(({ id }) => id) ?? [];
  const found = await unlessFailed(writer.services.aws.images.byIds(ids));
  const deregistered = found && ids.filter((id) => !found.some((image) => image.id === id));
  if (deregistered && deregistered.join() !== (halt.deregistered ?? []).join())
    await writer.annotate({ [ROLLOUT.halted]: JSON.stringify({ ...halt, deregistered }) });
}

async function remove({ services, signal }: PoolWriter, { member, ...cause }: Removal): Promise<void> {
  await unlessConflict(new ClaimWriter(services, member.claim, signal).delete('Normal', cause));
}
