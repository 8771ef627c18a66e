import { readCustom } from '../../src/clients/kubernetes/karpenter.js';
import { nodePath } from '../../src/clients/kubernetes/nodes.js';
import { NODE_ROLLOUTS } from '../../src/clients/kubernetes/rollouts.js';
import type { RolloutStatus } from '../../src/domain/api/node-rollout.js';
import { HOSTNAME_LABEL } from '../../src/domain/names/names.js';
import { isManaged } from '../../src/domain/ownership/owner.js';
import type { Labels } from '../../src/domain/primitives/label-selectors.js';
import { SECOND_MS } from '../../src/domain/primitives/time.js';
import { POD_BEHAVIOUR } from '../kubelet.js';
import { workloadManifest } from '../manifests.js';
import { NodeGroup } from '../node-group.js';
import { ReadyNodeCount } from '../ready-node-count.js';
import { ReadyPodCount } from '../ready-pod-count.js';
import type { Sandbox } from '../sandbox.js';
import { shopPods } from '../shop.js';
import { until } from '../until.js';
import type { Narrator } from './narrator.js';

const NAME = 'workers';
const SIZE = 3;
/** Only `db` crashes on the bad image. The first node runs the most services, and `db` is not among them. */
const SERVICES = [
  { name: 'web', replicas: 3, onNodes: [0, 1, 2] },
  { name: 'cart', replicas: 1, onNodes: [0] },
  { name: 'search', replicas: 1, onNodes: [0] },
  { name: 'db', replicas: 2, onNodes: [1, 2] },
];
const POD_COUNT = SERVICES.reduce((sum, { replicas }) => sum + replicas, 0);
const FLAGS = ['--min-drain-time=1s'];

