// New before old in a NodePool of own mode. The new NodeClaim names the old one, so that the pool counts the two as one.
import { unlessStatus } from '../../clients/kubernetes/errors.js';
import {
  listCustom,
  NODE_CLAIMS,
  NODE_CLASSES,
  NODE_POOLS,
  readCustom,
} from '../../clients/kubernetes/karpenter.js';
import { karpenterMetrics } from '../../clients/metrics.js';
import { wasReclaimed } from '../../domain/aws/instance.js';
import { withoutCommands } from '../../domain/blockers/blocker.js';
import type { Node } from '../../domain/kubernetes/objects.js';
import { DELETION_CAUSE, NODE_POOL_LABEL, ROLLOUT, ROLLOUT_MARK } from '../../domain/names/names.js';
import { driftReasonOf } from '../../domain/node-claim/drift.js';
import type { NodeClaim } from '../../domain/node-claim/node-claim.js';
import {
  haltAnnotations,
  imageAnnotations,
  noImageFinding,
  rollbackOf,
} from '../../domain/node-pool/halt.js';
import { isInitialized, type PoolFacts } from '../../domain/node-pool/members.js';
import { belongsTo, claimManifest, isPoolManaged } from '../../domain/node-pool/node-pool.js';
import { rolloutFactsOf } from '../../domain/node-pool/revision.js';
import { whyNoClaim } from '../../domain/node-pool/rollout.js';
import { classFinding } from '../../domain/node-pool/scaling.js';
import { describeRollout } from '../../domain/ownership/rollout-names.js';
import { SECOND_MS } from '../../domain/primitives/time.js';
import { awaitingNode } from '../../domain/replacement/replacement.js';
import { isTerminating, poolVersionOf } from '../../domain/rollout/plan.js';
import { targetChanged } from '../../domain/rollout/rollout.js';
import { PoolWriter } from '../node-pool/manage.js';
import { assertInCharge, type OwnServices, StandingBy } from '../shared/services.js';
import { ClaimWriter } from '../shared/writers.js';
import { awaitLaunch, readClaim, recordClaim } from './claims.js';
import { DONE, notYet, type ReplacementScope, type StepState, STOPPED } from './shared/scope.js';
import { noteLoss, type Supplier } from './shared/supplier.js';

export function poolSupplier(name: string): Supplier {
  return {
    ask: (scope, old) => ask(scope, name, old),
    follow: (scope) => follow(scope, name),
    whyNotReady: ({ services: { cache } }, node) =>
      Promise.resolve(
        cache.claimsOf(node).some((claim) => isInitialized({ claim }))
          ? undefined
          : `Node ${node.name} still has a startup taint, or lacks a resource.`,
      ),
    whyLate: async (scope) => (await readClaim(scope))?.blockers[0]?.message,
    conclude: () => Promise.resolve(DONE),
    takeBack: (scope) => takeBack(scope, name),
  };
}

function ownServicesOf({ services: { own }, signal }: ReplacementScope): OwnServices {
  if (!own) throw new StandingBy('the worker is no longer in own mode');
  assertInCharge(own, signal);
  return own;
}

async function ask(scope: ReplacementScope, name: string, old: Node): Promise<StepState> {
  if (await readClaim(scope)) return DONE;
  const { api, cache } = ownServicesOf(scope);
  const { rollout, signal } = scope;
  const { isPlanned } = scope;
  const pool = await readCustom(api, NODE_POOLS, name, signal);
  const [oldClaim] = cache.claimsOf(old);
  const replicas = pool?.spec?.replicas;
  if (!pool?.spec || replicas === undefined || !isPoolManaged(pool, pool) || !oldClaim) {
    // Only a NodeRollout goes on without a new node, where the pods fit elsewhere.
    if (!isPlanned) return STOPPED;
    await scope.record({ pool: undefined });
    return DONE;
  }

  const nodeClass = await readCustom(api, NODE_CLASSES, pool.className ?? '', signal);
  const claims = await listCustom(api, NODE_CLAIMS, signal, { labelSelector: `${NODE_POOL_LABEL}=${name}` });
  const facts: PoolFacts = {
    ...rolloutFactsOf(pool, nodeClass),
    spec: { ...pool.spec, replicas },
    members: claims.filter((claim) => belongsTo(claim, pool)).map((claim) => ({ claim })),
  };
  // The old claim's Node is about to be deleted too, which ends this step.
  if (claims.find(({ uid }) => uid === oldClaim.uid)?.deletedAtMs !== undefined) return notYet();
  const inherited = facts.members.find(({ claim }) => isLeftToRepair(claim, oldClaim, scope))?.claim;
  if (inherited) {
    await new ClaimWriter(ownServicesOf(scope), inherited, signal).annotate({ [ROLLOUT_MARK]: rollout.uid });
    await scope.record({ claimName: inherited.name });
    return DONE;
  }
  // A NodeRollout is someone's word to try what the class has now.
  const rollback = isPlanned ? undefined : rollbackOf(facts);
  const obstacle =
    classFinding(facts) ??
    (rollback && noImageFinding(facts)) ??
    whyNoClaim(facts, oldClaim, rollout.status.underWay, scope.replacement);
  if (obstacle)
    return { ...notYet(obstacle), sleepMs: obstacle.clearsByItself ? 2 * SECOND_MS : 10 * SECOND_MS };

  const [planned = '', version] = [
    rollout.status.pools.find((one) => one.name === name)?.version,
    poolVersionOf(pool.spec, nodeClass),
  ];
  if (isPlanned && version !== planned)
    return scope.halt(targetChanged(`NodePool ${name}`, planned, version));

  const { claimName, needs = '' } = await recordClaim(scope, pool, old);
  if (claimName === undefined) return notYet();

  const drift = driftReasonOf(oldClaim);
  const manifest = claimManifest(
    pool,
    pool.spec,
    { name: claimName, replaces: oldClaim.uid },
    facts.revision,
    {
      ...(rollout.kind !== 'NodePool' && { [ROLLOUT_MARK]: rollout.uid }),
      ...(drift && { [ROLLOUT.replacedFor]: drift }),
      ...(rollback && imageAnnotations(facts)),
      [ROLLOUT.needs]: needs,
    },
  );
  if (await unlessStatus(api.create(NODE_CLAIMS.path, manifest, { signal }), 409))
    karpenterMetrics.claimsCreated.inc({
      reason: rollout.kind === 'Repair' ? 'unhealthy' : 'drifted',
      nodepool: name,
    });
  return DONE;
}

