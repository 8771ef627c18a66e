import assert from 'node:assert/strict';
import { TerminateInstancesCommand } from '@aws-sdk/client-ec2';
import { GetRoleCommand } from '@aws-sdk/client-iam';
import { NODE_ROLE } from '../../sandbox/aws/shared/account.js';
import { NO_TIMERS, OWN, useClassScene } from '../support/class-scene.js';
import { until } from '../support/scene.js';
import { slowDescribe } from '../support/size.js';

describe("a class's teardown", () => {
  const scene = useClassScene(['run', OWN, ...NO_TIMERS]);

  it('waits for its NodeClaims by name, then deletes its own templates and no others', async () => {
    const nodeClass = await scene.readyClass();
    const tags = scene.tagsOf(nodeClass);
    for (let index = 0; index < 9; index++) await scene.addTemplate(`${scene.namespace}-own-${index}`, tags);
    await scene.addTemplate(`${scene.namespace}-other-class`, {
      ...tags,
      'karpenter.k8s.aws/ec2nodeclass': `${nodeClass.name}0`,
    });
    await scene.addTemplate(`${scene.namespace}-other-cluster`, {
      ...tags,
      'eks:eks-cluster-name': 'sandbox-2',
    });
    await scene.addClaim({ name: 'another-class' }, 'unrelated');
    const deleteFirst = await scene.addClaim(nodeClass, 'first');
    const deleteSecond = await scene.addClaim(nodeClass, 'second');
    await scene.deleteClass(nodeClass);

    assert.match(
      (await scene.condition(nodeClass, 'CleanupBlocked', 'NodeClaimRemains')).message,
      /NodeClaim first.*NodeClaim second/,
    );
    await scene.event(nodeClass.name, 'WaitingOnNodeClaimTermination');
    await deleteSecond();
    const { fix } = await until('one claim blocks it', async () => {
      const { blockers } = await scene.classWorkflow(nodeClass).query('status');
      return blockers.total === 1 && blockers.first[0];
    });
    assert.deepEqual(
      [(await scene.templateNames()).length, await scene.rolesOf(nodeClass.status.instanceProfile)],
      [11, [NODE_ROLE]],
    );

    assert.equal(fix, 'kubectl delete nodeclaim first');
    await deleteFirst();
    await scene.tornDown(nodeClass);
    assert.deepEqual(await scene.templateNames(), [
      `${scene.namespace}-other-class`,
      `${scene.namespace}-other-cluster`,
    ]);
    assert.equal((await scene.classWorkflow(nodeClass).result()).outcome, 'Deleted');
    await scene.keepHistory(scene.classWorkflow(nodeClass), 'class-awaits-claims');
  });

  it('names a denied IAM action, cleans the templates meanwhile, and resumes unaided', async () => {
    const nodeClass = await scene.readyClass();
    await scene.addTemplate(`${scene.namespace}-own`, scene.tagsOf(nodeClass));
    const allow = scene.aws.faults.inject({ action: 'iam:ListInstanceProfiles', effect: 'deny' });
    await scene.deleteClass(nodeClass);

    assert.match(
      (await scene.condition(nodeClass, 'CleanupBlocked', 'AwsDenied')).message,
      /Allow iam:ListInstanceProfiles/,
    );
    assert.match((await scene.event(nodeClass.name, 'CleanupBlocked')).message, /iam:ListInstanceProfiles/);
    assert.deepEqual([await scene.templateNames(), await scene.profilesOf(nodeClass)], [[], []]);
    allow();
    await scene.tornDown(nodeClass);
    await scene.classWorkflow(nodeClass).result();
    await scene.keepHistory(scene.classWorkflow(nodeClass), 'class-denied');
  });

  it('names a denied template deletion, and cleans the profiles meanwhile', async () => {
    const nodeClass = await scene.readyClass();
    await scene.addTemplate(`${scene.namespace}-own`, scene.tagsOf(nodeClass));
    const allow = scene.aws.faults.inject({ action: 'ec2:DeleteLaunchTemplate', effect: 'deny' });
    await scene.deleteClass(nodeClass);

    assert.match(
      (await scene.condition(nodeClass, 'CleanupBlocked', 'AwsDenied')).message,
      /ec2:DeleteLaunchTemplate/,
    );
    assert.deepEqual(await scene.profilesOf(nodeClass), []);
    allow();
    await scene.tornDown(nodeClass);
    assert.deepEqual(await scene.templateNames(), []);
  });

  it('keeps the finalizer until a read shows that the profile is gone', async () => {
    const nodeClass = await scene.readyClass();
    const honour = scene.aws.faults.inject({ action: 'iam:DeleteInstanceProfile', effect: 'ignore' });
    await scene.deleteClass(nodeClass);
    await scene.condition(nodeClass, 'CleanupBlocked', 'DeletionUnconfirmed');
    honour();
    await scene.tornDown(nodeClass);
  });

  it('does not pull a profile from under an instance that no claim accounts for', async () => {
    const nodeClass = await scene.readyClass();
    const instanceId = await scene.launchWith(nodeClass.status.instanceProfile);
    await scene.deleteClass(nodeClass);
    assert.match(
      (await scene.condition(nodeClass, 'CleanupBlocked', 'ProfileInUse')).message,
      RegExp(instanceId),
    );
    assert.deepEqual(await scene.rolesOf(nodeClass.status.instanceProfile), [NODE_ROLE]);
    await scene.account.ec2.send(new TerminateInstancesCommand({ InstanceIds: [instanceId] }));
    await scene.tornDown(nodeClass);
  });

  it("leaks nothing when a lost run's create lands after the class has gone", async () => {
    const letThrough = scene.aws.faults.inject({ action: 'iam:CreateInstanceProfile', effect: 'delay' });
    const nodeClass = await scene.addClass();
    const create = await until(
      'the create is in flight',
      () => scene.awsCalls('iam:CreateInstanceProfile')[0],
    );
    await scene.classWorkflow(nodeClass).terminate();
    await scene.deleteClass(nodeClass);
    await scene.condition(nodeClass, 'CleanupBlocked', 'DeletionUnconfirmed');
    // As if the worker had been frozen for longer than teardown waits for a create.
    const key = 'mortise.sh/instance-profiles';
    const ledger = JSON.parse((await scene.readClass(nodeClass)).metadata.annotations[key]);
    await scene.patchClass(nodeClass, {
      metadata: { annotations: { [key]: JSON.stringify({ ...ledger, namedAtMs: 0 }) } },
    });
    await scene.classWorkflow(nodeClass).signal('lookAgain');
    await scene.tornDown(nodeClass);

    letThrough();
    await until('it has landed', () => create.outcome === 'ok');
    await until('it is undone', async () => (await scene.profilesOf(nodeClass)).length === 0);
  });
});

