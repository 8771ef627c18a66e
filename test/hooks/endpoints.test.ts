import assert from 'node:assert/strict';
import { startExporter, startPrometheus } from '../support/prometheus.js';
import { configFlag, Receiver, TOKEN } from '../support/receiver.js';
import { NO_MINIMUM, until, useScene } from '../support/scene.js';
import { slowDescribe } from '../support/size.js';

slowDescribe('a hook that is an endpoint', () => {
  const scene = useScene();
  const hookAt = ({ url }, more = {}) => ({ name: 'decommission', at: 'pre-drain', url, ...more });
  const run = (hooks, variables = {}, role = 'run') =>
    scene.startMortise([role, NO_MINIMUM, '--resync-interval=1s', configFlag(scene, { hooks })], variables);
  const lastAnswer = (node, expected) =>
    until(`its last answer is ${expected}`, async () =>
      (await scene.read(node)).blocked.blockers.find(({ message }) => expected.test(message)),
    );

  it("is called in the file's order, each at its point and only for the nodes that it selects", async () => {
    const receiver = await Receiver.start(scene);
    const states = [];
    const hooks = [
      ['second', 'pre-terminate'],
      ['b', 'pre-drain'],
      ['a', 'pre-drain'],
      ['other', 'pre-drain', 'group=other'],
    ];
    await run(hooks.map(([name, at, nodeSelector]) => hookAt(receiver, { name, at, nodeSelector })));
    const node = await scene.node();
    await scene.pod(node, 'app');
    receiver.reply = async ({ body }) => {
      states.push(`${body.hook} ${body.at} ${await scene.isUntouched('app')} ${await scene.stateOf(node)}`);
      return 204;
    };

    await scene.delete(node);
    await scene.terminated(node);
    assert.deepEqual(states, [
      'b pre-drain true running',
      'a pre-drain true running',
      'second pre-terminate false running',
    ]);
    const { cluster, node: sent } = receiver.requests[0].body;
    assert.deepEqual(
      [cluster, { ...sent, labels: sent.labels['mortise.sh/managed'] }],
      ['sandbox', { ...node, labels: 'true' }],
    );
    assert.equal(new Set(receiver.requests.map(({ key }) => key)).size, 3);
  });

  it('is asked again, with one key, while it is down, flapping, wrong or redirecting, and its URL and token show nowhere', async () => {
    const [receiver, elsewhere] = [await Receiver.start(scene), await Receiver.start(scene)];
    await run(
      [
        {
          name: 'decommission',
          at: 'pre-drain',
          urlEnv: 'HOOK_URL',
          headersEnv: { Authorization: 'HOOK_AUTH' },
        },
      ],
      { HOOK_URL: `${receiver.url}\n`, HOOK_AUTH: 'Bearer s3cret-header' },
    );
    const node = await scene.node();
    receiver.stop();
    await scene.delete(node);
    await lastAnswer(node, /the request failed \(ECONNREFUSED\)/);

    const replies = [
      [() => 'reset', /ECONNRESET/, true],
      [() => [202, '3 partitions left'], /HTTP 202 "3 partitions left"/, true],
      [() => [503, 'x'.repeat(5_000_000)], /HTTP 503 "x{199}…"/, true],
      [() => [307, '', { location: elsewhere.url }], /a redirect, which is not followed/, false],
      [
        ({ path, headers }) => [404, `Cannot POST ${headers.host}${path} as ${headers.authorization}`],
        /HTTP 404 "Cannot POST \[redacted\]/,
        false,
      ],
    ];
    for (const [index, [reply, expected, clearsByItself]] of replies.entries()) {
      receiver.reply = reply;
      if (index === 0) await receiver.restart();
      assert.equal((await lastAnswer(node, expected)).clearsByItself, clearsByItself);
    }

    const shown = [
      await scene.ok('why', node.name),
      await scene.sandbox.shell('kubectl get nodes,events,configmaps -A -o json'),
    ];
    receiver.reply = () => 200;
    shown.push(JSON.stringify(await scene.terminated(node)), scene.mortise.output());
    for (const text of shown)
      assert.doesNotMatch(text, new RegExp(`${TOKEN}|s3cret|${new URL(receiver.url).host}`));
    assert.deepEqual([new Set(receiver.requests.map(({ key }) => key)).size, elsewhere.requests], [1, []]);
    assert.equal(receiver.requests[0].headers.authorization, 'Bearer s3cret-header');
  });

  it('goes on at its timeout if told to, though a request hangs, and otherwise blocks until its fix is pasted', async () => {
    const receiver = await Receiver.start(scene, ({ body }) => (body.hook === 'lax' ? 'hang' : 202));
    await run([
      hookAt(receiver, { name: 'lax', timeout: '1s', onTimeout: 'continue' }),
      hookAt(receiver, { name: 'strict', timeout: '1s' }),
    ]);
    const node = await scene.node();
    await scene.delete(node);

    assert.equal((await lastAnswer(node, /hook strict.*though it timed out/)).clearsByItself, false);
    await scene.paste(await scene.explained(node.name, 'AwaitingHook'));
    assert.deepEqual(
      (await scene.terminated(node)).record.hooks.map(({ outcome }) => outcome),
      ['timed-out', 'skipped'],
    );
  });

  it('is not called for a node that is held', async () => {
    const receiver = await Receiver.start(scene);
    await run([hookAt(receiver)]);
    const node = await scene.node({ annotations: { 'mortise.sh/hold': '' } });
    await scene.delete(node);
    await scene.blockedBy(node, 'Held');
    assert.deepEqual(receiver.requests, []);
  });

  it('trusts a private CA only if it is given', async () => {
    const receiver = await Receiver.start(scene, () => 200, { isTls: true });
    await run([
      hookAt(receiver, { name: 'trusting', caFile: 'apiserver.crt' }),
      hookAt(receiver, { name: 'wary' }),
    ]);
    const node = await scene.node();
    await scene.delete(node);

    await lastAnswer(node, /hook wary.*the request failed \(\w*(CERT|SIGNATURE)/);
    assert.deepEqual(
      receiver.requests.map(({ body }) => body.hook),
      ['trusting'],
    );
  });

  it('is told of a cancellation if it had begun, before it is called for the next retirement, under a new key', async () => {
    const receiver = await Receiver.start(scene, ({ body }) =>
      body.hook === 'first' ? 200 : body.event ? 404 : 202,
    );
    await run(['first', 'second', 'never'].map((name) => hookAt(receiver, { name })));
    const node = await scene.node();
    await scene.annotate(node, { 'mortise.sh/retire': '' });
    await receiver.got(({ hook }) => hook === 'second');

    await scene.ok('cancel', node.name);
    // One that refuses the news does not keep it from the other.
    await receiver.got(({ event, hook }) => event === 'cancelled' && hook === 'first');
    const earlier = receiver.requests.splice(0);
    await scene.annotate(node, { 'mortise.sh/retire': '' });
    await lastAnswer(node, /hook second.*has yet to be told/);
    receiver.reply = () => 200;
    await scene.terminated(node);

    assert.deepEqual(
      receiver.accepted.map(({ event = 'call', hook }) => `${event} ${hook}`),
      ['call first', 'cancelled second', 'call second', 'call never'],
    );
    assert.notEqual(receiver.requests.findLast(({ body }) => body.hook === 'first').key, earlier[0].key);
  });

  it("waits for a real Prometheus's query to have samples, none of them zero", async () => {
    let metrics = '';
    const prometheus = await startPrometheus(scene, await startExporter(scene, () => metrics));
    const promql = (query) => ({ url: prometheus.url, query });
    await run([
      { name: 'in-sync', at: 'pre-drain', promql: promql('in_sync{topic!="a&b"} + 0') },
      { name: 'broken', at: 'pre-terminate', promql: promql('min(') },
    ]);
    const node = await scene.node();
    await scene.delete(node);

    await lastAnswer(node, /Its last answer: no data/);
    metrics = 'in_sync{broker="0"} 1\nin_sync{broker="1"} 0';
    await lastAnswer(node, /zero or NaN in 1 of 2 samples/);
    metrics = 'in_sync{broker="0"} 1\nin_sync{broker="1"} 1';
    assert.equal((await lastAnswer(node, /hook broken.*HTTP 400.*parse error/)).clearsByItself, false);
  });

  it('asks Prometheus only for samples from after the hook began', async () => {
    const answer = JSON.stringify({ data: { resultType: 'vector', result: [] } });
    const prometheus = await Receiver.start(scene, () => [200, answer]);
    await run([{ name: 'in-sync', at: 'pre-drain', promql: { url: prometheus.url, query: 'in_sync' } }]);
    const node = await scene.node();
    const deletedAtMs = Date.now();
    await scene.delete(node);

    const { body, atMs } = await prometheus.got();
    const seconds = Number(/^([1-9]\d*)s$/.exec(body.lookback_delta)?.[1]);
    assert.ok(seconds <= Math.max(1, (atMs - deletedAtMs) / 1000), body.lookback_delta);
  });

  it("is not called again once done, and is under the same key until then, through a killed worker and the loss of Temporal's database @e2e", async () => {
    const receiver = await Receiver.start(scene, ({ body }) => (body.hook === 'first' ? 200 : 'hang'));
    const hooks = ['first', 'second'].map((name) => hookAt(receiver, { name }));
    const callsOf = (name) => receiver.requests.filter(({ body }) => body.hook === name);
    await run(hooks, {}, 'operator');
    const worker = await run(hooks, {}, 'worker');
    const node = await scene.node();
    await scene.delete(node);

    await receiver.got(({ hook }) => hook === 'second');
    await worker.kill();
    await scene.sandbox.killTemporal({ loseDatabase: true });
    await scene.sandbox.startTemporal();
    const before = callsOf('second').length;
    receiver.reply = () => (callsOf('second').length > before + 1 ? 200 : 202);
    await run(hooks, {}, 'worker');

    await scene.terminated(node);
    assert.deepEqual(
      [callsOf('first').length, new Set(callsOf('second').map(({ key }) => key)).size],
      [1, 1],
    );
    assert.match(
      await until('it is in the history', () => scene.ok('history', node.name)),
      /Hooks:\n +The pre-drain hook first was done after \w+\.\n +The pre-drain hook second was done/,
    );
    const { events } = await scene.workflow(node).fetchHistory();
    const payloads = JSON.stringify(events, (_key, value) =>
      value?.type === 'Buffer' ? Buffer.from(value.data).toString() : value,
    ).replace(/"data":"([\w+/=]+)"/g, (_all, data) => Buffer.from(data, 'base64').toString());
    assert.match(payloads, /AwaitingHook/);
    assert.doesNotMatch(payloads, new RegExp(TOKEN));
    await scene.keepHistory(scene.workflow(node), 'hook-endpoint');
  });

  it('a wrong config file stops Mortise before it changes anything, and names the line and the field', async () => {
    const [node] = await scene.unclaimedNodes(1);
    const { code, stderr } = await scene.cli([
      'run',
      configFlag(scene, { hooks: [{ name: 'a', at: 'pre-drain', urlEnv: 'NOT_SET' }] }),
    ]);
    assert.match(stderr, /config-\d+\.yaml:4: hooks\[0\]\.urlEnv: the variable NOT_SET is not set/);
    assert.deepEqual([code, (await scene.read(node)).finalizers], [1, []]);
  });
});
