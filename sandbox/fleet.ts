import {
  DescribeInstancesCommand,
  type EC2Client,
  paginateDescribeInstances,
  RunInstancesCommand,
} from '@aws-sdk/client-ec2';
import { allPages, tagList } from '../src/clients/aws/call.js';
import type { KubeApi } from '../src/clients/kubernetes/api.js';
import { NODES, parseNode } from '../src/clients/kubernetes/nodes.js';
import { clusterTag } from '../src/domain/aws/instance.js';
import type { Identity } from '../src/domain/kubernetes/objects.js';
import type { Labels } from '../src/domain/primitives/label-selectors.js';
import { CLUSTER_NAME, REGION } from './aws/shared/environment.js';
import { nodeManifest } from './manifests.js';

const ZONE = `${REGION}a`;

export interface Machine extends Identity {
  instanceId: string;
}

interface MachineOptions {
  labels?: Labels;
  annotations?: Labels;
  tags?: Labels;
}

/** Instances in the emulator, each with the Node that its kubelet would register. */
export class Fleet {
  constructor(
    private readonly api: KubeApi,
    private readonly ec2: EC2Client,
  ) {}

  /** By default they opt in, and carry the sandbox cluster's tag. */
  async add(names: readonly string[], options: MachineOptions = {}): Promise<Machine[]> {
    const {
      labels = { 'mortise.sh/managed': 'true' },
      annotations,
      tags = { [clusterTag(CLUSTER_NAME)]: 'owned' },
    } = options;
    const { Instances = [] } = await this.ec2.send(
      new RunInstancesCommand({
        ImageId: 'ami-12345678',
        InstanceType: 'm5.4xlarge',
        MinCount: names.length,
        MaxCount: names.length,
        Placement: { AvailabilityZone: ZONE },
        TagSpecifications: [{ ResourceType: 'instance', Tags: tagList(tags) }],
      }),
    );
    const registrations = names.map(async (name, index) => {
      const instanceId = Instances[index]?.InstanceId ?? '';
      const manifest = nodeManifest(name, `aws:///${ZONE}/${instanceId}`, labels, annotations);
      return { name, uid: parseNode(await this.api.create(NODES.path, manifest)).uid, instanceId };
    });
    return Promise.all(registrations);
  }

  /** The ids of all instances that are not terminated. */
  async living(): Promise<string[]> {
    const reservations = await allPages(
      paginateDescribeInstances({ client: this.ec2, pageSize: 1000 }, {}),
      'Reservations',
    );
    return reservations.flatMap(({ Instances = [] }) =>
      Instances.flatMap(({ InstanceId = '', State }) => (State?.Name === 'terminated' ? [] : InstanceId)),
    );
  }

  async stateOf({ instanceId }: Machine): Promise<string | undefined> {
    const { Reservations } = await this.ec2.send(new DescribeInstancesCommand({ InstanceIds: [instanceId] }));
    return Reservations?.[0]?.Instances?.[0]?.State?.Name;
  }
}
