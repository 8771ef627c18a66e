import { execFile } from 'node:child_process';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { parseAllDocuments } from 'yaml';
import { CLUSTER_NAME, isolated } from '../../sandbox/aws/shared/environment.js';
import { until } from '../../sandbox/until.js';
import { HELM } from '../../sandbox/user-tools.js';
import { install } from '../../src/clients/programs/conda.js';

export const CHART = 'deploy/chart';
export const REQUIRED = { clusterName: CLUSTER_NAME, temporal: { address: 'temporal:7233' } };

/** Runs a program of a conda-forge package, and resolves to its output. It sees none of the user's settings. */
export async function runTool(spec, program, args, { input = '', variables = {} } = {}) {
  const bin = await install({ name: spec.split('=')[0], packages: [spec] }, { report: console.error });
  const running = promisify(execFile)(join(bin, program), args, {
    env: isolated(variables),
    maxBuffer: 2 ** 24,
  });
  running.child.stdin.on('error', () => 'it reads no input').end(input);
  return (await running).stdout;
}

export function helm(args, { values = undefined, KUBECONFIG = '/dev/null' } = {}) {
  const options = { input: JSON.stringify({ ...REQUIRED, ...values }), variables: { KUBECONFIG } };
  return runTool(HELM.packages[0], 'helm', values ? [...args, '--values=-'] : args, options);
}

export async function render(values = {}, namespace = 'mortise') {
  const text = await helm(['template', 'mortise', CHART, `--namespace=${namespace}`], { values });
  return parseAllDocuments(text).flatMap((document) => document.toJS() ?? []);
}

export async function tokenOf({ api }, namespace) {
  const path = `/api/v1/namespaces/${namespace}/serviceaccounts/mortise/token`;
  return (await api.create(path, { spec: { expirationSeconds: 24 * 3600 } })).status.token;
}

const tokens = new WeakMap();

async function grant(sandbox, karpenterApi) {
  const namespace = `mortise-${karpenterApi}`;
  const access = (await render({ karpenterApi }, namespace)).filter(({ kind }) =>
    /Role|ServiceAccount/.test(kind),
  );
  const labels = { 'pod-security.kubernetes.io/enforce': 'restricted' };
  await sandbox.create(
    { apiVersion: 'v1', kind: 'Namespace', metadata: { name: namespace, labels } },
    ...access,
  );
  const spec = {
    user: `system:serviceaccount:${namespace}:mortise`,
    resourceAttributes: { verb: 'list', resource: 'nodes' },
  };
  await until(
    'the role applies',
    async () =>
      (await sandbox.api.create('/apis/authorization.k8s.io/v1/subjectaccessreviews', { spec })).status
        .allowed,
  );
  return tokenOf(sandbox, namespace);
}

export function withToken(kubeconfig, token, suffix) {
  const config = JSON.parse(readFileSync(kubeconfig, 'utf8'));
  config.users[0].user = { token };
  writeFileSync(`${kubeconfig}-${suffix}`, JSON.stringify(config));
  return `${kubeconfig}-${suffix}`;
}

/** Swaps the administrator of a kubeconfig for the chart's service account. Any other user is kept. */
export async function asChartsAccount(sandbox, kubeconfig, karpenterApi) {
  if (JSON.parse(readFileSync(kubeconfig, 'utf8')).users[0].name !== 'admin') return kubeconfig;
  const byMode = tokens.get(sandbox) ?? {};
  tokens.set(sandbox, byMode);
  return withToken(kubeconfig, await (byMode[karpenterApi] ??= grant(sandbox, karpenterApi)), karpenterApi);
}
