// The real Karpenter's controller, run against the sandbox.
import { join } from 'node:path';
import { rootCertificates } from 'node:tls';
import { isolated } from '../../sandbox/aws/shared/environment.js';
import { expectOk, Program } from '../../src/clients/programs/program.js';
import { freePort } from '../../src/workers/ports.js';
import { OUR_CRDS } from './class-scene.js';
import { assertLoopbackOnly } from './loopback-only.js';

const { KARPENTER_BIN, KARPENTER_FIXTURES } = process.env;

export const HAS_KARPENTER = Boolean(KARPENTER_BIN && KARPENTER_FIXTURES);
export const karpenterDescribe = (title, suite) => (HAS_KARPENTER ? describe : describe.skip)(title, suite);

/** The command that prints Karpenter's own CRDs, and the NodeRollout's. */
export const KARPENTERS_CRDS = `(awk 'FNR == 1 { print "---" } 1' ${KARPENTER_FIXTURES}/crds/*; echo ---; ${OUR_CRDS} --rollouts)`;

/** Both are given these, so that their user data can be compared. */
export const CLUSTER_DETAILS = {
  CLUSTER_ENDPOINT: 'https://sandbox.example.com',
  CLUSTER_CA_BUNDLE: Buffer.from(rootCertificates[0]).toString('base64'),
};

export const KARPENTERS_KEY = 'karpenter';

let starts = 0;

/** Resolves once it leads. */
export async function startKarpenter(sandbox) {
  assertLoopbackOnly('Karpenter');

  const [healthPort, metricsPort] = [await freePort(), await freePort()];
  const karpenter = new Program({
    command: KARPENTER_BIN,
    args: [],
    env: isolated({
      // With no region among these, it would ask the instance metadata address.
      ...sandbox.variables,
      ...CLUSTER_DETAILS,
      AWS_ACCESS_KEY_ID: KARPENTERS_KEY,
      ISOLATED_VPC: 'true',
      DISABLE_DRY_RUN: 'true',
      FEATURE_GATES: 'StaticCapacity=true',
      LEADER_ELECTION_NAMESPACE: 'kube-system',
      METRICS_PORT: String(metricsPort),
      HEALTH_PROBE_PORT: String(healthPort),
    }),
    logFile: join(sandbox.folder, `karpenter-${++starts}.log`),
  });
  karpenter.metricsUrl = `http://127.0.0.1:${metricsPort}/metrics`;
  return karpenter.ready(async () => {
    await expectOk(`http://127.0.0.1:${healthPort}/readyz`);
    if (!karpenter.output().includes('Starting workers')) throw new Error('it does not lead yet');
  });
}