/** A repair that takes a node over from its pool keeps the claim that the pool has launched for it. */
function isLeftToRepair(
  { annotations, deletedAtMs }: NodeClaim,
  old: NodeClaim,
  { rollout }: ReplacementScope,
): boolean {
  const isFree = (annotations[ROLLOUT_MARK] ?? rollout.uid) === rollout.uid;
  return (
    rollout.kind === 'Repair' &&
    annotations[ROLLOUT.replaces] === old.uid &&
    deletedAtMs === undefined &&
    isFree
  );
}

async function follow(scope: ReplacementScope, name: string): Promise<StepState> {
  const { claimName, joinedAtMs, joinClock } = scope.replacement;
  const claim = await readClaim(scope);
  if (claim && claim.deletedAtMs === undefined) return awaitLaunch(scope, claim);

  // Once the old node is going, the pool keeps up its replicas by itself.
  const old = await scope.oldNode();
  const [seen] = scope.services.cache.claimsOf(old);
  const oldClaim = seen && (await readCustom(scope.services.api, NODE_CLAIMS, seen.name, scope.signal));
  if (!old || isTerminating(old) || oldClaim?.deletedAtMs !== undefined) return DONE;

  if (claimName !== undefined && joinedAtMs === undefined && !(await wasInterrupted(scope))) {
    // A claim that fails halts its pool by itself, and one that was only deleted is launched again.
    if (scope.rollout.kind === 'NodePool') return STOPPED;
    const { halt } = (await readCustom(scope.services.api, NODE_POOLS, name, scope.signal)) ?? {};
    const cause = claim?.annotations[DELETION_CAUSE] ?? (halt?.claim === claimName ? halt.message : '');
    if (cause || joinClock)
      return scope.halt({
        reason: 'NodeNotJoined',
        message: `NodeClaim ${claimName} was deleted before its node was Ready. ${cause}`,
      });
  }

  if (claimName !== undefined) return noteLoss(scope, { claimName: undefined, newInstanceId: undefined });
  const asked = await ask(scope, name, old);
  return asked.status === 'done' ? notYet() : asked;
}

async function wasInterrupted({ newNode, replacement, services }: ReplacementScope): Promise<boolean> {
  const id = replacement.newInstanceId;
  if (newNode?.notices.cause) return true;
  return id !== undefined && wasReclaimed(await services.instances.read({ id, zone: '' }));
}

async function takeBack(scope: ReplacementScope, name: string): Promise<StepState> {
  const { claimName } = scope.replacement;
  const { rollout, signal } = scope;
  const claim =
    claimName === undefined
      ? undefined
      : await readCustom(scope.services.api, NODE_CLAIMS, claimName, signal);
  if (!claim || !scope.services.own) return DONE;
  const isTakenOver =
    ROLLOUT_MARK in claim.annotations || (await scope.oldNode())?.rollout?.kind === 'Repair';
  if (rollout.kind === 'NodePool' && isTakenOver) return DONE;

  const own = ownServicesOf(scope);
  const { halt } = rollout.status;
  const pool = await readCustom(own.api, NODE_POOLS, name, signal);
  // The pool would go on to replace its drifted nodes by itself, with the very version that did the harm.
  if (pool && scope.isPlanned && halt && halt.reason !== 'TargetChanged' && claim.deletedAtMs === undefined) {
    const facts = rolloutFactsOf(pool, await readCustom(own.api, NODE_CLASSES, pool.className ?? '', signal));
    await new PoolWriter(own, pool, signal).annotate(
      haltAnnotations(facts, { ...halt, claim: claim.name }, scope.nowMs),
    );
  }
  const cause = {
    reason: 'ReplacementNotNeeded',
    message: `It was to replace ${scope.replacement.name}, and ${describeRollout(rollout)} has called that off.`,
  };
  if (claim.deletedAtMs === undefined) await new ClaimWriter(own, claim, signal).delete('Normal', cause);
  const [node] = own.cache.nodesOf(claim);
  return notYet(...(node ? awaitingNode(node) : claim.blockers.map(withoutCommands)));
}
