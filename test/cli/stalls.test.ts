import assert from 'node:assert/strict';
import { POD_BEHAVIOUR } from '../../sandbox/kubelet.js';
import { nodePath } from '../../src/clients/kubernetes/nodes.js';
import { podPath } from '../../src/clients/kubernetes/pods.js';
import { formatTimestamp } from '../../src/domain/primitives/time.js';
import { addGroup } from '../support/interruptions.js';
import { NO_MINIMUM, until, useScene } from '../support/scene.js';
import { slowDescribe } from '../support/size.js';

const HUGE = 2 ** 62;

describe('what status and why say of a node that nothing of ours is draining', () => {
  const scene = useScene();
  const EKS = { labels: { 'eks.amazonaws.com/nodegroup': 'workers' } };
  const cordon = (node) => scene.patchNode(node, { spec: { unschedulable: true } });

  it("names a pod that keeps coming back under EKS's drain", async () => {
    const [node] = await scene.unclaimedNodes(1, EKS);
    await scene.workload('Deployment', 'anywhere', 1, { tolerations: [{ operator: 'Exists' }] });
    await cordon(node);

    const { owner, message } = await scene.explained(node.name, 'PodRecreated');
    assert.equal(owner, 'Deployment/anywhere');
    assert.match(message, /tolerates the cordon/);
  });

  it("quotes a webhook's answer to a dry-run eviction, and evicts nothing", async () => {
    const [node] = await scene.unclaimedNodes(1, EKS);
    await Promise.all([scene.pod(node, 'refused'), scene.pod(node, 'free')]);
    await scene.webhook(({ name }) =>
      name === 'refused' ? { code: 403, message: 'ask the DBA' } : undefined,
    );
    await cordon(node);

    // The command waits only 3 s for each answer.
    await until('the webhook is quoted', async () => {
      const [{ blockers }] = (await scene.json(['why', node.name])).items;
      assert.deepEqual(
        blockers.map(({ kind, subject }) => [kind, subject]),
        [['EvictionRefused', `pod/${scene.namespace}/refused`]],
      );
      assert.match(blockers[0].message, /ask the DBA/);
      return true;
    });
    assert.ok(await scene.isUntouched('free'));
  });

  it('lists what it could not check for a user who may only read', async () => {
    const [node] = await scene.unclaimedNodes(1, EKS);
    await scene.pod(node, 'app');
    await cordon(node);
    const rules = [{ apiGroups: ['*'], resources: ['*'], verbs: ['get', 'list'] }];
    const variables = await scene.grant({
      apiVersion: 'rbac.authorization.k8s.io/v1',
      kind: 'ClusterRole',
      metadata: { name: 'reader' },
      rules,
    });

    const { stdout } = await until('the role applies', async () => {
      const result = await scene.cli(['why', node.name], variables);
      return result.code === 0 && result;
    });
    assert.match(
      stdout,
      /Nothing that could be checked blocks it.\n\nCould not check:\n.*EKS is still at work.*\n.*may not create pods\/eviction/,
    );
  });

  it('lists a node that someone has cordoned, and those that are NotReady', async () => {
    const [cordoned, long, brief] = await scene.unclaimedNodes(4);
    await scene.guardedPod(cordoned, 'guarded');
    await cordon(cordoned);
    await scene.sandbox.kubelet.die(brief.name);
    const conditions = [
      { type: 'Ready', status: 'Unknown', lastTransitionTime: formatTimestamp(Date.now() - 3_600_000) },
    ];
    await scene.api.patch(`${nodePath(long.name)}/status`, 'strategic', { status: { conditions } });

    const { items } = await scene.json(['status']);
    assert.deepEqual(
      items.map(({ name, phase, blockers }) => [name, phase, blockers[0]?.kind]),
      [
        [long.name, 'NotReady', undefined],
        [brief.name, 'NotReady', undefined],
        [cordoned.name, 'Cordoned', 'BudgetUnsatisfiable'],
      ],
    );
  });

  it('crashes no command on the largest grace period that the API server takes', async () => {
    const [node] = await scene.unclaimedNodes(1);
    const slow = { labels: { [POD_BEHAVIOUR.exitAfter]: '1h' }, terminationGracePeriodSeconds: HUGE };
    const [, exiting] = await Promise.all([
      scene.pod(node, 'running', slow),
      scene.pod(node, 'exiting', slow),
    ]);
    await scene.api.delete(podPath(exiting), { gracePeriodSeconds: 2 ** 33 });
    await cordon(node);

    for (const command of [['why', node.name], ['status'], ['force', node.name, '--yes']])
      await scene.ok(...command);
  });

  it('exits 1 from an audit in which AWS refused every read', async () => {
    scene.aws.faults.inject({ effect: 'deny' });
    const { code, stdout } = await scene.cli(['audit']);
    assert.equal(code, 1);
    assert.match(stdout, /Nothing could be read/);
  });
});

describe('what the commands say beside a worker', () => {
  const scene = useScene(['run', NO_MINIMUM]);

  it("says that a stray CLUSTER_NAME differs from the worker's, and advises no tag for it", async () => {
    const node = await scene.node();
    const variables = { CLUSTER_NAME: 'staging' };

    const { stdout } = await scene.cli(['why', node.name], variables);
    assert.match(stdout, /"staging" here, which differs from the worker's, "sandbox"/);
    assert.doesNotMatch(stdout, /create-tags/);
    assert.match((await scene.cli(['status'], variables)).stderr, /differs from the worker's/);
  });

  it('has doctor find nothing wrong with the default pacing', async () => {
    const { checks } = await scene.json(['doctor']);
    const { status, message } = checks.find(({ name }) => name === 'Pacing');
    assert.deepEqual([status, message.includes('last Ready replica')], ['ok', true]);
  });

  it('says that a pod waits for the instance that is booting, and offers no override', async () => {
    const { members } = await addGroup(scene, 4);
    const apart = {
      labelSelector: { matchLabels: { app: 'broker' } },
      topologyKey: 'kubernetes.io/hostname',
    };
    await scene.workload('Deployment', 'broker', 4, {
      affinity: { podAntiAffinity: { requiredDuringSchedulingIgnoredDuringExecution: [apart] } },
    });
    await scene.budget('broker', 'broker', { maxUnavailable: 1 });
    scene.sandbox.kubelet.bootOutcome = () => 'absent';
    const [first, second] = members;
    await scene.delete(first);
    await scene.terminated(first);
    await scene.delete(second);

    for (const { message, clearsByItself, fix } of [
      await scene.explained(second.name, 'ReplacementUnschedulable'),
      await scene.blockedBy(second, 'ReplacementUnschedulable'),
    ]) {
      assert.match(message, /waiting for instance i-\w+ of Auto Scaling group .* to join/);
      assert.deepEqual([clearsByItself, fix], [true, undefined]);
    }
  });
});

slowDescribe('whether a worker runs @e2e', () => {
  const scene = useScene();

  it('is said only when Temporal shows that none does', async () => {
    await scene.startMortise(['operator']);
    const node = await scene.node();
    await scene.delete(node);

    const unknown = await scene.explained(node.name, 'NotStarted', { TEMPORAL_ADDRESS: undefined });
    assert.match(unknown.message, /could not be checked/);
    await until('Temporal has answered in time', async () => {
      const known = await scene.explained(node.name, 'NotStarted', { CLUSTER_NAME: 'sandbox' });
      assert.match(known.message, /No worker is running|none answers now/);
      return true;
    });
  });
});
