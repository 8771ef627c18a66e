// Gathers what `status` and `why` need from a snapshot.
import { within } from '../clients/retry.js';
import { printable } from '../domain/blockers/blocker.js';
import { type Explanation, OWNERS } from '../domain/explain/explanation.js';
import {
  explainClaim,
  explainClass,
  explainPool,
  isAtRest,
  withStall,
} from '../domain/explain/karpenter-objects.js';
import { explainNode, needsAttention, type NodeFacts } from '../domain/explain/node.js';
import { explainPolicy, isEventful } from '../domain/explain/policy.js';
import { explainRollout, isOpen } from '../domain/explain/rollout.js';
import type { Node } from '../domain/kubernetes/objects.js';
import type { NodeClaim } from '../domain/node-claim/node-claim.js';
import { type Member, whyDue } from '../domain/node-pool/members.js';
import { belongsTo, type NodePool } from '../domain/node-pool/node-pool.js';
import { describeUnconfirmed, nowhereFinding } from '../domain/placement/drains.js';
import type { RolloutPolicy } from '../domain/policy/policy.js';
import { messageOf } from '../domain/primitives/errors.js';
import { matches, type Selector } from '../domain/primitives/label-selectors.js';
import { unknownName } from '../domain/primitives/nearest.js';
import { byText, oneLine, shell } from '../domain/primitives/text.js';
import { SECOND_MS } from '../domain/primitives/time.js';
import type { NodeRollout } from '../domain/rollout/rollout.js';
import { workflowIdOf, workflowUrl } from '../domain/temporal/names.js';
import { movesOf, willBeReplaced } from './preflight.js';
import type { Snapshot } from './snapshot.js';
import { withCausesOfStalls } from './stalls.js';
import { withTriedEvictions } from './try-evictions.js';

const EC2_TIMEOUT_MS = 1.5 * SECOND_MS;
const MAX_AWAITED = 5;
const MAX_ASKED_OF_AWS = 20;
const NODE_PREFIX = /^(nodes?|no)\//i;

export interface Why extends Explanation {
  workflowId?: string;
  workflowUrl?: string;
  /** The first few of `waitsFor`, explained. */
  awaited: Why[];
}

