// Whether a cluster is really gone. EKS's not-found is also what a live cluster outside EKS looks like.
import { DescribeClusterCommand } from '@aws-sdk/client-eks';
import { KubeConfig } from '@kubernetes/client-node';
import { callerFor, hasCode, unless } from '../../clients/aws/call.js';
import type { AwsResources } from '../../clients/aws/resources.js';
import { KubeApi } from '../../clients/kubernetes/api.js';
import {
  type ClusterAccess,
  type KubeconfigChoice,
  listContexts,
  loadKubeConfig,
} from '../../clients/kubernetes/config.js';
import { KubeError } from '../../clients/kubernetes/errors.js';
import { installationIn, readClusterUid, readPublished } from '../../clients/kubernetes/installation.js';
import { NODES } from '../../clients/kubernetes/nodes.js';
import { withDeadline } from '../../clients/retry.js';
import { clusterTag, parseProviderId } from '../../domain/aws/instance.js';
import { isControlPlane, isKubeconfigNameOf, type NamedCluster } from '../../domain/leaks/marks.js';
import { TAGS } from '../../domain/names/names.js';
import { messageOf, UserError } from '../../domain/primitives/errors.js';
import { SECOND_MS } from '../../domain/primitives/time.js';

const ANSWER_MS = 5 * SECOND_MS;
const NOBODY_THERE = /ENOTFOUND|ECONNREFUSED/;
const EKS_SERVER = /\.eks\.amazonaws\.com|\.eks-cluster\.[\w-]+\.api\.aws/;
const callEks = callerFor('eks', 5);

/** The cluster's status, such as `DELETING`, or undefined if EKS has no cluster of this name. */
export async function statusInEks({ eks }: AwsResources, name: string): Promise<string | undefined> {
  const call = callEks('DescribeCluster', () => eks.send(new DescribeClusterCommand({ name })));
  const reply = await unless(call, 'ResourceNotFoundException').catch((error: unknown) => {
    // EKS has a second way to say so, and uses that code for other faults too.
    if (hasCode(error, 'ClientException') && /no cluster found/i.test(error.failure.message))
      return undefined;
    throw error;
  });
  return reply && (reply.cluster?.status ?? 'UNKNOWN');
}

/** Throws an `AwsError` if EKS cannot be asked. */
export async function assertClusterGone(
  aws: AwsResources,
  named: NamedCluster,
  choice: KubeconfigChoice,
): Promise<void> {
  const { cluster, region } = named;
  const status = await statusInEks(aws, cluster);
  if (status)
    throw new UserError(
      `EKS still has the cluster ${cluster} in ${region} (${status}). Wait until it is deleted, or leave out --cluster-gone.`,
    );

  const running = await aws.finder.running({ [clusterTag(cluster)]: '*' });
  const controlPlane = running.find(({ tags }) => isControlPlane(tags));
  if (controlPlane)
    throw new UserError(
      `Instance ${controlPlane.id} is running, and is tagged as the control plane of ${cluster}, so the cluster is not gone.`,
    );

  for (const context of listContexts(process.env, choice)) {
    const isNamed =
      context.name === choice.context ||
      [context.name, context.cluster].some((text) => isKubeconfigNameOf(text, named));
    if (!isNamed && !context.isSelected) continue;
    const access = loadKubeConfig(process.env, { ...choice, context: context.name || undefined });
    const silence = await whyNoAnswer(access);
    const server = access.config.clusters[0]?.server ?? '';
    // EKS has just said that it has no such cluster. Elsewhere, silence may be a VPN that is down.
    if (silence && isNamed && !NOBODY_THERE.test(silence) && !EKS_SERVER.test(server))
      throw new UserError(
        `Mortise cannot tell whether the API server of ${cluster} at ${server} is gone (${silence}). If it is, pass --kubeconfig /dev/null.`,
      );
    if (silence) continue;

    const api = new KubeApi(access);
    const isSame = isNamed || (await isClusterNamed(api, aws, named).finally(() => api.close()));
    if (isSame === undefined)
      throw new UserError(
        `The API server at ${api.server} answers, and Mortise cannot tell whether it is that of ${cluster}. If it is another cluster's, pass --kubeconfig /dev/null.`,
      );
    if (isSame)
      throw new UserError(
        `The API server of ${cluster} answers at ${api.server}, so the cluster is not gone. Leave out --cluster-gone.`,
      );
  }
}

/** Sends no credentials, since a plugin that fails to get any says nothing of the server. A refusal is an answer. */
async function whyNoAnswer({ config }: ClusterAccess): Promise<string | undefined> {
  const anonymous = new KubeConfig();
  for (const cluster of config.clusters) anonymous.loadFromClusterAndUser(cluster, { name: 'anonymous' });
  const api = new KubeApi({ config: anonymous });
  try {
    await withDeadline(ANSWER_MS, undefined, (signal) => api.get('/version', { signal }));
    return undefined;
  } catch (error) {
    return error instanceof KubeError || /certificate/i.test(messageOf(error)) ? undefined : messageOf(error);
  } finally {
    api.close();
  }
}

/** Resolves to undefined if the API server will not say. */
async function isClusterNamed(
  api: KubeApi,
  { finder }: AwsResources,
  { cluster }: NamedCluster,
): Promise<boolean | undefined> {
  const [instances, known] = await Promise.all([
    finder.tagged({ [clusterTag(cluster)]: '*' }),
    withDeadline(6 * ANSWER_MS, undefined, (signal) =>
      Promise.all([
        readClusterUid(api, signal),
        readPublished(api, signal),
        api.list(NODES.path, NODES.parse, { signal }),
      ]),
    ).catch(() => undefined),
  ]);
  if (!known) return undefined;

  const [clusterUid, published, { items: nodes }] = known;
  const joined = new Set(nodes.map(({ providerId }) => parseProviderId(providerId)?.id));
  return (
    (published && installationIn(published)?.clusterName) === cluster ||
    instances.some(({ id, tags }) => joined.has(id) || tags.get(TAGS.clusterUid) === clusterUid)
  );
}
