import assert from 'node:assert/strict';
import { TerminateInstancesCommand } from '@aws-sdk/client-ec2';
import { DeleteInstanceProfileCommand, RemoveRoleFromInstanceProfileCommand } from '@aws-sdk/client-iam';
import { NODE_ROLE } from '../../sandbox/aws/shared/account.js';
import { readClusterUid } from '../../src/clients/kubernetes/installation.js';
import { NO_TIMERS, OWN, useClassScene } from '../support/class-scene.js';
import { until } from '../support/scene.js';
import { slowDescribe } from '../support/size.js';

slowDescribe('instance profiles', () => {
  const scene = useClassScene(['run', OWN, ...NO_TIMERS]);

  async function addRole(name, path = '/') {
    await scene.account.addRole(`${scene.namespace}-${name}`, path);
    return `${scene.namespace}-${name}`;
  }
  const lookAgain = (nodeClass) => scene.classWorkflow(nodeClass).signal('lookAgain');
  const untilOnly = (nodeClass, name) =>
    until(`only ${name} is left`, async () => (await scene.profilesOf(nodeClass)).join() === name);

  it("records the name and the finalizer before it creates one profile, with Karpenter's path and tags", async () => {
    const role = await addRole('nested', '/teams/a/');
    const letThrough = scene.aws.faults.inject({ action: 'iam:CreateInstanceProfile', effect: 'delay' });
    const nodeClass = await scene.addClass({ role: `teams/a/${role}`, tags: { team: 'a' } });
    const { profile: name } = await until(
      'IAM is asked',
      () => scene.awsCalls('iam:CreateInstanceProfile')[0],
    );
    const { metadata } = await scene.readClass(nodeClass);
    assert.deepEqual(
      [metadata.finalizers, JSON.parse(metadata.annotations['mortise.sh/instance-profiles']).current.name],
      [['karpenter.k8s.aws/termination'], name],
    );
    letThrough();

    assert.equal((await scene.ready(nodeClass)).instanceProfile, name);
    await scene.editClass(nodeClass, { role });
    assert.equal((await scene.ready(nodeClass)).instanceProfile, name);
    const tags = Object.fromEntries((await scene.profile(name)).Tags.map(({ Key, Value }) => [Key, Value]));
    assert.deepEqual(
      [await scene.profilesOf(nodeClass), await scene.rolesOf(name), tags],
      [
        [name],
        [role],
        { team: 'a', 'mortise.sh/cluster-uid': await readClusterUid(scene.api), ...scene.tagsOf(nodeClass) },
      ],
    );
  });

  it('gives each change of role a new name, A, B, A, and deletes the old profiles', async () => {
    const other = await addRole('b');
    const nodeClass = await scene.readyClass();
    const names = [nodeClass.status.instanceProfile];
    for (const role of [other, NODE_ROLE]) {
      await scene.editClass(nodeClass, { role });
      names.push((await scene.ready(nodeClass)).instanceProfile);
      assert.deepEqual(await scene.rolesOf(names.at(-1)), [role]);
      await untilOnly(nodeClass, names.at(-1));
    }
    assert.equal(new Set(names).size, 3);
  });

  it('keeps a replaced profile while a claim or an instance uses it', async () => {
    const nodeClass = await scene.readyClass();
    const old = nodeClass.status.instanceProfile;
    const instanceId = await scene.launchWith(old);
    const deleteClaim = await scene.addClaim(nodeClass, 'launching');
    await scene.editClass(nodeClass, { role: await addRole('b') });
    const { instanceProfile } = await scene.statusWhere(nodeClass, ({ CleanupBlocked }) =>
      /nodeclaim\/launching/.test(CleanupBlocked?.message),
    );

    await deleteClaim();
    const { Ready } = await scene.statusWhere(nodeClass, ({ CleanupBlocked }) =>
      CleanupBlocked.message.includes(instanceId),
    );
    assert.deepEqual([Ready.status, await scene.rolesOf(old)], ['True', [NODE_ROLE]]);
    await scene.account.ec2.send(new TerminateInstancesCommand({ InstanceIds: [instanceId] }));
    await until(
      'the old profile goes',
      async () => {
        await lookAgain(nodeClass);
        return (await scene.profilesOf(nodeClass)).join() === instanceProfile;
      },
      { everyMs: 500 },
    );
    await scene.statusWhere(nodeClass, ({ CleanupBlocked }) => !CleanupBlocked);
  });

  it('names a missing role, keeps the old profile meanwhile, and finishes the same profile once it exists', async () => {
    const nodeClass = await scene.readyClass();
    await scene.editClass(nodeClass, { role: `${scene.namespace}-later` });
    const waiting = await scene.statusWhere(
      nodeClass,
      ({ InstanceProfileReady }) => InstanceProfileReady.reason === 'RoleNotFound',
    );
    assert.equal(waiting.instanceProfile, nodeClass.status.instanceProfile);
    assert.deepEqual(await scene.rolesOf(waiting.instanceProfile), [NODE_ROLE]);
    const halfMade = (await scene.profilesOf(nodeClass)).find((name) => name !== waiting.instanceProfile);

    await addRole('later');
    assert.equal((await scene.ready(nodeClass)).instanceProfile, halfMade);
  });

  it('makes one profile though replies are lost, and repairs it when it is emptied or deleted by hand', async () => {
    for (const action of ['iam:CreateInstanceProfile', 'iam:AddRoleToInstanceProfile'])
      scene.aws.faults.inject({ action, effect: 'lose-reply', times: 1 });
    const nodeClass = await scene.readyClass();
    const InstanceProfileName = nodeClass.status.instanceProfile;
    const empty = new RemoveRoleFromInstanceProfileCommand({ InstanceProfileName, RoleName: NODE_ROLE });
    for (const damage of [[empty], [empty, new DeleteInstanceProfileCommand({ InstanceProfileName })]]) {
      for (const command of damage) await scene.account.iam.send(command);
      await lookAgain(nodeClass);
      await until(
        'it is whole again',
        async () => (await scene.rolesOf(InstanceProfileName))?.[0] === NODE_ROLE,
      );
    }
    assert.deepEqual(await scene.profilesOf(nodeClass), [InstanceProfileName]);
  });

  it('stays Ready when a stale read of IAM misses its profile', async () => {
    const nodeClass = await scene.readyClass();
    const effect = {
      status: 404,
      body: '<ErrorResponse><Error><Code>NoSuchEntity</Code></Error></ErrorResponse>',
    };
    const catchUp = scene.aws.faults.inject({ action: 'iam:GetInstanceProfile', effect });
    await lookAgain(nodeClass);
    const { Ready } = await scene.statusWhere(
      nodeClass,
      ({ InstanceProfileReady }) => InstanceProfileReady.message,
    );
    assert.equal(Ready.status, 'True');
    catchUp();
    await scene.condition(nodeClass, 'InstanceProfileReady', 'InstanceProfileReady');
    assert.deepEqual(await scene.profilesOf(nodeClass), [nodeClass.status.instanceProfile]);
  });

  it('neither adds a profile nor reuses a name when an exported manifest puts an old record back', async () => {
    const nodeClass = await scene.readyClass();
    const { annotations } = (await scene.readClass(nodeClass)).metadata;
    const reapply = (spec) => scene.patchClass(nodeClass, { metadata: { annotations }, spec });
    await reapply({ role: await addRole('b') });
    const { instanceProfile } = await scene.ready(nodeClass);
    await untilOnly(nodeClass, instanceProfile);

    await reapply({ userData: 'edited' });
    assert.equal((await scene.ready(nodeClass)).instanceProfile, instanceProfile);
    await reapply({ role: NODE_ROLE });
    const third = (await scene.ready(nodeClass)).instanceProfile;
    assert.notEqual(third, nodeClass.status.instanceProfile);
    await untilOnly(nodeClass, third);
  });

  it('remembers that a class had a role though its annotations are wiped', async () => {
    const nodeClass = await scene.readyClass();
    const deleteClaim = await scene.addClaim(nodeClass, 'launching');
    await scene.editClass(nodeClass, { role: null, instanceProfile: 'supplied' });
    await scene.ready(nodeClass);
    await scene.patchClass(nodeClass, { metadata: { annotations: null }, spec: { userData: 'edited' } });
    await scene.ready(nodeClass);
    await scene.deleteClass(nodeClass);
    await deleteClaim();
    await scene.tornDown(nodeClass);
  });

  it('names the action that is really missing', async () => {
    const message = 'User: mortise is not authorized to perform: iam:PassRole on resource: role';
    const body = `<ErrorResponse><Error><Code>AccessDenied</Code><Message>${message}</Message></Error></ErrorResponse>`;
    scene.aws.faults.inject({ action: 'iam:AddRoleToInstanceProfile', effect: { status: 403, body } });
    const condition = await scene.condition(
      await scene.addClass(),
      'InstanceProfileReady',
      'InstanceProfileCreationFailed',
    );
    assert.match(condition.message, /Allow iam:PassRole/);
  });

  it("does not take over another class's profile through a copied manifest", async () => {
    const original = await scene.readyClass();
    const copy = await scene.addClass(
      {},
      { annotations: (await scene.readClass(original)).metadata.annotations },
    );
    assert.notEqual((await scene.ready(copy)).instanceProfile, original.status.instanceProfile);
    await scene.deleteClass(copy);
    await scene.tornDown(copy);
    assert.deepEqual(await scene.rolesOf(original.status.instanceProfile), [NODE_ROLE]);
  });

  it('never calls IAM for a class that only ever had a supplied profile', async () => {
    scene.aws.faults.inject({ effect: 'hang', when: ({ action }) => action.startsWith('iam:') });
    const nodeClass = await scene.readyClass({ instanceProfile: 'sandbox_2024' });
    await scene.editClass(nodeClass, { instanceProfile: 'second' });
    assert.equal((await scene.ready(nodeClass)).instanceProfile, 'second');
    await scene.deleteClass(nodeClass);
    await scene.tornDown(nodeClass);
    assert.deepEqual(scene.iamCalls(), []);
  });

  it('still cleans up for a class that had a role before, and reports while it may not', async () => {
    const supplied = await scene.addProfile(`${scene.namespace}-supplied`);
    const nodeClass = await scene.readyClass();
    const allow = scene.aws.faults.inject({
      effect: 'deny',
      when: ({ action }) => action.startsWith('iam:'),
    });
    await scene.editClass(nodeClass, { role: null, instanceProfile: supplied });
    assert.equal((await scene.ready(nodeClass)).instanceProfile, supplied);
    await scene.deleteClass(nodeClass);
    assert.match(
      (await scene.condition(nodeClass, 'CleanupBlocked', 'AwsDenied')).message,
      /iam:GetInstanceProfile/,
    );

    allow();
    await scene.tornDown(nodeClass);
    assert.deepEqual(
      scene.iamCalls().filter(({ profile }) => profile === supplied),
      [],
    );
  });

  it("leaves a profile of its own that another class has come to name as the user's", async () => {
    const maker = await scene.readyClass();
    await scene.readyClass({ instanceProfile: maker.status.instanceProfile });
    await scene.deleteClass(maker);
    await scene.classGone(maker);
    assert.deepEqual(await scene.rolesOf(maker.status.instanceProfile), [NODE_ROLE]);
  });
});

