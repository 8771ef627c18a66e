import assert from 'node:assert/strict';
import { once } from 'node:events';
import { createServer } from 'node:http';
import { KubeConfig } from '@kubernetes/client-node';
import { pino } from 'pino';
import { KubeApi } from '../../src/clients/kubernetes/api.js';
import { Informer } from '../../src/clients/kubernetes/informer.js';
import { until } from '../../src/sandbox/until.js';

// A real API server cannot be made to expire a watch on demand.
describe('an informer whose watch expires', () => {
  it('hangs up, reads every page again, and drops what has gone meanwhile', async () => {
    const watches = [];
    let names = ['a', 'b'];
    const server = createServer((request, response) => {
      const query = new URL(request.url, 'http://server').searchParams;
      if (query.has('watch')) return watches.push(response) && response.flushHeaders();
      const page = Number(query.get('continue'));
      response.end(
        JSON.stringify({
          metadata: { resourceVersion: '1', continue: page === 0 ? '1' : '' },
          items: [names[page]],
        }),
      );
    });
    await once(server.listen(0, '127.0.0.1'), 'listening');
    const config = new KubeConfig();
    config.loadFromClusterAndUser(
      { name: 'c', server: `http://127.0.0.1:${server.address().port}`, skipTLSVerify: true },
      { name: 'u' },
    );
    const informer = new Informer(new KubeApi(config), { path: '/things', parse: String, keyOf: String });
    const stop = new AbortController();
    const running = informer.run(pino({ enabled: false }), stop.signal);

    await until('it watches', () => watches.length === 1);
    assert.deepEqual(informer.all(), ['a', 'b']);
    names = ['b', 'c'];
    watches[0].write(`${JSON.stringify({ type: 'ERROR', object: { code: 410, message: 'too old' } })}\n`);
    await until('it has hung up and watches again', () => watches[0].destroyed && watches.length === 2);
    assert.deepEqual(informer.all(), ['b', 'c']);

    stop.abort();
    await running;
    server.close();
  });
});
