// The way out: it needs neither Temporal nor a worker, and terminates nothing.
import { patchCustom, readCustom, type Versioned } from '../../clients/kubernetes/custom.js';
import type { Resource } from '../../clients/kubernetes/mirror.js';
import { NODE_CLAIMS } from '../../clients/kubernetes/node-claims.js';
import { NODE_CLASSES } from '../../clients/kubernetes/node-classes.js';
import { NODE_POOLS } from '../../clients/kubernetes/node-pools.js';
import { releaseNode, releasePatch } from '../../clients/kubernetes/steering.js';
import { messageOf, UserError } from '../../domain/errors.js';
import { parseProviderId } from '../../domain/instance.js';
import { FINALIZER, KARPENTER_FINALIZER, NODE_CLASS_FINALIZER, STEERING, TAGS } from '../../domain/names.js';
import type { NodeClaim } from '../../domain/node-claim/node-claim.js';
import { isGuarded } from '../../domain/node-claim/registration.js';
import type { Node } from '../../domain/objects.js';
import { isKarpenters, neverManaged } from '../../domain/ownership.js';
import { counted } from '../../domain/text.js';
import { SECOND_MS } from '../../domain/time.js';
import type { Snapshot } from '../../inspect/snapshot.js';
import { within } from '../../inspect/within.js';
import { print, table, titled, warn } from '../print.js';
import { explainRefusal, NodeGone, Session, type SteeringFlags } from './session.js';

export async function release(names: string[] | 'all', flags: SteeringFlags): Promise<void> {
  const session = await Session.open(flags);
  const { snapshot, reason } = session;
  const { view, karpenter } = snapshot;
  const isOwn = view.ownsKarpenterNodes;
  const nodes =
    names === 'all' ? view.nodes.all().filter((node) => isTouched(node, session)) : session.nodes(names);
  const theirs = nodes.find((node) => isKarpenters(node) && !isOwn && !isTouched(node, session));
  if (theirs)
    throw new UserError(
      `${theirs.name} is Karpenter's, and Mortise has nothing on it. If Mortise ran in own mode, stop Karpenter and pass --karpenter-api=own.`,
    );

  const ofKarpenter = <T extends { className?: string }>(all: T[]): T[] =>
    isOwn ? all.filter(({ className }) => className !== undefined) : [];
  const claims = ofKarpenter(
    names === 'all' ? karpenter.claims.all() : nodes.flatMap((node) => view.claimsOf(node)),
  );
  const [pools, classes] =
    names === 'all' && isOwn ? [ofKarpenter(karpenter.pools.all()), karpenter.classes.all()] : [[], []];
  await session.confirm(
    previewOf(nodes, [
      counted(claims.length, 'NodeClaim'),
      counted(pools.length, 'NodePool'),
      counted(classes.length, 'EC2NodeClass'),
    ]),
  );

  // From the top down, so that nothing puts back what the next step takes off.
  await Promise.all(pools.map((pool) => releaseObject(snapshot, NODE_POOLS, pool, '', reason)));
  const launched = claims.flatMap(({ status }) => parseProviderId(status.providerID)?.id ?? []);
  await tagReleased(launched);
  await Promise.all(
    claims.map((claim) => releaseObject(snapshot, NODE_CLAIMS, claim, KARPENTER_FINALIZER, reason)),
  );
  const releases = nodes.map((seen) =>
    session
      .change(seen, (node) =>
        releaseNode(
          snapshot.api,
          node,
          { [STEERING.released]: reason, ...session.entry(node, 'release') },
          isOwn,
        ),
      )
      .catch(unlessGone),
  );
  await Promise.all(releases);
  await Promise.all(
    classes.map((nodeClass) =>
      releaseObject(snapshot, NODE_CLASSES, nodeClass, NODE_CLASS_FINALIZER, reason),
    ),
  );
  print(leftRunning(nodes, claims));
}

/** Also one that the shim has yet to claim. */
function isTouched(node: Node, session: Session): boolean {
  const { view } = session.snapshot;
  if (node.finalizers.includes(FINALIZER) || node.retire !== undefined || node.addedMarks.length > 0)
    return true;
  if (neverManaged(node)) return false;
  if (isKarpenters(node)) return view.ownsKarpenterNodes && (isGuarded(node) || node.claimRef !== undefined);
  return !node.released && session.standing(node).isSelected;
}

function previewOf(nodes: readonly Node[], others: readonly string[]): string[] {
  const deleted = nodes.filter(({ deletedAtMs }) => deletedAtMs !== undefined).map(({ name }) => name);
  return [
    `This releases ${[counted(nodes.length, 'Node'), ...others.filter((text) => !text.startsWith('0 '))].join(', ')}. Deleting them will no longer drain or terminate anything.`,
    ...titled(
      'These have been deleted, so their Node objects go at once, and Kubernetes then removes their pods',
      deleted,
    ),
    '',
  ];
}

function unlessGone(error: unknown): void {
  if (!(error instanceof NodeGone)) throw error;
}

async function releaseObject<T extends Versioned & Parameters<typeof releasePatch>[0]>(
  { api }: Snapshot,
  resource: Resource<T>,
  seen: T,
  finalizer: string,
  reason: string,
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
      import('../../clients/aws/ec2.js'),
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

function leftRunning(nodes: readonly Node[], claims: readonly NodeClaim[]): string[] {
  const idOf = (providerId: string | undefined): string => parseProviderId(providerId)?.id ?? '<none>';
  const stateOf = ({ progress, deletedAtMs }: Node): string => {
    if (progress.shutdownAtMs !== undefined) return 'terminating: EC2 had been asked already';
    return deletedAtMs === undefined ? 'running' : 'running, with no Node';
  };
  const rows = nodes.map((node) => [`node/${node.name}`, idOf(node.providerId), stateOf(node)]);
  const unjoined = claims.filter(({ status }) => !rows.some(([, id]) => id === idOf(status.providerID)));
  rows.push(
    ...unjoined.map(({ name, status }) => [
      `nodeclaim/${name}`,
      idOf(status.providerID),
      status.providerID ? 'running, with no Node' : 'not launched',
    ]),
  );
  return rows.length === 0
    ? ['Mortise manages nothing here.']
    : [
        'Released. Nothing was terminated; these are left as they are:',
        ...table([['NAME', 'INSTANCE', 'STATE'], ...rows]),
      ];
}
