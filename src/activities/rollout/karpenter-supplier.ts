// New before old in a NodePool that a running Karpenter manages. Karpenter launches any NodeClaim, whoever has created it.
import { unlessStatus } from '../../clients/kubernetes/errors.js';
import {
  deleteObject,
  NODE_CLAIMS,
  NODE_CLASSES,
  NODE_POOLS,
  readCustom,
} from '../../clients/kubernetes/karpenter.js';
import type { Node } from '../../domain/kubernetes/objects.js';
import { INITIALIZED_LABEL } from '../../domain/names/names.js';
import { machineNeeds } from '../../domain/node-claim/launch-record.js';
import { replacementClaimOf } from '../../domain/node-pool/karpenters.js';
import { SECOND_MS } from '../../domain/primitives/time.js';
import { awaitingNode } from '../../domain/replacement/replacement.js';
import { isTerminating, poolVersionOf } from '../../domain/rollout/plan.js';
import { targetChanged } from '../../domain/rollout/rollout.js';
import { awaitLaunch, readClaim, recordClaim } from './claims.js';
import { DONE, notYet, type ReplacementScope, type StepState } from './shared/scope.js';
import { noteLoss, type Supplier } from './shared/supplier.js';

/** No watch covers NodeClaims in observe mode. */
const POLL_MS = SECOND_MS;
/** Karpenter deletes a claim at once if EC2 has no capacity for it. */
const RETRY_MS = 10 * SECOND_MS;

export function karpenterSupplier(name: string): Supplier {
  return {
    ask: (scope, old) => ask(scope, name, old),
    follow: (scope) => follow(scope, name),
    whyNotReady: (_scope, node) =>
      Promise.resolve(
        node.labels[INITIALIZED_LABEL] === 'true'
          ? undefined
          : `Karpenter has yet to initialize Node ${node.name}.`,
      ),
    whyLate: async (scope) =>
      (await readClaim(scope))?.status.conditions?.find(({ status, message }) => status !== 'True' && message)
        ?.message,
    conclude: () => Promise.resolve(DONE),
    takeBack,
  };
}

async function ask(scope: ReplacementScope, name: string, old: Node): Promise<StepState> {
  if (await readClaim(scope)) return DONE;
  const {
    services: { api },
    rollout,
    signal,
  } = scope;
  const pool = await readCustom(api, NODE_POOLS, name, signal);
  if (!pool?.spec || pool.deleting) return scope.record({ pool: undefined }).then(() => DONE);

  const planned = rollout.status.pools.find((one) => one.name === name)?.version ?? '';
  const version = poolVersionOf(pool.spec, await readCustom(api, NODE_CLASSES, pool.className ?? '', signal));
  if (version !== planned) return scope.halt(targetChanged(`NodePool ${name}`, planned, version));

  const { claimName, needs = '' } = await recordClaim(scope, pool, old);
  if (claimName === undefined) return notYet();
  const manifest = replacementClaimOf(pool, pool.spec, claimName, old, machineNeeds.parse(JSON.parse(needs)));
  await unlessStatus(api.create(NODE_CLAIMS.path, manifest, { signal }), 409);
  return DONE;
}

async function follow(scope: ReplacementScope, name: string): Promise<StepState> {
  const { newNode } = scope;
  // Karpenter deletes the Node of a claim that is deleted, so a Node that stays spares a read.
  if (newNode && !isTerminating(newNode)) return DONE;
  const claim = await readClaim(scope);
  if (claim && claim.deletedAtMs === undefined) {
    const state = await awaitLaunch(scope, claim);
    return state.status === 'not-yet' ? { ...state, gapMs: POLL_MS } : state;
  }

  const old = await scope.oldNode();
  if (!old || isTerminating(old)) return DONE;
  const wasAsked = scope.replacement.claimName !== undefined;
  const state = await (wasAsked
    ? noteLoss(scope, { claimName: undefined, newInstanceId: undefined })
    : ask(scope, name, old));
  if (state.status === 'stopped') return state;
  const message = `Karpenter has deleted the NodeClaim that was to replace ${old.name}, as it does when EC2 has no capacity. Its Events say why.`;
  const finding = {
    kind: 'NodeNotJoined' as const,
    subject: `nodepool/${name}`,
    message,
    clearsByItself: true,
  };
  return { ...notYet(finding), gapMs: wasAsked ? RETRY_MS : POLL_MS };
}

async function takeBack(scope: ReplacementScope): Promise<StepState> {
  const claim = await readClaim(scope);
  if (!claim) return DONE;
  if (claim.deletedAtMs === undefined)
    await deleteObject(scope.services.api, NODE_CLAIMS, claim, scope.signal);
  const message = `Waiting for Karpenter to remove NodeClaim ${claim.name}.`;
  return notYet(...(scope.newNode ? awaitingNode(scope.newNode) : []), {
    kind: 'NodeClaimRemains',
    subject: `nodeclaim/${claim.name}`,
    message,
    clearsByItself: true,
  });
}
