// Ours is the last part: on AL2023 its values win nodeadm's merge, and on AL2 the user's scripts run first.
import { isMap, parseAllDocuments, stringify } from 'yaml';
import { shellWord } from '../primitives/text.js';
import { type Bootstrap, kubeletFlags, MalformedUserData, pairs } from './bootstrap.js';
import { cloudInitPart, headerOf, multipart, type Part, partOf, partsOf } from './mime.js';

const NODE_CONFIG = 'application/node.eks.aws';

export function al2023UserData({ cluster, kubelet, labels, taints, usesRaid, custom }: Bootstrap): string {
  const parts = partsOf(custom, (body) =>
    isNodeConfig(body) ? partOf(NODE_CONFIG, body) : cloudInitPart(body),
  );
  parts.forEach(checkNodeConfig);
  const config = {
    apiVersion: 'node.eks.aws/v1alpha1',
    kind: 'NodeConfig',
    spec: {
      cluster: {
        name: cluster.name,
        apiServerEndpoint: cluster.endpoint,
        certificateAuthority: cluster.caBundle,
        cidr: cluster.serviceCidr,
      },
      instance: usesRaid ? { localStorage: { strategy: 'RAID0' } } : undefined,
      kubelet: {
        config: { ...kubelet, registerWithTaints: taints },
        flags: [`--node-labels=${pairs(labels)}`],
      },
    },
  };
  // nodeadm reads YAML 1.1, where a bare "on" or "no" is a boolean.
  const yaml = stringify(config, {
    defaultStringType: 'QUOTE_DOUBLE',
    defaultKeyType: 'PLAIN',
    lineWidth: 0,
  });
  return multipart([...parts, partOf(NODE_CONFIG, yaml)]);
}

function isNodeConfig(text: string): boolean {
  if (/^#(!|cloud-config)/.test(text)) return false;
  const [first] = parseAllDocuments(text);
  return /^apiVersion:.*node\.eks\.aws/m.test(text) || (isMap(first?.contents) && first.errors.length === 0);
}

/** One that nodeadm cannot read keeps the node from joining, with no word of why in the cluster. */
function checkNodeConfig(part: Part): void {
  if (!headerOf(part, 'Content-Type').startsWith(NODE_CONFIG)) return;
  if (/base64|quoted-printable/i.test(headerOf(part, 'Content-Transfer-Encoding'))) return;
  const [error] = parseAllDocuments(part.body, { uniqueKeys: false }).flatMap(({ errors }) => errors);
  if (error)
    throw new MalformedUserData(
      `has a NodeConfig that is not valid YAML, at its line ${error.linePos?.[0].line ?? 1}`,
    );
}

export function al2UserData(bootstrap: Bootstrap): string {
  const { cluster, kubelet, usesRaid, custom } = bootstrap;
  const [dnsIp] = kubelet.clusterDNS ?? [];
  const words = [
    ...['/etc/eks/bootstrap.sh', cluster.name],
    ...['--apiserver-endpoint', cluster.endpoint, '--b64-cluster-ca', cluster.caBundle],
    ...(dnsIp?.includes(':') ? ['--ip-family', 'ipv6'] : []),
    ...(dnsIp ? ['--dns-cluster-ip', dnsIp] : []),
    ...['--use-max-pods', 'false', '--kubelet-extra-args', kubeletFlags(bootstrap)],
    ...(usesRaid ? ['--local-disks', 'raid0'] : []),
  ];
  const script = `#!/bin/bash -xe\n${words.map(shellWord).join(' ')}\n`;
  return multipart([...partsOf(custom, cloudInitPart), cloudInitPart(script)]);
}
