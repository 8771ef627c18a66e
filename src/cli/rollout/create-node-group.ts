// Offers to create the node group of `--into`. It uses its user's AWS credentials: the worker can create no node group.
import { copyNodeGroup } from '../../clients/aws/node-group-copy.js';
import type { AwsClients } from '../../clients/aws/resources.js';
import { pause } from '../../clients/retry.js';
import { UserError } from '../../domain/primitives/errors.js';
import { listed, sample, shell } from '../../domain/primitives/text.js';
import { MINUTE_MS, SECOND_MS } from '../../domain/primitives/time.js';
import { readManagedGroup } from '../../inspect/node-group-plan.js';
import type { Snapshot } from '../../inspect/snapshot.js';
import { confirm } from '../shared/confirm.js';
import { indented, print } from '../shared/print.js';
import type { RolloutFlags } from './flags.js';

const POLL_MS = 2 * SECOND_MS;
const TIMEOUT_MS = 20 * MINUTE_MS;

/** Resolves to whether the node group is there afterwards, which it is not after a dry run. */
export async function ensureNodeGroup(
  snapshot: Snapshot,
  aws: AwsClients,
  { from, into }: { from: string; into: string },
  flags: RolloutFlags,
): Promise<boolean> {
  const { nodeGroups } = aws;
  if (await nodeGroups.read(into)) return true;
  const old = await readManagedGroup(aws, from);
  if (!('group' in old)) throw new UserError(old.message);

  const { loadBalancers } = old.group;
  const preview = [
    `There is no node group ${into}. It is created, with no nodes, as a copy of ${from}.`,
    ...indented([
      old.release
        ? `It launches EKS's newest release for the control plane's version. ${from} launches ${old.release}.`
        : `It launches the newest version of the launch template, which has the custom AMI.`,
      "It lacks whatever was added to the Auto Scaling group, such as lifecycle hooks and cluster-autoscaler's tags.",
      ...(loadBalancers.length > 0
        ? [`Attach these to its Auto Scaling group before the rollout: ${listed(sample(loadBalancers))}.`]
        : []),
      `If Terraform or eksctl manages ${from}, create ${into} there instead.`,
    ]),
  ];
  if (!(await confirm(snapshot, flags, preview))) return false;

  await copyNodeGroup(aws, from, into);
  print([
    `Waiting for EKS to create node group ${into}. To remove it again, run: ${shell`aws eks delete-nodegroup --cluster-name ${snapshot.workerClusterName ?? ''} --nodegroup-name ${into}`}`,
  ]);
  const giveUpAtMs = Date.now() + TIMEOUT_MS;
  // The plan refuses a group that has failed, or is still not there, and says why.
  while (((await nodeGroups.read(into))?.status ?? 'CREATING') === 'CREATING' && Date.now() < giveUpAtMs)
    await pause(POLL_MS);
  return true;
}
