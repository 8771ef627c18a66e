import {
  DeleteNetworkInterfaceCommand,
  type EC2Client,
  type Filter,
  paginateDescribeNetworkInterfaces,
} from '@aws-sdk/client-ec2';
import DataLoader from 'dataloader';
import { z } from 'zod';
import { instanceNamedBy, type NetworkInterface, VPC_CNI_TAGS } from '../../domain/leaks/interfaces.js';
import { callerFor, MAX_FILTER_VALUES, tagMap, unless } from './call.js';
import { Pacer } from './pacer.js';

const interfaceSchema = z
  .object({
    NetworkInterfaceId: z.string(),
    Description: z.string().default(''),
    VpcId: z.string().default(''),
    Status: z.string(),
    TagSet: tagMap,
  })
  .transform((raw): NetworkInterface => ({
    id: raw.NetworkInterfaceId,
    description: raw.Description,
    vpcId: raw.VpcId,
    isDetached: raw.Status === 'available',
    tags: raw.TagSet,
  }));

export class NetworkInterfaces {
  private readonly callToRead = callerFor('ec2', 10);
  private readonly callToWrite = callerFor('ec2', 4, 20);
  private readonly byInstance = new DataLoader((ids: readonly string[]) => this.readBatch(ids), {
    cache: false,
    maxBatchSize: MAX_FILTER_VALUES,
    batchScheduleFn: new Pacer(3, 0.2).schedule,
  });

  constructor(private readonly client: EC2Client) {}

  /** Finds the interfaces that the VPC CNI made for this instance. Lookups are batched across the process. */
  madeFor(instanceId: string): Promise<NetworkInterface[]> {
    return this.byInstance.load(instanceId);
  }

  /** All of the region's that are attached to nothing. */
  detached(): Promise<NetworkInterface[]> {
    return this.describe([{ Name: 'status', Values: ['available'] }]);
  }

  /** EC2 refuses this for one that is attached. */
  async delete(NetworkInterfaceId: string): Promise<void> {
    const command = new DeleteNetworkInterfaceCommand({ NetworkInterfaceId });
    await unless(
      this.callToWrite('DeleteNetworkInterface', () => this.client.send(command)),
      'InvalidNetworkInterfaceID.NotFound',
    );
  }

  private async readBatch(ids: readonly string[]): Promise<NetworkInterface[][]> {
    const found = await this.describe([{ Name: `tag:${VPC_CNI_TAGS.instance}`, Values: [...new Set(ids)] }]);
    return ids.map((id) => found.filter((one) => instanceNamedBy(one) === id));
  }

  private async describe(Filters: Filter[]): Promise<NetworkInterface[]> {
    const pages = paginateDescribeNetworkInterfaces({ client: this.client, pageSize: 1000 }, { Filters });
    const found = await this.callToRead.list('DescribeNetworkInterfaces', pages, 'NetworkInterfaces');
    return found.map((raw) => interfaceSchema.parse(raw));
  }
}
