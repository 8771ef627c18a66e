import { once } from 'node:events';
import { mkdtempSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { until } from '../../sandbox/until.js';
import { install } from '../../src/clients/programs/conda.js';
import { expectOk, Program } from '../../src/clients/programs/program.js';
import { freePort } from '../../src/workers/ports.js';

/** Adds up those series of a metric, in Prometheus's text format, that match every pattern. */
export function sumOfSeries(lines, name, ...patterns) {
  return lines
    .filter((line) => line.startsWith(`${name}{`) && patterns.every((one) => one.test(line)))
    .reduce((sum, line) => sum + Number(line.split(' ').at(-1)), 0);
}

const PROMETHEUS = { name: 'prometheus', packages: ['prometheus=2.34.0'] };

/** A real Prometheus on loopback, which scrapes these URLs five times a second until the test ends. */
export async function startPrometheus(scene, ...targets) {
  const bin = await install(PROMETHEUS, { report: console.error });
  const folder = mkdtempSync(join(scene.sandbox.folder, 'prometheus-'));
  const static_configs = [
    { targets: targets.map((url) => new URL(url).host), labels: { namespace: 'mortise' } },
  ];
  writeFileSync(
    join(folder, 'config.yaml'),
    JSON.stringify({ scrape_configs: [{ job_name: 'test', scrape_interval: '200ms', static_configs }] }),
  );

  const url = `http://127.0.0.1:${await freePort()}`;
  const args = [
    `--config.file=${folder}/config.yaml`,
    `--storage.tsdb.path=${folder}`,
    `--web.listen-address=${new URL(url).host}`,
  ];
  const server = new Program({
    command: join(bin, 'prometheus'),
    args,
    env: {},
    logFile: join(folder, 'log'),
  });
  scene.ending.signal.addEventListener('abort', () => void server.kill());
  await server.ready(() => expectOk(`${url}/-/ready`));

  const query = async (expression) =>
    (await (await fetch(`${url}/api/v1/query?${new URLSearchParams({ query: expression })}`)).json()).data
      .result;
  await until('it has scraped', async () => (await query('up == 1')).length === targets.length);
  return { url, query };
}

/** Serves whatever `read` gives as metrics, until the test ends. */
export async function startExporter(scene, read) {
  const server = createServer((_request, response) => response.end(`${read()}\n`));
  await once(server.listen(0, '127.0.0.1'), 'listening');
  scene.ending.signal.addEventListener('abort', () => server.close().closeAllConnections());
  return `http://127.0.0.1:${server.address().port}`;
}
