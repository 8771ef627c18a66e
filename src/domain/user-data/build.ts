import { type AmiFamily, familyOf, type NodeClassSpec } from '../api/ec2-node-class.js';
import { al2UserData, al2023UserData } from './amazon-linux.js';
import { type Bootstrap, MalformedUserData } from './bootstrap.js';
import { bottlerocketUserData } from './bottlerocket.js';
import { windowsUserData } from './windows.js';

/** EC2's limit, before base64. */
const MAX_BYTES = 16_384;

const BUILDERS: Record<AmiFamily, (bootstrap: Bootstrap) => string> = {
  AL2: al2UserData,
  AL2023: al2023UserData,
  Bottlerocket: bottlerocketUserData,
  Custom: ({ custom }) => custom,
  Windows2019: windowsUserData,
  Windows2022: windowsUserData,
  Windows2025: windowsUserData,
};

export type UserData =
  { text: string } | { reason: 'InvalidUserData' | 'UserDataSizeLimitExceeded'; message: string };

/** Removes the byte order mark and CRLFs of a Windows editor, which would break a script's first line. */
export function normalized(userData = ''): string {
  return userData.replace(/^\uFEFF/, '').replaceAll('\r\n', '\n');
}

export function buildUserData(
  spec: NodeClassSpec,
  { maxPods, ...node }: Pick<Bootstrap, 'cluster' | 'labels' | 'taints'> & { maxPods: number },
): UserData {
  const { dnsIp } = node.cluster;
  const clusterDNS = spec.kubelet?.clusterDNS?.length ? spec.kubelet.clusterDNS : dnsIp ? [dnsIp] : undefined;
  try {
    const text = BUILDERS[familyOf(spec)]({
      ...node,
      kubelet: { ...spec.kubelet, clusterDNS, maxPods },
      usesRaid: spec.instanceStorePolicy === 'RAID0',
      custom: normalized(spec.userData),
    });
    const bytes = Buffer.byteLength(text);
    if (bytes <= MAX_BYTES) return { text };
    const message = `comes to ${bytes} bytes with what joins the cluster, and EC2 takes ${MAX_BYTES}; shorten it`;
    return { reason: 'UserDataSizeLimitExceeded', message };
  } catch (error) {
    if (error instanceof MalformedUserData) return { reason: 'InvalidUserData', message: error.message };
    throw error;
  }
}
