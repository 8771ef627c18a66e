// What shows whose a profile or an interface is, besides its tags, and what tells two clusters of one name apart.
import { evidenceOf } from '../aws/evidence.js';
import { TAGS } from '../names/names.js';
import {
  type Account,
  looksGenerated,
  type Profile,
  profilePath,
  REGION_TAG,
} from '../node-class/node-class.js';
import { listed, sample } from '../primitives/text.js';
import { isOfVpcCni, type NetworkInterface, VPC_CNI_TAGS } from './interfaces.js';

type Tags = ReadonlyMap<string, string>;

/** A name says little without its region, since IAM is global. */
export type NamedCluster = Pick<Account, 'cluster' | 'region'>;

/** A listing has no tags, so this says only which profiles are worth reading. Before v1.7 Karpenter set no path. */
export function mayBeClusterProfile(
  { name, path }: Pick<Profile, 'name' | 'path'>,
  named: NamedCluster,
): boolean {
  return path === '/'
    ? looksGenerated(named, name)
    : path === profilePath(named, { uid: path.split('/').at(-2) ?? '' });
}

/** A profile with no path has only a tag to name its region. */
export function hasExactProfileMarks(profile: Profile, named: NamedCluster): boolean {
  const { path, tags } = profile;
  const region = tags.get(REGION_TAG) ?? (path === '/' ? undefined : named.region);
  return (
    mayBeClusterProfile(profile, named) && evidenceOf(tags, named).hasExactTags && region === named.region
  );
}

/** Whether the VPC CNI, the VPC resource controller or a launch template has marked it with the cluster's name. */
export function hasClusterMark(networkInterface: NetworkInterface, named: NamedCluster): boolean {
  const { tags } = networkInterface;
  const isBranch =
    tags.get('eks:eni:owner') === 'eks-vpc-resource-controller' && evidenceOf(tags, named).isOwned;
  return (
    (isOfVpcCni(networkInterface) && tags.get(VPC_CNI_TAGS.cluster) === named.cluster) ||
    isBranch ||
    evidenceOf(tags, named).hasExactTags
  );
}

/** What tells two clusters of one name apart. Only Mortise writes the UID, so the VPC has to do for Karpenter's. */
export interface Identities {
  clusterUids: string[];
  vpcIds: string[];
}

export function identitiesOf(
  resources: readonly { tags: Tags; vpcId?: string }[],
  known: Partial<Identities> = {},
): Identities {
  const distinctOf = (values: readonly (string | undefined)[]): string[] =>
    [...new Set(values.flatMap((value) => (value ? [value] : [])))].sort();
  return {
    clusterUids: distinctOf([
      ...(known.clusterUids ?? []),
      ...resources.map(({ tags }) => tags.get(TAGS.clusterUid)),
    ]),
    vpcIds: distinctOf([...(known.vpcIds ?? []), ...resources.map(({ vpcId }) => vpcId)]),
  };
}

/** Says how the marks show two clusters of this name, if they do. */
export function describeClustersOfOneName(
  { clusterUids, vpcIds }: Identities,
  { cluster }: NamedCluster,
): string | undefined {
  const proof = [
    clusterUids.length > 1 && `the tag ${TAGS.clusterUid} has the values ${listed(sample(clusterUids))}`,
    vpcIds.length > 1 && `its resources are in the VPCs ${listed(sample(vpcIds))}`,
  ].find(Boolean);
  return proof
    ? `There seem to be two clusters named ${cluster}: ${proof}. Remove the resources of the one that is gone by hand.`
    : undefined;
}

/** Whether a kubeconfig's name for a cluster or a context is one that `aws eks` or `eksctl` gives this cluster. */
export function isKubeconfigNameOf(text: string, { cluster, region }: NamedCluster): boolean {
  const [, inRegion, name] = /^arn:[\w-]+:eks:([\w-]+):\d+:cluster\/(.+)$/.exec(text) ?? [];
  const bare = text.split('@').at(-1);
  return (
    (inRegion === region && name === cluster) || bare === cluster || bare === `${cluster}.${region}.eksctl.io`
  );
}

/** Whether an instance is tagged as kOps or Cluster API tags a control plane. */
export function isControlPlane(tags: ReadonlyMap<string, string>): boolean {
  return (
    tags.has('k8s.io/role/control-plane') ||
    tags.has('k8s.io/role/master') ||
    tags.get('sigs.k8s.io/cluster-api-provider-aws/role') === 'control-plane'
  );
}
