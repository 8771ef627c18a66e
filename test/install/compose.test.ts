import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { AWS_CLI } from '../../sandbox/user-tools.js';
import { install } from '../../src/clients/programs/conda.js';
import { TEMPORAL_TOOLSET } from '../../src/workers/dev-server.js';
import { runTool } from '../support/chart.js';
import { useScene } from '../support/scene.js';
import { slowIt } from '../support/size.js';

async function configured(variables) {
  const args = ['--env-file=/dev/null', 'config', '--no-env-resolution', '--format=json'];
  return JSON.parse(await runTool('docker-compose=5.5.1', 'docker-compose', args, { variables }));
}

describe('docker-compose.yml', () => {
  const scene = useScene();
  const servicesFor = async (variables = {}) =>
    (await configured({ CLUSTER_NAME: 'sandbox', ...variables })).services;

  it('asks for the cluster name', () => assert.rejects(configured({}), /set CLUSTER_NAME/));

  it('passes on a config file only if there is one', async () => {
    const { worker, operator } = await servicesFor({ CONFIG_DIR: '/srv/mortise' });
    for (const { environment, volumes } of [worker, operator])
      assert.equal(
        environment.MORTISE_CONFIG,
        `${volumes.find(({ source }) => source === '/srv/mortise').target}/config.yaml`,
      );
    assert.equal((await servicesFor()).worker.environment.MORTISE_CONFIG, '');
  });

  it('starts in order, checks every server, keeps its database and listens on loopback only', async () => {
    const services = await servicesFor();
    const chain = (name) =>
      Object.entries(services[name].depends_on ?? {}).flatMap(([other, { condition }]) => [
        ...chain(other),
        `${other} ${condition}`,
      ]);
    for (const name of ['worker', 'operator'])
      assert.deepEqual(chain(name), [
        'postgres service_healthy',
        'schema service_completed_successfully',
        'temporal service_healthy',
        'namespace service_completed_successfully',
      ]);
    assert.deepEqual(
      Object.keys(services)
        .filter((name) => !services[name].healthcheck)
        .sort(),
      ['namespace', 'schema'],
    );
    assert.deepEqual(
      [...new Set(Object.values(services).flatMap(({ ports = [] }) => ports.map((port) => port.host_ip)))],
      ['127.0.0.1'],
    );
    assert.equal(services.postgres.volumes[0].source, 'temporal-data');
    assert.match(
      readFileSync('Dockerfile', 'utf8'),
      RegExp(`AS ${services.worker.build.target}\n(RUN.*\n)*USER 1000`),
    );
  });

  slowIt(
    "creates the namespace once, and its worker and operator end a node with the user's settings @e2e",
    async () => {
      const { sandbox } = scene;
      const services = await servicesFor(sandbox.variables);
      const script = services.namespace.command[0].replaceAll('$$', '$').replaceAll('default', 'composed');
      const [shell, flags] = services.namespace.entrypoint;
      const env = {
        ...sandbox.variables,
        HOME: sandbox.folder,
        PATH: `${await install(TEMPORAL_TOOLSET, { report: console.error })}:${process.env.PATH}`,
      };
      for (let run = 0; run < 2; run++) await promisify(execFile)(shell, [flags, script], { env });
      const { config } = await sandbox.temporal.workflowService.describeNamespace({ namespace: 'composed' });
      assert.equal(config.workflowExecutionRetentionTtl.seconds.toNumber(), 30 * 24 * 3600);

      const unset = Object.fromEntries(
        Object.keys(sandbox.variables)
          .filter((name) => !name.endsWith('_FILE'))
          .map((name) => [name, undefined]),
      );
      for (const { command, environment, volumes } of [services.worker, services.operator]) {
        const passed = Object.fromEntries(Object.entries(environment).filter(([, value]) => value !== null));
        assert.deepEqual(
          [passed.AWS_ENDPOINT_URL, passed.AWS_EC2_METADATA_DISABLED],
          [sandbox.aws.url, 'true'],
        );
        const KUBECONFIG = volumes.find(({ target }) => target === environment.KUBECONFIG).source;
        const outside = {
          KUBECONFIG,
          TEMPORAL_ADDRESS: sandbox.temporalAddress,
          MORTISE_BIND_ADDRESS: '127.0.0.1',
          HOME: sandbox.folder,
        };
        await sandbox.spawnMortise(command, { ...unset, ...passed, ...outside }).started();
      }
      const node = await scene.node();
      await scene.delete(node);
      await scene.terminated(node);
    },
  );

  slowIt(
    'has Mortise run the real "aws eks get-token" of a kubeconfig, and say so when the CLI is missing',
    async () => {
      const seen = [];
      const server = createServer((request, response) => {
        seen.push(request.headers.authorization);
        response.writeHead(401).end();
      });
      await once(server.listen(0, '127.0.0.1'), 'listening');
      const config = JSON.parse(readFileSync(scene.sandbox.controlPlane.kubeconfig(), 'utf8'));
      config.clusters[0].cluster = {
        server: `http://127.0.0.1:${server.address().port}`,
        'insecure-skip-tls-verify': true,
      };
      const args = ['eks', 'get-token', '--cluster-name', 'sandbox', '--output', 'json'];
      config.users[0].user = {
        exec: { apiVersion: 'client.authentication.k8s.io/v1beta1', command: 'aws', args },
      };
      const KUBECONFIG = join(scene.sandbox.folder, 'kubeconfig-eks');
      writeFileSync(KUBECONFIG, JSON.stringify(config));
      try {
        await scene.cli(['run'], {
          KUBECONFIG,
          PATH: await install(AWS_CLI, { report: console.error }),
          MORTISE_METRICS_PORT: '0',
          MORTISE_HEALTH_PORT: '0',
        });
        assert.match(seen[0], /^Bearer k8s-aws-v1\./);
        assert.match(
          (await scene.cli(['status'], { KUBECONFIG, PATH: scene.sandbox.folder })).stderr,
          /credentials cannot be loaded.*aws/,
        );
      } finally {
        server.close();
      }
    },
  );
});
