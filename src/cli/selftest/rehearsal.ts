// What `mortise selftest` does to the cluster. It only reads AWS, so that every change there tries the worker's own role.
import * as z from 'zod';
import type { AwsClients } from '../../clients/aws/resources.js';
import { unlessStatus } from '../../clients/kubernetes/errors.js';
import { readCustom } from '../../clients/kubernetes/karpenter.js';
import { NODES } from '../../clients/kubernetes/nodes.js';
import { PODS } from '../../clients/kubernetes/pods.js';
import { NODE_ROLLOUTS } from '../../clients/kubernetes/rollouts.js';
import { pause } from '../../clients/retry.js';
import type { RolloutStatus } from '../../domain/api/node-rollout.js';
import { parseProviderId } from '../../domain/aws/instance.js';
import type { Node, Pod } from '../../domain/kubernetes/objects.js';
import { describePods } from '../../domain/kubernetes/pod-health.js';
import { PROBE_LABEL, SELFTEST, TAGS } from '../../domain/names/names.js';
import { UserError } from '../../domain/primitives/errors.js';
import { quoted } from '../../domain/primitives/text.js';
import { formatDuration, MINUTE_MS, SECOND_MS } from '../../domain/primitives/time.js';
import { DEFAULT_PROBE_IMAGE, type ProbeSettings } from '../../domain/probe/manifest.js';
import type { Group, GroupMember } from '../../domain/replacement/group.js';
import { hasWorkLeft } from '../../domain/rollout/rollout.js';
import type { Check } from '../../domain/selftest/checks.js';
import { REPLICAS, selftestNames, workloadManifest } from '../../domain/selftest/workload.js';
import type { Snapshot } from '../../inspect/snapshot.js';
import { createRollout } from '../rollout/objects.js';
import { printLog } from '../shared/print.js';
import type { SelftestFlags } from './flags.js';

const POLL_MS = SECOND_MS;
const WORKER_ANSWERS_MS = MINUTE_MS;
/** Pulling an image takes minutes at worst, and so does a change of a group. */
const SETTLES_MS = 10 * MINUTE_MS;

const deploymentSchema = z.object({
  metadata: z.object({ generation: z.number() }),
  status: z.object({ observedGeneration: z.number(), updatedReplicas: z.number() }).partial(),
});

interface View {
  group: Group;
  nodes: Node[];
  others: Node[];
  /** Those on the group's nodes. */
  pods: Pod[];
}

export class Rehearsal {
  /** Each member, once for each state that it was seen in. */
  readonly seen: GroupMember[] = [];
  private readonly names: ReturnType<typeof selftestNames>;
  private readonly probe: ProbeSettings;
  private readonly deploymentPath: string;

  constructor(
    private readonly snapshot: Snapshot,
    private readonly aws: AwsClients,
    private readonly groupName: string,
    private readonly flags: SelftestFlags,
  ) {
    const {
      probeNamespace = 'default',
      probeImage = DEFAULT_PROBE_IMAGE,
      probePullSecrets = [],
    } = snapshot.installation ?? {};
    this.probe = { namespace: probeNamespace, image: probeImage, pullSecrets: probePullSecrets };
    this.names = selftestNames(groupName);
    this.deploymentPath = `/apis/apps/v1/namespaces/${probeNamespace}/deployments/${this.names.workload}`;
  }

  get workloadKey(): string {
    return `${this.probe.namespace}/Deployment/${this.names.workload}`;
  }

  describeObjects(): string {
    const { workload, good, bad } = this.names;
    return `the Deployment ${this.probe.namespace}/${workload} of ${this.probe.image}, and the rollouts ${good} and ${bad}`;
  }

  hasLeftovers({ pods }: View): boolean {
    return pods.some(({ labels }) => SELFTEST.label in labels);
  }

  async readView(): Promise<View> {
    const { api } = this.snapshot;
    const group = await this.readGroup();
    const all = (await api.list(NODES.path, NODES.parse)).items;
    const isMember = ({ providerId }: Node): boolean =>
      group.members.some(({ id }) => id === parseProviderId(providerId)?.id);
    const nodes = all.filter(isMember);
    const pods = await Promise.all(
      nodes.map(({ name }) => this.listPods({ fieldSelector: `spec.nodeName=${name}` })),
    );
    return { group, nodes, others: all.filter((node) => !isMember(node)), pods: pods.flat() };
  }

  /** Resolves to the ids of the group's instances, once the pods are Ready. */
  async deploy({ failsOnNewNodes }: { failsOnNewNodes: boolean }, signal: AbortSignal): Promise<string[]> {
    const { nodes, others } = await this.readView();
    const manifest = workloadManifest(this.names.workload, this.probe, {
      members: nodes,
      others,
      failsOnNewNodes,
    });
    await this.snapshot.api.patch(this.deploymentPath, 'apply', manifest, {
      query: { fieldManager: 'mortise-selftest', force: 'true' },
    });
    await this.awaitPods(signal);
    return nodes.flatMap(({ providerId }) => parseProviderId(providerId)?.id ?? []);
  }

