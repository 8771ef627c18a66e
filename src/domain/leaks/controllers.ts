// What a cluster's other controllers leave in AWS. Mortise lists these with a command for each, and never deletes one.
import { evidenceOf } from '../aws/evidence.js';
import { shell } from '../primitives/text.js';
import { BALANCER_CONTROLLER_TAG, CSI_CLUSTER_TAG, type Leak, leakOf } from './leak.js';
import type { NamedCluster } from './marks.js';

type Tags = ReadonlyMap<string, string>;

export interface ControllerResource {
  /** An ARN, where the resource has no other id. */
  id: string;
  createdAtMs?: number;
  tags: Tags;
}

export interface LoadBalancer extends ControllerResource {
  /** A Classic Load Balancer's id is its name. */
  isClassic: boolean;
}

export interface SecurityGroup extends ControllerResource {
  name: string;
  /** The group's rules that name another group, which cannot be deleted while they stand. */
  references: { direction: 'ingress' | 'egress'; groupId: string; rule: object }[];
}

/** What a live cluster has, by `namespace/name` or by volume id. */
export interface Users {
  services: ReadonlySet<string>;
  ingresses: ReadonlySet<string>;
  volumeIds: ReadonlySet<string>;
}

const SERVICE_NAME_TAG = 'kubernetes.io/service-name';

/** Says who made it and for what, if that is gone. Without `users`, everything is taken to be gone. */
function whyUnused(tags: Tags, named: NamedCluster, users: Users | undefined): string | undefined {
  const isOfCloudProvider = evidenceOf(tags, named).isOwned && tags.has(SERVICE_NAME_TAG);
  if (tags.get(BALANCER_CONTROLLER_TAG) !== named.cluster && !isOfCloudProvider) return undefined;
  const service = tags.get('service.k8s.aws/stack') ?? tags.get(SERVICE_NAME_TAG);
  const ingress = tags.get('ingress.k8s.aws/stack');
  const gone = users ? ', which is gone' : '';

  if (service !== undefined)
    return users?.services.has(service) ? undefined : `made for Service ${service}${gone}`;
  if (ingress?.includes('/'))
    return users?.ingresses.has(ingress) ? undefined : `made for Ingress ${ingress}${gone}`;
  // Which Ingresses form a group can be set in several ways, so a group counts as used while there is any.
  if (ingress !== undefined)
    return users?.ingresses.size ? undefined : `made for the Ingress group ${ingress}${gone}`;
  return users ? undefined : 'made by the AWS Load Balancer Controller';
}

export function leakedBalancers(all: readonly LoadBalancer[], named: NamedCluster, users?: Users): Leak[] {
  const { region } = named;
  return all.flatMap((one) => {
    const reason = whyUnused(one.tags, named, users);
    const fix = one.isClassic
      ? shell`aws elb delete-load-balancer --region ${region} --load-balancer-name ${one.id}`
      : shell`aws elbv2 delete-load-balancer --region ${region} --load-balancer-arn ${one.id} && aws elbv2 wait load-balancers-deleted --region ${region} --load-balancer-arns ${one.id}`;
    return reason ? { ...leakOf('load-balancer', one, reason, named), fix } : [];
  });
}

export function leakedTargetGroups(
  all: readonly ControllerResource[],
  named: NamedCluster,
  users?: Users,
): Leak[] {
  return all.flatMap((one) => {
    const reason = whyUnused(one.tags, named, users);
    const fix = shell`aws elbv2 delete-target-group --region ${named.region} --target-group-arn ${one.id}`;
    return reason ? { ...leakOf('target-group', one, reason, named), fix } : [];
  });
}

export function leakedSecurityGroups(
  all: readonly SecurityGroup[],
  balancers: readonly LoadBalancer[],
  named: NamedCluster,
  users?: Users,
): Leak[] {
  const { region } = named;
  const inUse = new Set(balancers.filter(({ tags }) => !whyUnused(tags, named, users)).map(({ id }) => id));
  function reasonOf({ name, tags }: SecurityGroup): string | undefined {
    // The cloud provider names a group after its Classic Load Balancer.
    const balancer = /^k8s-elb-(.+)$/.exec(name)?.[1];
    if (balancer && evidenceOf(tags, named).isOwned)
      return inUse.has(balancer) ? undefined : `made for the load balancer ${balancer}`;
    return whyUnused(tags, named, users);
  }

  const deleted = new Set<string>();
  return all.flatMap((group) => {
    const reason = reasonOf(group);
    if (!reason) return [];
    deleted.add(group.id);
    // A group that an earlier command has deleted has no rules left to revoke.
    const revocations = all
      .filter(({ id }) => !deleted.has(id))
      .flatMap(({ id, references }) =>
        references
          .filter(({ groupId }) => groupId === group.id)
          .map(
            ({ direction, rule }) =>
              shell`aws ec2 ${`revoke-security-group-${direction}`} --region ${region} --group-id ${id} --ip-permissions ${JSON.stringify([rule])}`,
          ),
      );
    const fix = [
      ...revocations,
      shell`aws ec2 delete-security-group --region ${region} --group-id ${group.id}`,
    ].join(' && ');
    return { ...leakOf('security-group', group, reason, named), fix };
  });
}

/** These are volumes that are attached to nothing. */
export function leakedVolumes(
  all: readonly ControllerResource[],
  named: NamedCluster,
  users?: Users,
): Leak[] {
  return all.flatMap((one) => {
    const isOfCluster =
      evidenceOf(one.tags, named).isOwned || one.tags.get(CSI_CLUSTER_TAG) === named.cluster;
    if (!isOfCluster || users?.volumeIds.has(one.id)) return [];
    const reason = `attached to nothing${users ? ', and no PersistentVolume names it' : ''}; it may have been kept on purpose, and its data goes with it`;
    return {
      ...leakOf('volume', one, reason, named),
      fix: shell`aws ec2 delete-volume --region ${named.region} --volume-id ${one.id}`,
    };
  });
}
