import assert from 'node:assert/strict';
import { CONFIG_MAP_PATH } from '../../src/clients/kubernetes/installation.js';
import { ClaimScene } from '../support/claim-scene.js';
import { configFlag, Receiver } from '../support/receiver.js';
import { NO_MINIMUM, until, useScene } from '../support/scene.js';
import { slowDescribe } from '../support/size.js';

slowDescribe('notifications', () => {
  const scene = useScene();
  const start = (role, ...notifications) =>
    scene.startMortise([role, NO_MINIMUM, configFlag(scene, { notifications })]);
  const channel = ({ url }, more = {}) => ({
    name: 'on-call',
    url,
    stuckAfter: '1s',
    events: ['stuck', 'unstuck', 'terminated'],
    ...more,
  });
  const eventsOf = (receiver) => receiver.accepted.map(({ event, node }) => `${event} ${node?.name}`);

  it('tell once that a node is stuck, with its culprit and fix, and then that it has gone, and say nothing of a hold', async () => {
    const [json, slack] = [await Receiver.start(scene), await Receiver.start(scene)];
    // The wait for EC2 to shut the instance down must be over before it counts as stuck too.
    const stuckAfter = '10s';
    await start(
      'run',
      channel(json, { stuckAfter }),
      channel(slack, { name: 'slack', format: 'slack', events: ['stuck'], stuckAfter }),
    );
    const [node, held] = await scene.nodes(2);
    await scene.annotate(held, { 'mortise.sh/hold': 'forensics' });
    await scene.annotate(node, {
      'pre-drain.hook.mortise.sh/a': '<!channel> & <https://example.com|*here*>',
    });
    await scene.delete(held, node);

    const { body } = await json.got();
    assert.deepEqual(
      [body.event, body.cluster, body.node.instanceId, body.blocker.kind],
      ['stuck', 'sandbox', node.instanceId, 'AwaitingHook'],
    );
    assert.ok(body.workflowUrl.endsWith(encodeURIComponent(scene.workflow(node).workflowId)));
    const { text, mrkdwn } = (await slack.got()).body;
    assert.match(
      text,
      new RegExp(
        `^\\[sandbox\\] Node ${node.name} has been stuck since .*\\n.*&lt;!channel&gt; &amp; &lt;https.*\\nFix: kubectl annotate .*\\nWorkflow: http://127`,
      ),
    );
    assert.deepEqual([mrkdwn, /[<>]/.test(text)], [false, false]);

    await scene.paste(body.blocker);
    await until('all is told', () => json.accepted.length === 3);
    assert.deepEqual(
      eventsOf(json).sort(),
      ['stuck', 'terminated', 'unstuck'].map((event) => `${event} ${node.name}`),
    );
    assert.equal(slack.requests.length, 1);
  });

  it('turn a mass event into one summary, and delay neither a node nor another receiver while one hangs', async () => {
    const [receiver, hanging] = [await Receiver.start(scene), await Receiver.start(scene, () => 'hang')];
    await start(
      'run',
      channel(hanging, { name: 'hanging', stuckAfter: '1h' }),
      channel(receiver, { stuckAfter: '1h' }),
    );
    const nodes = await scene.nodes(12);
    await scene.delete(...nodes);

    const { body } = await receiver.got();
    assert.deepEqual(
      [body.event, body.count, body.items.length, body.message],
      ['terminated', 12, 10, '12 nodes have been terminated.'],
    );
    await hanging.got();
    const last = await scene.node();
    await scene.delete(last);
    await scene.terminated(last);
    await receiver.got(({ node }) => node?.name === last.name);
    assert.equal(receiver.requests.length, 2);
  });

  it('are retried under one key, and neither lost nor repeated by two operators that are killed @e2e', async () => {
    const statuses = [500, 'reset', 404];
    const receiver = await Receiver.start(scene, () => statuses.shift() ?? 503);
    const startOperators = async () => [
      await start('operator', channel(receiver)),
      await start('operator', channel(receiver)),
    ];
    await start('worker', channel(receiver));
    let operators = await startOperators();
    const node = await scene.node();
    const open = await scene.guardedPod(node, 'app');
    await scene.delete(node);
    await until('it has been tried four times', () => receiver.requests.length >= 4);

    await Promise.all(operators.map((operator) => operator.kill()));
    receiver.reply = () => 200;
    operators = await startOperators();
    await until('it is delivered', () => receiver.accepted.length > 0);
    assert.equal(new Set(receiver.requests.map(({ key }) => key)).size, 1);

    // The node goes while no operator runs.
    const queued = async () =>
      JSON.parse((await scene.api.get(CONFIG_MAP_PATH)).data.notifications).channels['on-call'].queue.length;
    await until('the delivery is recorded', async () => (await queued()) === 0);
    await Promise.all(operators.map((operator) => operator.kill()));
    await open();
    await scene.workflow(node).signal('lookAgain');
    await scene.terminated(node);
    await startOperators();
    await until('all is told', async () => receiver.accepted.length >= 3 && (await queued()) === 0);
    assert.deepEqual(
      eventsOf(receiver).sort(),
      ['stuck', 'terminated', 'unstuck'].map((event) => `${event} ${node.name}`),
    );
  });

  it('wait for as long as the receiver asks', async () => {
    const replies = [[429, '', { 'retry-after': '3' }]];
    const receiver = await Receiver.start(scene, () => replies.shift() ?? 200);
    await start('run', channel(receiver, { events: ['terminated'] }));
    await scene.delete(await scene.node());
    await until('it is delivered', () => receiver.accepted.length > 0);
    const [first, second] = receiver.requests;
    assert.ok(second.atMs - first.atMs >= 3000);
  });

  it('tell of a node that is stuck because no worker runs', async () => {
    const receiver = await Receiver.start(scene);
    await start('operator', channel(receiver));
    await scene.delete(await scene.node());
    assert.equal((await receiver.got()).body.blocker.kind, 'NotStarted');
  });
});

slowDescribe('a notification of leaks', () => {
  const scene = useScene(undefined, { scene: new ClaimScene() });

  it('tells once of what two sweeps in a row have left', async () => {
    const receiver = await Receiver.start(scene);
    await scene.startMortise([
      'run',
      '--karpenter-api=own',
      configFlag(scene, { notifications: [{ name: 'a', url: receiver.url, events: ['leak'] }] }),
    ]);
    const { instanceId } = await scene.instanceLike({ name: 'gone' });
    scene.aws.instances.backdate(instanceId, 11 * 60_000);
    for (let sweeps = 0; sweeps < 3; sweeps++) await scene.sweep();

    assert.match((await receiver.got()).body.message, new RegExp(`${instanceId} has no NodeClaim`));
  });
});
