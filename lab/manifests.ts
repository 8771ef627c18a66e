// What runs on the lab's nodes.
import { type Manifest, serviceManifest, workloadManifest } from '../sandbox/manifests.js';
import { IMAGES } from './images.js';
import { DNS_SERVICE } from './network.js';

/** The cluster's DNS, under the names that EKS gives it. It knows only the API server's Service. */
export function dnsManifests(group: string): Manifest[] {
  const record = '--host-record=kubernetes.default.svc.cluster.local,10.100.0.1';
  const command = ['dnsmasq', '--no-daemon', '--no-resolv', '--no-hosts', '--local=/#/', record];
  const readinessProbe = {
    tcpSocket: { port: 53 },
    periodSeconds: 5,
    timeoutSeconds: 10,
    failureThreshold: 10,
  };
  const pod = {
    nodeSelector: { group },
    containers: [{ name: 'dns', image: IMAGES.tools, command, readinessProbe }],
  };
  const ports = ['UDP', 'TCP'].map((protocol) => ({ name: protocol.toLowerCase(), protocol, port: 53 }));
  return [
    workloadManifest('Deployment', 'kube-dns', {
      namespace: 'kube-system',
      labels: { 'k8s-app': 'kube-dns' },
      pod,
    }),
    serviceManifest('kube-dns', 'kube-system', { clusterIP: DNS_SERVICE, ports }),
  ];
}

/** As most servers do, it closes its port at SIGTERM. As Elasticsearch does, it checks its limits first. */
const SERVER = `
[ $(ulimit -Hn) -ge 65536 ] || { echo "too few file descriptors: $(ulimit -Hn)" >/dev/termination-log; exit 78; }
mkdir /www; hostname >/www/index.html
httpd -f -p 8080 -h /www &
trap "kill $!; sleep 1; exit" TERM
wait`;

export interface App {
  name: string;
  replicas: number;
  hasPreStop?: boolean;
}

/** A Deployment on the group's nodes, and a Service with a node port. */
export function appManifests(
  { name, replicas, hasPreStop }: App,
  namespace: string,
  group: string,
): Manifest[] {
  const container = {
    name: 'app',
    image: IMAGES.app,
    command: ['sh', '-c', SERVER],
    readinessProbe: { tcpSocket: { port: 8080 }, periodSeconds: 5, timeoutSeconds: 10, failureThreshold: 10 },
    lifecycle: hasPreStop ? { preStop: { sleep: { seconds: 10 } } } : undefined,
  };
  const spread = {
    maxSkew: 1,
    topologyKey: 'kubernetes.io/hostname',
    whenUnsatisfiable: 'ScheduleAnyway',
    labelSelector: { matchLabels: { app: name } },
  };
  const pod = { nodeSelector: { group }, topologySpreadConstraints: [spread], containers: [container] };
  return [
    workloadManifest('Deployment', name, { namespace, replicas, pod }),
    serviceManifest(name, namespace, { type: 'NodePort', ports: [{ port: 80, targetPort: 8080 }] }),
  ];
}
