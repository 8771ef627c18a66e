import assert from 'node:assert/strict';
import { OWN_QUIETLY } from '../support/claim-scene.js';
import { FROZEN, usePoolScene } from '../support/pool-scene.js';
import { until } from '../support/scene.js';

const REPLICAS = 1000;

// It launches them all, which takes ten minutes on 2 cores.
(process.env.LARGE ? describe : describe.skip)('a pool of 1,000 @e2e', () => {
  const scene = usePoolScene();

  it("keeps its workflow's history and payloads bounded, while it is launched and when all of it drifts", async function () {
    this.timeout(30 * 60_000);
    await scene.startMortise(['run', ...OWN_QUIETLY]);
    const nodeClass = await scene.readyClass();
    const pool = await scene.addPool(nodeClass, { replicas: REPLICAS, ...FROZEN });
    const counted = (name) =>
      until(
        `${REPLICAS} are counted as ${name}`,
        async () => (await scene.poolWorkflow(pool).query('status')).counts[name] === REPLICAS,
        { timeoutMs: 25 * 60_000, everyMs: 5000 },
      );
    await counted('ready');
    await scene.editClass(nodeClass, { userData: 'echo' });
    await counted('toReplace');
    assert.equal(new Set(scene.awsCalls('ec2:CreateFleet').map(({ token }) => token)).size, REPLICAS);

    const { workflowId } = scene.poolWorkflow(pool);
    const lengths = [];
    for await (const { runId } of scene.sandbox.temporal.workflow.list({
      query: `WorkflowId="${workflowId}"`,
    })) {
      const { events } = await scene.sandbox.temporal.workflow.getHandle(workflowId, runId).fetchHistory();
      lengths.push(events.length);
      for (const event of events)
        assert.ok(JSON.stringify(event).length < 12_000, `event ${event.eventId} is small`);
    }
    assert.ok(lengths.length > 0 && Math.max(...lengths) < 600, `its runs have ${lengths} events`);
  });
});
