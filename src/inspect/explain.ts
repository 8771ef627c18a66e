// Gathers what `status` and `why` need from a snapshot.
import { within } from '../clients/retry.js';
import { type Explanation, OWNERS } from '../domain/explain/explanation.js';
import { explainClaim, explainClass, explainPool } from '../domain/explain/karpenter-objects.js';
import { explainNode, isUnderWay, type NodeFacts } from '../domain/explain/node.js';
import type { Node } from '../domain/kubernetes/objects.js';
import { workflowIdOf, workflowUrl } from '../domain/lifecycle/temporal-names.js';
import type { NodeClaim } from '../domain/node-claim/node-claim.js';
import { type Member, whyDue } from '../domain/node-pool/members.js';
import { belongsTo, type NodePool } from '../domain/node-pool/node-pool.js';
import { messageOf } from '../domain/primitives/errors.js';
import { unknownName } from '../domain/primitives/nearest.js';
import { byText, oneLine, shell } from '../domain/primitives/text.js';
import { SECOND_MS } from '../domain/primitives/time.js';
import type { Snapshot } from './snapshot.js';

const EC2_TIMEOUT_MS = 1.5 * SECOND_MS;
const MAX_AWAITED = 5;

export interface Why extends Explanation {
  workflowId?: string;
  workflowUrl?: string;
  /** The first few of `waitsFor`, explained. */
  awaited: Why[];
}

const KIND_PREFIXES: [RegExp, Explanation['kind']][] = [
  [/^(nodes?|no)\//i, 'Node'],
  [/^nodeclaims?(\.karpenter\.sh)?\//i, 'NodeClaim'],
  [/^nodepools?(\.karpenter\.sh)?\//i, 'NodePool'],
  [/^ec2n(cs?|odeclass(es)?)(\.karpenter\.k8s\.aws)?\//i, 'EC2NodeClass'],
];

function membersOf({ cache, karpenter }: Snapshot, pool: NodePool): Member[] {
  const claims = karpenter.claims.all().filter((claim) => belongsTo(claim, pool));
  return claims.map((claim) => cache.memberOf(claim));
}

function dueNodesOf(snapshot: Snapshot, pool: NodePool): string[] {
  return membersOf(snapshot, pool).flatMap((member) =>
    member.facts && whyDue(member, Date.now()) ? member.facts.node.name : [],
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
      return explainPool(pool, nodeClass, membersOf(snapshot, pool), owner, Date.now());
    }),
    ...karpenter.classes
      .all()
      .filter(({ name }) => isWanted(name))
      .map((nodeClass) => explainClass(nodeClass, claimsUsing(nodeClass.name), owner)),
  ];
}

/** Everything that is terminating, launching or rolling, oldest first. A claim with a Node has its Node's line. */
export async function explainAll(snapshot: Snapshot): Promise<Explanation[]> {
  const { cache, karpenter } = snapshot;
  const nodes = cache.nodes.all().filter((node) => isUnderWay({ node, claim: cache.claimsOf(node)[0] }));
  await snapshot.loadPods([
    ...nodes.map(({ name }) => name),
    ...karpenter.pools.all().flatMap((pool) => dueNodesOf(snapshot, pool)),
  ]);
  const objects = explainObjects(snapshot, () => true).filter(({ kind, phase }) =>
    kind === 'NodeClaim'
      ? phase !== 'Running' && phase !== 'Draining'
      : !['Steady', 'Ready', 'NotManaged'].includes(phase),
  );
  return [...nodes.map((node) => explainNode(snapshot.factsOf(node), Date.now())), ...objects].sort(
    (a, b) => (a.sinceMs ?? Date.now()) - (b.sinceMs ?? Date.now()) || byText(a.name, b.name),
  );
}

/** There are several results where objects of different kinds share the name, as a pool and its class often do. */
export async function explainNamed(snapshot: Snapshot, text: string): Promise<Why[]> {
  const { cache, karpenter } = snapshot;
  const [prefix, kind] = KIND_PREFIXES.find(([pattern]) => pattern.test(text)) ?? [];
  const name = prefix ? text.replace(prefix, '') : text;
  const named = cache.nodes.get(name) ?? (name.startsWith('i-') ? cache.nodes.group(name)[0] : undefined);
  const node = (kind ?? 'Node') === 'Node' ? named : undefined;
  const asking = node && machineOf(snapshot, node);

  const find = (): Explanation[] => [
    ...(node ? [explainNode(snapshot.factsOf(node), Date.now())] : []),
    ...explainObjects(snapshot, (other) => other === name).filter(
      (found) => found.kind === (kind ?? found.kind),
    ),
  ];
  const outline = find();
  if (outline.length === 0) {
    const known = [cache.nodes, karpenter.claims, karpenter.pools, karpenter.classes].flatMap((informer) =>
      informer.all().map((object) => object.name),
    );
    throw unknownName(
      kind ?? 'Node, NodeClaim, NodePool or EC2NodeClass',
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

  const machine = await asking;
  return find().map((found) => {
    const explanation =
      node && found.kind === 'Node'
        ? explainNode({ ...snapshot.factsOf(node), ...machine }, Date.now())
        : found;
    const awaited = explanation.waitsFor
      .slice(0, MAX_AWAITED)
      .flatMap((other) => cache.nodes.get(other) ?? []);
    return linked(
      snapshot,
      explanation,
      awaited.map((other) => linked(snapshot, explainNode(snapshot.factsOf(other), Date.now()), [])),
    );
  });
}

async function machineOf(snapshot: Snapshot, node: Node): Promise<Partial<NodeFacts>> {
  const { instance } = snapshot.factsOf(node).target;
  if (!instance.id) return {};
  try {
    const { inspectMachine } = await import('./machine.js');
    return await within(EC2_TIMEOUT_MS, inspectMachine(instance, snapshot.clusterName));
  } catch (error) {
    snapshot.missing.push(
      `AWS, so the instance's state and termination protection are as last recorded, or unknown: ${oneLine(messageOf(error))}`,
    );
    return {};
  }
}

function linked(
  { clusterName, uiUrl, installation }: Snapshot,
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
