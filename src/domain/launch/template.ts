import type { RequestLaunchTemplateData } from '@aws-sdk/client-ec2';
import { familyOf, type NodeClassSpec } from '../api/ec2-node-class.js';
import { clusterTag } from '../aws/instance.js';
import { amountOf, GIB } from '../kubernetes/quantity.js';
import { withRequiredLabels } from '../kubernetes/well-known-labels.js';
import {
  CAPACITY_TYPE_LABEL,
  DO_NOT_SYNC_TAINTS,
  NODE_CLASS_LABEL,
  NODE_POOL_LABEL,
  TAGS,
  UNREGISTERED_TAINT,
} from '../names/names.js';
import type { Recipe, Refusal } from '../node-claim/launch-record.js';
import type { NodeClaim } from '../node-claim/node-claim.js';
import type { Account, NodeClass } from '../node-class/node-class.js';
import { hashOf } from '../primitives/hash.js';
import { byText } from '../primitives/text.js';
import type { ClusterDetails } from '../user-data/bootstrap.js';
import { buildUserData } from '../user-data/build.js';
import { disksOf } from './instance-type.js';
import type { Choice } from './offers.js';

export interface Template {
  /** A hash of all the rest, and of the class's UID. */
  name: string;
  tags: Record<string, string>;
  data: RequestLaunchTemplateData;
}

/** A template as EC2 lists it. */
export interface ListedTemplate {
  id: string;
  name: string;
  createdAtMs?: number;
  tags: ReadonlyMap<string, string>;
}

/** A kubelet may not put these labels on its own Node, so registration adds them. */
const RESERVED_LABEL = /^([^/]+\.)?(kubernetes|k8s)\.io\//;

export function recipeOf(claim: NodeClaim, { name, uid, status }: NodeClass, choice: Choice): Recipe {
  const { imageId, capacityType, tenancy, maxPods } = choice;
  const labels = Object.entries(withRequiredLabels(claim.labels, claim.requirements)).filter(
    ([key]) => !RESERVED_LABEL.test(key),
  );
  const taints = [...claim.taints, ...claim.startupTaints].filter(
    ({ key }) => key !== UNREGISTERED_TAINT.key,
  );
  return {
    nodeClass: { name, uid },
    imageId,
    capacityType,
    tenancy,
    maxPods,
    profile: status.instanceProfile ?? '',
    groupIds: (status.securityGroups ?? []).map(({ id }) => id).sort(),
    labels: {
      ...Object.fromEntries(labels),
      [NODE_CLASS_LABEL]: name,
      [CAPACITY_TYPE_LABEL]: capacityType,
      [DO_NOT_SYNC_TAINTS]: 'true',
    },
    taints: [...taints.map(({ key, value, effect }) => ({ key, value, effect })), UNREGISTERED_TAINT],
  };
}

export function templateOf(
  recipe: Recipe,
  spec: NodeClassSpec,
  cluster: ClusterDetails,
  account: Account,
): Template | Refusal {
  if (familyOf(spec) !== 'Custom' && !(cluster.endpoint && cluster.caBundle)) {
    const message =
      "EKS did not give the cluster's endpoint or its CA, so no node could join; pass --cluster-endpoint and --cluster-ca-bundle.";
    return { reason: 'ClusterDetailsUnknown', message, clearsByItself: false };
  }
  if (familyOf(spec) === 'AL2023' && !cluster.serviceCidr) {
    const message = 'AL2023 needs the service CIDR, and EKS did not give it; pass --cluster-cidr.';
    return { reason: 'ClusterCIDRResolutionFailed', message, clearsByItself: false };
  }
  const userData = buildUserData(spec, { ...recipe, cluster });
  if ('reason' in userData)
    return {
      reason: userData.reason,
      message: `The class's spec.userData ${userData.message}.`,
      clearsByItself: false,
    };

  const tags = {
    ...spec.tags,
    [clusterTag(account.cluster)]: 'owned',
    [TAGS.cluster]: account.cluster,
    [TAGS.clusterUid]: account.clusterUid,
    [NODE_POOL_LABEL]: recipe.labels[NODE_POOL_LABEL] ?? '',
    [NODE_CLASS_LABEL]: recipe.nodeClass.name,
  };
  const isIpv6 = (cluster.dnsIp ?? cluster.serviceCidr ?? '').includes(':');
  const { httpEndpoint, httpProtocolIPv6, httpPutResponseHopLimit, httpTokens } = spec.metadataOptions;
  const tagged = [
    'network-interface' as const,
    ...(recipe.capacityType === 'spot' ? ['spot-instances-request' as const] : []),
  ];
  const data: RequestLaunchTemplateData = {
    ImageId: recipe.imageId,
    IamInstanceProfile: { Name: recipe.profile },
    UserData: userData.text ? Buffer.from(userData.text).toString('base64') : undefined,
    BlockDeviceMappings: blockDevicesOf(spec),
    Monitoring: { Enabled: spec.detailedMonitoring ?? false },
    Placement: recipe.tenancy === 'dedicated' ? { Tenancy: recipe.tenancy } : undefined,
    MetadataOptions: {
      HttpEndpoint: httpEndpoint,
      HttpProtocolIpv6: httpProtocolIPv6,
      HttpPutResponseHopLimit: httpPutResponseHopLimit,
      HttpTokens: httpTokens,
      // With it on, EC2 refuses tag keys that have a slash.
      InstanceMetadataTags: 'disabled',
    },
    NetworkInterfaces: [
      {
        DeviceIndex: 0,
        Groups: recipe.groupIds,
        AssociatePublicIpAddress: spec.associatePublicIPAddress,
        ...(isIpv6 && { Ipv6AddressCount: 1, PrimaryIpv6: true }),
      },
    ],
    TagSpecifications: tagged.map((ResourceType) => ({
      ResourceType,
      Tags: Object.entries(tags)
        .sort(([a], [b]) => byText(a, b))
        .map(([Key, Value]) => ({ Key, Value })),
    })),
  };
  return { name: `karpenter.k8s.aws/${hashOf([recipe.nodeClass.uid, data])}`, tags, data };
}

function blockDevicesOf(spec: NodeClassSpec): RequestLaunchTemplateData['BlockDeviceMappings'] {
  const mappings = disksOf(spec).map(({ deviceName, ebs }) => ({
    DeviceName: deviceName,
    Ebs: ebs && {
      DeleteOnTermination: ebs.deleteOnTermination,
      Encrypted: ebs.encrypted,
      Iops: ebs.iops,
      KmsKeyId: ebs.kmsKeyID,
      SnapshotId: ebs.snapshotID,
      Throughput: ebs.throughput,
      VolumeInitializationRate: ebs.volumeInitializationRate,
      VolumeSize: ebs.volumeSize === undefined ? undefined : Math.ceil(amountOf(ebs.volumeSize) / GIB),
      VolumeType: ebs.volumeType,
    },
  }));
  return mappings.length > 0 ? mappings : undefined;
}
