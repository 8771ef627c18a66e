import assert from 'node:assert/strict';
import { NodeGroup } from '../../sandbox/node-group.js';
import { HOUR_MS } from '../../src/domain/primitives/time.js';
import { until } from '../support/scene.js';
import { slowDescribe } from '../support/size.js';
import { useTeardownScene } from '../support/teardown-scene.js';

const idsOf = (leaks) => leaks.map(({ id }) => id).sort();

slowDescribe('mortise audit', () => {
  const scene = useTeardownScene();
  const owned = { 'kubernetes.io/cluster/sandbox': 'owned' };

  it('lists what the controllers and the VPC CNI have left, and spares what the cluster still uses', async () => {
    const { namespace } = scene;
    const [ended, running] = await scene.launch(owned, { count: 2 });
    await scene.endInstances(ended);
    const leaked = [
      ...(await scene.balancersFor('sandbox', `${namespace}/gone`)),
      await scene.addVolume(owned),
      await scene.cniInterface(ended),
    ];
    await Promise.all([
      scene.balancersFor('sandbox', `${namespace}/web`),
      scene.balancersFor('sandbox-2', 'a/b'),
      scene.cniInterface(running),
      scene.addSecurityGroup('terraform', owned),
    ]);
    const storage = {
      capacity: { storage: '1Gi' },
      accessModes: ['ReadWriteOnce'],
      csi: { driver: 'ebs.csi.aws.com', volumeHandle: await scene.addVolume(owned) },
    };
    await scene.sandbox.create(
      {
        apiVersion: 'v1',
        kind: 'Service',
        metadata: { name: 'web', namespace },
        spec: { ports: [{ port: 80 }] },
      },
      { apiVersion: 'v1', kind: 'PersistentVolume', metadata: { name: namespace }, spec: storage },
    );

    const { leaks, missing } = await scene.json(['audit']);
    await scene.api.delete(`/api/v1/persistentvolumes/${namespace}`);
    assert.deepEqual([idsOf(leaks), missing, scene.writes], [leaked.sort(), [], []]);
  });

  it("lists a group's members that never joined, whatever their tags, and not its warm pool", async () => {
    scene.sandbox.kubelet.bootOutcome = () => 'absent';
    const Tags = [{ Key: 'kubernetes.io/cluster/sandbox', Value: 'owned', PropagateAtLaunch: false }];
    const group = await NodeGroup.create(scene.sandbox, 'broken', { size: 2, Tags });
    const ofGroup = [{ Name: 'tag:aws:autoscaling:groupName', Values: [group.name] }];
    const members = await until('it has launched', async () => {
      const ids = (await scene.instances(ofGroup)).map(({ InstanceId }) => InstanceId);
      return ids.length === 2 && ids.sort();
    });
    const [warm] = await scene.launch({ ...owned, 'aws:autoscaling:groupName': group.name });
    assert.doesNotMatch(await scene.ok('audit'), /Nothing has leaked/);

    for (const id of [...members, warm]) scene.aws.instances.backdate(id, HOUR_MS);
    const { leaks } = await scene.json(['audit']);
    assert.deepEqual(idsOf(leaks), members);
    assert.match(leaks[0].reason, /no Node, though it is a member of the Auto Scaling group broken/);
  });

  it('with --cluster-gone needs no cluster, and says what a teardown would delete', async () => {
    const { profile, instances, template, networkInterface } = await scene.leftByKarpenter('old');
    const volume = await scene.addVolume({ 'ebs.csi.aws.com/cluster-name': 'old' });
    const variables = { KUBECONFIG: '/nowhere', CLUSTER_NAME: 'old' };
    assert.match((await scene.cli(['audit'], variables)).stderr, /pass --cluster-gone/);

    const { leaks } = await scene.json(['audit', '--cluster-gone'], variables);
    assert.deepEqual(
      idsOf(leaks.filter(({ removable }) => removable)),
      [profile, ...instances, template, networkInterface].sort(),
    );
    assert.deepEqual([idsOf(leaks.filter(({ removable }) => !removable)), scene.writes], [[volume], []]);
    assert.match((await scene.cli(['audit', '--cluster-gone'])).stderr, /EKS still has the cluster sandbox/);
  });

  it('gives commands that remove all of it, in the order given', async () => {
    const [, , , group] = await scene.balancersFor('old', 'shop/web');
    await scene.addSecurityGroup('of-the-nodes', {}, group);
    await scene.addVolume({ 'kubernetes.io/cluster/old': 'owned' });
    const audit = async () => (await scene.json(['audit', '--cluster-gone', '--cluster-name=old'])).leaks;

    const leaks = await audit();
    assert.deepEqual(
      leaks.map(({ kind }) => kind),
      ['load-balancer', 'load-balancer', 'target-group', 'security-group', 'security-group', 'volume'],
    );
    assert.match(
      leaks.find(({ id }) => id === group).fix,
      /^aws ec2 revoke-security-group-ingress .* && aws ec2 delete-security-group/,
    );
    for (const leak of leaks) await scene.paste(leak);
    assert.deepEqual(await audit(), []);
  });
});
