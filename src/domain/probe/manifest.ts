// The pod that tries a node's network.
import type { Identity } from '../kubernetes/objects.js';
import { ENDS_WITH_NODE, PROBE_LABEL, SAFE_TO_EVICT } from '../names/names.js';
import { MINUTE_MS, SECOND_MS } from '../primitives/time.js';
import { PROBE_PORT, PROBE_SCRIPT } from './script.js';

export const DEFAULT_PROBE_IMAGE = 'public.ecr.aws/docker/library/node:22-alpine';

/** The kubelet stops a probe at this age, even if Mortise has been uninstalled meanwhile. */
export const PROBE_LIFETIME_MS = 30 * MINUTE_MS;

export interface ProbeSettings {
  image: string;
  namespace: string;
  pullSecrets: readonly string[];
}

/** A `control` is on an old node. A `pull` is one that has to pull its image, as the new node had to. */
export type ProbeRole = 'probe' | 'control' | 'pull';

export function probeNameOf(instanceId: string, role: ProbeRole): string {
  return `mortise-probe-${instanceId}${role === 'probe' ? '' : `-${role}`}`;
}

export interface Probe {
  role: ProbeRole;
  /** The new instance that is being tried, and its Node. */
  instanceId: string;
  newNode: Identity;
  nodeName: string;
  /** The addresses of the cluster's DNS pods, which any NetworkPolicy that allows DNS lets it reach. */
  peers: readonly string[];
  failAfterMs: number;
}

/** The security contexts of the pods that Mortise creates. */
// https://kubernetes.io/docs/concepts/security/pod-security-standards/#restricted
export const RESTRICTED = {
  pod: { runAsNonRoot: true, runAsUser: 65534, seccompProfile: { type: 'RuntimeDefault' } },
  container: {
    allowPrivilegeEscalation: false,
    readOnlyRootFilesystem: true,
    capabilities: { drop: ['ALL'] },
  },
};

export function probeManifest({ image, pullSecrets }: ProbeSettings, probe: Probe): object {
  const { role, instanceId, newNode, nodeName, peers, failAfterMs } = probe;
  return {
    apiVersion: 'v1',
    kind: 'Pod',
    metadata: {
      name: probeNameOf(instanceId, role),
      // A mesh's proxy would accept every connection itself.
      labels: { [PROBE_LABEL]: instanceId, 'sidecar.istio.io/inject': 'false' },
      annotations: { [ENDS_WITH_NODE]: 'true', [SAFE_TO_EVICT]: 'true', 'linkerd.io/inject': 'disabled' },
      // The garbage collector removes it with the new Node, and no drain waits for a pod that a Node owns.
      ownerReferences: [{ apiVersion: 'v1', kind: 'Node', name: newNode.name, uid: newNode.uid }],
    },
    spec: {
      nodeName,
      tolerations: [{ operator: 'Exists' }],
      activeDeadlineSeconds: PROBE_LIFETIME_MS / SECOND_MS,
      terminationGracePeriodSeconds: 1,
      automountServiceAccountToken: false,
      enableServiceLinks: false,
      imagePullSecrets: pullSecrets.map((name) => ({ name })),
      dnsConfig: { options: [{ name: 'timeout', value: '1' }] },
      securityContext: RESTRICTED.pod,
      containers: [
        {
          name: 'probe',
          image,
          imagePullPolicy: role === 'pull' ? 'Always' : 'IfNotPresent',
          command: ['node', '-e', PROBE_SCRIPT],
          env: [
            { name: 'PEERS', value: peers.join() },
            { name: 'FAIL_AFTER_MS', value: String(failAfterMs) },
          ],
          readinessProbe: { httpGet: { port: PROBE_PORT }, periodSeconds: 1, timeoutSeconds: 3 },
          terminationMessagePolicy: 'FallbackToLogsOnError',
          // With no requests, the kubelet of a full old node still admits the control.
          resources: { requests: { cpu: '0', memory: '0' }, limits: { memory: '128Mi' } },
          securityContext: RESTRICTED.container,
        },
      ],
    },
  };
}
