// What EC2 adds to the explanation of a node. It is a module of its own because the SDK is slow to load.
import { DescribeInstanceAttributeCommand } from '@aws-sdk/client-ec2';
import { callerFor } from '../clients/aws/call.js';
import { connectEc2 } from '../clients/aws/ec2.js';
import { InstanceReader } from '../clients/aws/instance-reader.js';
import type { Instance, InstanceRef } from '../domain/instance.js';

/** Rejects if these credentials cannot see the instance, which need not be how it looks to the worker. */
export async function inspectMachine(
  ref: InstanceRef,
  clusterName: string | undefined,
): Promise<{ instance: Instance; isProtected?: boolean }> {
  const ec2 = await connectEc2();
  const attribute = callerFor('ec2', 10)('DescribeInstanceAttribute', () =>
    ec2.client.send(
      new DescribeInstanceAttributeCommand({ InstanceId: ref.id, Attribute: 'disableApiTermination' }),
    ),
  );
  const [instance, protection] = await Promise.all([
    new InstanceReader(ec2, clusterName ?? '').read(ref),
    attribute.catch(() => undefined),
  ]);
  if (instance.state === 'unreadable')
    throw new Error(`${instance.failure.action}: ${instance.failure.message}`);
  if (instance.state === 'not-found') throw new Error(`this account has no instance ${ref.id}`);
  return {
    instance: { ...instance, inCluster: instance.inCluster || clusterName === undefined },
    isProtected: protection && (protection.DisableApiTermination?.Value ?? false),
  };
}
