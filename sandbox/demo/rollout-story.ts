import {
  listCustom,
  NODE_CLAIMS,
  NODE_CLASSES,
  NODE_POOLS,
  readCustom,
} from '../../src/clients/kubernetes/karpenter.js';
import { NODES } from '../../src/clients/kubernetes/nodes.js';
import { conditionOf, holds } from '../../src/domain/kubernetes/conditions.js';
import { DEPRECATED_AMI, ROLLOUT } from '../../src/domain/names/names.js';
import { driftReasonOf } from '../../src/domain/node-claim/drift.js';
import type { NodeClaim } from '../../src/domain/node-claim/node-claim.js';
import { SECOND_MS } from '../../src/domain/primitives/time.js';
import { workflowIdOf, workflowUrl } from '../../src/domain/temporal/names.js';
import { CLUSTER_NAME } from '../aws/shared/environment.js';
import { classManifest, pdbManifest, poolManifest, workloadManifest } from '../manifests.js';
import { ReadyNodeCount } from '../ready-node-count.js';
import type { Sandbox } from '../sandbox.js';
import { shopPods } from '../shop.js';
import type { Narrator } from './narrator.js';

const NAME = 'general';
const REPLICAS = 3;
const FLAGS = ['--karpenter-api=own', '--refresh-interval=2s', '--min-drain-time=1s'];

/** A pool's AMI is deprecated, a live one appears, the worker is killed, and the pool moves over with no node short. Then a bad AMI is caught. */
export async function tellRolloutStory(sandbox: Sandbox, tell: Narrator, signal: AbortSignal): Promise<void> {
  const { api, account, aws } = sandbox;
  const claims = (): Promise<NodeClaim[]> => listCustom(api, NODE_CLAIMS);
  const allOn = async (imageId: string, count = REPLICAS): Promise<boolean> => {
    const all = await claims();
    return (
      all.length === count && all.every(({ status }) => status.imageID === imageId && holds(status, 'Ready'))
    );
  };
  const isShopOpen = async (): Promise<boolean> =>
    (await shopPods(sandbox)).filter(({ ready }) => ready).length === REPLICAS;

  aws.instances.shutdownMs = SECOND_MS;
  await Promise.all([account.furnish(), sandbox.installCrds()]);
  const worker = sandbox.spawnMortise(['worker', ...FLAGS]);
  const [old] = await Promise.all([
    account.addImage('shop-node-v1'),
    worker.started(signal),
    sandbox.spawnMortise(['operator', ...FLAGS]).started(signal),
  ]);

  tell.chapter(`1. A NodePool of ${REPLICAS} runs a Deployment with a PodDisruptionBudget`);
  await sandbox.create(
    classManifest(NAME, { amiFamily: 'AL2023', amiSelectorTerms: [{ name: 'shop-node-*', owner: 'self' }] }),
    poolManifest(NAME, NAME, { replicas: REPLICAS }),
    { apiVersion: 'v1', kind: 'Namespace', metadata: { name: 'shop' } },
  );
  await tell.sees(`${REPLICAS} nodes are Ready on shop-node-v1 (${old})`, () => allOn(old));
  await sandbox.create(
    workloadManifest('Deployment', 'web', { namespace: 'shop', replicas: REPLICAS }),
    pdbManifest('web', 'shop', 'web', { maxUnavailable: 1 }),
  );
  await tell.sees(`web has ${REPLICAS} Ready pods`, isShopOpen);
  const ready = await ReadyNodeCount.follow(api, signal);
  const pool = await readCustom(api, NODE_POOLS, NAME);
  if (pool)
    tell.note(
      `Temporal UI: ${workflowUrl(sandbox.temporalUi, 'default', workflowIdOf(CLUSTER_NAME, 'nodepool', pool))}`,
    );

  tell.chapter('2. The AMI is deprecated, and there is no other');
  tell.command(`aws ec2 enable-image-deprecation --image-id ${old} ...`);
  await account.deprecate(old);
  const warning = await tell.sees('the class warns, and stays Ready:', async () => {
    const { status = {} } = (await readCustom(api, NODE_CLASSES, NAME)) ?? {};
    return holds(status, 'Ready') && conditionOf(status, 'AMIsDeprecated')?.message;
  });
  tell.note(warning);
  await tell.sees('each node is marked', async () =>
    (await claims()).every(({ annotations }) => annotations[DEPRECATED_AMI] === old),
  );
  tell.checks('none has drifted', !(await claims()).some(driftReasonOf));

  tell.chapter('3. A live AMI is published, and the worker is killed in mid-rollout');
  tell.command('aws ec2 register-image --name shop-node-v2 ...');
  const live = await account.addImage('shop-node-v2');
  const canary = await tell.sees('the nodes have drifted, and one canary is launched', async () =>
    (await claims()).find(({ annotations, status }) => annotations[ROLLOUT.replaces] && status.providerID),
  );
  tell.command('kill -KILL <worker>');
  await worker.kill();
  tell.command('mortise worker --karpenter-api=own');
  await sandbox.spawnMortise(['worker', ...FLAGS]).started(signal);
  for (let left = REPLICAS - 1; left >= 0; left--)
    await tell.sees(
      `old nodes left: ${left}`,
      async () => (await claims()).filter(({ status }) => status.imageID === old).length <= left,
    );

  await tell.sees(`${REPLICAS} nodes are Ready on shop-node-v2 (${live})`, () => allOn(live));
  await tell.sees(`web has ${REPLICAS} Ready pods`, isShopOpen);
  tell.checks(
    'the canary from before the kill is one of them',
    (await claims()).some(({ uid }) => uid === canary.uid),
  );
  tell.chapter('4. An AMI is published that boots, and crashes its pods');
  tell.command('aws ec2 register-image --name shop-node-v3 ...');
  const bad = await account.addImage('shop-node-v3');
  sandbox.kubelet.crashingImages.set(bad, '0s');
  const { message } = await tell.sees(
    "the canary's pods crash, and the pool halts:",
    async () => (await readCustom(api, NODE_POOLS, NAME))?.halt,
  );
  tell.note(message);
  await tell.sees('the canary is removed, and its old node is back', () => allOn(live));

  tell.chapter('5. The pool is scaled up while it is halted');
  tell.command(`kubectl scale nodepool ${NAME} --replicas=${REPLICAS + 1}`);
  await api.patch(`${NODE_POOLS.path}/${NAME}`, 'merge', { spec: { replicas: REPLICAS + 1 } });
  await tell.sees(`${REPLICAS + 1} nodes are Ready, all on the proven shop-node-v2 (${live})`, () =>
    allOn(live, REPLICAS + 1),
  );

  tell.chapter('6. The outcome');
  await tell.sees(`web has ${REPLICAS} Ready pods`, isShopOpen);
  tell.checks(`there were never fewer than ${REPLICAS} Ready, schedulable nodes`, ready.fewest === REPLICAS);
  const nodes = (await api.list(NODES.path, NODES.parse)).items;
  tell.checks(
    'no Node and no instance is left over',
    nodes.length === REPLICAS + 1 && (await sandbox.fleet.living()).length === REPLICAS + 1,
  );
}
