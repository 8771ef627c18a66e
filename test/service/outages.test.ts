import assert from 'node:assert/strict';
import { SEARCH_ATTRIBUTES } from '../../src/domain/temporal/names.js';
import { NO_MINIMUM, until, useScene } from '../support/scene.js';
import { slowDescribe } from '../support/size.js';

slowDescribe('outages', () => {
  const scene = useScene(['run', NO_MINIMUM, '--resync-interval=2s']);

  const probe = async (path) => {
    const response = await fetch(scene.mortise.logged('Listening').health + path);
    return `${response.status} ${await response.text()}`;
  };

  async function blockedNode() {
    const node = await scene.node();
    const openBudget = await scene.guardedPod(node, node.name);
    await scene.delete(node);
    return { node, openBudget, blocker: await scene.blockedBy(node, 'BudgetUnsatisfiable') };
  }

  it('keeps claiming nodes while Temporal is down, and catches up when it returns @e2e', async () => {
    const { node, openBudget } = await blockedNode();
    await scene.sandbox.killTemporal();
    await until('it is not ready', async () => /^503 .*Temporal/.test(await probe('/readyz')));
    assert.equal(await probe('/healthz'), '200 ok\n');
    const second = await scene.node();
    await scene.delete(second);
    await openBudget();

    await scene.sandbox.startTemporal();
    await Promise.all([scene.terminated(node), scene.terminated(second)]);
    assert.equal(await probe('/readyz'), '200 ok\n');
  });

  it('rides out a restart of the API server @e2e', async () => {
    const { node, openBudget } = await blockedNode();
    const ending = await scene.node();
    const finishShutdown = scene.aws.instances.holdShutdown(ending.instanceId);
    await scene.delete(ending);
    await scene.reaches(ending, 'AwaitingTermination');

    await scene.sandbox.controlPlane.killApiServer();
    await until('it is not ready', async () => /^503 cannot watch/.test(await probe('/readyz')));
    finishShutdown();
    await scene.sandbox.controlPlane.startApiServer();
    await openBudget();
    await Promise.all([scene.terminated(node), scene.terminated(ending)]);
  });

  it("carries on from the Node, search attributes restored, when Temporal's database is lost @e2e", async () => {
    const { node, openBudget, blocker } = await blockedNode();
    await scene.sandbox.killTemporal({ loseDatabase: true });
    await scene.sandbox.startTemporal();

    assert.equal((await scene.blockedBy(node, 'BudgetUnsatisfiable')).sinceMs, blocker.sinceMs);
    assert.equal(
      (await scene.workflow(node).describe()).typedSearchAttributes.get(SEARCH_ATTRIBUTES.node),
      node.name,
    );
    await openBudget();
    await scene.terminated(node);
  });

  for (const verb of ['cancel', 'terminate']) {
    it(`starts a run again after someone chose to ${verb} it @e2e`, async () => {
      const { node, openBudget } = await blockedNode();
      const { runId } = await scene.workflow(node).describe();
      await scene.workflow(node)[verb]();
      await until('a new run has begun', async () => (await scene.workflow(node).describe()).runId !== runId);
      await openBudget();
      await scene.terminated(node);
    });
  }

  // This comes last, so that the tests above share one process.
  it('cordons during an AWS outage, names the outage, and resumes', async () => {
    const node = await scene.node();
    const recover = scene.aws.faults.inject({ effect: 'outage' });
    await scene.delete(node);
    assert.ok((await scene.blockedBy(node, 'AwsUnavailable')).clearsByItself);
    assert.ok((await scene.read(node)).unschedulable);
    recover();
    await scene.terminated(node);
  });
});
