import { paginateDescribeNetworkInterfaces } from '@aws-sdk/client-ec2';
import { GetAccountSummaryCommand, IAMClient } from '@aws-sdk/client-iam';
import { callerFor, configOf, type Ec2, tagFilters, tagMap } from './call.js';

/** What only `mortise audit` reads. The service never loads this, and its IAM policy grants none of it. */
export class Inventory {
  private readonly callEc2 = callerFor('ec2', 10);
  private readonly callIam = callerFor('iam', 5);

  constructor(private readonly ec2: Ec2) {}

  async profileQuota(): Promise<number | undefined> {
    const iam = new IAMClient(configOf(this.ec2));
    const summary = await this.callIam('GetAccountSummary', () => iam.send(new GetAccountSummaryCommand()));
    return summary.SummaryMap?.InstanceProfilesQuota;
  }

  async detachedInterfaces(
    tags: Record<string, string>,
  ): Promise<{ id: string; tags: Map<string, string> }[]> {
    const Filters = [{ Name: 'status', Values: ['available'] }, ...tagFilters(tags)];
    const pages = paginateDescribeNetworkInterfaces({ client: this.ec2.client, pageSize: 1000 }, { Filters });
    const found = await this.callEc2.list('DescribeNetworkInterfaces', pages, 'NetworkInterfaces');
    return found.map(({ NetworkInterfaceId = '', TagSet }) => ({
      id: NetworkInterfaceId,
      tags: tagMap.parse(TagSet),
    }));
  }
}
