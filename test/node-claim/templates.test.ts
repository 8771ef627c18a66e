import assert from 'node:assert/strict';
import { DeleteLaunchTemplateCommand } from '@aws-sdk/client-ec2';
import {
  ec2Error,
  ofType,
  ON_DEMAND,
  OWN_QUIETLY,
  requiring,
  useClaimScene,
} from '../support/claim-scene.js';
import { until } from '../support/scene.js';
import { scaled, slowDescribe } from '../support/size.js';

const CREATE = 'ec2:CreateLaunchTemplate';
const DELETE = 'ec2:DeleteLaunchTemplate';
const CLAIMS = scaled(5, 100);
/** The emulator ends a page after four. */
const LEFTOVERS = scaled(10, 250);

slowDescribe('launch templates', () => {
  const scene = useClaimScene();
  beforeEach(() => (scene.sandbox.kubelet.bootOutcome = () => 'absent'));

  const start = (ttl, ...flags) =>
    scene.startMortise(['run', ...OWN_QUIETLY, `--launch-template-ttl=${ttl}`, ...flags]);
  const launch = async (nodeClass, spec = {}) => scene.launched(await scene.claim(nodeClass, spec));
  const succeeded = (action) => scene.awsCalls(action).filter(({ outcome }) => outcome === 'ok');

  it(`are one for ${CLAIMS} claims of one shape`, async () => {
    await start('10m');
    const nodeClass = await scene.readyClass();
    const requirements = [
      requiring('karpenter.k8s.aws/instance-category', 'c', 'm', 'r'),
      requiring('kubernetes.io/arch', 'amd64'),
    ];
    const claims = await Promise.all(
      Array.from({ length: CLAIMS }, () => scene.claim(nodeClass, { requirements })),
    );
    await until(
      'all are launched',
      async () => (await scene.claims()).every(({ status }) => status.providerID),
      { timeoutMs: 200_000, everyMs: 1000 },
    );
    assert.deepEqual(
      [
        (await scene.templates()).length,
        scene.awsCalls(CREATE).length,
        scene.awsCalls('ec2:CreateFleet').length,
        (await scene.instances()).length,
      ],
      [1, 1, claims.length, claims.length],
    );
  });

  it('last while they are used, go when idle, and come back fresh for a launch that meets the deletion', async () => {
    await start('8s');
    const nodeClass = await scene.readyClass();
    await launch(nodeClass);
    const [template] = await scene.templates();
    const dueAtMs = async () => (await scene.templateWorkflow(template).query('status')).deleteAtMs;
    const firstDueAtMs = await dueAtMs();
    const letThrough = scene.aws.faults.inject({ action: DELETE, effect: 'delay' });
    await launch(nodeClass);
    const secondDueAtMs = await dueAtMs();
    const deletion = await until('its deletion is in flight', () => scene.awsCalls(DELETE)[0]);
    assert.ok(secondDueAtMs > firstDueAtMs && deletion.atMs >= secondDueAtMs);

    const late = await scene.claim(nodeClass);
    await until('the launch has asked', async () => {
      const kinds = await scene.eventKinds(scene.templateWorkflow(template));
      return kinds.filter((kind) => kind === 'update').length === 3;
    });
    assert.equal(scene.awsCalls('ec2:CreateFleet').length, 2);
    letThrough();
    await scene.launched(late);
    assert.deepEqual(
      [succeeded(CREATE).length, scene.awsCalls('ec2:CreateFleet').map(({ outcome }) => outcome)],
      [2, ['ok', 'ok', 'ok']],
    );

    await scene.templateWorkflow(template).result();
    assert.deepEqual(await scene.templates(), []);
    await scene.keepHistory(scene.templateWorkflow(template), 'template-used-during-deletion');
  });

  it('are made again when deleted by hand, under either not-found code, and once when a create goes unanswered', async () => {
    await start('10m');
    const nodeClass = await scene.readyClass();
    scene.aws.faults.inject({ action: CREATE, effect: 'lose-reply', times: 1 });
    await launch(nodeClass);
    assert.equal(scene.awsCalls(CREATE).length, 1);

    for (const code of [undefined, 'InvalidLaunchTemplateId.NotFound']) {
      const [{ LaunchTemplateId }] = await scene.templates();
      await scene.account.ec2.send(new DeleteLaunchTemplateCommand({ LaunchTemplateId }));
      if (code) scene.aws.faults.inject({ action: 'ec2:CreateFleet', effect: ec2Error(code), times: 1 });
      await launch(nodeClass);
    }
    assert.deepEqual([(await scene.templates()).length, succeeded(CREATE).length], [1, 2]);
    assert.doesNotMatch(scene.mortise.output(), /LaunchTemplateNotFound/);
  });

  it('still serve launches while their deletion is denied, and go once it is allowed', async () => {
    await start('1s');
    const nodeClass = await scene.readyClass();
    const allow = scene.aws.faults.inject({ action: DELETE, effect: 'deny' });
    await launch(nodeClass);
    const [template] = await scene.templates();
    const blocker = await until(
      'it says so',
      async () => (await scene.templateWorkflow(template).query('status')).blockers.first[0],
    );
    assert.match(blocker.message, /Allow ec2:DeleteLaunchTemplate/);
    await launch(nodeClass);
    assert.deepEqual(await scene.templates(), [template]);
    allow();
    await scene.templateWorkflow(template).result();
    assert.deepEqual(await scene.templates(), []);
    await scene.keepHistory(scene.templateWorkflow(template), 'template-denied');
  });

  it('name a full quota on the claim, stay one through failing launches, and make room by expiring', async () => {
    const nodeClass = await scene.addClass();
    for (let index = 0; index < 5; index++) await scene.addTemplate(`left-${index}`, scene.tagsOf(nodeClass));
    const allowDeletes = scene.aws.faults.inject({ action: DELETE, effect: 'throttle' });
    scene.aws.faults.inject({
      action: CREATE,
      effect: ec2Error('LaunchTemplateLimitExceeded'),
      when: () => succeeded(DELETE).length === 0,
    });
    scene.aws.faults.inject({ action: 'ec2:CreateFleet', effect: 'throttle', times: 2 });
    await start('5s');
    const claim = await scene.claim(nodeClass, { requirements: [ON_DEMAND, ofType('m5.large')] });
    assert.match(
      (await scene.claimCondition(claim, 'Launched', 'LaunchTemplateQuotaExceeded')).message,
      /quota of launch templates/,
    );
    allowDeletes();
    await scene.launched(claim);
    await until('the leftovers are gone', async () =>
      (await scene.templates()).every(({ LaunchTemplateName }) => !LaunchTemplateName.startsWith('left-')),
    );
    assert.ok((await scene.templates()).length <= 1);
  });

  it(`are found by their tags and all deleted, ${LEFTOVERS} of them, through a denial and a restart`, async () => {
    const tags = scene.tagsOf({ name: 'long-gone' });
    for (let index = 0; index < LEFTOVERS; index++) await scene.addTemplate(`left-${index}`, tags);
    const allow = scene.aws.faults.inject({ action: DELETE, effect: 'deny' });
    await start('1s');
    await until('deletes are denied', () => scene.awsCalls(DELETE).length >= 10, { timeoutMs: 120_000 });
    await scene.mortise.kill();
    allow();
    await start('1s');
    for (let left = LEFTOVERS - 10; left >= 0; left -= 10)
      await until(`${left} are left`, async () => (await scene.templates()).length <= left, {
        timeoutMs: 180_000,
        everyMs: 500,
      });
  });

  it('are adopted by the next sweep when the listing at start fails @e2e', async () => {
    await scene.addTemplate('left', scene.tagsOf({ name: 'long-gone' }));
    scene.aws.faults.inject({ action: 'ec2:DescribeLaunchTemplates', effect: 'throttle', times: 1 });
    await start('1s', '--sweep-interval=5s');
    await until('it says so', () => scene.mortise.output().includes('Could not sweep launch templates'));
    await scene.templatesGone();
  });

  it("are adopted by each sweep only with this cluster's and a class's tags", async () => {
    await start('1s');
    const tags = scene.tagsOf({ name: 'long-gone' });
    await scene.addTemplate('auto-mode', { 'eks:eks-cluster-name': 'sandbox' });
    await scene.addTemplate('other-cluster', { ...tags, 'eks:eks-cluster-name': 'sandbox-2' });
    await scene.addTemplate('namesake-cluster', { ...tags, 'mortise.sh/cluster-uid': 'another' });
    await scene.addTemplate('ours', tags);
    await scene.sweep();
    await scene.templateWorkflow({ LaunchTemplateName: 'ours' }).result();
    assert.deepEqual(
      (await scene.templates()).map(({ LaunchTemplateName }) => LaunchTemplateName),
      ['auto-mode', 'other-cluster', 'namesake-cluster'],
    );
    await scene.keepHistory(scene.templateWorkflow({ LaunchTemplateName: 'ours' }), 'template-adopted');
  });

  it('take the cluster from flags where EKS is denied, and say so where there are none', async () => {
    scene.aws.faults.inject({ action: 'eks:DescribeCluster', effect: 'deny' });
    await start('10m');
    const claim = await scene.claim(await scene.readyClass());
    assert.match(
      (await scene.claimCondition(claim, 'Launched', 'ClusterDetailsUnknown')).message,
      /Allow eks:DescribeCluster.*--cluster-endpoint/,
    );
    await scene.mortise.stop(30_000);

    const caBundle = btoa('-----BEGIN CERTIFICATE-----');
    await scene.startMortise(['run', ...OWN_QUIETLY, '--cluster-cidr=172.20.0.0/16'], {
      CLUSTER_ENDPOINT: 'https://api.example.com',
      CLUSTER_CA_BUNDLE: caBundle,
    });
    await scene.launched(claim);
    const userData = atob((await scene.templateData((await scene.templates())[0])).UserData);
    for (const value of ['https://api.example.com', caBundle, '172.20.0.0/16'])
      assert.ok(userData.includes(value), value);
  });
});
