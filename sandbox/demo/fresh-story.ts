import { readCustom } from '../../src/clients/kubernetes/karpenter.js';
import { POLICIES } from '../../src/clients/kubernetes/policies.js';
import type { PolicyStatus } from '../../src/domain/api/node-rollout-policy.js';
import { isManaged } from '../../src/domain/ownership/owner.js';
import { workloadManifest } from '../manifests.js';
import { NodeGroup } from '../node-group.js';
import type { Sandbox } from '../sandbox.js';
import { shopPods } from '../shop.js';
import type { Narrator } from './narrator.js';

const POLICY = `apiVersion: mortise.sh/v1alpha1
kind: NodeRolloutPolicy
metadata: {name: prod}
spec:
  maxNodeAge: 720h
  template: {soak: 5s}
  stages:
    - {name: general, target: {autoScalingGroup: general}}
    - {name: db, target: {autoScalingGroup: db}, approval: true}
`;

/** A policy meets a bad image and then a good one, and needs a person only for the approval that it was told to ask for. */
export async function tellFreshStory(sandbox: Sandbox, tell: Narrator, signal: AbortSignal): Promise<void> {
  const statusOf = async (): Promise<PolicyStatus | undefined> =>
    (await readCustom(sandbox.api, POLICIES, 'prod'))?.status;
  const isIn = (phase: string) => async (): Promise<boolean> => (await statusOf())?.phase === phase;
  const versionsOf = ({ members }: NodeGroup): string =>
    members.map(({ LaunchTemplate }) => LaunchTemplate?.Version).join();
  const [general, db] = await Promise.all([
    NodeGroup.create(sandbox, 'general', { size: 2 }),
    NodeGroup.create(sandbox, 'db', { size: 1 }),
    sandbox.shell(
      'mortise crds --rollouts | kubectl create -f - && kubectl wait --for=condition=Established crd --all',
    ),
  ]);
  await sandbox.spawnMortise(['run', '--min-drain-time=1s', '--refresh-interval=1s']).started(signal);

  tell.chapter('1. One policy covers two groups');
  await tell.sees(
    '3 nodes have joined',
    async () => [...(await general.nodes()), ...(await db.nodes())].filter(isManaged).length === 3,
  );
  const pod = { nodeSelector: { group: 'general' } };
  await sandbox.create({ apiVersion: 'v1', kind: 'Namespace', metadata: { name: 'shop' } });
  await sandbox.create(workloadManifest('Deployment', 'web', { namespace: 'shop', replicas: 4, pod }));
  await tell.sees(
    'web is Ready',
    async () => (await shopPods(sandbox)).filter(({ ready }) => ready).length === 4,
  );
  tell.command('kubectl apply --server-side -f policy.yaml');
  for (const line of POLICY.trimEnd().split('\n')) tell.note(line);
  await sandbox.shell('kubectl apply --server-side -f -', POLICY);
  await tell.sees('no node is due', isIn('Fresh'));

  tell.chapter("2. January's image crashes its pods");
  await general.publish({ crashesPodsAfter: '2s' });
  await db.publish();
  await tell.sees('the policy starts a rollout by itself', isIn('Rolling'));
  await tell.sees('that halts, and so does the policy', isIn('Halted'));
  await tell.sees('the old node is back', () => Promise.resolve(versionsOf(general) === '1,1'));
  await tell.runs(sandbox, 'kubectl get noderolloutpolicy');
  tell.checks('the second stage has not begun', versionsOf(db) === '1');

  tell.chapter("3. February's image is good");
  await general.publish();
  await tell.sees('the policy tries the newer version', isIn('Rolling'));
  await tell.sees('the first stage is done, and the second waits for approval', isIn('AwaitingApproval'));
  await tell.runs(sandbox, 'mortise rollout resume prod-db-1 --reason CHG-42');
  await tell.sees('no node is due', isIn('Fresh'));

  tell.chapter('4. What the auditors get');
  await tell.runs(sandbox, 'mortise rollout list');
  await tell.runs(sandbox, 'mortise rollout report prod-db-1');
  tell.checks('every node is on the newest version', versionsOf(general) === '3,3' && versionsOf(db) === '2');
}
