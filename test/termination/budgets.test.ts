import assert from 'node:assert/strict';
import { POD_BEHAVIOUR } from '../../sandbox/kubelet.js';
import { workloadManifest } from '../../sandbox/manifests.js';
import { deletePod, evictPod, podPath } from '../../src/clients/kubernetes/pods.js';
import { SEARCH_ATTRIBUTES } from '../../src/domain/temporal/names.js';
import { NO_MINIMUM, until, useScene } from '../support/scene.js';
import { scaled, slowIt } from '../support/size.js';

describe('disruption budgets', () => {
  // With no resync to fall back on, only the operator's signals can wake these workflows.
  const scene = useScene(['run', NO_MINIMUM, '--resync-interval=1h']);

  const signalsOf = async (node) =>
    (await scene.eventKinds(scene.workflow(node))).filter((kind) => kind === 'signal').length;

  it('shows an unsatisfiable PDB in the UI and on the Node, and resumes when its fix is run @e2e', async () => {
    const node = await scene.node();
    await scene.sandbox.create(
      workloadManifest('Deployment', 'api', { namespace: scene.namespace, replicas: 1 }),
    );
    await scene.sandbox.shell(`kubectl -n ${scene.namespace} rollout status deployment/api`);
    await scene.budget('api', 'api', { minAvailable: 1 });
    await scene.delete(node);

    const blocker = await scene.blockedBy(node, 'BudgetUnsatisfiable');
    assert.deepEqual([blocker.owner, blocker.clearsByItself], ['Deployment/api', false]);
    const story =
      /Pod \w+\/api-\S+ of Deployment\/api is held by PDB \w+\/api.*cannot clear by itself.*kubectl/s;
    const { condition, ready } = await scene.read(node);
    assert.deepEqual([condition.reason, ready], ['BudgetUnsatisfiable', true]);
    assert.match(condition.message, story);
    assert.match((await scene.event(node.name, 'FailedDraining')).message, story);
    assert.match(await scene.details(node), story);
    const query = `MortiseCluster="sandbox" AND MortiseNode="${node.name}" AND MortiseInstance="${node.instanceId}" AND MortisePhase="Draining" AND MortiseBlocker="BudgetUnsatisfiable"`;
    await until(
      'the UI can filter for it',
      async () => (await scene.sandbox.temporal.workflow.count(query)).count === 1,
    );
    await scene.assertSpared(node);

    await scene.unclaimedNodes(1);
    await scene.paste(blocker);
    await scene.terminated(node);
    const { typedSearchAttributes } = await scene.workflow(node).describe();
    assert.deepEqual(
      [SEARCH_ATTRIBUTES.phase, SEARCH_ATTRIBUTES.blocker].map((key) => typedSearchAttributes.get(key)),
      ['Terminated', undefined],
    );
    const { events } = await scene.workflow(node).fetchHistory();
    const summaries = events
      .filter((event) => event.activityTaskScheduledEventAttributes ?? event.markerRecordedEventAttributes)
      .map((event) => JSON.parse(event.userMetadata.summary.data));
    assert.match(
      summaries.join('\n'),
      /^Cordoning the node\nEvicting pods.*\nBlocked: BudgetUnsatisfiable on pod/,
    );
    await scene.keepHistory(scene.workflow(node), 'budget-opens');
  });

  it('names both PDBs of one pod, finishes a clean node meanwhile, and resumes when one is narrowed', async () => {
    const [node, clean] = await scene.nodes(2);
    await scene.pod(node, 'app');
    await scene.pod(clean, 'other');
    await scene.pod(await scene.node(), 'peer', { labels: { app: 'app' } });
    await scene.budget('lax', 'app', { minAvailable: 0 });
    await scene.budget('quorum', 'app', { minAvailable: 1 });
    await scene.delete(node, clean);

    const { message, fix } = await scene.blockedBy(node, 'BudgetsOverlap');
    assert.match(message, /\/quorum and \w+\/lax/);
    assert.match(fix, /patch pdb lax .*NotIn/);
    await scene.event(node.name, 'FailedDraining');
    await scene.terminated(clean);
    assert.ok(await scene.isUntouched('app'));
    await scene.paste({ fix });
    await scene.terminated(node);
  });

  it('gives a fix that works for a bare pod, and says when a PDB cannot count such pods', async () => {
    const [fixable, uncounted] = await scene.nodes(2);
    await scene.guardedPod(fixable, 'bare');
    await scene.pod(uncounted, 'other');
    await scene.budget('other', 'other', { maxUnavailable: 1 });
    await scene.delete(fixable, uncounted);

    await scene.sandbox.shell((await scene.blockedBy(fixable, 'BudgetUnsatisfiable')).fix);
    await scene.terminated(fixable);
    assert.equal((await scene.blockedBy(uncounted, 'BudgetUncountable')).clearsByItself, false);
  });

  it('tries each pod under a closed PDB only once, and ends all their nodes when it opens', async () => {
    const nodes = await scene.nodes(scaled(3, 8));
    await Promise.all(nodes.map((node) => scene.pod(node, node.name, { labels: { app: 'shared' } })));
    await scene.budget('shared', 'shared', { minAvailable: nodes.length });
    const before = await scene.refusedEvictions();
    await scene.delete(...nodes);
    for (const node of nodes) await scene.blockedBy(node, 'BudgetUnsatisfiable');
    const refused = (await scene.refusedEvictions()) - before;
    assert.equal(refused, nodes.length);

    await scene.api.patch(scene.budgetPath('shared'), 'merge', { spec: { minAvailable: 0 } });
    for (const node of nodes) await scene.terminated(node);
  });

  it('explains a PDB that guards its own unready pods', async () => {
    const node = await scene.node();
    const labels = { app: 'crashing', [POD_BEHAVIOUR.unready]: 'true' };
    await Promise.all(['a', 'b'].map((name) => scene.pod(node, name, { labels })));
    await scene.budget('crashing', 'crashing', { minAvailable: 1 });
    await scene.delete(node);

    await scene.sandbox.shell((await scene.blockedBy(node, 'BudgetGuardsUnhealthyPod')).fix);
    await scene.terminated(node);
  });

  it('moves a Deployment through a PDB that allows one at a time, never below its minimum', async () => {
    const node = await scene.node();
    await scene.sandbox.create(
      workloadManifest('Deployment', 'web', { namespace: scene.namespace, replicas: 4 }),
    );
    await scene.sandbox.shell(`kubectl -n ${scene.namespace} rollout status deployment/web`);
    await scene.budget('web', 'web', { maxUnavailable: 1 });
    await scene.node();
    await scene.record();
    await scene.delete(node);
    await scene.terminated(node);

    const serving = new Set();
    const counts = scene.changes
      .filter(({ metadata }) => metadata.labels.app === 'web')
      .map(({ metadata, status }) => {
        if (status.phase === 'Running' && !metadata.deletionTimestamp) serving.add(metadata.uid);
        else serving.delete(metadata.uid);
        return serving.size;
      });
    assert.equal(Math.min(...counts.slice(4)), 3);
  });

  it('never hits a new pod that has taken the name of the one it was refused', async () => {
    const [node, other] = await scene.nodes(2);
    const openBudget = await scene.guardedPod(node, 'db-0');
    const old = await scene.readPod('db-0');
    await scene.delete(node);
    await scene.blockedBy(node, 'BudgetUnsatisfiable');

    await scene.api.delete(podPath(old), { gracePeriodSeconds: 0 });
    assert.deepEqual(await evictPod(scene.api, old), { outcome: 'gone' });
    await scene.pod(other, 'db-0');
    await openBudget();
    await scene.terminated(node);

    await scene.api.delete(scene.budgetPath('db-0'));
    assert.deepEqual(
      [await evictPod(scene.api, old), await deletePod(scene.api, old, 1)],
      [{ outcome: 'gone' }, { outcome: 'gone' }],
    );
    assert.ok(await scene.isUntouched('db-0'));
  });

  it('signals a blocked node only when what blocks it changes', async () => {
    const [node, witness] = await scene.nodes(2);
    await scene.guardedPod(node, 'app');
    await scene.delete(node);
    await scene.blockedBy(node, 'BudgetUnsatisfiable');
    const signals = await signalsOf(node);

    for (let round = 0; round < 10; round++) {
      const metadata = { annotations: { round: `${round}` } };
      await scene.patchNode(node, { metadata });
      await scene.api.patch(scene.budgetPath('app'), 'merge', { metadata });
      await scene.api.patch(podPath({ namespace: scene.namespace, name: 'app' }), 'merge', { metadata });
    }
    await scene.delete(witness);
    await scene.terminated(witness); // So the operator has seen all of the above.
    assert.equal(await signalsOf(node), signals);
  });

  it('stops showing a blocker that has cleared while the drain goes on', async () => {
    const node = await scene.node();
    const openBudget = await scene.guardedPod(node, 'slow', { labels: { [POD_BEHAVIOUR.exitAfter]: '1h' } });
    await scene.delete(node);
    await scene.blockedBy(node, 'BudgetUnsatisfiable');
    await openBudget();

    await until('the blocker is gone', async () => (await scene.status(node)).blockers.total === 0);
    const { condition, blocked } = await scene.read(node);
    assert.deepEqual([condition.reason, blocked], ['Draining', undefined]);
  });

  slowIt('continues as new however often it is woken, and carries its timeline', async () => {
    const node = await scene.node();
    const openBudget = await scene.guardedPod(node, 'app');
    await scene.delete(node);
    const { sinceMs } = await scene.blockedBy(node, 'BudgetUnsatisfiable');
    const workflow = scene.workflow(node);
    const { runId } = await workflow.describe();

    await until(
      'a new run has begun',
      async () => {
        await workflow.signal('lookAgain');
        return (await workflow.describe()).runId !== runId;
      },
      { everyMs: 1, timeoutMs: 240_000 },
    );
    const firstRun = scene.sandbox.temporal.workflow.getHandle(workflow.workflowId, runId);
    assert.ok((await firstRun.describe()).historyLength < 1500);
    assert.equal((await scene.blockedBy(node, 'BudgetUnsatisfiable')).sinceMs, sinceMs);

    await openBudget();
    const { timeline } = await scene.terminated(node);
    assert.deepEqual(
      timeline.slice(0, 3).map(({ phase, blockedBy }) => [phase, blockedBy?.total]),
      [
        ['Cordoning', undefined],
        ['Draining', undefined],
        ['Draining', 1],
      ],
    );
    assert.equal(
      (await workflow.describe()).typedSearchAttributes.get(SEARCH_ATTRIBUTES.phase),
      'Terminated',
    );
    await scene.keepHistory(firstRun, 'continues-as-new');
    await scene.keepHistory(workflow, 'continued');
  });
});