  awaitPods(signal: AbortSignal): Promise<void> {
    return this.until(Math.min(this.flags.timeout, SETTLES_MS), signal, async () => {
      const { metadata, status } = deploymentSchema.parse(await this.snapshot.api.get(this.deploymentPath));
      const pods = await this.listPods({ labelSelector: `${SELFTEST.label}=${this.names.workload}` });
      const isCurrent =
        status.observedGeneration === metadata.generation && status.updatedReplicas === REPLICAS;
      if (isCurrent && pods.length === REPLICAS && pods.every(({ ready, deletion }) => ready && !deletion))
        return undefined;
      return `The workload is not Ready. ${describePods(pods.filter(({ ready }) => !ready))}`;
    });
  }

  /** Resolves to the status that the rollout has ended with. */
  async rollOut(which: 'good' | 'bad', signal: AbortSignal): Promise<RolloutStatus> {
    const spec = {
      target: { autoScalingGroup: this.groupName },
      all: true,
      soak: formatDuration(this.flags.soak),
    };
    let rollout = await createRollout(this.snapshot, this.names[which], spec, { reason: 'mortise selftest' });
    let told: string | undefined;
    await this.until(this.flags.timeout, signal, async () => {
      await this.readGroup();
      const now = await readCustom(this.snapshot.api, NODE_ROLLOUTS, rollout.name);
      if (!now) throw new UserError(`Rollout ${rollout.name} has been deleted.`);
      const { phase, message = '', blockers, underWay } = (rollout = now).status;
      if (!phase && this.snapshot.now() > now.createdAtMs + WORKER_ANSWERS_MS)
        throw new UserError('No worker has answered. Run "mortise doctor".');
      const denial = [...blockers, ...underWay.flatMap((one) => one.blockers)].find(({ kind }) =>
        kind.endsWith('Denied'),
      );
      if (denial) throw new UserError(denial.message);
      const line = `${now.name}: ${[phase ?? 'Waiting', ...underWay.map(({ name, step }) => `${name} is at ${step}`)].join(', ')}`;
      if (line !== told) printLog([(told = line)]);
      return hasWorkLeft(now) ? `Rollout ${now.name} has not ended. ${message}` : undefined;
    });
    return rollout.status;
  }

  /** Resolves to the checks once all hold, or as they stand when AWS has had its time. */
  async settled(
    checksOf: (now: View & { living: string[]; probes: Pod[] }) => Check[],
    signal: AbortSignal,
  ): Promise<Check[]> {
    for (const giveUpAtMs = Date.now() + Math.min(this.flags.timeout, SETTLES_MS); ;) {
      signal.throwIfAborted();
      const view = await this.readView();
      const living = await this.aws.aws.finder.running({ [TAGS.group]: this.groupName });
      const probes = view.pods.filter(({ labels }) => PROBE_LABEL in labels);
      const checks = checksOf({ ...view, living: living.map(({ id }) => id), probes });
      if (checks.every(({ problem }) => !problem) || Date.now() >= giveUpAtMs) return checks;
      await pause(POLL_MS, signal);
    }
  }

  /** Deleting a rollout aborts it, and it goes only once the worker has put the group back. */
  async cleanUp(): Promise<void> {
    const { api } = this.snapshot;
    const { good, bad } = this.names;
    await unlessStatus(api.delete(this.deploymentPath), 404);
    for (const name of [good, bad]) await unlessStatus(api.delete(`${NODE_ROLLOUTS.path}/${name}`), 404);
    await this.until(this.flags.timeout, undefined, async () => {
      const [left] = (
        await Promise.all([good, bad].map((name) => readCustom(api, NODE_ROLLOUTS, name)))
      ).filter(Boolean);
      return (
        left && `Rollout ${left.name} is still putting the group back. See: mortise why rollout/${left.name}`
      );
    });
  }

  private async readGroup(): Promise<Group> {
    const group = await this.aws.groupCapacity.read(this.groupName);
    if (!group)
      throw new UserError(
        `There is no Auto Scaling group ${quoted(this.groupName)} in ${this.aws.aws.region}.`,
      );
    const isNew = ({ id, lifecycle }: GroupMember): boolean =>
      !this.seen.some((one) => one.id === id && one.lifecycle === lifecycle);
    this.seen.push(...group.members.filter(isNew));
    return group;
  }

  private async listPods(query: Record<string, string>): Promise<Pod[]> {
    return (await this.snapshot.api.list(PODS.path, PODS.parse, { query })).items;
  }

  /** `whyNot` answers with nothing once the wait is over. */
  private async until(
    timeoutMs: number,
    signal: AbortSignal | undefined,
    whyNot: () => Promise<string | undefined>,
  ): Promise<void> {
    const giveUpAtMs = Date.now() + timeoutMs;
    for (let reason = await whyNot(); reason !== undefined; reason = await whyNot()) {
      if (Date.now() >= giveUpAtMs)
        throw new UserError(`Gave up after ${formatDuration(timeoutMs)}. ${reason}`);
      await pause(POLL_MS, signal);
      signal?.throwIfAborted();
    }
  }
}
