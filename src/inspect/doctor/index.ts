import * as z from 'zod';
import { hasStatus } from '../../clients/kubernetes/errors.js';
import { readClusterUid, readMinorVersion } from '../../clients/kubernetes/installation.js';
import { boundedCall } from '../../clients/temporal/client.js';
import { apiVersionOf, KINDS } from '../../domain/api/kinds.js';
import { fieldName } from '../../domain/api/rules.js';
import { isOpen } from '../../domain/explain/rollout.js';
import { type Access, describeAccess, kubernetesAccess } from '../../domain/install/installation.js';
import { type Pod, qualifiedName } from '../../domain/kubernetes/objects.js';
import { FINALIZER } from '../../domain/names/names.js';
import { decideOptIn } from '../../domain/ownership/opt-in.js';
import { messageOf } from '../../domain/primitives/errors.js';
import { parseSelector } from '../../domain/primitives/label-selectors.js';
import { counted } from '../../domain/primitives/text.js';
import { taskQueueOf } from '../../domain/temporal/names.js';
import type { Snapshot } from '../snapshot.js';
import { NEEDED_TIMEOUT_MS, reachTemporal } from '../temporal.js';
import { countWorkers } from '../workflow-states.js';
import { checkAws } from './aws.js';
import { type Check, check } from './check.js';
import { judgeOwnPods } from './pods.js';
import { judgeTemporalVersion } from './temporal-version.js';

/** A check that cannot be made says so, and holds up no other. */
export async function examine(snapshot: Snapshot, serviceAccount: string | undefined): Promise<Check[]> {
  const podsLoaded = snapshot.loadPods();
  const checks: Record<string, () => Check | Check[] | Promise<Check | Check[]>> = {
    Cluster: () => checkCluster(snapshot),
    AWS: () => checkAws(snapshot),
    Pods: () => podsLoaded.then(() => judgeOwnPods(snapshot.cache.pods.all())),
    Temporal: () => checkTemporal(snapshot),
    CRDs: () => checkCrds(snapshot),
    RBAC: () => checkRbac(snapshot, serviceAccount),
    Termination: () => checkOwners(snapshot),
    Pacing: () => checkPacing(snapshot),
    Rollouts: () => checkRollouts(snapshot),
    Policies: () => checkPolicies(snapshot),
    Placement: () => podsLoaded.then(() => checkPlacement(snapshot)),
    Takeover: () => checkTakeover(snapshot),
  };
  const results = Object.entries(checks).map(async ([name, run]) => {
    try {
      return await run();
    } catch (error) {
      return check(name, 'failed', `Could not be checked: ${messageOf(error)}`);
    }
  });
  return (await Promise.all(results)).flat();
}

async function checkTemporal({ api, installation, clusterName }: Snapshot): Promise<Check> {
  if (!process.env.TEMPORAL_ADDRESS && !installation)
    return check('Temporal', 'ok', 'None is configured, so "mortise run" will bring its own');
  const reached = await reachTemporal(installation, NEEDED_TIMEOUT_MS).catch((error: unknown) =>
    messageOf(error),
  );
  if (typeof reached === 'string')
    return check('Temporal', process.env.TEMPORAL_ADDRESS ? 'failed' : 'unknown', reached);

  const { client, address } = reached;
  const { namespace } = client.options;
  const { serverVersion } = await boundedCall(client, () => client.workflowService.getSystemInfo({}));
  const version = judgeTemporalVersion(serverVersion);
  const where = `${address}, namespace ${namespace}; ${version.message}`;
  if (!clusterName || version.status === 'failed') return check('Temporal', version.status, where);
  const taskQueue = taskQueueOf(clusterName, await readClusterUid(api));
  const workers = await countWorkers(client, taskQueue, NEEDED_TIMEOUT_MS);
  return check(
    'Temporal',
    workers > 0 ? 'ok' : 'warning',
    `${where}; ${counted(workers, 'worker')} polled ${taskQueue} in the last minute`,
  );
}

async function checkCluster({ api, cache, clusterName, installation }: Snapshot): Promise<Check> {
  const facts = `${api.server}, Kubernetes 1.${await readMinorVersion(api)}, ${counted(cache.nodes.all().length, 'Node')}`;
  if (!clusterName)
    return check('Cluster', 'warning', `${facts}. Its name is not known; pass --cluster-name.`);
  if (installation && installation.clusterName !== clusterName)
    return check(
      'Cluster',
      'warning',
      `${facts}. You call it ${clusterName}, and Mortise runs on it as ${installation.clusterName}.`,
    );
  return check('Cluster', 'ok', `${clusterName} at ${facts}`);
}