slowDescribe('profiles that Karpenter left', () => {
  const scene = useClassScene();

  it('adopts the one in status if it is provably its own, and replaces any other', async () => {
    await scene.account.addRole('earlier');
    const [scoped, legacy, outdated, foreign] = await Promise.all([1, 2, 3, 4].map(() => scene.addClass()));
    const left = new Map([
      [
        scoped,
        await scene.addProfile('sandbox_101', { Path: scene.pathOf(scoped), tags: scene.tagsOf(scoped) }),
      ],
      [legacy, await scene.addProfile('sandbox_102', { tags: scene.tagsOf(legacy) })],
      [
        outdated,
        await scene.addProfile('sandbox_103', { tags: scene.tagsOf(outdated), RoleName: 'earlier' }),
      ],
      [foreign, await scene.addProfile('sandbox_104')],
    ]);
    for (const [nodeClass, instanceProfile] of left)
      await scene.setClassStatus(nodeClass, { instanceProfile });
    await scene.startMortise(['run', OWN, ...NO_TIMERS]);

    const isAdopted = [];
    for (const [nodeClass, name] of left)
      isAdopted.push((await scene.ready(nodeClass)).instanceProfile === name);
    assert.deepEqual(isAdopted, [true, true, false, false]);
    await until('the outdated one is gone', async () => !(await scene.profile('sandbox_103')));

    for (const nodeClass of left.keys()) await scene.deleteClass(nodeClass);
    for (const nodeClass of left.keys()) await scene.tornDown(nodeClass);
    assert.deepEqual(
      [await scene.profile('sandbox_102'), await scene.rolesOf('sandbox_104')],
      [undefined, [NODE_ROLE]],
    );
  });
});
