// Connects a teardown to AWS, and to its cluster if that is alive, and decides whether it may go ahead.
import { connectEc2, MAX_FILTER_VALUES } from '../../clients/aws/call.js';
import { InstanceTerminator } from '../../clients/aws/instance-terminator.js';
import { Inventory } from '../../clients/aws/inventory.js';
import { type AwsClients, awsResources } from '../../clients/aws/resources.js';
import { readClusterUid } from '../../clients/kubernetes/installation.js';
import { parseProviderId } from '../../domain/aws/instance.js';
import { distinct, type Printable } from '../../domain/blockers/blocker.js';
import type { NamedCluster } from '../../domain/leaks/marks.js';
import { UserError } from '../../domain/primitives/errors.js';
import { explainAll } from '../explain.js';
import { connectOrSuggestGone, type Given, type Snapshot } from '../snapshot.js';
import { assertClusterGone } from './cluster-gone.js';
import { TeardownReader } from './reader.js';

export interface TeardownChoice extends Given {
  clusterGone?: boolean;
}

export interface TeardownConnections extends Pick<AwsClients, 'aws' | 'terminator'> {
  inventory: Inventory;
  reader: TeardownReader;
  /** Throws a `UserError` if the cluster is not, or no longer, as the command was told. */
  assertAllowed: () => Promise<void>;
  /** What `mortise status` would say of the cluster's NodeClaims and their owners. */
  findBlockers: () => Promise<Printable[]>;
}

export async function connectTeardown(choice: TeardownChoice): Promise<TeardownConnections> {
  const snapshot = choice.clusterGone ? undefined : await connectToLive(choice);
  const cluster = snapshot?.clusterName ?? choice.clusterName;
  if (!cluster) throw new UserError('No cluster name; pass --cluster-name or set CLUSTER_NAME.');
  const ec2 = await connectEc2();
  const aws = awsResources(ec2);
  const inventory = new Inventory(ec2);
  const named = { cluster, region: ec2.region };
  const live = snapshot && { api: snapshot.api, clusterUid: await readClusterUid(snapshot.api) };

  return {
    aws,
    terminator: new InstanceTerminator(ec2),
    inventory,
    reader: new TeardownReader(aws, inventory, named, live),
    assertAllowed: () =>
      snapshot
        ? assertInOwnMode(snapshot, named).then(() => assertInAccount(snapshot, aws))
        : assertClusterGone(aws, named, choice),
    findBlockers: async () => (snapshot ? findBlockers(snapshot) : []),
  };
}

async function connectToLive(choice: TeardownChoice): Promise<Snapshot> {
  const snapshot = await connectOrSuggestGone(choice);
  const [disagreement] = snapshot.disagreements;
  if (disagreement) throw new UserError(disagreement);
  return snapshot;
}

async function assertInOwnMode(snapshot: Snapshot, { region }: NamedCluster): Promise<void> {
  // A flag of this command would not show that any Mortise is there to do the draining.
  if (snapshot.installation?.karpenterApi !== 'own')
    throw new UserError(
      'Mortise does not run in own mode here, so the NodePools are not its to delete. Delete them with kubectl, and run this with --cluster-gone once the cluster is gone.',
    );
  const { cache, karpenter } = snapshot;
  const signal = new AbortController().signal;
  await Promise.all(
    [cache.nodes, karpenter.deployments, ...karpenter.signs].map((informer) => informer.load(signal)),
  );
  if (karpenter.sign) throw new UserError(`Mortise is standing by, because ${karpenter.sign}.`);

  // Another region may have a cluster of this name, whose instances would look like strays.
  const zone = cache.nodes
    .all()
    .map(({ providerId }) => parseProviderId(providerId)?.zone)
    .find((one) => one && !one.startsWith(region));
  if (zone)
    throw new UserError(
      `The cluster has a Node in ${zone}, but the AWS region is ${region}; set AWS_REGION.`,
    );
}

async function assertInAccount({ cache }: Snapshot, { finder }: AwsClients['aws']): Promise<void> {
  const ids = cache.nodes
    .all()
    .flatMap(({ ready, providerId }) => (ready ? (parseProviderId(providerId)?.id ?? []) : []))
    .slice(0, MAX_FILTER_VALUES);
  if (ids.length > 0 && !(await Promise.all(ids.map((id) => finder.withId(id)))).some(Boolean))
    throw new UserError(
      `This AWS account has none of the cluster's instances, such as ${ids[0] ?? ''}; check your credentials.`,
    );
}

async function findBlockers(snapshot: Snapshot): Promise<Printable[]> {
  const { cache } = snapshot;
  await snapshot.reload();
  const ofClaims = (await explainAll(snapshot)).filter(({ kind, name }) =>
    kind === 'Node' ? cache.claimsOf(cache.nodes.get(name)).length > 0 : kind !== 'NodeRollout',
  );
  // The teardown gets to the classes' claims by itself.
  return distinct(ofClaims.flatMap(({ blockers }) => blockers)).filter(
    ({ kind }) => kind !== 'NodeClaimRemains',
  );
}
