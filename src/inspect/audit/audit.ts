// The account's inventory, for `mortise audit`. AWS is listed before Kubernetes, as in the sweep.
import { connectEc2, type Ec2 } from '../../clients/aws/call.js';
import { Inventory } from '../../clients/aws/inventory.js';
import { type AwsResources, awsResources } from '../../clients/aws/resources.js';
import { readClusterUid } from '../../clients/kubernetes/installation.js';
import { listCustom, NODE_CLAIMS, NODE_CLASSES } from '../../clients/kubernetes/karpenter.js';
import { NODES } from '../../clients/kubernetes/nodes.js';
import { within } from '../../clients/retry.js';
import { clusterTag } from '../../domain/aws/instance.js';
import { instanceNamedBy } from '../../domain/leaks/interfaces.js';
import type { Leak } from '../../domain/leaks/leak.js';
import {
  isOrphanedProfile,
  isProfileNamed,
  leakedInstances,
  leakedInterface,
  leakedProfile,
  leakedTemplates,
  memberIdsOf,
} from '../../domain/leaks/leaks.js';
import { describeClustersOfOneName } from '../../domain/leaks/marks.js';
import { TAGS } from '../../domain/names/names.js';
import { type Account, looksGenerated } from '../../domain/node-class/node-class.js';
import { messageOf, UserError } from '../../domain/primitives/errors.js';
import { oneLine } from '../../domain/primitives/text.js';
import { SECOND_MS } from '../../domain/primitives/time.js';
import { uniqueById } from '../../domain/primitives/unique.js';
import { deletionsIn } from '../../domain/teardown/plan.js';
import { templateWorkflowIdOf } from '../../domain/temporal/names.js';
import type { Snapshot } from '../snapshot.js';
import { statusInEks } from '../teardown/cluster-gone.js';
import { controllerSearches, runSearches, type Search } from '../teardown/controller-leaks.js';
import { type OptionalKind, TeardownReader, withInstances } from '../teardown/reader.js';
import { reachTemporal } from '../temporal.js';

const TEMPLATE_QUOTA = 5000;
const DEFAULT_PROFILE_QUOTA = 1000;
const REACH_MS = 4 * SECOND_MS;

export interface Quota {
  name: string;
  used: number;
  limit: number;
}

export interface Audit {
  leaks: Leak[];
  /** The ids of the instances that were launched in the last ten minutes, and have no Node yet. */
  joining: string[];
  quotas: Quota[];
  missing: string[];
}

interface Scope {
  snapshot: Snapshot;
  inventory: Inventory;
  aws: AwsResources;
  account: Account;
  joining: string[];
  quotas: Quota[];
}

/** `isBlind` says that no kind of resource could be read, so that the empty list means nothing. */
export async function audit(snapshot: Snapshot): Promise<{ report: Audit; isBlind: boolean }> {
  const { clusterName: cluster, api, missing } = snapshot;
  if (!cluster) throw new UserError('No cluster name; pass --cluster-name or set CLUSTER_NAME.');
  const ec2 = await reachEc2();
  const account = { cluster, region: ec2.region, clusterUid: await readClusterUid(api) };
  const aws = awsResources(ec2);
  const inventory = new Inventory(ec2);
  const scope: Scope = { snapshot, inventory, aws, account, joining: [], quotas: [] };

  // A large account takes as long as it takes, but one that does not answer at all must not.
  const after = (probe: Promise<unknown>): ((search: Search) => Search) => {
    const answered = within(
      REACH_MS,
      probe.catch(() => undefined),
    );
    return ([what, find]) => [what, () => answered.then(find)];
  };
  const [afterEc2, afterIam] = [
    after(aws.templates.named('mortise-audit')),
    after(aws.profiles.get('mortise-audit')),
  ];
  const lists = await runSearches(
    [
      afterEc2(['instances', () => instances(scope)]),
      afterEc2(['launch templates', () => templates(scope)]),
      afterIam(['instance profiles', () => profiles(scope)]),
      afterEc2(['network interfaces', () => interfaces(scope)]),
      ...controllerSearches(inventory, account, api).map(afterEc2),
    ],
    missing,
  );
  const { joining, quotas } = scope;
  const report = { leaks: lists.flat(), joining, quotas: quotas.sort((a, b) => b.limit - a.limit), missing };
  return { report, isBlind: lists.length === 0 };
}

