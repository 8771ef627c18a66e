// What EC2 adds to the explanation of a node. It is a module of its own because the SDK is slow to load.
import { connectEc2 } from '../clients/aws/call.js';
import { InstanceReader } from '../clients/aws/instance-reader.js';
import type { Instance, InstanceRef } from '../domain/aws/instance.js';

/** Rejects if these credentials cannot see the instance, which need not be how it looks to the worker. */
export async function inspectMachine(
  ref: InstanceRef,
  clusterName: string | undefined,
): Promise<{ instance: Instance; isProtected?: boolean }> {
  const reader = new InstanceReader(await connectEc2(), clusterName ?? '');
  const [instance, isProtected] = await Promise.all([
    reader.read(ref),
    reader.isProtected(ref.id).catch(() => undefined),
  ]);
  if (instance.state === 'unreadable')
    throw new Error(`${instance.failure.action}: ${instance.failure.message}`);
  if (instance.state === 'not-found') throw new Error(`this account has no instance ${ref.id}`);
  return {
    instance: { ...instance, inCluster: instance.inCluster || clusterName === undefined },
    isProtected,
  };
}