const KIND_PREFIXES: [RegExp, Explanation['kind']][] = [
  [NODE_PREFIX, 'Node'],
  [/^nodeclaims?(\.karpenter\.sh)?\//i, 'NodeClaim'],
  [/^nodepools?(\.karpenter\.sh)?\//i, 'NodePool'],
  [/^ec2n(cs?|odeclass(es)?)(\.karpenter\.k8s\.aws)?\//i, 'EC2NodeClass'],
  [/^(node)?rollouts?(\.mortise\.sh)?\//i, 'NodeRollout'],
  [/^(noderollout)?polic(y|ies)(\.mortise\.sh)?\//i, 'NodeRolloutPolicy'],
];

function membersOf({ cache, karpenter }: Snapshot, pool: NodePool): Member[] {
  const claims = karpenter.claims.all().filter((claim) => belongsTo(claim, pool));
  return claims.map((claim) => cache.memberOf(claim));
}

function dueNodesOf(snapshot: Snapshot, pool: NodePool): string[] {
  return membersOf(snapshot, pool).flatMap((member) =>
    member.facts && (whyDue(member, snapshot.now()) ?? pool.halt) ? member.facts.node.name : [],
  );
}

/** Every object of Karpenter's kinds with this name, or with any. */
function explainObjects(snapshot: Snapshot, isWanted: (name: string) => boolean): Explanation[] {
  const { cache, karpenter, owner } = snapshot;
  const claims = karpenter.claims.all().filter(({ className }) => className !== undefined);
  const claimsUsing = (name: string): NodeClaim[] => claims.filter(({ className }) => className === name);
  const pools = karpenter.pools
    .all()
    .filter(({ name, className }) => isWanted(name) && className !== undefined);
  return [
    ...claims
      .filter(({ name }) => isWanted(name))
      .map((claim) => explainClaim(claim, cache.nodesOf(claim), owner)),
    ...pools.map((pool) => {
      const nodeClass = karpenter.classes.get(pool.className ?? '');
      return explainPool(pool, nodeClass, membersOf(snapshot, pool), owner, snapshot.now());
    }),
    ...karpenter.classes
      .all()
      .filter(({ name }) => isWanted(name))
      .map((nodeClass) => explainClass(nodeClass, claimsUsing(nodeClass.name), owner)),
  ].map((explanation) => withStall(explanation, snapshot.now()));
}

function explainRollouts(snapshot: Snapshot, isWanted: (rollout: NodeRollout) => boolean): Explanation[] {
  const nodeNamed = (name: string): Node | undefined => snapshot.cache.nodes.get(name);
  return snapshot.rollouts
    .all()
    .filter(isWanted)
    .map((rollout) => explainRollout(rollout, nodeNamed, snapshot.now()));
}

function explainPolicies(snapshot: Snapshot, isWanted: (policy: RolloutPolicy) => boolean): Explanation[] {
  const rolloutNamed = (name: string): NodeRollout | undefined => snapshot.rollouts.get(name);
  return snapshot.policies
    .all()
    .filter(isWanted)
    .map((policy) => explainPolicy(policy, rolloutNamed, snapshot.now()));
}

/** Everything that is terminating, launching or rolling, oldest first. A claim with a Node has its Node's line. A selector picks Nodes alone. */
export async function explainAll(snapshot: Snapshot, selector?: Selector): Promise<Explanation[]> {
  const { cache, karpenter } = snapshot;
  const nodes = cache.nodes
    .all()
    .filter(
      (node) =>
        matches(selector ?? [], node.labels) &&
        needsAttention({ node, claim: cache.claimsOf(node)[0] }, snapshot.now()),
    );
  await snapshot.loadPods([
    ...nodes.map(({ name }) => name),
    ...karpenter.pools.all().flatMap((pool) => dueNodesOf(snapshot, pool)),
  ]);
  if (!selector) await snapshot.loadRollouts().then(() => snapshot.loadPolicies());

  const objects = explainObjects(snapshot, () => !selector).filter(
    (found) =>
      (!isAtRest(found) || found.blockers.some(({ kind }) => kind === 'ImageTooYoung')) &&
      found.phase !== 'Draining',
  );
  const nowMs = snapshot.now();
  const all = [
    ...nodes.map((node) => explainNode(snapshot.factsOf(node), nowMs)),
    ...objects,
    ...explainRollouts(snapshot, isOpen),
    ...explainPolicies(snapshot, isEventful),
  ];
  return withCausesOfStalls(
    snapshot,
    all.sort((a, b) => (a.sinceMs ?? nowMs) - (b.sinceMs ?? nowMs) || byText(a.name, b.name)),
  );
}

export async function explainEach(snapshot: Snapshot, names: readonly string[]): Promise<Why[]> {
  await snapshot.loadPods(
    names.flatMap((name) => snapshot.findNode(name.replace(NODE_PREFIX, ''))?.name ?? []),
  );
  const asksAws = names.length <= MAX_ASKED_OF_AWS;
  if (!asksAws)
    snapshot.missing.push(`AWS, which is asked about at most ${MAX_ASKED_OF_AWS} nodes at a time`);
  const all = [];
  for (const name of names) all.push(...(await explainNamed(snapshot, name, asksAws)));
  return [...new Map(all.map((why) => [why.uid, why])).values()];
}

/** There are several results where objects of different kinds share the name, as a pool and its class often do. */
async function explainNamed(snapshot: Snapshot, text: string, asksAws: boolean): Promise<Why[]> {
  const { cache, karpenter } = snapshot;
  const [prefix, kind] = KIND_PREFIXES.find(([pattern]) => pattern.test(text)) ?? [];
  const name = prefix ? text.replace(prefix, '') : text;
  const node = (kind ?? 'Node') === 'Node' ? snapshot.findNode(name) : undefined;
  const asking = node && asksAws ? machineOf(snapshot, node) : undefined;

  const find = (): Explanation[] => [
    ...(node ? [explainNode(snapshot.factsOf(node), snapshot.now())] : []),
    ...[
      ...explainObjects(snapshot, (other) => other === name),
      ...explainRollouts(snapshot, (other) => other.name === name),
      ...explainPolicies(snapshot, (other) => other.name === name),
    ].filter((found) => found.kind === (kind ?? found.kind)),
  ];
  if (!node && (kind ?? 'NodeRollout').startsWith('NodeRollout'))
    await snapshot.loadRollouts().then(() => snapshot.loadPolicies());
  const outline = find();
  if (outline.length === 0) {
    snapshot.assertReadable(name);
    const known = [
      cache.nodes,
      karpenter.claims,
      karpenter.pools,
      karpenter.classes,
      snapshot.rollouts,
      snapshot.policies,
    ].flatMap((informer) => informer.all().map((object) => object.name));
    throw unknownName(
      kind ?? 'Node, NodeClaim, NodePool, EC2NodeClass or NodeRollout',
      name,
      known,
      `For a node that has gone, run ${shell`mortise history ${oneLine(name, 100)}`}.`,
    );
  }
  const pool = karpenter.pools.get(name);
  await snapshot.loadPods([
    ...(node ? [node.name] : []),
    ...outline.flatMap(({ waitsFor }) => waitsFor.slice(0, MAX_AWAITED)),
    ...(pool ? dueNodesOf(snapshot, pool) : []),
  ]);

  const fromAws = { ...(await asking), ...(node && asksAws && (await joiningFor(snapshot, node))) };
  const explainFully = async (explanation: Explanation, awaited: Why[] = []): Promise<Why> => {
    const [found = explanation] = await withCausesOfStalls(snapshot, [
      await withTriedEvictions(snapshot, explanation),
    ]);
    return linked(snapshot, found, awaited);
  };
  const explaining = find().map(async (found) => {
    const explanation =
      node && found.kind === 'Node'
        ? await explainWithPlacement(snapshot, { ...snapshot.factsOf(node), ...fromAws })
        : found;
    const others = explanation.waitsFor
      .slice(0, MAX_AWAITED)
      .flatMap((other) => cache.nodes.get(other) ?? []);
    const awaited = await Promise.all(
      others.map((other) => explainFully(explainNode(snapshot.factsOf(other), snapshot.now()))),
    );
    return explainFully(
      { ...explanation, notes: [...snapshot.disagreements, ...explanation.notes] },
      awaited,
    );
  });
  return Promise.all(explaining);
}

async function explainWithPlacement(snapshot: Snapshot, facts: NodeFacts): Promise<Explanation> {
  const explanation = explainNode(facts, snapshot.now());
  if (!explanation.isDryRun) return explanation;
  const moves = await movesOf(snapshot, [facts.node], () => willBeReplaced(facts));
  return {
    ...explanation,
    blockers: [
      ...explanation.blockers,
      ...moves.flatMap((move) => nowhereFinding(move) ?? []).map(printable),
    ],
    unchecked: [...explanation.unchecked, ...moves.flatMap((move) => describeUnconfirmed(move) ?? [])],
  };
}

/** Whether a node is on its way matters only to a pod that cannot be scheduled. */
async function joiningFor(snapshot: Snapshot, node: Node): Promise<Partial<NodeFacts>> {
  const { cache, workerClusterName: cluster } = snapshot;
  if (!cluster || cache.factsOf(node).unschedulable.length === 0) return {};
  try {
    const { findJoining } = await import('./machine.js');
    return {
      joining: await within(
        EC2_TIMEOUT_MS,
        findJoining(cluster, (id) => cache.nodesOn(id)),
      ),
    };
  } catch (error) {
    snapshot.missing.push(`AWS, so an instance may be about to join unseen: ${oneLine(messageOf(error))}`);
    return {};
  }
}

async function machineOf(snapshot: Snapshot, node: Node): Promise<Partial<NodeFacts>> {
  const { instance } = snapshot.factsOf(node).target;
  if (!instance.id) return {};
  try {
    const { inspectMachine } = await import('./machine.js');
    return await within(EC2_TIMEOUT_MS, inspectMachine(instance, snapshot.workerClusterName));
  } catch (error) {
    snapshot.missing.push(
      `AWS, so the instance's state and termination protection are as last recorded, or unknown: ${oneLine(messageOf(error))}`,
    );
    return {};
  }
}

export function linked(
  { workerClusterName: clusterName, uiUrl, installation }: Snapshot,
  explanation: Explanation,
  awaited: Why[],
): Why {
  const { kind, owner, isDryRun } = explanation;
  if (owner !== OWNERS.mortise || !clusterName || (kind === 'Node' && isDryRun))
    return { ...explanation, awaited };
  const workflowId = workflowIdOf(clusterName, kind.toLowerCase(), explanation);
  const namespace = installation?.temporal.namespace ?? process.env.TEMPORAL_NAMESPACE ?? 'default';
  const url = uiUrl && workflowUrl(uiUrl, namespace, workflowId);
  return { ...explanation, workflowId, workflowUrl: url, awaited };
}
