import assert from 'node:assert/strict';
import { NO_MINIMUM, until, useScene } from '../support/scene.js';
import { slowDescribe } from '../support/size.js';
import { isEviction } from '../support/webhook.js';

/** For a wait that includes a real timeout of up to 30 s. */
const PAST_A_TIMEOUT = { timeoutMs: 240_000, everyMs: 1000 };

slowDescribe('a request that hangs', () => {
  const scene = useScene();
  let proxy;
  beforeEach(async () => {
    proxy = await scene.apiProxy();
    await scene.startMortise(['run', NO_MINIMUM], {
      KUBECONFIG: proxy.kubeconfig,
    });
  });

  const untilBlocker = (node, matches) =>
    until(
      'the request has timed out',
      async () => (await scene.status(node)).blockers.first.some(matches),
      PAST_A_TIMEOUT,
    );

  for (const failurePolicy of ['Ignore', 'Fail']) {
    it(`names an eviction that waits 30 s on a webhook, whose failure policy is ${failurePolicy}`, async () => {
      const [node, bystander] = await scene.nodes(2);
      await Promise.all([scene.pod(node, 'awaited'), scene.pod(bystander, 'other')]);
      const webhook = await scene.webhook(
        (asked) => (isEviction(asked) && asked.name === 'awaited' ? 'hang' : undefined),
        { failurePolicy, timeoutSeconds: 30 },
      );
      await scene.delete(node, bystander);

      await scene.terminated(bystander);
      await scene.blockedBy(node, 'EvictionUnanswered');
      if (failurePolicy === 'Fail') {
        await untilBlocker(node, ({ kind }) => kind === 'EvictionRefused');
        assert.match((await scene.explained(node.name, 'EvictionRefused')).message, /failed calling webhook/);
        // The deadline's deletion must not wait behind the next eviction.
        await scene.annotate(node, { 'mortise.sh/deadline': new Date().toISOString() });
      } else {
        await until('its pod has gone', async () => !(await scene.readPod('awaited')), PAST_A_TIMEOUT);
      }
      await scene.terminated(node);
      if (failurePolicy === 'Ignore')
        assert.equal(webhook.requests.filter(({ name }) => name === 'awaited').length, 1);
    });
  }

  it('withdraws the evictions that are still queued behind a hanging webhook when the node is held', async () => {
    const node = await scene.node();
    await Promise.all(Array.from({ length: 80 }, (_, index) => scene.pod(node, `app-${index}`)));
    const webhook = await scene.webhook((asked) => (isEviction(asked) ? 'hang' : undefined), {
      timeoutSeconds: 30,
    });
    await scene.delete(node);
    await until('the first have been sent', () => webhook.requests.filter(isEviction).length >= 60);

    await scene.annotate(node, { 'mortise.sh/hold': '' });
    await scene.blockedBy(node, 'Held');
    assert.ok(webhook.requests.filter(isEviction).length <= 64);
  });

  it('names a read that hangs', async () => {
    const node = await scene.node();
    const { lift } = proxy.swallow(
      ({ query }) => query.get('fieldSelector') === `spec.nodeName=${node.name}`,
    );
    await scene.delete(node);

    await untilBlocker(node, ({ message }) => /no answer in/.test(message));
    lift();
    await scene.terminated(node);
  });
});