async function checkCrds({ api, mode }: Snapshot): Promise<Check> {
  const served = await Promise.all(
    KINDS.map((kind) =>
      api.get(`/apis/${apiVersionOf(kind)}/${kind.plural}`, { query: { limit: '1' } }).then(
        () => true,
        (error: unknown) => !hasStatus(error, 404),
      ),
    ),
  );
  const absent = KINDS.filter((_kind, index) => !served[index]).map(
    ({ plural, group }) => `${plural}.${group}`,
  );
  if (absent.length === 0) return check('CRDs', 'ok', "Karpenter's v1 API is served");
  return mode === 'own'
    ? check('CRDs', 'failed', 'Own mode needs these; run: mortise crds | kubectl create -f -', absent)
    : check('CRDs', 'ok', "Karpenter's are not all installed, and plain Nodes need none");
}

function checkOwners({ cache, karpenter, installation, mode }: Snapshot): Check {
  const nodes = cache.nodes.all();
  const plain = nodes.filter(({ finalizers }) => finalizers.includes(FINALIZER)).length;
  const theirs = nodes.filter((node) => cache.ownerOf(node).hasNodeClaim).length;
  const selector = installation && parseSelector(installation.nodeSelector);
  const pending = nodes.filter((node) => selector && decideOptIn(node, selector).action === 'manage').length;
  const { sign } = karpenter;
  const owner = cache.ownsKarpenterNodes
    ? 'Mortise, in own mode'
    : sign
      ? `Karpenter (${sign})`
      : 'nobody: no Karpenter is running, and Mortise is not in own mode';
  const items = [
    `${counted(plain, 'plain Node')}: Mortise${installation ? `, by ${installation.nodeSelector}` : ''}`,
    ...(theirs > 0 ? [`${counted(theirs, 'Node')} of NodeClaims: ${owner}`] : []),
    ...(pending > 0
      ? [`${counted(pending, 'opted-in Node')}: nobody, until the operator adds the finalizer`]
      : []),
    `${counted(nodes.length - plain - theirs - pending, 'other Node')}: nobody`,
  ];
  if (mode === 'own' && sign)
    return check('Termination', 'warning', 'Mortise is in own mode, and stands by for Karpenter', items);
  const isOwnerless = theirs > 0 && !sign && !cache.ownsKarpenterNodes;
  return check('Termination', isOwnerless ? 'warning' : 'ok', 'Who ends a deleted Node', items);
}

function checkPacing({ installation }: Snapshot): Check {
  const limit = installation?.policy.maxDraining;
  if (!limit)
    return check(
      'Pacing',
      'ok',
      "Deleted nodes drain at once, and each workload's last Ready replica waits for another",
    );
  const most = 'count' in limit ? counted(limit.count, 'node') : `${limit.percent}% of the nodes`;
  return check('Pacing', 'ok', `At most ${most} can drain at once`);
}

async function checkRollouts(snapshot: Snapshot): Promise<Check> {
  await snapshot.loadRollouts();
  const open = snapshot.rollouts.all().filter(isOpen);
  const items = open.map(
    ({ name, status }) => `${name}: ${status.phase ?? 'not started'}. ${status.message ?? ''}`,
  );
  if (snapshot.rollouts.problem) return check('Rollouts', 'unknown', snapshot.rollouts.problem);
  return open.some(({ status }) => status.halt)
    ? check('Rollouts', 'warning', 'One has halted. See "mortise rollout status NAME"', items)
    : check('Rollouts', 'ok', `${open.length || 'None'} under way`, items);
}

async function checkPolicies(snapshot: Snapshot): Promise<Check[]> {
  await snapshot.loadPolicies();
  const all = snapshot.policies.all();
  const troubles = all.flatMap(({ name, status }) => {
    if (status.phase === undefined) return `${name}: No worker has started it.`;
    const lasting = [status, ...status.stages].flatMap(({ blockers }) =>
      blockers.filter((one) => !one.clearsByItself),
    );
    const messages = status.phase === 'Halted' ? [status.message] : lasting.map(({ message }) => message);
    return messages.map((message = '') => `${name}: ${message}`);
  });
  if (troubles.length > 0)
    return [check('Policies', 'warning', 'A person is needed. See "mortise why policy/NAME"', troubles)];
  const items = all.map(({ name, status: { phase = '', message = '' } }) => `${name}: ${phase}. ${message}`);
  return all.length > 0 ? [check('Policies', 'ok', `${all.length} at work`, items)] : [];
}

