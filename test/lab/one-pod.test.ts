import assert from 'node:assert/strict';
import { connect } from 'node:net';
import { Lab, MEMORY_FOR_MORTISE_MIB, PATIENCE, PROBE_NAMESPACE } from '../../lab/lab.js';
import { until } from '../../sandbox/until.js';
import { CHART, helm } from '../support/chart.js';

const { LAB_DISK } = process.env;

(LAB_DISK ? describe : describe.skip)('the chart with no Temporal of its own', function () {
  this.timeout(40 * 60_000);
  let lab, group;
  before(async () => {
    lab = await Lab.start(LAB_DISK, MEMORY_FOR_MORTISE_MIB);
    group = await lab.addGroup('workers', 1);
    await helm(['install', 'mortise', CHART, `--namespace=${PROBE_NAMESPACE}`], {
      values: { ...lab.chartValues, temporal: {}, nodeSelector: { group: group.name } },
      KUBECONFIG: lab.sandbox.controlPlane.kubeconfig(),
    });
    await lab.awaitPods(PROBE_NAMESPACE, 1);
  });
  after(() => lab?.stop());

  it('serves its health to the pod network, and its Temporal to nobody', async () => {
    const host = await lab.sandbox.shell(`kubectl -n ${PROBE_NAMESPACE} get pods -o jsonpath={..podIP}`);
    const tryPort = (port) =>
      new Promise((resolve) => {
        const socket = connect(port, host, () => resolve(socket.destroy() && 'open'));
        socket.on('error', ({ code }) => resolve(code));
      });
    assert.deepEqual(await Promise.all([8081, 7233, 8233].map(tryPort)), [
      'open',
      'ECONNREFUSED',
      'ECONNREFUSED',
    ]);
  });

  it('patches the group that it runs on, from a policy', async () => {
    const [old] = await group.nodes();
    await lab.publish(group);
    await lab.sandbox.create({
      apiVersion: 'mortise.sh/v1alpha1',
      kind: 'NodeRolloutPolicy',
      metadata: { name: 'lab' },
      spec: {
        template: { soak: '30s' },
        stages: [{ name: 'all', target: { autoScalingGroup: group.name } }],
      },
    });
    await until('its rollout exists', () => lab.sandbox.shell('kubectl get noderollout lab-all-1'), PATIENCE);
    console.error(
      await lab.sandbox.shell('mortise rollout status lab-all-1 --watch && mortise rollout report lab-all-1'),
    );

    const [[fresh, ...others], [pod, ...more]] = [await group.nodes(), await lab.podsIn(PROBE_NAMESPACE)];
    assert.notEqual(fresh.name, old.name);
    assert.deepEqual(
      [pod.nodeName, pod.ready, more, others.filter(({ name }) => name !== old.name)],
      [fresh.name, true, [], []],
    );
    await lab.sandbox.shell('kubectl wait --for=condition=Fresh noderolloutpolicy/lab --timeout=2m');
  });
});
