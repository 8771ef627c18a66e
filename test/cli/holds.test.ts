import assert from 'node:assert/strict';
import { NO_MINIMUM, useScene } from '../support/scene.js';
import { slowDescribe } from '../support/size.js';

const PRECIOUS = { annotations: { 'karpenter.sh/do-not-disrupt': 'true' }, terminationGracePeriodSeconds: 1 };

slowDescribe('holds and deadlines', () => {
  const scene = useScene(['run', NO_MINIMUM]);

  it('asks before a resume lets a deadline that has passed delete a protected pod', async () => {
    const node = await scene.node();
    await scene.pod(node, 'job', PRECIOUS);
    await scene.annotate(node, { 'mortise.sh/hold': '', 'mortise.sh/deadline': '2020-01-01T00:00:00Z' });
    await scene.delete(node);

    const refused = await scene.cli(['resume', node.name], { input: 'n\n' });
    assert.match(refused.stdout, /Cluster: sandbox at .*has passed.*job +do-not-disrupt/s);
    assert.deepEqual(
      [refused.code, (await scene.read(node)).hold, await scene.isUntouched('job')],
      [1, '', true],
    );
    assert.equal((await scene.cli(['resume', node.name], { input: 'y\n' })).code, 0);
    await scene.terminated(node);
  });

  it('shows a deadline on a live node in status, and cancel removes it', async () => {
    const node = await scene.node();
    await scene.ok('force', node.name, '--in=1h', '--yes');
    const { text } = (await scene.read(node)).deadline;
    assert.match(await scene.ok('status'), RegExp(`DEADLINE\nnode/${node.name} +Mortise +Running .*${text}`));

    assert.match(await scene.ok('cancel', node.name), /Removed the deadline/);
    assert.equal((await scene.read(node)).deadline, undefined);
  });

  it('stops and restarts all that is under way, and keeps a hold that has a reason of its own', async () => {
    const [deleted, retired, forensic, idle] = await scene.nodes(4);
    const opens = [await scene.guardedPod(deleted, 'a'), await scene.guardedPod(retired, 'b')];
    await scene.ok('hold', forensic.name, '--reason=forensics');
    await scene.delete(deleted, forensic);
    await scene.annotate(retired, { 'mortise.sh/retire': '' });
    await scene.blockedBy(retired, 'BudgetUnsatisfiable');

    assert.match(await scene.ok('hold', '--all', '--reason=incident'), /Holding 2 nodes/);
    for (const open of opens) await open();
    for (const node of [deleted, retired]) await scene.blockedBy(node, 'Held');
    assert.deepEqual(
      [await scene.isUntouched('a'), await scene.isUntouched('b'), (await scene.read(idle)).hold],
      [true, true, undefined],
    );

    assert.equal((await scene.cli(['resume', '--all'])).code, 1);
    assert.match(
      await scene.ok('resume', '--all', '--yes'),
      RegExp(`held one by one.*${forensic.name} +"forensics"`, 's'),
    );
    for (const node of [deleted, retired]) await scene.terminated(node);
    await scene.assertSpared(forensic);
  });

  it('takes a node or --all, and not both or neither', async () => {
    for (const args of [['hold'], ['resume', 'a', '--all']]) assert.equal((await scene.cli(args)).code, 2);
  });
});
