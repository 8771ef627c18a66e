// Chooses the unhealthy nodes to replace. Each then has a `replaceNode`, which looks again before it launches or drains.
import { unlessFailed } from '../activities/shared/drift.js';
import { KubeError } from '../clients/kubernetes/errors.js';
import { type OwnConfigMap, readOwnConfigMap } from '../clients/kubernetes/installation.js';
import { repairRef, repairsIn, writeRepair } from '../clients/kubernetes/repairs.js';
import { every, isWorthLogging } from '../clients/retry.js';
import type { RolloutStatus } from '../domain/api/node-rollout.js';
import { parseProviderId } from '../domain/aws/instance.js';
import type { Identity, Node, RolloutRef } from '../domain/kubernetes/objects.js';
import { TAGS } from '../domain/names/names.js';
import type { Timeouts } from '../domain/node-claim/stage.js';
import { isInitialized } from '../domain/node-pool/members.js';
import { belongsTo, isPoolManaged } from '../domain/node-pool/node-pool.js';
import { isManaged } from '../domain/ownership/owner.js';
import { allFinished } from '../domain/primitives/all-finished.js';
import { messageOf } from '../domain/primitives/errors.js';
import { SECOND_MS } from '../domain/primitives/time.js';
import { planRepairs, type RepairFacts, repairNameOf } from '../domain/repair/plan.js';
import type { RepairSettings } from '../domain/repair/settings.js';
import { isActive, isInStandby } from '../domain/replacement/group.js';
import { emptyStatus, formatRecord, recordOfSet, recordSpecOf } from '../domain/replacement/record.js';
import type { ReplacementSet } from '../domain/replacement/replacement.js';
import { isTerminating } from '../domain/rollout/plan.js';
import type { ClusterContext } from './context.js';

const CONTACT_POLL_MS = 250;
/** A watch that breaks and resumes within this time has missed nothing that matters. */
const MAX_UNNOTICED_GAP_MS = 10 * SECOND_MS;
const MAX_PASS_GAP_MS = 10 * SECOND_MS;

type Fleet = Pick<RepairFacts, 'group' | 'pool'>;

export class Repairer {
  private watchingSinceMs = Date.now();
  private lastContactMs = Date.now();
  /** By UID, as last read. It is undefined until then. */
  private known: Map<string, ReplacementSet> | undefined;

  /** Without `settings` it starts nothing, and only sees through what an earlier run with repair on has begun. */
  constructor(
    private readonly operator: ClusterContext,
    private readonly replacements: { startFor: (repair: ReplacementSet, before?: ReplacementSet) => void },
    private readonly settings: RepairSettings | undefined,
    private readonly timeouts: Timeouts,
  ) {}

  async run(): Promise<void> {
    const { log, signal } = this.operator;
    const { afterMs = Infinity } = this.settings ?? {};
    let failures = 0;
    const pass = (): Promise<void> =>
      this.reconcile().then(
        () => void (failures = 0),
        (error: unknown) => {
          if (!signal.aborted && isWorthLogging(++failures))
            log.warn({ error: messageOf(error) }, 'Cannot plan repairs; trying again');
        },
      );
    await Promise.all([
      every(Math.min(Math.max(afterMs / 10, CONTACT_POLL_MS), MAX_PASS_GAP_MS), pass, signal),
      this.settings &&
        every(CONTACT_POLL_MS, () => this.noteContact(Math.min(afterMs, MAX_UNNOTICED_GAP_MS)), signal),
    ]);
  }

  /** Brings back runs that were lost. */
  resync(): void {
    for (const repair of this.known?.values() ?? []) this.replacements.startFor(repair);
  }

  private noteContact(maxGapMs: number): void {
    if (this.operator.cache.nodes.problem) return;
    if (Date.now() - this.lastContactMs > maxGapMs) this.watchingSinceMs = Date.now();
    this.lastContactMs = Date.now();
  }

  private async reconcile(): Promise<void> {
    const { api, cache, signal } = this.operator;
    if (cache.problem) return;
    const hasBegun = this.known
      ? this.known.size > 0
      : this.settings !== undefined || cache.nodes.all().some(({ rollout }) => rollout?.kind === 'Repair');
    const fleets = this.settings ? await this.fleetsWithUnhealthyNodes() : [];
    if (!hasBegun && fleets.length === 0) return;

    const configMap = await readOwnConfigMap(api, signal).catch((error: unknown) => {
      // A watch can be silent for a while before it is known to be broken.
      if (!(error instanceof KubeError)) this.watchingSinceMs = Date.now();
      throw error;
    });
    this.note(configMap);
    const names = new Set([...fleets.map(repairNameOf), ...repairsIn(configMap).map(({ name }) => name)]);
    // A group that cannot be read keeps no other from being repaired.
    await allFinished([...names].map((name) => this.repair(repairRef(name), configMap)));
  }

