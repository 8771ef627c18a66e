import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { startPrometheus } from '../support/prometheus.js';
import { configFlag, Receiver } from '../support/receiver.js';
import { useRolloutScene } from '../support/rollout-scene.js';
import { NO_MINIMUM, until } from '../support/scene.js';
import { slowDescribe } from '../support/size.js';

slowDescribe('the Grafana dashboard @e2e', () => {
  const scene = useRolloutScene();

  it('has data for each of its queries, from a Prometheus that has scraped a real run', async () => {
    const receiver = await Receiver.start(scene);
    const config = {
      hooks: [{ name: 'a', at: 'pre-drain', url: receiver.url }],
      notifications: [{ name: 'a', url: receiver.url, events: ['terminated'] }],
    };
    await scene.startMortise(['run', NO_MINIMUM, configFlag(scene, config)]);
    const prometheus = await startPrometheus(scene, scene.mortise.logged('Listening').metrics);

    const [held, ...ended] = await scene.nodes(3);
    await scene.annotate(held, { 'mortise.sh/hold': '' });
    await scene.delete(held);
    for (const node of ended) {
      await scene.pod(node, node.name);
      await scene.delete(node);
      await scene.terminated(node);
    }
    await scene.rollOut(await scene.group(1), { all: true, paused: true });

    const { panels, templating } = JSON.parse(readFileSync('deploy/chart/files/dashboard.json', 'utf8'));
    for (const { title, targets } of panels)
      for (const { expr } of targets) {
        const query = expr.replaceAll('$namespace', 'mortise').replaceAll('$__rate_interval', '5m');
        await until(`"${title}" has data`, async () =>
          (await prometheus.query(query)).some(({ value }) => value[1] !== 'NaN'),
        );
        assert.ok(
          (await scene.metrics()).includes(`# TYPE ${/mortise_\w+/.exec(expr)[0].replace('_bucket', '')} `),
          title,
        );
      }

    const [, metric, label] = /label_values\((\w+), (\w+)\)/.exec(templating.list[1].query);
    assert.equal((await prometheus.query(metric))[0].metric[label], 'mortise');
    // The alert rests on this, and a node that is held must not raise it.
    await until(
      'the age leaves out the held node',
      async () => (await prometheus.query('mortise_oldest_termination_age_seconds'))[0].value[1] === '0',
    );
  });
});
