import assert from 'node:assert/strict';
import { OWN_QUIETLY, tagsOf, useClaimScene } from '../support/claim-scene.js';
import { until } from '../support/scene.js';
import { slowDescribe } from '../support/size.js';

const action = 'ec2:CreateFleet';
const RECORD = 'mortise.sh/launch';

slowDescribe('exactly one instance for each claim', () => {
  const scene = useClaimScene();
  const start = (variables = {}) => scene.startMortise(['run', ...OWN_QUIETLY], variables);
  const tokens = ({ uid }) =>
    scene.awsCalls(action).flatMap(({ token }) => (token.startsWith(uid) ? token.slice(uid.length) : []));

  async function assertOneInstance(claim) {
    const { instanceId } = await scene.running(claim);
    await until('its instance is the only one', async () => {
      assert.deepEqual(
        (await scene.instancesOf(claim)).map(({ InstanceId }) => InstanceId),
        [instanceId],
      );
      return true;
    });
  }

  /** EC2 does not show new instances by their tag until the returned function is called. */
  const hideFromSearch = () =>
    scene.aws.faults.inject({
      action: 'ec2:DescribeInstances',
      when: ({ body }) => body.includes('nodeclaim-uid'),
      effect: {
        status: 200,
        body: '<DescribeInstancesResponse><reservationSet/></DescribeInstancesResponse>',
      },
    });

  it('when the worker is killed at each write of a launch, before it or after it @e2e', async () => {
    const proxy = await scene.apiProxy();
    await start({ KUBECONFIG: proxy.kubeconfig });
    const nodeClass = await scene.readyClass();
    const writes = ['finalizers', 'unansweredAtMs', 'launched', '"providerID"', '"nodeName"'];
    const moments = writes.flatMap((marker) => [false, true].map((applied) => ({ marker, applied })));
    const claims = await Promise.all(
      moments.map(async ({ marker, applied }, index) => {
        const name = `moment-${index}x`;
        const gate = proxy.swallow(
          ({ method, path, body }) => method === 'PATCH' && path.includes(name) && body.includes(marker),
          { applied },
        );
        const claim = await scene.claim(nodeClass, {}, { name });
        await until(`${name} reaches ${marker}`, () => gate.hits.length > 0);
        return claim;
      }),
    );
    await scene.mortise.kill();
    proxy.stop();

    hideFromSearch();
    await start();
    for (const claim of claims) {
      await assertOneInstance(claim);
      assert.deepEqual([...new Set(tokens(claim))], ['-1']);
    }
    assert.equal((await scene.instances()).length, claims.length);
  });

  it("when a reply is lost and its replay is denied, and then Temporal's database is lost @e2e", async () => {
    await scene.startMortise(['run', ...OWN_QUIETLY, '--resync-interval=1s']);
    const nodeClass = await scene.readyClass();
    hideFromSearch();
    scene.aws.faults.inject({ action, effect: 'lose-reply', times: 1 });
    const allow = scene.aws.faults.inject({ action, effect: 'deny' });
    const claim = await scene.claim(nodeClass);
    await scene.claimCondition(claim, 'Launched', 'Unauthorized');
    // The request that is replayed is the recorded one, not one worked out anew.
    await scene.editClass(nodeClass, { tags: { edited: 'true' } });

    await scene.sandbox.killTemporal({ loseDatabase: true });
    await scene.sandbox.startTemporal();
    allow();
    await assertOneInstance(claim);
    assert.deepEqual([...new Set(tokens(claim))], ['-1']);
    await until('the Schedule is back', () => scene.schedule.describe());
  });

  it('when EC2 forgets a token: the twin is drained and ended', async () => {
    await start();
    const nodeClass = await scene.readyClass();
    scene.aws.fleets.remembersTokens = false;
    scene.aws.faults.inject({ action, effect: 'lose-reply', times: 1 });
    const show = hideFromSearch();
    const claim = await scene.running(await scene.claim(nodeClass));
    await scene.tagged(claim);
    const { InstanceId } = (await scene.instancesOf(claim)).find(
      (instance) => instance.InstanceId !== claim.instanceId,
    );
    const twin = { ...(await scene.read({ name: InstanceId })), instanceId: InstanceId };
    const open = await scene.guardedPod(twin, 'app');

    show();
    await scene.sweep();
    await scene.blockedBy(twin, 'BudgetUnsatisfiable');
    await open();
    await scene.terminated(twin);
    await assertOneInstance(claim);
    assert.equal((await scene.readClaim(claim)).status.providerID, claim.providerID);
  });

  it('which is spared and reported if its claim is released mid-launch', async () => {
    await start();
    const lift = scene.aws.faults.inject({ action, effect: 'delay' });
    const claim = await scene.claim(await scene.readyClass());
    await until('the launch is in flight', () => tokens(claim).length > 0);
    const said = await scene.ok('release', '--all', '--yes', '--karpenter-api=own');
    assert.match(said, RegExp(`${claim.name} .* a launch was under way`));
    lift();

    assert.equal((await scene.claimWorkflow(claim).result()).outcome, 'Released');
    const [instance] = await scene.instancesOf(claim);
    assert.equal(tagsOf(instance)['mortise.sh/released'], 'true');
    assert.match(
      (await scene.sweep()).instances.reported.first.join(),
      RegExp(`${instance.InstanceId} .* released`),
    );
  });

  it('and none for a claim that is deleted mid-launch, whether or not EC2 ever answers', async () => {
    await start();
    const nodeClass = await scene.readyClass();
    const deletedInFlight = async (fault) => {
      const lift = scene.aws.faults.inject({ action, ...fault });
      const claim = await scene.claim(nodeClass);
      await until('the launch is in flight', () => tokens(claim).length > 0);
      await scene.deleteClaim(claim);
      lift();
      return claim;
    };
    const unconfirmed = (claim) =>
      until(
        'it waits for its instance',
        async () =>
          (await scene.claimWorkflow(claim).query('status')).blockers.first[0].kind === 'LaunchUnconfirmed',
      );

    const answered = await deletedInFlight({ effect: 'delay' });
    await scene.ended(answered);
    assert.equal(scene.awsCalls('ec2:TerminateInstances').length, 1);

    const show = hideFromSearch();
    scene.aws.faults.inject({ action, effect: 'lose-reply' });
    const unanswered = await deletedInFlight({ effect: 'lose-reply' });
    await unconfirmed(unanswered);
    assert.equal((await scene.instancesOf(unanswered)).length, 1);
    show();
    await scene.ended(unanswered);
    await scene.claimWorkflow(unanswered).result();
    await scene.keepHistory(scene.claimWorkflow(unanswered), 'claim-deleted-mid-launch');

    scene.aws.faults.clear();
    const dropped = await deletedInFlight({ effect: 'hang' });
    await unconfirmed(dropped);
    const record = JSON.parse((await scene.readClaim(dropped)).metadata.annotations[RECORD]);
    await scene.patchClaim(dropped, {
      metadata: { annotations: { [RECORD]: JSON.stringify({ ...record, unansweredAtMs: 0 }) } },
    });
    await scene.ended(dropped);
    assert.deepEqual(tokens(dropped), ['-1']);
  });
});