const reviewSchema = z.object({ status: z.object({ allowed: z.boolean() }) });

/** Checks the permissions of the caller, or of `serviceAccount`, written as namespace/name. */
async function checkRbac(
  { api, mode, installation }: Snapshot,
  serviceAccount: string | undefined,
): Promise<Check> {
  const [namespace = '', account = ''] = serviceAccount?.split('/') ?? [];
  const subject = serviceAccount && {
    user: `system:serviceaccount:${namespace}:${account}`,
    groups: ['system:serviceaccounts', `system:serviceaccounts:${namespace}`, 'system:authenticated'],
  };
  async function isAllowed({ verb, group, resource: path, name, isForProbes }: Access): Promise<boolean> {
    const [resource, subresource] = path.split('/');
    const where = isForProbes
      ? (installation?.probeNamespace ?? (namespace || 'default'))
      : name && 'kube-system';
    const resourceAttributes = { verb, group, resource, subresource, name, namespace: where };
    const review = await api.create(
      `/apis/authorization.k8s.io/v1/${subject ? '' : 'self'}subjectaccessreviews`,
      { spec: { ...subject, resourceAttributes } },
    );
    return reviewSchema.parse(review).status.allowed;
  }

  const needed = kubernetesAccess(mode);
  const allowed = await Promise.all(needed.map(isAllowed));
  const lacking = needed.filter((_access, index) => !allowed[index]);
  const who = serviceAccount ?? "This kubeconfig's user";
  if (lacking.length === 0)
    return check('RBAC', 'ok', `${who} has all ${needed.length} permissions of ${mode} mode`);
  return lacking.every(({ isOptional }) => isOptional)
    ? check(
        'RBAC',
        'warning',
        `${who} can end nodes, but for rollouts lacks these, which deploy/rbac.yaml and probe-rbac.yaml grant`,
        lacking.map(describeAccess),
      )
    : check(
        'RBAC',
        'failed',
        `${who} lacks these, which deploy/rbac.yaml grants`,
        lacking.map(describeAccess),
      );
}

function checkTakeover({ karpenter, cache }: Snapshot): Check[] {
  const [pools, classes] = [karpenter.pools.all(), karpenter.classes.all()];
  if (pools.length + classes.length === 0 || cache.ownsKarpenterNodes) return [];
  const items = [
    ...pools.flatMap(({ name, spec }) =>
      spec && spec.replicas === undefined
        ? `NodePool ${name} has no replicas: no launches for pending pods, no consolidation, no expiry and no replacement`
        : [],
    ),
    ...[
      ...pools.map((pool) => ['NodePool', pool] as const),
      ...classes.map((nodeClass) => ['EC2NodeClass', nodeClass] as const),
    ].flatMap(([kind, { name, problems }]) =>
      problems.map(
        ({ path, message }) => `${kind} ${name} would not be Ready: ${fieldName(path)} ${message}`,
      ),
    ),
    "Everywhere: DRA, the choice of instance types by price, and Karpenter's node repair, for which there is --repair-after",
  ];
  return [check('Takeover', 'warning', 'With --karpenter-api=own, these would stop working', items)];
}

function checkPlacement({ cache }: Snapshot): Check {
  // The chart's one pod is made to move itself.
  const isOurs = ({ labels, controller, name }: Pod): boolean =>
    labels['app.kubernetes.io/component'] !== 'all-in-one' &&
    [labels['app.kubernetes.io/name'], labels.app, controller?.name ?? name].some((text) =>
      /(^|-)(mortise|temporal)(-|$)/.test(text ?? ''),
    );
  const exposed = cache.nodes
    .all()
    .filter((node) => cache.drainsOnDeletion(node))
    .flatMap((node) =>
      cache.pods
        .group(node.name)
        .filter(isOurs)
        .map((pod) => `${qualifiedName(pod)} on ${node.name}`),
    );
  return exposed.length === 0
    ? check('Placement', 'ok', 'No pod named like Mortise or Temporal is on a node that Mortise may drain')
    : check(
        'Placement',
        'warning',
        'A drain that evicts the only worker, or Temporal, waits until it is back. Move these, or run more than one',
        exposed,
      );
}
