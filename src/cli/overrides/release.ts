// `release` is the way out: it needs neither Temporal nor a worker, and terminates nothing.
import type { Resource } from '../../clients/kubernetes/informer.js';
import {
  NODE_CLAIMS,
  NODE_CLASSES,
  NODE_POOLS,
  patchCustom,
  readCustom,
  removePoolFinalizers,
  type Versioned,
} from '../../clients/kubernetes/karpenter.js';
import type { Written } from '../../clients/kubernetes/nodes.js';
import { releaseNode, releasePatch } from '../../clients/kubernetes/overrides.js';
import { within } from '../../clients/retry.js';
import { parseProviderId } from '../../domain/aws/instance.js';
import type { Node } from '../../domain/kubernetes/objects.js';
import {
  FINALIZER,
  KARPENTER_FINALIZER,
  NODE_CLASS_FINALIZER,
  OVERRIDES,
  TAGS,
} from '../../domain/names/names.js';
import { launchedProviderId, type NodeClaim } from '../../domain/node-claim/node-claim.js';
import { hasKarpenterFinalizer, neverManaged } from '../../domain/ownership/owner.js';
import { messageOf, UserError } from '../../domain/primitives/errors.js';
import { counted } from '../../domain/primitives/text.js';
import { SECOND_MS } from '../../domain/primitives/time.js';
import type { Snapshot } from '../../inspect/snapshot.js';
import { print, table, titled, warn } from '../shared/print.js';
import { explainRefusal } from '../shared/refusal.js';
import { NodeGone, type Session } from './session.js';

export function releaseAll(session: Session): Promise<void> {
  return release(session, 'all');
}

export async function release(session: Session, named: Node[] | 'all'): Promise<void> {
  const { snapshot, reason } = session;
  const { cache, karpenter } = snapshot;
  const isOwn = cache.ownsKarpenterNodes;
  const chosen = named === 'all' ? cache.nodes.all().filter((node) => isTouched(node, session)) : named;
  const handedOver = chosen.filter((node) => isHandedOver(node, session));
  const nodes = chosen.filter((node) => !handedOver.includes(node));
  const theirs = nodes.find((node) => !cache.ownerOf(node).mortiseTerminates && !isTouched(node, session));
  if (theirs)
    throw new UserError(
      `${theirs.name} is Karpenter's, and Mortise has nothing on it. If Mortise ran in own mode, stop Karpenter and pass --karpenter-api=own.`,
    );

  const ofKarpenter = <T extends { className?: string }>(all: T[]): T[] =>
    isOwn ? all.filter(({ className }) => className !== undefined) : [];
  const claims = ofKarpenter(
    named === 'all' ? karpenter.claims.all() : nodes.flatMap((node) => cache.claimsOf(node)),
  );
  const [pools, classes] =
    named === 'all' && isOwn ? [ofKarpenter(karpenter.pools.all()), karpenter.classes.all()] : [[], []];
  await session.confirm(
    nodes,
    previewOf(nodes, { NodeClaim: claims.length, NodePool: pools.length, EC2NodeClass: classes.length }),
  );

  // Objects are annotated from the top down, so that nothing puts back what the next step takes off.
  await Promise.all(pools.map((pool) => releaseObject(session, NODE_POOLS, pool)));
  const launched = [
    ...claims.map(launchedProviderId),
    ...(isOwn
      ? nodes.filter((node) => cache.ownerOf(node).hasNodeClaim).map(({ providerId }) => providerId)
      : []),
  ];
  await tagReleased([...new Set(launched.flatMap((providerId) => parseProviderId(providerId)?.id ?? []))]);
  await Promise.all(claims.map((claim) => releaseObject(session, NODE_CLAIMS, claim)));
  for (const node of nodes)
    await session.liftClaimDeadline(
      node,
      isOwn ? undefined : node.overrides.findLast(({ action }) => action === 'force')?.deadline,
    );
  const releaseOne = (node: Node): Written => {
    const annotations = { [OVERRIDES.released]: reason, ...session.entry(node, 'release') };
    return releaseNode(snapshot.api, node, annotations, isOwn);
  };
  await Promise.all(nodes.map((seen) => session.change(seen, releaseOne).catch(unlessGone)));
  const drained = nodes.filter(
    ({ progress, deletedAtMs }) => progress.cordonedAtMs && deletedAtMs === undefined,
  );
  await Promise.all(drained.map((node) => session.undoSurges(node)));
  // The finalizers go last, because a deleted claim that went would take along a Node that it still owned.
  await Promise.all(claims.map((claim) => releaseObject(session, NODE_CLAIMS, claim, KARPENTER_FINALIZER)));
  await Promise.all(classes.map((one) => releaseObject(session, NODE_CLASSES, one, NODE_CLASS_FINALIZER)));
  // This one is Mortise's own, so it comes off whoever is in charge.
  if (named === 'all') await removePoolFinalizers(snapshot.api).catch(explainRefusal);
  print([
    ...(nodes.length > 0 || handedOver.length === 0 ? leftRunning(nodes, claims) : []),
    ...titled(
      'Karpenter is terminating these, which Mortise cannot stop',
      handedOver.map(({ name }) => name),
    ),
  ]);
  if (named === 'all') assertNoneOverlooked(snapshot);
}

