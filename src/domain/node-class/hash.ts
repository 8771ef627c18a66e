import { familyOf, type NodeClassSpec } from '../api/ec2-node-class.js';
import { settingsHashOf } from '../primitives/hash.js';
import { normalized } from '../user-data/build.js';

/** Of the fields that a running node cannot take on. What the selectors find is compared on its own. */
export function classHashOf(spec: NodeClassSpec): string {
  const { role, instanceProfile, tags, kubelet, blockDeviceMappings, instanceStorePolicy, metadataOptions } =
    spec;
  return settingsHashOf({
    family: familyOf(spec),
    userData: normalized(spec.userData),
    role,
    instanceProfile,
    tags: Object.entries(tags ?? {}).map((pair) => pair.join('=')),
    kubelet,
    blockDeviceMappings,
    instanceStorePolicy,
    metadataOptions,
    associatePublicIPAddress: spec.associatePublicIPAddress,
    detailedMonitoring: spec.detailedMonitoring ?? false,
  });
}
