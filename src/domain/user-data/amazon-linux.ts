// Our MIME part comes last: on AL2023 its values win nodeadm's merge, and on AL2 the user's scripts run first.
import { isMap, parseAllDocuments, stringify } from 'yaml';
import { shellWord } from '../primitives/text.js';
import { type Bootstrap, kubeletFlags, MalformedUserData, pairs } from './bootstrap.js';
import { nodeConfigFault } from './node-config.js';

const NODE_CONFIG = 'application/node.eks.aws';
const NODE_CONFIG_VERSION = /^apiVersion:.*node\.eks\.aws/m;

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
  if (text.startsWith('#!') || cloudInitTypeOf(text)) return false;
  const [first] = parseAllDocuments(text);
  return NODE_CONFIG_VERSION.test(text) || (isMap(first?.contents) && first.errors.length === 0);
}

/** A NodeConfig that nodeadm cannot read keeps the node from joining, and nothing in the cluster would say why. */
function checkNodeConfig(part: Part): void {
  if (!headerOf(part, 'Content-Type').startsWith(NODE_CONFIG)) return;
  if (/base64|quoted-printable/i.test(headerOf(part, 'Content-Transfer-Encoding'))) return;
  const documents = parseAllDocuments(part.body, { uniqueKeys: false, version: '1.1' });
  const [error] = documents.flatMap(({ errors }) => errors);
  if (error)
    throw new MalformedUserData(
      `has a NodeConfig that is not valid YAML, at its line ${error.linePos?.[0].line ?? 1}`,
    );
  const fault = documents[0] && nodeConfigFault(documents[0].toJS({ maxAliasCount: -1 }));
  if (fault) throw new MalformedUserData(`has a NodeConfig that nodeadm would refuse: ${fault}`);
}

export function al2UserData(bootstrap: Bootstrap): string {
  const { cluster, kubelet, usesRaid, custom } = bootstrap;
  const [dnsIp] = kubelet.clusterDNS ?? [];
  const isIpv6 = (dnsIp ?? cluster.serviceCidr ?? '').includes(':');
  const words = [
    ...['/etc/eks/bootstrap.sh', cluster.name],
    ...['--apiserver-endpoint', cluster.endpoint, '--b64-cluster-ca', cluster.caBundle],
    ...(isIpv6 ? ['--ip-family', 'ipv6'] : []),
    // In an IPv6 cluster the script needs one of these two.
    ...(isIpv6 && !dnsIp ? ['--service-ipv6-cidr', cluster.serviceCidr ?? ''] : []),
    ...(dnsIp ? ['--dns-cluster-ip', dnsIp] : []),
    ...['--use-max-pods', 'false', '--kubelet-extra-args', kubeletFlags(bootstrap)],
    ...(usesRaid ? ['--local-disks', 'raid0'] : []),
  ];
  const script = `#!/bin/bash -xe\n${words.map(shellWord).join(' ')}\n`;
  const parts = partsOf(custom, (body) =>
    NODE_CONFIG_VERSION.test(body) && isNodeConfig(body) ? partOf(NODE_CONFIG, body) : cloudInitPart(body),
  );
  if (parts.some((part) => headerOf(part, 'Content-Type').startsWith(NODE_CONFIG)))
    throw new MalformedUserData(
      'has a NodeConfig, which only AL2023 reads; on AL2, use spec.kubelet or a script',
    );
  return multipart([...parts, cloudInitPart(script)]);
}

// Just enough MIME to carry a user's parts over untouched. Mail libraries decode and re-encode them.

interface Part {
  headers: string;
  body: string;
}

function partOf(contentType: string, body: string): Part {
  return { headers: `Content-Type: ${contentType}`, body };
}

// https://docs.cloud-init.io/en/latest/explanation/format.html
const CLOUD_INIT_TYPES = Object.entries({
  'text/cloud-config': /^#cloud-config/,
  'text/jinja2': /^##\s*template:\s*jinja/i,
  'text/cloud-boothook': /^#cloud-boothook/,
  'text/x-include-url': /^#include\s/,
});

function cloudInitTypeOf(body: string): string | undefined {
  return CLOUD_INIT_TYPES.find(([, firstLine]) => firstLine.test(body))?.[0];
}

/** cloud-init goes by the content type, not by the first line. */
function cloudInitPart(body: string): Part {
  const type = cloudInitTypeOf(body) ?? 'text/x-shellscript';
  return partOf(`${type}; charset="${/^\p{ASCII}*$/u.test(body) ? 'us-ascii' : 'utf-8'}"`, body);
}

function headerOf({ headers }: Part, name: string): string {
  return (
    RegExp(`^${name}:(.*)`, 'im')
      .exec(headers.replace(/\n[ \t]+/g, ' '))?.[1]
      ?.trim() ?? ''
  );
}

/** The parts of MIME text, or whatever `wrap` makes of any other. */
export function partsOf(text: string, wrap: (body: string) => Part): Part[] {
  const trimmed = text.trimStart();
  if (trimmed === '') return [];
  if (!/^(MIME-Version|Content-Type):/i.test(trimmed)) return [wrap(trimmed)];

  const message = splitHeaders(trimmed);
  const [, quoted, boundary = quoted] =
    /^multipart\/.*?;\s*boundary=(?:"([^"]+)"|([^\s;"]+))/i.exec(headerOf(message, 'Content-Type')) ?? [];
  if (!boundary)
    throw new MalformedUserData('begins as MIME but has no multipart Content-Type with a boundary');

  const sections: string[][] = [];
  for (const line of message.body.split('\n')) {
    if (line.trimEnd() === `--${boundary}--`) break;
    if (line.trimEnd() === `--${boundary}`) sections.push([]);
    else sections.at(-1)?.push(line);
  }
  if (sections.length === 0 && !message.body.includes(`--${boundary}--`))
    throw new MalformedUserData('is MIME, but no line after its headers and a blank line is its boundary');
  return sections
    .map((lines) => lines.join('\n'))
    .filter((section) => section.trim() !== '')
    .map(splitHeaders);
}

function splitHeaders(text: string): Part {
  const lines = text.split('\n');
  const count = lines.findIndex((line) => line.trim() === '');
  const headers = count < 0 ? lines : lines.slice(0, count);
  if (!headers.every((line) => /^([\w-]+:|[ \t])/.test(line)))
    throw new MalformedUserData('is MIME, but lacks a blank line between some headers and what follows them');
  return { headers: headers.join('\n'), body: lines.slice(headers.length + 1).join('\n') };
}

export function multipart(parts: readonly Part[]): string {
  const texts = parts.map(({ headers, body }) => `${headers && `${headers}\n`}\n${body}`);
  let boundary = '//';
  while (texts.some((text) => text.includes(`--${boundary}`))) boundary += 'x';
  return [
    `MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary="${boundary}"\n`,
    ...texts.map((text) => `--${boundary}\n${text}`),
    `--${boundary}--\n`,
  ].join('\n');
}
