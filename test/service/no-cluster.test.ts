import assert from 'node:assert/strict';
import { pino } from 'pino';
import { awsActivities } from '../../src/activities/index.js';
import { connectEc2 } from '../../src/clients/aws/call.js';
import { awsClients } from '../../src/clients/aws/resources.js';
import { TemplateWorkflows } from '../../src/clients/temporal/template-workflows.js';
import { sweepSpec, WorkflowClient } from '../../src/clients/temporal/workflow-client.js';
import { CLUSTER_NAME, REGION } from '../../src/sandbox/environment.js';
import { WorkerHost } from '../../src/workers/worker.js';
import { useClassScene } from '../support/class-scene.js';
import { until } from '../support/scene.js';
import { slowDescribe } from '../support/size.js';
import { useQuietRuntime } from '../support/temporal-runtime.js';

slowDescribe('a worker with the AWS activities alone @e2e', () => {
  const scene = useClassScene();
  useQuietRuntime();

  it("deletes a cluster's launch template with no Kubernetes client", async () => {
    await scene.addTemplate(`${scene.namespace}-ours`, scene.tagsOf({ name: 'gone' }));
    await scene.addTemplate(`${scene.namespace}-theirs`, { 'eks:eks-cluster-name': 'other' });
    const log = pino({ enabled: false });
    const workflows = new WorkflowClient(scene.sandbox.temporal, scene.namespace, log);
    const activities = awsActivities({
      ...awsClients(await connectEc2(), CLUSTER_NAME),
      log,
      account: { cluster: CLUSTER_NAME, clusterUid: 'gone', region: REGION },
      templateWorkflows: new TemplateWorkflows(workflows, CLUSTER_NAME, 0),
      sweepMs: 60_000,
      karpenter: { standbyReason: undefined },
      listNodeClasses: async () => [],
    });
    const temporal = { namespace: 'default', connection: { address: scene.sandbox.temporalAddress } };
    const stopping = new AbortController();
    const running = new WorkerHost({ temporal, taskQueue: scene.namespace, activities, log }).run(
      stopping.signal,
    );
    try {
      await workflows.ensureRunning(sweepSpec(CLUSTER_NAME, scene.namespace, { onlyTemplates: true }));
      await until('a template is gone', async () => (await scene.templateNames()).length < 2);
      assert.deepEqual(await scene.templateNames(), [`${scene.namespace}-theirs`]);
    } finally {
      stopping.abort();
      await running;
    }
  });
});
