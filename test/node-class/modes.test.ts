import assert from 'node:assert/strict';
import { objectPath, workloadManifest } from '../../sandbox/manifests.js';
import { NODE_CLASSES } from '../../src/clients/kubernetes/karpenter.js';
import { OUR_CRDS, OWN, useClassScene } from '../support/class-scene.js';
import { NO_MINIMUM, until } from '../support/scene.js';
import { slowDescribe } from '../support/size.js';

slowDescribe("who owns Karpenter's objects", () => {
  const scene = useClassScene();

  const standsBy = (reason) =>
    until(`it is ready, and stands by for ${reason}`, async () =>
      RegExp(`^200 ok\nStanding by.*${reason}`).test(await scene.readiness()),
    );

  /** Proves that Mortise has been at work for a while. */
  async function terminatePlainNode() {
    const node = await scene.node();
    await scene.delete(node);
    await scene.terminated(node);
  }

  async function assertUntouched(nodeClass) {
    const { metadata, status } = await scene.readClass(nodeClass);
    assert.deepEqual([metadata.finalizers, status, scene.iamCalls()], [undefined, undefined, []]);
  }

  function karpenter(name, labels, image = 'pause') {
    const manifest = workloadManifest('Deployment', name, {
      namespace: scene.namespace,
      replicas: 1,
      pod: { containers: [{ name: 'main', image }] },
    });
    return { ...manifest, metadata: { ...manifest.metadata, labels } };
  }

  it('writes nothing to a class in observe mode, and ends a run that own mode left', async () => {
    await scene.startMortise(['run', OWN]);
    const owned = await scene.readyClass({ instanceProfile: 'supplied' });
    await scene.mortise.stop(30_000);
    const observed = await scene.addClass();
    await scene.startMortise(['run', NO_MINIMUM]);
    await scene.deleteClass(owned);
    await scene.classWorkflow(owned).signal('lookAgain');

    assert.equal((await scene.classWorkflow(owned).result()).outcome, 'Released');
    await terminatePlainNode();
    await assertUntouched(observed);
    assert.deepEqual((await scene.readClass(owned)).metadata.finalizers, ['karpenter.k8s.aws/termination']);
    await scene.keepHistory(scene.classWorkflow(owned), 'class-released');
  });

  it('stands by for a Deployment and then for its Lease, serving plain Nodes meanwhile', async () => {
    const deployment = karpenter('autoscaler', { 'app.kubernetes.io/name': 'karpenter' });
    const lease = {
      apiVersion: 'coordination.k8s.io/v1',
      kind: 'Lease',
      metadata: { name: 'karpenter-leader-election', namespace: scene.namespace },
    };
    const renewed = (agoMs) => ({
      spec: { renewTime: new Date(Date.now() - agoMs).toISOString().replace('Z', '000Z') },
    });
    await scene.sandbox.create(deployment);
    const nodeClass = await scene.addClass();
    await scene.startMortise(['run', OWN, NO_MINIMUM, '--resync-interval=1h']);
    await standsBy('Deployment');
    await terminatePlainNode();
    await until('the log says so', () =>
      /Standing by, because Karpenter's Deployment/.test(scene.mortise.output()),
    );

    await scene.sandbox.create({ ...lease, ...renewed(0) });
    await scene.api.patch(objectPath(deployment), 'merge', { spec: { replicas: 0 } });
    await standsBy('Lease');
    await assertUntouched(nodeClass);

    await scene.api.patch(objectPath(lease), 'merge', renewed(58_000));
    await scene.ready(nodeClass);
  });

  it('stops an open run from changing anything when Karpenter comes back', async () => {
    await scene.startMortise(['run', OWN]);
    const nodeClass = await scene.readyClass();
    const deployment = karpenter('karpenter', {}, 'mirror.example.com/karpenter:1.14.1');
    await scene.sandbox.create(deployment);
    await standsBy('Deployment');
    const { metadata } = await scene.deleteClass(nodeClass);
    await scene.classWorkflow(nodeClass).signal('lookAgain');

    await until(
      'the run stands by',
      async () =>
        (await scene.classWorkflow(nodeClass).query('status')).blockers.first[0].kind === 'StandingBy',
    );
    assert.equal((await scene.readClass(nodeClass)).metadata.resourceVersion, metadata.resourceVersion);
    assert.equal((await scene.profilesOf(nodeClass)).length, 1);
    await scene.api.delete(objectPath(deployment));
    await scene.tornDown(nodeClass);
  });

  it('stands by while it may not look for Karpenter, and needs no more than deploy/rbac.yaml', async () => {
    const limited = await scene.grantRbacFile({ without: 'leases' });
    const nodeClass = await scene.addClass();
    await scene.startMortise(['run', OWN], limited);
    await standsBy('cannot list resource "leases"');
    await assertUntouched(nodeClass);

    await scene.grantRbacFile();
    await scene.ready(nodeClass);
    await scene.deleteClass(nodeClass);
    await scene.tornDown(nodeClass);
  });

  it("carries on from the class when Temporal's database is lost @e2e", async () => {
    await scene.startMortise(['run', OWN, '--resync-interval=1s']);
    const nodeClass = await scene.readyClass();
    await scene.sandbox.killTemporal({ loseDatabase: true });
    await scene.sandbox.startTemporal();
    await until(
      'it runs again',
      async () => (await scene.classWorkflow(nodeClass).query('status')).phase === 'Ready',
    );
    assert.deepEqual(await scene.profilesOf(nodeClass), [nodeClass.status.instanceProfile]);
  });

  it('is at ease without the CRDs, and notices when they arrive', async () => {
    await scene.useCrds(undefined);
    await until('they are no longer served', () =>
      scene.api.get(NODE_CLASSES.path).then(
        () => false,
        () => true,
      ),
    );
    await scene.startMortise(['run', OWN, NO_MINIMUM]);
    await terminatePlainNode();
    assert.equal(await scene.readiness(), '200 ok\n');
    assert.doesNotMatch(scene.mortise.output(), /Cannot watch/);

    await scene.useCrds(OUR_CRDS);
    await scene.readyClass();
  });
});
