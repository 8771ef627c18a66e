// The real cluster-autoscaler, run against the sandbox.
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { isolated, REGION } from '../../sandbox/aws/shared/environment.js';
import { expectOk, Program } from '../../src/clients/programs/program.js';
import { freePort } from '../../src/workers/ports.js';
import { assertLoopbackOnly } from './loopback-only.js';

const { CLUSTER_AUTOSCALER_BIN } = process.env;

export const autoscalerDescribe = (title, suite) =>
  (CLUSTER_AUTOSCALER_BIN ? describe : describe.skip)(title, suite);

export const AUTOSCALERS_KEY = 'cluster-autoscaler';

let starts = 0;

/** Resolves once it has read the group. Its minutes are cut to seconds. */
export async function startAutoscaler(sandbox, { name, state }) {
  assertLoopbackOnly('cluster-autoscaler');
  const address = `127.0.0.1:${await freePort()}`;
  const { MinSize, MaxSize } = state.settings;
  // It ignores AWS_ENDPOINT_URL, so each service that it calls has to be overridden here.
  const overrides = ['autoscaling', 'ec2', 'eks'].map(
    (service) =>
      `[ServiceOverride "${service}"]\nService=${service}\nRegion=${REGION}\nSigningRegion=${REGION}\nURL=${sandbox.aws.url}\n`,
  );
  const cloudConfig = join(sandbox.folder, 'cluster-autoscaler.conf');
  writeFileSync(cloudConfig, overrides.join(''));
  const autoscaler = new Program({
    command: CLUSTER_AUTOSCALER_BIN,
    args: [
      '--cloud-provider=aws',
      `--cloud-config=${cloudConfig}`,
      '--aws-use-static-instance-list',
      `--nodes=${MinSize}:${MaxSize}:${name}`,
      `--kubeconfig=${sandbox.variables.KUBECONFIG}`,
      `--address=${address}`,
      '--leader-elect=false',
      '--write-status-configmap=false',
      '--scan-interval=1s',
      '--scale-down-delay-after-add=1s',
      '--scale-down-unneeded-time=2s',
      '--unremovable-node-recheck-timeout=1s',
      '--node-delete-delay-after-taint=0s',
      '--v=2',
    ],
    // With no region among these, it would ask the instance metadata address.
    env: isolated({ ...sandbox.variables, AWS_ACCESS_KEY_ID: AUTOSCALERS_KEY }),
    logFile: join(sandbox.folder, `cluster-autoscaler-${++starts}.log`),
  });
  return autoscaler.ready(async () => {
    await expectOk(`http://${address}/health-check`);
    if (!autoscaler.output().includes('Refreshed ASG list')) throw new Error('it has not read the group yet');
  });
}
