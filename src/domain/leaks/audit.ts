// What `mortise audit` calls leaked. For instances and profiles the sweep's own rules decide.
import { clusterTag, type InstanceDetails, isDying, parseProviderId } from '../aws/instance.js';
import { NODE_CLASS_LABEL, TAGS } from '../kubernetes/names.js';
import { isClusterResource, type ListedTemplate } from '../launch/template.js';
import type { NodeClass } from '../node-class/node-class.js';
import type { Account, Profile } from '../node-class/profiles.js';
import { listed, sample } from '../primitives/text.js';
import { HOUR_MS } from '../primitives/time.js';
import { type Inventory, isClusterProfile, judgeInstances, MIN_ORPHAN_AGE_MS } from './sweep.js';

/** Karpenter drops an idle template within two minutes, and Mortise within ten by default. */
const SUSPICIOUS_TEMPLATE_AGE_MS = HOUR_MS;
export const VPC_CNI_CLUSTER_TAG = 'cluster.k8s.amazonaws.com/name';

export interface Leak {
  kind: 'instance' | 'launch-template' | 'instance-profile' | 'network-interface';
  id: string;
  createdAtMs?: number;
  reason: string;
  /** The tags, and for a profile the path, that make it this cluster's. */
  evidence: string[];
  /** Whether the sweep of own mode would remove it. */
  sweepable: boolean;
}

export interface LooseInterface {
  id: string;
  tags: ReadonlyMap<string, string>;
}

function evidenceIn(tags: ReadonlyMap<string, string>, { cluster }: Account): string[] {
  const keys = [
    clusterTag(cluster),
    TAGS.cluster,
    'eks:cluster-name',
    VPC_CNI_CLUSTER_TAG,
    NODE_CLASS_LABEL,
    TAGS.clusterUid,
  ];
  return keys.flatMap((key) => (tags.has(key) ? `${key}=${tags.get(key) ?? ''}` : []));
}

export function leakedInstances(inventory: Inventory, nowMs: number): Leak[] {
  const { account, instances, nodes } = inventory;
  const leak = ({ id, tags, launchedAtMs }: InstanceDetails, reason: string, sweepable: boolean): Leak => ({
    kind: 'instance',
    id,
    createdAtMs: launchedAtMs,
    reason,
    evidence: evidenceIn(tags, account),
    sweepable,
  });
  const ofClaims = judgeInstances(
    { ...inventory, instances: instances.filter(({ tags }) => tags.has(NODE_CLASS_LABEL)) },
    [],
    nowMs,
  ).map((verdict) => {
    if (verdict.action === 'tell-owner')
      return leak(verdict.instance, `NodeClaim ${verdict.claim.name} has another instance`, true);
    return verdict.action === 'report'
      ? leak(verdict.instance, `no NodeClaim, and ${verdict.reason}`, false)
      : leak(verdict.instance, 'no NodeClaim', true);
  });

  const joined = new Set(nodes.map(({ providerId }) => parseProviderId(providerId)?.id));
  const plain = instances.filter(
    (instance) =>
      !instance.tags.has(NODE_CLASS_LABEL) &&
      !isDying(instance) &&
      !joined.has(instance.id) &&
      nowMs >= instance.launchedAtMs + MIN_ORPHAN_AGE_MS,
  );
  return [...ofClaims, ...plain.map((instance) => leak(instance, `${instance.state}, with no Node`, false))];
}

/** `isOwned` says whether a workflow has it, where Temporal could be asked. */
export function leakedTemplates(
  templates: readonly ListedTemplate[],
  {
    account,
    classes,
    isOwned,
  }: { account: Account; classes: readonly NodeClass[]; isOwned: (name: string) => boolean },
  nowMs: number,
): Leak[] {
  return templates.flatMap(({ id, name, tags, createdAtMs = nowMs }): Leak | [] => {
    const className = tags.get(NODE_CLASS_LABEL);
    if (tags.get(TAGS.cluster) !== account.cluster || className === undefined || isOwned(name)) return [];
    const sweepable = isClusterResource(tags, account);
    const reasons = [
      !sweepable && 'it was made for another cluster of this name',
      !classes.some((nodeClass) => nodeClass.name === className) && 'its class is gone',
      nowMs >= createdAtMs + SUSPICIOUS_TEMPLATE_AGE_MS &&
        'it is over an hour old, and no workflow is known to have it',
    ];
    const reason = reasons.find(Boolean);
    return reason
      ? {
          kind: 'launch-template',
          id,
          createdAtMs,
          reason: `${name}: ${reason}`,
          evidence: evidenceIn(tags, account),
          sweepable,
        }
      : [];
  });
}

/** Judges a profile that no class uses. Karpenter's oldest profiles have no path, and name their class in a tag. */
export function leakedProfile(
  profile: Profile,
  users: readonly string[],
  account: Account,
  classes: readonly NodeClass[],
): Leak[] {
  const { name, path, tags } = profile;
  const isLegacy = path === '/';
  const className = tags.get(NODE_CLASS_LABEL);
  const isOurs = isClusterProfile(profile, account);
  if (
    isLegacy &&
    (!isOurs || className === undefined || classes.some((nodeClass) => nodeClass.name === className))
  )
    return [];
  const reason = `its class is gone${users.length > 0 ? `, but it is used by ${listed(sample(users, 3))}` : ''}`;
  const evidence = [`path ${path}`, ...evidenceIn(tags, account)];
  return [
    {
      kind: 'instance-profile',
      id: name,
      reason,
      evidence,
      sweepable: isOurs && !isLegacy && users.length === 0,
    },
  ];
}

export function leakedInterface({ id, tags }: LooseInterface, account: Account): Leak {
  return {
    kind: 'network-interface',
    id,
    reason: 'attached to nothing',
    evidence: evidenceIn(tags, account),
    sweepable: false,
  };
}