function isHandedOver(node: Node, session: Session): boolean {
  const { owner, isClaimDeleted } = session.contextOf(node);
  return (
    !owner.mortiseTerminates && isTouched(node, session) && (isClaimDeleted || node.deletedAtMs !== undefined)
  );
}

/** A user who releases everything may remove the CRDs next. A running Karpenter's objects are left to Karpenter. */
function assertNoneOverlooked({ cache, karpenter, mode }: Snapshot): void {
  const isAnyGuarded = cache.nodes.all().some(hasKarpenterFinalizer);
  if (cache.ownsKarpenterNodes || karpenter.sign || !isAnyGuarded) return;
  const reason = mode === 'own' ? karpenter.standbyReason : undefined;
  throw new UserError(
    `Karpenter's Nodes were not released, so removing the CRDs would delete them: ${reason ?? 'if Mortise ran in own mode, pass --karpenter-api=own'}.`,
  );
}

/** This includes a Node that the operator has yet to manage. */
function isTouched(node: Node, session: Session): boolean {
  const { owner, isSelected } = session.contextOf(node);
  if (
    node.finalizers.includes(FINALIZER) ||
    node.retire !== undefined ||
    node.addedParts.length > 0 ||
    node.rollout
  )
    return true;
  if (neverManaged(node)) return false;
  if (owner.hasNodeClaim)
    return owner.mortiseTerminates && (owner.isFinalizerOn(node) || node.claimRef !== undefined);
  return !node.released && isSelected;
}

function unlessGone(error: unknown): void {
  if (!(error instanceof NodeGone)) throw error;
}

async function releaseObject<T extends Versioned & Parameters<typeof releasePatch>[0]>(
  { snapshot: { api }, reason }: Session,
  resource: Resource<T>,
  seen: T,
  finalizer = '',
): Promise<void> {
  for (
    let object: T | undefined = seen;
    object?.uid === seen.uid;
    object = await readCustom(api, resource, seen.name)
  )
    if (
      await patchCustom(api, resource, object, releasePatch(object, finalizer, reason)).catch(explainRefusal)
    )
      return;
}

/** An instance can outlive both its claim and its Node, and then only this tag keeps the sweep from it. */
async function tagReleased(ids: readonly string[]): Promise<void> {
  if (ids.length === 0) return;
  try {
    const [{ connectEc2 }, { Fleets }] = await Promise.all([
      import('../../clients/aws/call.js'),
      import('../../clients/aws/fleets.js'),
    ]);
    const fleets = new Fleets((await within(3 * SECOND_MS, connectEc2())).client);
    await within(
      5 * SECOND_MS + 100 * ids.length,
      Promise.all(ids.map((id) => fleets.tag(id, { [TAGS.released]: 'true' }))),
    );
  } catch (error) {
    warn(
      `Could not tag the instances with ${TAGS.released} (${messageOf(error)}). While Mortise runs in own mode, its sweep may end one that has lost both its claim and its Node.`,
    );
  }
}

/** `counts` has the numbers of the other objects, by kind. */
export function previewOf(nodes: readonly Node[], counts: Record<string, number>): string[] {
  const others = Object.entries(counts).flatMap(([kind, count]) => (count > 0 ? counted(count, kind) : []));
  const deleted = nodes.filter(({ deletedAtMs }) => deletedAtMs !== undefined).map(({ name }) => name);
  return [
    `This releases ${[counted(nodes.length, 'Node'), ...others].join(', ')}. Deleting them will no longer drain or terminate anything.`,
    ...titled(
      'These have been deleted, so their Node objects go at once, and Kubernetes then removes their pods',
      deleted,
    ),
    '',
  ];
}

function leftRunning(nodes: readonly Node[], claims: readonly NodeClaim[]): string[] {
  const idOf = (providerId: string | undefined): string => parseProviderId(providerId)?.id ?? '<none>';
  const stateOf = ({ progress, deletedAtMs }: Node): string => {
    if (progress.shutdownAtMs !== undefined) return 'terminating: EC2 had been asked already';
    return deletedAtMs === undefined ? 'running' : 'running, with no Node';
  };
  const rows = nodes.map((node) => [`node/${node.name}`, idOf(node.providerId), stateOf(node)]);
  const unjoined = claims.filter(({ status }) => !rows.some(([, id]) => id === idOf(status.providerID)));
  for (const claim of unjoined)
    rows.push([`nodeclaim/${claim.name}`, idOf(launchedProviderId(claim)), launchStateOf(claim)]);
  return rows.length === 0
    ? ['Mortise manages nothing here.']
    : [
        'Released. Nothing was terminated; these are left as they are:',
        ...table([['NAME', 'INSTANCE', 'STATE'], ...rows]),
      ];
}

function launchStateOf(claim: NodeClaim): string {
  if (launchedProviderId(claim)) return 'running, with no Node';
  return claim.launch?.unansweredAtMs === undefined ? 'not launched' : 'unknown: a launch was under way';
}
