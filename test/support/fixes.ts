// For each blocker of a Node that offers a fix, a way to cause it. `test/cli/paste-fixes.test.ts` pastes them all.
import { ModifyInstanceAttributeCommand } from '@aws-sdk/client-ec2';
import { POD_BEHAVIOUR } from '../../sandbox/kubelet.js';
import { pdbManifest, workloadManifest } from '../../sandbox/manifests.js';
import { CONFIG_MAP_PATH } from '../../src/clients/kubernetes/installation.js';
import { addGroup } from './interruptions.js';
import { until } from './scene.js';
import { boundVolume, mounting } from './volumes.js';

const FAR_GRACE = { terminationGracePeriodSeconds: 700 };
const EKS = { labels: { 'eks.amazonaws.com/nodegroup': 'workers' } };

async function nodeWith(scene, prepare, options = {}) {
  const node = await scene.node(options);
  await prepare(node);
  return node;
}

const protect = (attribute) => async (scene) => {
  const [node] = (await addGroup(scene, 1)).members;
  await scene.sandbox.account.ec2.send(
    new ModifyInstanceAttributeCommand({ InstanceId: node.instanceId, [attribute]: { Value: true } }),
  );
  return node;
};

/** One replica, with a second node to go to. */
async function single(scene, kind, budget, pod = {}) {
  const node = await nodeWith(scene, () => scene.workload(kind, 'app', 1, pod));
  await scene.budget('app', 'app', budget);
  await scene.unclaimedNodes(1, { labels: {} });
  return node;
}

/**
 * `cause` resolves to the node, which is then deleted unless the case `starts` otherwise. `says` is what the message
 * has to announce. With `keepsReady`, the fix claims to be harmless, and that workload must never lose its last pod.
 */