  private note(configMap: OwnConfigMap): void {
    const repairs = repairsIn(configMap);
    for (const repair of repairs) this.replacements.startFor(repair, this.known?.get(repair.uid));
    this.known = new Map(repairs.map((repair) => [repair.uid, repair]));
  }

  /** Of several writes in one pass only the first succeeds, and the next pass makes up for the others. */
  private async repair(ref: RolloutRef, configMap: OwnConfigMap): Promise<void> {
    const { api, rollouts, signal } = this.operator;
    const { settings } = this;
    const before = repairsIn(configMap).find(({ uid }) => uid === ref.uid);
    const [, kind, name = ''] = /^(\w+)\/(.*)$/s.exec(ref.name) ?? [];
    const fleet: Fleet = kind === 'asg' ? { group: name } : { pool: name };
    const nodes = settings ? await this.nodesOf(fleet) : [];

    this.noteContact(Math.min(settings?.afterMs ?? Infinity, MAX_UNNOTICED_GAP_MS));
    const facts = {
      ...fleet,
      nodes,
      status: before?.status ?? emptyStatus(),
      rollouts: rollouts.informer.all(),
      watchingSinceMs: this.watchingSinceMs,
    };
    const unfinished = facts.status.underWay.length > 0 ? facts.status : undefined;
    const status = settings ? planRepairs({ ...facts, settings }, Date.now()) : unfinished;
    const record = status && {
      spec: recordSpecOf(this.timeouts, { hasClaims: fleet.pool !== undefined }),
      status,
    };
    if ((record && formatRecord(record)) === (before && formatRecord(recordOfSet(before)))) return;

    const written = await writeRepair(
      api,
      { ...ref, resourceVersion: configMap.resourceVersion },
      record,
      signal,
    );
    if (!written) return;
    this.note(written);
    if (status) this.announce(facts.status, status, nodes);
  }

  private announce(before: RolloutStatus, after: RolloutStatus, nodes: readonly Node[]): void {
    const event = ({ name, uid }: Identity, reason: string, message: string): void =>
      this.operator.events.recordAndLog({ kind: 'Node', name, uid }, 'Warning', reason, message, {
        node: name,
      });
    for (const one of after.underWay.filter(({ uid }) => !before.underWay.some((other) => other.uid === uid)))
      event(one, 'Repairing', `Replacing the node. ${one.cause?.message ?? ''}`);
    const [blocker] = after.blockers;
    const first = nodes.find(({ unhealthy }) => unhealthy);
    if (first && blocker && after.stop && after.stop.sinceMs !== before.stop?.sinceMs)
      event(first, 'RepairStopped', blocker.message);
  }

  /** A plain node is in neither, and nobody could replace it. */
  private async fleetsWithUnhealthyNodes(): Promise<Fleet[]> {
    const { aws, cache } = this.operator;
    const unhealthy = cache.nodes
      .group('unhealthy')
      .filter((node) => this.isManaged(node) && !isTerminating(node));
    const fleets = unhealthy.map(async (node): Promise<Fleet[]> => {
      if (cache.ownerOf(node).hasNodeClaim)
        return cache.claimsOf(node).flatMap(({ pool }) => (pool ? { pool: pool.name } : []));
      const instance = await unlessFailed(aws.finder.recently(parseProviderId(node.providerId)?.id ?? ''));
      const group = instance?.tags.get(TAGS.group);
      return group === undefined ? [] : [{ group }];
    });
    return (await Promise.all(fleets)).flat();
  }

  /** Where EKS's own repair is on, two would replace one node. A pool with no `replicas` launches nothing. */
  private async nodesOf({ group: groupName, pool: poolName = '' }: Fleet): Promise<Node[]> {
    const { cache, groupCapacity, nodeGroups } = this.operator;
    if (groupName !== undefined) {
      const group = await groupCapacity.read(groupName, SECOND_MS);
      const nodeGroup = group?.nodeGroup === undefined ? undefined : await nodeGroups.read(group.nodeGroup);
      const members = nodeGroup?.hasRepair
        ? []
        : (group?.members ?? []).filter((member) => isActive(member) || isInStandby(member));
      const nodes = members.flatMap((member) =>
        cache
          .nodesOn(member.id)
          .slice(0, 1)
          .filter(({ rollout }) => isActive(member) || rollout),
      );
      return nodes.filter((node) => this.isManaged(node));
    }
    const pool = cache.karpenter?.pools.get(poolName);
    if (pool?.spec?.replicas === undefined || !isPoolManaged(pool, pool)) return [];
    const claims =
      cache.karpenter?.claims
        .all()
        .filter(
          (claim) => belongsTo(claim, pool) && claim.deletedAtMs === undefined && isInitialized({ claim }),
        ) ?? [];
    return claims.flatMap((claim) => cache.nodesOf(claim).slice(0, 1)).filter((node) => this.isManaged(node));
  }

  private isManaged(node: Node): boolean {
    return isManaged(node) && this.operator.cache.drainsOnDeletion(node);
  }
}