slowDescribe('a teardown that is killed @e2e', () => {
  const scene = useClassScene();

  it("between RemoveRole and Delete still removes every owned profile, and keeps the user's and the role", async () => {
    await scene.startMortise(['run', OWN]);
    const nodeClass = await scene.readyClass();
    const tags = scene.tagsOf(nodeClass);
    const owned = [
      nodeClass.status.instanceProfile,
      await scene.addProfile('sandbox_201', { tags }),
      await scene.addProfile('sandbox_202', { tags, Path: scene.pathOf(nodeClass) }),
    ];
    const others = [
      await scene.addProfile('users-own'),
      await scene.addProfile('sandbox_203'),
      await scene.addProfile('sandbox_204', {
        tags: { ...tags, 'topology.kubernetes.io/region': 'eu-west-1' },
      }),
      await scene.addProfile('sandbox_205', { tags, Path: scene.pathOf({ uid: 'a-namesake' }) }),
    ];
    const lift = scene.aws.faults.inject({ action: 'iam:DeleteInstanceProfile', effect: 'hang' });
    await scene.deleteClass(nodeClass);
    await until(
      'all three deletes are in flight',
      () => scene.awsCalls('iam:DeleteInstanceProfile').length === 3,
    );
    await scene.mortise.kill();
    lift();
    assert.deepEqual(await Promise.all(owned.map((name) => scene.rolesOf(name))), [[], [], []]);

    await scene.startMortise(['run', OWN]);
    await scene.tornDown(nodeClass);
    assert.deepEqual(await Promise.all([...owned, ...others].map((name) => scene.rolesOf(name))), [
      ...owned.map(() => undefined),
      ...others.map(() => [NODE_ROLE]),
    ]);
    await scene.account.iam.send(new GetRoleCommand({ RoleName: NODE_ROLE }));
  });
});
