// The Deployment that `mortise selftest` moves, and the names of what it creates.
import type { Node } from '../kubernetes/objects.js';
import { HOSTNAME_LABEL, SELFTEST } from '../names/names.js';
import { hashOf } from '../primitives/hash.js';
import { type ProbeSettings, RESTRICTED } from '../probe/manifest.js';

export const REPLICAS = 2;
const PORT = 8080;

const SCRIPT = `
const { NODE, ONLY_ON } = process.env;
if (ONLY_ON && !ONLY_ON.split(',').includes(NODE)) {
  console.error('the selftest fails this pod on a new node');
  process.exit(1);
}
process.on('SIGTERM', () => process.exit());
require('node:http').createServer((request, response) => response.end()).listen(${PORT});
`;

/** They follow from the group alone, so that a later run finds what a crashed one has left. */
export function selftestNames(group: string): Record<'workload' | 'good' | 'bad', string> {
  const stem = `selftest-${hashOf(group).slice(0, 8)}`;
  return { workload: `mortise-${stem}`, good: `${stem}-good`, bad: `${stem}-bad` };
}

interface Placement {
  members: readonly Node[];
  /** No label is sure to select a group's nodes, so the pods are kept off all the others. */
  others: readonly Node[];
  /** The pods crash on any node but `members`. */
  failsOnNewNodes: boolean;
}

export function workloadManifest(
  name: string,
  { image, pullSecrets }: ProbeSettings,
  placement: Placement,
): object {
  const { members, others, failsOnNewNodes } = placement;
  const labels = { [SELFTEST.label]: name, 'sidecar.istio.io/inject': 'false' };
  const hostnames = others.flatMap((node) => node.labels[HOSTNAME_LABEL] ?? []);
  const nodeSelectorTerms = [
    { matchExpressions: [{ key: HOSTNAME_LABEL, operator: 'NotIn', values: hostnames }] },
  ];
  const fromField = (variable: string, fieldPath: string): object => ({
    name: variable,
    valueFrom: { fieldRef: { fieldPath } },
  });
  const container = {
    name: 'main',
    image,
    command: ['node', '-e', SCRIPT],
    env: [
      fromField('NODE', 'spec.nodeName'),
      fromField('ONLY_ON', `metadata.annotations['${SELFTEST.onlyOn}']`),
    ],
    readinessProbe: { tcpSocket: { port: PORT }, periodSeconds: 2 },
    terminationMessagePolicy: 'FallbackToLogsOnError',
    resources: { requests: { cpu: '10m', memory: '32Mi' }, limits: { memory: '128Mi' } },
    securityContext: RESTRICTED.container,
  };
  const onlyOn = failsOnNewNodes ? members.map((node) => node.name).join() : '';
  const spec = {
    containers: [container],
    affinity:
      hostnames.length > 0
        ? { nodeAffinity: { requiredDuringSchedulingIgnoredDuringExecution: { nodeSelectorTerms } } }
        : undefined,
    // A group that is set aside is often tainted.
    tolerations: [...new Set(members.flatMap(({ taints }) => taints.map(({ key }) => key)))].map((key) => ({
      key,
      operator: 'Exists',
    })),
    automountServiceAccountToken: false,
    imagePullSecrets: pullSecrets.map((secret) => ({ name: secret })),
    securityContext: RESTRICTED.pod,
  };
  return {
    apiVersion: 'apps/v1',
    kind: 'Deployment',
    metadata: { name, labels },
    spec: {
      replicas: REPLICAS,
      selector: { matchLabels: { [SELFTEST.label]: name } },
      template: {
        metadata: { labels, annotations: { [SELFTEST.onlyOn]: onlyOn, 'linkerd.io/inject': 'disabled' } },
        spec,
      },
    },
  };
}