/** Takes the cluster to be gone, and so all that has its marks to have leaked. `unconfirmed` says why that may be wrong. */
export async function auditGoneCluster(
  cluster: string | undefined,
): Promise<{ report: Audit; isBlind: boolean; unconfirmed?: string }> {
  if (!cluster) throw new UserError('No cluster name; pass --cluster-name or set CLUSTER_NAME.');
  const ec2 = await reachEc2();
  const aws = awsResources(ec2);
  const named = { cluster, region: ec2.region };
  const missing: string[] = [];
  let unconfirmed: string | undefined;

  // Each kind is read on its own, so that a denial hides no other.
  const inventory = new Inventory(ec2);
  const reader = new TeardownReader(aws, inventory, named);
  const search = (what: string, wanted: Leak['kind'], ...kinds: OptionalKind[]): Search => [
    what,
    async () => {
      const plan = await reader.plan([], kinds);
      unconfirmed ??= describeClustersOfOneName(plan.identities, named);
      const removable = deletionsIn(plan, named).map((leak) => ({ ...leak, removable: true }));
      return [...removable, ...plan.left].filter(({ kind }) => kind === wanted);
    },
  ];
  const lists = await runSearches(
    [
      search('instances', 'instance'),
      search('launch templates', 'launch-template', 'templates'),
      search('instance profiles', 'instance-profile', 'profiles'),
      search('network interfaces', 'network-interface', 'interfaces'),
      search("EKS's security group", 'security-group', 'securityGroups'),
      ...controllerSearches(inventory, named),
    ],
    missing,
  );
  const status = await statusInEks(aws, cluster).catch(
    (error: unknown) =>
      void missing.push(`EKS, so the cluster may still exist: ${oneLine(messageOf(error))}`),
  );
  if (status)
    unconfirmed = `EKS still has the cluster ${cluster} (${status}), so what is listed may be in use.`;

  const leaks = lists
    .flat()
    .map((leak) => ({ ...leak, removable: leak.removable === true && unconfirmed === undefined }));
  return { report: { leaks, joining: [], quotas: [], missing }, isBlind: lists.length === 0, unconfirmed };
}

function reachEc2(): Promise<Ec2> {
  return within(REACH_MS, connectEc2()).catch((error: unknown) => {
    throw error instanceof UserError
      ? error
      : new UserError(`Cannot get AWS credentials (${messageOf(error)}).`);
  });
}

function clusterTags({ cluster }: Account): Record<string, string>[] {
  return [{ [clusterTag(cluster)]: '*' }, { [TAGS.cluster]: cluster }, { 'eks:cluster-name': cluster }];
}

async function instances({
  snapshot: { api, missing },
  inventory,
  aws,
  account,
  joining,
}: Scope): Promise<Leak[]> {
  const tagged = uniqueById(
    (await Promise.all(clusterTags(account).map((tags) => aws.finder.tagged(tags)))).flat(),
  );
  const groups = await inventory.groups().catch((error: unknown) => {
    missing.push(
      `Auto Scaling groups, so a member without the cluster's tag is not seen: ${oneLine(messageOf(error))}`,
    );
    return [];
  });
  const [claims, { items: nodes }] = await Promise.all([
    listCustom(api, NODE_CLAIMS),
    api.list(NODES.path, NODES.parse),
  ]);
  const all = await withInstances(aws, tagged, memberIdsOf(groups, nodes, account));
  const found = leakedInstances({ account, instances: all, claims, nodes }, groups, Date.now());
  joining.push(...found.joining);
  return found.leaks;
}

async function templates({ snapshot, aws, account, quotas }: Scope): Promise<Leak[]> {
  const all = await aws.templates.tagged({});
  quotas.push({ name: `launch templates in ${account.region}`, used: all.length, limit: TEMPLATE_QUOTA });
  const classes = await listCustom(snapshot.api, NODE_CLASSES);
  const open = snapshot.mode === 'own' ? await openTemplateWorkflows(snapshot) : new Set<string>();
  return leakedTemplates(
    all,
    { account, classes, isOwned: (name) => open.has(templateWorkflowIdOf(account.cluster, name)) },
    Date.now(),
  );
}

async function openTemplateWorkflows({ installation, missing }: Snapshot): Promise<Set<string>> {
  const ids = new Set<string>();
  try {
    const { client } = await reachTemporal(installation);
    for await (const { workflowId } of client.workflow.list({
      query: "WorkflowType = 'manageLaunchTemplate' AND ExecutionStatus = 'Running'",
    }))
      ids.add(workflowId);
  } catch (error) {
    missing.push(
      `Temporal, so a template that is listed may still have a workflow: ${oneLine(messageOf(error))}`,
    );
  }
  return ids;
}

async function profiles({ snapshot, inventory, aws, account, quotas }: Scope): Promise<Leak[]> {
  const all = await aws.profiles.list();
  const limit = await inventory.profileQuota().catch(() => undefined);
  quotas.push({
    name: `instance profiles${limit ? '' : ' (the default quota; iam:GetAccountSummary would give yours)'}`,
    used: all.length,
    limit: limit ?? DEFAULT_PROFILE_QUOTA,
  });
  const classes = await listCustom(snapshot.api, NODE_CLASSES);
  const candidates = all.filter(
    (listed) =>
      isOrphanedProfile(listed, account, classes) ||
      (listed.path === '/' && looksGenerated(account, listed.name) && !isProfileNamed(listed.name, classes)),
  );
  const leaks = candidates.map(async ({ name }) => {
    const profile = await aws.profiles.get(name);
    return profile
      ? leakedProfile(profile, await aws.profiles.instancesUsing(profile), account, classes)
      : [];
  });
  return (await Promise.all(leaks)).flat();
}

async function interfaces({ aws, account }: Scope): Promise<Leak[]> {
  const detached = await aws.interfaces.detached();
  const named = await withInstances(
    aws,
    [],
    detached.flatMap((one) => instanceNamedBy(one) ?? []),
  );
  return detached.flatMap((one) =>
    leakedInterface(
      one,
      named.find(({ id }) => id === instanceNamedBy(one)),
      account,
    ),
  );
}