/** An Auto Scaling group is patched twice: an image that crashes one service is caught, and a good one goes through. */
export async function tellPatchStory(sandbox: Sandbox, tell: Narrator, signal: AbortSignal): Promise<void> {
  const { api, aws, kubelet } = sandbox;
  const isShopOpen = async (): Promise<boolean> =>
    (await shopPods(sandbox)).filter(({ ready, deletion }) => ready && !deletion).length === POD_COUNT;
  const statusOf = async (name: string): Promise<RolloutStatus | undefined> =>
    (await readCustom(api, NODE_ROLLOUTS, name))?.status;

  aws.instances.shutdownMs = SECOND_MS;
  const worker = sandbox.spawnMortise(['worker', ...FLAGS]);
  const [group] = await Promise.all([
    NodeGroup.create(sandbox, NAME, { size: SIZE }),
    worker.started(signal),
    sandbox.spawnMortise(['operator', ...FLAGS]).started(signal),
  ]);
  const versions = (): string => group.members.map(({ LaunchTemplate }) => LaunchTemplate?.Version).join();
  const instances = (): unknown[] => group.members.map(({ InstanceId }) => InstanceId);

  tell.chapter(`1. An Auto Scaling group of ${SIZE} runs ${SERVICES.length} services`);
  await tell.sees(
    `${SIZE} nodes have joined and opted in`,
    async () => (await group.nodes()).filter(isManaged).length === SIZE,
  );
  await openServices(sandbox, group, signal);
  await tell.sees('every pod is Ready, and db runs on two of the nodes', isShopOpen);
  const [found, ready] = [instances(), await ReadyNodeCount.follow(api, signal)];
  kubelet.bootMs = 2 * SECOND_MS;

  tell.chapter("2. This month's image boots well, and crashes only db, a little after it starts");
  tell.command(`aws ec2 create-launch-template-version --launch-template-name ${NAME} ...`);
  await group.publish({ crashesPodsAfter: '5s' });
  const db = await ReadyPodCount.follow(api, 'db', signal);
  await tell.runs(sandbox, `mortise rollout start asg/${NAME} --name january --soak 10s --yes`);
  await tell.sees(
    'the first canary has no db pod, and passes its soak',
    async () => (await statusOf('january'))?.canaryPassed,
  );
  await tell.sees('db gets a trial of its own, with its old machine kept', async () =>
    (await statusOf('january'))?.trials?.some(({ key }) => key === 'shop/Deployment/db'),
  );
  tell.checks(`there have never been fewer than ${SIZE} Ready, schedulable nodes`, ready.fewest === SIZE);
  await tell.runs(sandbox, 'mortise rollout status january');
  await tell.sees('db crashes, and the rollout halts', async () => (await statusOf('january'))?.halt);
  await tell.sees(
    'its old node is back, and so is its pod',
    async () => (await statusOf('january'))?.endedAtMs,
  );
  await tell.runs(sandbox, 'mortise rollout status january');
  await tell.sees('every pod is Ready', isShopOpen);
  tell.checks('db never had fewer than 1 of its 2 pods Ready', db.fewest === 1);
  tell.checks(
    "both of db's old machines are still there",
    instances().filter((id) => found.includes(id)).length === 2,
  );

  tell.chapter('3. The group is pointed back, so that a scale-up cannot launch the bad image');
  // The halt has closed the new nodes to pods on purpose, for as long as it healed.
  const readySinceHalt = await ReadyNodeCount.follow(api, signal);
  await tell.runs(sandbox, 'mortise rollout undo january --yes');
  tell.checks('the group launches version 1 again', group.state.settings.LaunchTemplate?.Version === '1');
  await tell.sees(
    'the one node on the bad image is replaced',
    async () => (await statusOf('january-undo'))?.phase === 'Complete',
  );

  tell.chapter('4. A mended image goes through, though the worker is killed half way');
  tell.command(`aws ec2 create-launch-template-version --launch-template-name ${NAME} ...`);
  await group.publish();
  tell.command(
    `aws autoscaling update-auto-scaling-group --auto-scaling-group-name ${NAME} --launch-template ...,Version=3`,
  );
  group.state.update({ LaunchTemplate: { ...group.state.settings.LaunchTemplate, Version: '3' } });
  await tell.runs(
    sandbox,
    `mortise rollout start asg/${NAME} --name january-2 --soak 8s --max-surge 2 --yes`,
  );
  await tell.sees('the first canary has passed', async () => (await statusOf('january-2'))?.canaryPassed);

  tell.command('kill -KILL <worker>');
  await worker.kill();
  tell.command('mortise worker');
  await sandbox.spawnMortise(['worker', ...FLAGS]).started(signal);
  for (let replaced = 1; replaced <= SIZE; replaced++)
    await tell.sees(
      `${replaced} of ${SIZE} nodes replaced`,
      async () => ((await statusOf('january-2'))?.replaced ?? 0) >= replaced,
    );
  await tell.sees('the rollout is complete', async () => (await statusOf('january-2'))?.phase === 'Complete');
  await tell.runs(sandbox, 'mortise rollout list');

  tell.chapter('5. The outcome');
  const { settings, suspended } = group.state;
  tell.checks('every member is on version 3', versions() === '3,3,3');
  await tell.sees('every pod is Ready', isShopOpen);
  tell.checks(
    `since the halt, there were never fewer than ${SIZE} Ready, schedulable nodes`,
    readySinceHalt.fewest === SIZE,
  );
  tell.checks(
    "the group's sizes and processes are as they were found",
    [settings.MinSize, settings.MaxSize, settings.DesiredCapacity].every((size) => size === SIZE) &&
      suspended.size === 0,
  );
  tell.checks(
    'no Node and no instance is left over',
    (await group.nodes()).length === SIZE && (await sandbox.fleet.living()).length === SIZE,
  );
}

/** Each service is created while the nodes that it is to stay off are tainted, so nothing pins it afterwards. */
async function openServices(sandbox: Sandbox, group: NodeGroup, signal: AbortSignal): Promise<void> {
  const nodes = await group.nodes();
  const taintAllBut = (open: readonly number[]): Promise<unknown> =>
    Promise.all(
      nodes.map(({ name }, index) => {
        const taints = open.includes(index) ? [] : [{ key: 'closed', effect: 'NoSchedule' }];
        return sandbox.api.patch(nodePath(name), 'merge', { spec: { taints } });
      }),
    );

  await sandbox.create({ apiVersion: 'v1', kind: 'Namespace', metadata: { name: 'shop' } });
  for (const { name, replicas, onNodes } of SERVICES) {
    await taintAllBut(onNodes);
    const labels: Labels = name === 'db' ? {} : { [POD_BEHAVIOUR.sturdy]: 'true' };
    const spread = {
      maxSkew: 1,
      topologyKey: HOSTNAME_LABEL,
      whenUnsatisfiable: 'DoNotSchedule',
      nodeTaintsPolicy: 'Honor',
      labelSelector: { matchLabels: { app: name } },
    };
    const pod = { topologySpreadConstraints: [spread] };
    await sandbox.create(workloadManifest('Deployment', name, { namespace: 'shop', replicas, labels, pod }));
    const isUp = async (): Promise<boolean> =>
      (await shopPods(sandbox)).filter(({ ready, labels }) => ready && labels.app === name).length ===
      replicas;
    await until(`${name} is Ready`, isUp, { signal });
  }
  await taintAllBut([...nodes.keys()]);
}
