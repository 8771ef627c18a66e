import assert from 'node:assert/strict';
import { pdbManifest, workloadManifest } from '../../sandbox/manifests.js';
import { ofType, OWN_QUIETLY } from '../support/claim-scene.js';
import { nodeOf, usePoolScene } from '../support/pool-scene.js';
import { until } from '../support/scene.js';
import { slowDescribe } from '../support/size.js';

slowDescribe('why, beside a running Mortise', () => {
  const scene = usePoolScene(['run', ...OWN_QUIETLY]);
  it('blames the replacement that cannot be scheduled, not the pod that waits for it, and links the workflow', async () => {
    await scene.ageInstances();
    const node = await scene.node();
    const { namespace } = scene;
    await scene.sandbox.create(
      workloadManifest('Deployment', 'web', {
        namespace,
        replicas: 3,
        pod: { terminationGracePeriodSeconds: 700 },
      }),
      pdbManifest('web', namespace, 'web', { maxUnavailable: 1 }),
    );
    await until(
      'its PDB allows one',
      async () => (await scene.api.get(scene.budgetPath('web'))).status.disruptionsAllowed === 1,
    );
    await scene.delete(node);

    const recorded = await scene.blockedBy(node, 'ReplacementUnschedulable');
    const [why] = (
      await scene.json(['why', node.name], {
        CLUSTER_NAME: undefined,
        TEMPORAL_ADDRESS: undefined,
        MORTISE_TEMPORAL_UI_URL: undefined,
      })
    ).items;
    assert.deepEqual(
      why.blockers.map(({ kind, subject, owner, sinceMs }) => [kind, subject, owner, sinceMs]),
      [[recorded.kind, recorded.subject, 'Deployment/web', recorded.sinceMs]],
    );
    assert.match(why.blockers[0].message, /cannot be scheduled \("0\/1 nodes are available/);
    assert.equal((await scene.readPod(recorded.subject.split('/').at(-1))).nodeName, undefined);
    assert.equal(
      why.workflowUrl,
      `${scene.sandbox.temporalUi}/namespaces/default/workflows/${encodeURIComponent(scene.workflow(node).workflowId)}`,
    );
    await scene.paste(why.blockers[0]);
    await scene.terminated(node);
  });

  it('passes on what only the worker can know: a denied action, on a Node and on a claim that has none', async () => {
    const node = await scene.node();
    scene.sandbox.kubelet.bootOutcome = () => 'absent';
    const claim = await scene.launched(await scene.claim(await scene.readyClass()));
    assert.match((await scene.explained(claim.name, 'NodeNotJoined')).message, /No Node with the providerID/);
    const allow = scene.aws.faults.inject({ action: 'ec2:TerminateInstances', effect: 'deny' });
    await Promise.all([scene.delete(node), scene.deleteClaim(claim)]);
    for (const { name } of [node, claim])
      assert.match((await scene.explained(name, 'AwsDenied')).message, /Allow ec2:TerminateInstances/);
    allow();
    await scene.ended(claim);
  });

  it('follows a pool to its halt and to the node that it waits for, and a class to its claims and its instances', async () => {
    const nodeClass = await scene.readyClass();
    const pool = await scene.steadyPool(nodeClass, { replicas: 1 });
    await scene.editPool(pool, { template: { spec: { requirements: [ofType('m5.huge')] } } });
    assert.match((await scene.explained(pool.name, 'RolloutHalted')).fix, /mortise.sh\/halted-$/);
    assert.match(
      await scene.ok('status'),
      RegExp(`nodepool/${pool.name} +Mortise +Replacing +\\d+s +RolloutHalted`),
    );

    const open = await scene.guardedPod(nodeOf(pool.claims[0]), 'app');
    await scene.editPool(pool, { replicas: 0 });
    await until('it shows the culprit', async () =>
      /Waiting for 1 Node:.*BudgetUnsatisfiable/s.test(await scene.ok('why', `nodepool/${pool.name}`)),
    );
    await open();
    await scene.steady(pool, 0);

    await scene.running(await scene.claim(nodeClass));
    await scene.launchWith(nodeClass.status.instanceProfile);
    await scene.deleteClass(nodeClass);
    await scene.paste(await scene.explained(nodeClass.name, 'NodeClaimRemains'));
    await scene.paste(await scene.explained(nodeClass.name, 'ProfileInUse'));
    await scene.tornDown(nodeClass);
  });

  it("serves its metrics and Karpenter's on one port, with no node or pod in a label @e2e", async () => {
    const pool = await scene.steadyPool(await scene.readyClass(), { replicas: 1 });
    const node = nodeOf(pool.claims[0]);
    const open = await scene.guardedPod(node, 'measured');
    scene.aws.faults.inject({ action: 'ec2:TerminateInstances', effect: 'throttle', times: 1 });
    await scene.editPool(pool, { replicas: 0 });
    const blocked = await until(
      'it is counted as blocked',
      async () =>
        /^mortise_terminations_blocked\{kind="BudgetUnsatisfiable"\} 1$/m.test(await scene.metrics()) &&
        scene.metrics(),
    );
    assert.match(blocked, /^mortise_terminations\{phase="Draining"\} 1$/m);
    assert.ok(Number(/^mortise_oldest_termination_age_seconds (.+)$/m.exec(blocked)[1]) > 0);
    await open();
    await scene.steady(pool, 0);
    await scene.sweep();

    // The SDK's own metrics are left out of a scrape if they take over 2 s.
    const text = await until("a scrape has the SDK's metrics", async () => {
      const scraped = await scene.metrics();
      return scraped.includes('\ntemporal_') && scraped;
    });
    for (const series of [
      'mortise_evictions_total{result="refused_by_budget"}',
      'mortise_evictions_total{result="evicted"}',
      'mortise_termination_phase_duration_seconds_count{phase="Draining"}',
      'mortise_aws_calls_total{action="ec2:CreateFleet",result="ok"}',
      'mortise_aws_throttles_total{action="ec2:TerminateInstances"} 1',
      'mortise_leaks{kind="instance"} 0',
      'mortise_terminations{phase="Draining"} 0',
      'karpenter_pods_eviction_requests_total{code="429"}',
      `karpenter_nodeclaims_created_total{reason="provisioned",nodepool="${pool.name}"} 1`,
      `karpenter_nodeclaims_termination_duration_seconds_count{nodepool="${pool.name}"} 1`,
      `karpenter_nodes_drained_total{nodepool="${pool.name}"} 1`,
      `karpenter_nodes_terminated_total{nodepool="${pool.name}",zone="us-west-2`,
      `karpenter_nodes_lifetime_duration_seconds_count{nodepool="${pool.name}"} 1`,
      'temporal_activity_execution_latency',
    ])
      assert.ok(text.includes(`\n${series}`), series);
    assert.doesNotMatch(blocked + text, RegExp(`${node.name}|measured|${pool.claims[0].name}`));
  });
});