export const FIXES = [
  {
    kind: 'Held',
    fix: /^mortise resume/,
    says: /its termination goes on/,
    cause: (scene) => nodeWith(scene, (node) => scene.annotate(node, { 'mortise.sh/hold': '' })),
  },
  {
    kind: 'MalformedAnnotation',
    fix: /deadline-$/,
    says: /removes it/,
    cause: (scene) => nodeWith(scene, (node) => scene.annotate(node, { 'mortise.sh/deadline': 'soon' })),
  },
  {
    kind: 'InstanceNotInCluster',
    fix: /create-tags/,
    says: /drains and terminates it/,
    cause: (scene) => scene.node({ tags: { other: 'tag' } }),
  },
  {
    kind: 'TerminationProtected',
    fix: /--no-disable-api-termination$/,
    says: /is terminated/,
    cause: protect('DisableApiTermination'),
  },
  {
    kind: 'TerminationProtected',
    fix: /--no-disable-api-stop$/,
    says: /stop protection/,
    cause: protect('DisableApiStop'),
  },
  {
    kind: 'GroupTerminating',
    fix: /terminate-instance-in-auto-scaling-group/,
    says: /Terminating:Retained.*is lost/,
    async cause(scene) {
      const [node] = (await addGroup(scene, 1)).members;
      scene.aws.hooks.retained.add(node.instanceId);
      return node;
    },
  },
  {
    kind: 'InstanceShared',
    fix: /^kubectl delete node/,
    says: /deletes those pods whatever protects them/,
    async cause(scene) {
      const stale = await nodeWith(scene, (node) => scene.pod(node, 'leftover'));
      await scene.sandbox.kubelet.die(stale.name);
      const live = await scene.registerAgain(stale);
      await until('it is managed', async () => (await scene.read(live)).finalizers.length);
      return live;
    },
  },
  {
    kind: 'DoNotDisrupt',
    fix: /do-not-disrupt-$/,
    says: /loses whatever it is in the middle of/,
    cause: (scene) =>
      nodeWith(scene, (node) =>
        scene.pod(node, 'job', { annotations: { 'karpenter.sh/do-not-disrupt': 'true' } }),
      ),
  },
  {
    kind: 'DoNotDisrupt',
    fix: /safe-to-evict-$/,
    says: /loses whatever it is in the middle of/,
    starts: (scene, node) => scene.annotate(node, { 'mortise.sh/retire': '' }),
    cause: (scene) =>
      nodeWith(scene, (node) =>
        scene.pod(node, 'job', {
          annotations: { 'cluster-autoscaler.kubernetes.io/safe-to-evict': 'false' },
        }),
      ),
  },
  {
    kind: 'BudgetUnsatisfiable',
    fix: /mortise.sh\/surge=true$/,
    says: /a replica is always Ready|as many stay Ready/,
    keepsReady: 'app',
    cause: (scene) => single(scene, 'Deployment', { minAvailable: 1 }),
  },
  {
    kind: 'BudgetUnsatisfiable',
    fix: /--replicas=2$/,
    says: /a replica is always Ready|as many stay Ready/,
    keepsReady: 'app',
    isForeign: true,
    async cause(scene) {
      const [node] = await scene.unclaimedNodes(1, EKS);
      await scene.workload('Deployment', 'app', 1);
      await scene.budget('app', 'app', { minAvailable: 1 });
      await scene.unclaimedNodes(1, { labels: {} });
      return node;
    },
  },
  {
    kind: 'BudgetUnsatisfiable',
    fix: /^mortise force/,
    says: /only replica, so evicting it is an outage. Add a second first/,
    previews: /app-0 +PDB app/,
    cause: (scene) => single(scene, 'StatefulSet', { minAvailable: 1 }, FAR_GRACE),
  },
  {
    kind: 'BudgetUnsatisfiable',
    fix: /"maxUnavailable":1/,
    says: /one of its 2 pods down at a time/,
    keepsReady: 'app',
    async cause(scene) {
      const node = await nodeWith(scene, () => scene.workload('StatefulSet', 'app', 2));
      await scene.budget('app', 'app', { maxUnavailable: 0 });
      await scene.unclaimedNodes(1, { labels: {} });
      return node;
    },
  },
  {
    kind: 'BudgetUnsatisfiable',
    fix: /"minAvailable":0/,
    says: /nothing starts it again/,
    cause: (scene) => nodeWith(scene, (node) => scene.guardedPod(node, 'bare')),
  },
  {
    kind: 'BudgetUncountable',
    fix: /"minAvailable":0/,
    says: /keeps only 0 of its pods/,
    cause: (scene) =>
      nodeWith(scene, async (node) => {
        await scene.pod(node, 'bare');
        await scene.sandbox.create(pdbManifest('bare', scene.namespace, 'bare', { maxUnavailable: 1 }));
      }),
  },
  {
    kind: 'BudgetGuardsUnhealthyPod',
    fix: /AlwaysAllow/,
    says: /even one that is recovering/,
    cause: (scene) =>
      nodeWith(scene, async (node) => {
        await scene.pod(node, 'crashing', { labels: { [POD_BEHAVIOUR.unready]: '' } });
        await scene.budget('crashing', 'crashing', { minAvailable: 1 });
      }),
  },
  {
    kind: 'BudgetsOverlap',
    fix: /patch pdb team .*NotIn/,
    says: /No pod is left without a PDB/,
    async cause(scene) {
      const [node, other] = await scene.nodes(2);
      const labels = { team: 'shop' };
      await Promise.all([scene.pod(node, 'web', { labels }), scene.pod(other, 'database', { labels })]);
      await scene.budget('web', 'web', { minAvailable: 0 });
      await scene.budget('team', undefined, { selector: { matchLabels: labels }, minAvailable: 1 });
      return node;
    },
  },
  {
    kind: 'ReplacementUnschedulable',
    fix: /^mortise force/,
    says: /Make room for it/,
    previews: /web-.* +PDB web/,
    async cause(scene) {
      await scene.ageInstances();
      const node = await nodeWith(scene, () => scene.workload('Deployment', 'web', 2, FAR_GRACE));
      await scene.budget('web', 'web', { maxUnavailable: 1 });
      return node;
    },
  },
  {
    kind: 'LastReplica',
    fix: /^mortise force/,
    says: /cannot be scheduled/,
    previews: /web-/,
    starts: (scene, node) => scene.annotate(node, { 'mortise.sh/retire': '' }),
    cause: (scene) => nodeWith(scene, () => scene.workload('Deployment', 'web', 2, FAR_GRACE)),
  },
  {
    kind: 'PodRecreated',
    fix: /^mortise force/,
    says: /out of its template/,
    cause: (scene) =>
      nodeWith(scene, (node) =>
        scene.workload('Deployment', 'pinned', 1, { ...FAR_GRACE, nodeName: node.name }),
      ),
  },
  {
    kind: 'LocalVolume',
    fix: /^mortise force/,
    says: /gives the data up/,
    previews: /Local volumes whose data is given up/,
    cause: (scene) =>
      nodeWith(scene, async (node) => {
        await boundVolume(scene, 'data', { hostPath: { path: '/mnt' } });
        await scene.pod(node, 'database', mounting('data'));
      }),
  },
  ...['SurgePending', 'SurgeRefused'].map((kind) => ({
    kind,
    fix: /surge-$/,
    says: /with no replacement Ready/,
    cause: (scene) =>
      nodeWith(scene, async () => {
        await scene.workload('Deployment', 'app', 1);
        const strategy = kind === 'SurgeRefused' ? { type: 'Recreate', rollingUpdate: null } : undefined;
        await scene.api.patch(`/apis/apps/v1/namespaces/${scene.namespace}/deployments/app`, 'merge', {
          metadata: { annotations: { 'mortise.sh/surge': 'true' } },
          spec: { strategy },
        });
      }),
  })),
  {
    kind: 'AwaitingRecovery',
    fix: /^mortise force/,
    says: /could do more harm/,
    previews: /has not been recovered from/,
    starts: (scene, node) => scene.annotate(node, { 'mortise.sh/retire': '' }),
    async cause(scene) {
      // The record is of a retirement an hour ago, whose Deployment has had no pod since.
      await scene.sandbox.create(
        workloadManifest('Deployment', 'web', {
          namespace: scene.namespace,
          replicas: 1,
          pod: { priorityClassName: 'missing' },
        }),
      );
      const last = {
        node: { name: 'gone', uid: 'gone' },
        instanceId: 'i-0',
        startedAtMs: Date.now() - 3_600_000,
        workloads: { [`${scene.namespace}/Deployment/web`]: 1 },
      };
      await scene.api.patch(CONFIG_MAP_PATH, 'merge', { data: { 'retirement.gone': JSON.stringify(last) } });
      return scene.node();
    },
  },
];

/** The other kinds that have a fix, and the test that pastes each. */
export const PASTED_ELSEWHERE = {
  PodFinalizer: 'cli/explain.test.ts',
  NodeFinalizer: 'cli/explain.test.ts',
  VolumeAttached: 'cli/explain.test.ts',
  NodeClaimRemains: 'cli/fixes.test.ts',
  ProfileInUse: 'cli/fixes.test.ts',
  NodeLimitReached: 'node-pool/scaling.test.ts',
  RolloutHalted: 'node-pool/rollout.test.ts',
  AwaitingHook: 'hooks/endpoints.test.ts',
  RolloutPaused: 'rollout/groups.test.ts',
  RolloutRefused: 'rollout/commands.test.ts',
};
