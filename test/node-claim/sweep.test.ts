import assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { OWN_QUIETLY, useClaimScene } from '../support/claim-scene.js';
import { OUR_CRDS } from '../support/class-scene.js';
import { until } from '../support/scene.js';
import { slowDescribe } from '../support/size.js';

const ELEVEN_MINUTES_MS = 11 * 60_000;

slowDescribe('the sweep', () => {
  const scene = useClaimScene(['run', ...OWN_QUIETLY]);

  async function orphan({ ageMs = ELEVEN_MINUTES_MS, tags = {} } = {}) {
    const launched = {
      'mortise.sh/cluster-uid': scene.clusterUid,
      'mortise.sh/nodeclaim-uid': randomUUID(),
      ...tags,
    };
    const machine = await scene.instanceLike({ name: 'gone' }, launched);
    scene.aws.instances.backdate(machine.instanceId, ageMs);
    return machine;
  }
  const livingOf = async (machines) => {
    const ids = (await scene.instances())
      .filter(({ State }) => State.Name === 'running')
      .map(({ InstanceId }) => InstanceId);
    return machines.filter(({ instanceId }) => ids.includes(instanceId));
  };

  it('ends only old orphans of our own launching, on second sight and five at a time, and reports the rest', async () => {
    const claim = await scene.running(await scene.claim(await scene.readyClass()));
    scene.aws.instances.backdate(claim.instanceId, ELEVEN_MINUTES_MS);
    const orphans = await Promise.all(Array.from({ length: 7 }, () => orphan()));
    const young = await orphan({ ageMs: 9 * 60_000 });
    const ambiguity = await orphan({ tags: { 'mortise.sh/cluster-uid': 'another' } });
    const karpenters = await scene.instanceLike({ name: 'gone' });
    scene.aws.instances.backdate(karpenters.instanceId, ELEVEN_MINUTES_MS);
    const released = await orphan();
    await scene.annotate(await scene.join(released), { 'mortise.sh/released': 'true' });

    const first = await scene.sweep();
    assert.deepEqual([first.instances.reported.total, scene.awsCalls('ec2:TerminateInstances')], [10, []]);
    await scene.sweep();
    assert.equal((await livingOf(orphans)).length, 2);
    const last = await scene.sweep();
    assert.deepEqual(await livingOf(orphans), []);

    const spared = [claim, young, ambiguity, karpenters, released];
    assert.deepEqual(await livingOf(spared), spared);
    assert.match(
      last.instances.reported.first.join('\n'),
      RegExp(`${karpenters.instanceId} has no NodeClaim.*did not launch it`),
    );
    await scene.keepHistory(last.handle, 'sweep');
  });

  it('spares an orphan whose deleted Node was released by hand', async () => {
    const machine = await orphan();
    const node = await scene.join(machine, { labels: { 'karpenter.k8s.aws/ec2nodeclass': 'gone' } });
    await scene.patchNode(node, { metadata: { finalizers: ['karpenter.sh/termination'] } });
    await scene.guardedPod(node, 'app');
    await scene.delete(node);
    await scene.blockedBy(node, 'BudgetUnsatisfiable');
    await scene.annotate(node, { 'mortise.sh/released': 'true' });
    await until('the Node is gone', async () => !(await scene.read(node)));

    await scene.sweep();
    assert.match((await scene.sweep()).instances.reported.first.join(), /it was released/);
    assert.equal(await scene.stateOf(machine), 'running');
  });

  it("does not tag another cluster's instance when its Node is released", async () => {
    const machine = await scene.instanceLike({ name: 'gone' }, {}, { TagSpecifications: [] });
    const node = await scene.join(machine, { labels: { 'karpenter.k8s.aws/ec2nodeclass': 'gone' } });
    await scene.patchNode(node, { metadata: { finalizers: ['karpenter.sh/termination'] } });
    await scene.delete(node);
    await scene.blockedBy(node, 'InstanceNotInCluster');
    await scene.annotate(node, { 'mortise.sh/released': 'true' });
    await until('the Node is gone', async () => !(await scene.read(node)));
    assert.deepEqual(scene.awsCalls('ec2:CreateTags', machine), []);
  });

  it('drains an orphan that has a Node', async () => {
    const node = await scene.join(await orphan());
    const open = await scene.guardedPod(node, 'app');
    await scene.sweep();
    await scene.sweep();
    await scene.blockedBy(node, 'BudgetUnsatisfiable');
    await scene.sweep();
    assert.equal(await scene.stateOf(node), 'running');
    await open();
    await scene.terminated(node);
  });

  it('claims no deletion of a Node that changed after it was listed', async () => {
    const [first, second] = [await orphan(), await orphan()];
    const node = await scene.join(second);
    await scene.sweep();
    const lift = scene.aws.faults.inject({ action: 'ec2:TerminateInstances', effect: 'delay' });
    const sweeping = scene.sweep();
    await until('the sweep is past its lists', () => scene.terminateCalls(first).length > 0);
    await scene.annotate(node, { changed: 'true' });
    lift();

    assert.match((await sweeping).instances.reported.first.join(), /its Node had just changed/);
    assert.equal((await scene.read(node)).deletedAtMs, undefined);
  });

  it('removes claims whose instance is gone, but not with a Ready Node, a live instance or one stale read', async () => {
    const nodeClass = await scene.readyClass();
    const [dead, unready, misread, missing] = await Promise.all(
      [1, 2, 3, 4].map(async () => scene.running(await scene.claim(nodeClass))),
    );
    // A claim that changes under a sweep is left to the next one.
    for (const claim of [dead, unready, misread, missing]) await scene.tagged(claim);
    await scene.terminateExternally(dead.instanceId);
    for (const { node } of [unready, missing]) await scene.sandbox.kubelet.die(node.name);
    const corrections = [misread, missing].map(({ instanceId }) =>
      scene.aws.instances.misreport(instanceId, 'not-found'),
    );
    await until('the dead one is not Ready', async () => !(await scene.read(dead.node)).ready);
    const deleting = async () =>
      (await scene.claims()).filter(({ deletedAtMs }) => deletedAtMs).map(({ name }) => name);

    assert.doesNotMatch((await scene.sweep()).instances.reported.first.join(), /Could not sweep/);
    await scene.ended(dead);
    assert.deepEqual(await deleting(), []);
    await scene.sweep();
    assert.deepEqual(await deleting(), [missing.name]);
    for (const correct of corrections) correct();
  });

  it("deletes the profile of a class that is gone once no instance uses it, and nobody else's", async () => {
    const living = await scene.readyClass();
    const stripped = await scene.readyClass();
    const { instanceProfile } = stripped.status;
    const instanceId = await scene.launchWith(instanceProfile);
    await scene.deleteClass(stripped);
    await scene.patchClass(stripped, { metadata: { finalizers: null } });

    const tags = scene.tagsOf({ name: 'gone' });
    const spared = [
      living.status.instanceProfile,
      await scene.addProfile('untagged', { Path: scene.pathOf({ uid: 'a' }) }),
      await scene.addProfile('ambiguity', {
        Path: scene.pathOf({ uid: 'b' }),
        tags: { ...tags, 'mortise.sh/cluster-uid': 'another' },
      }),
      await scene.addProfile('elsewhere', { Path: '/karpenter/eu-west-1/sandbox/c/', tags }),
      await scene.addProfile('borrowed', { Path: scene.pathOf({ uid: 'd' }), tags }),
    ];
    await scene.readyClass({ instanceProfile: 'borrowed' });

    assert.match(
      (await scene.sweep()).profiles.reported.first.join('\n'),
      RegExp(`${instanceProfile} has no class.*used by ${instanceId}`),
    );
    await scene.terminateExternally(instanceId);
    await scene.sweep();
    assert.equal(await scene.profile(instanceProfile), undefined);
    for (const name of spared) assert.ok(await scene.profile(name), name);
  });

  it('deletes nothing without a whole list from Kubernetes, and counts its two sightings afresh', async () => {
    const machine = await orphan();
    const profile = await scene.addProfile('leaked', {
      Path: scene.pathOf({ uid: 'e' }),
      tags: scene.tagsOf({ name: 'gone' }),
    });
    const allow = scene.aws.faults.inject({ action: 'iam:ListInstanceProfiles', effect: 'deny' });
    assert.match(
      (await scene.sweep()).profiles.reported.first[0],
      /Could not sweep.*iam:ListInstanceProfiles/,
    );
    allow();

    await scene.useCrds(undefined);
    const blind = await scene.sweep();
    assert.match(blind.instances.reported.first[0], /Could not sweep instances/);
    assert.ok(await scene.profile(profile));
    await scene.useCrds(OUR_CRDS);
    await until('a sweep sees it again', async () => (await scene.sweep()).instances.suspects.length === 1);
    assert.equal(await scene.stateOf(machine), 'running');
  });
});

slowDescribe("the sweep's Schedule @e2e", () => {
  const scene = useClaimScene();

  it('follows --sweep-interval, fires by itself, and has a worker stop counting leaks once it no longer sweeps', async () => {
    await scene.startMortise(['run', ...OWN_QUIETLY, '--sweep-interval=1s']);
    const profile = await scene.addProfile('forgotten', {
      Path: scene.pathOf({ uid: 'f' }),
      tags: scene.tagsOf({ name: 'gone' }),
    });
    await until('it is swept', async () => !(await scene.profile(profile)));
    assert.equal((await scene.schedule.describe()).spec.intervals[0].every, 1000);

    const isCounting = async () => /^mortise_leaks\{/m.test(await scene.metrics());
    await until('it counts leaks', isCounting);
    await scene.schedule.pause();
    await until('its count has lapsed', async () => !(await isCounting()));
  });
});
