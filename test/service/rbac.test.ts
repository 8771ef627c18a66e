import assert from 'node:assert/strict';
import { NO_MINIMUM, until, useScene } from '../support/scene.js';
import { slowDescribe } from '../support/size.js';

slowDescribe('RBAC @e2e', () => {
  const scene = useScene();

  it('names each denied request, and needs no more than deploy/rbac.yaml', async () => {
    const variables = await scene.grantRbacFile({ without: 'persistentvolumes' });
    const blind = scene.sandbox.spawnMortise(['run'], variables);
    assert.equal(await blind.exited, 1);
    assert.match(blind.output(), /cannot list resource "persistentvolumes".*deploy\/rbac.yaml/);

    // A refusal that passes, as from an API server that is starting, ends nothing.
    const patient = scene.sandbox.spawnMortise(['run', NO_MINIMUM], variables);
    await until('it is refused', () => patient.logged('Kubernetes refused; asking once more'));
    patient.signal('SIGSTOP');
    await scene.grantRbacFile({ without: 'pods/eviction' });
    patient.signal('SIGCONT');
    await patient.started();
    const node = await scene.node();
    await scene.guardedPod(node, 'app');
    await scene.delete(node);
    assert.match(
      (await scene.blockedBy(node, 'EvictionRefused')).message,
      /cannot create resource.*pods\/eviction/,
    );

    await scene.grantRbacFile({ without: 'nodes/status' });
    assert.match(
      (await scene.blockedBy(node, 'KubernetesDenied')).message,
      /cannot patch resource.*nodes\/status/,
    );

    await scene.grantRbacFile();
    await scene.blockedBy(node, 'BudgetUnsatisfiable');
    await scene.annotate(node, { 'mortise.sh/deadline': new Date().toISOString() });
    await scene.terminated(node);
    await scene.event('app', 'Disrupted');
  });
});
