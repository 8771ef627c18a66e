import { readClusterUid } from '../../clients/kubernetes/installation.js';
import { taskQueueOf } from '../../domain/lifecycle/temporal-names.js';
import { messageOf } from '../../domain/primitives/errors.js';
import { counted } from '../../domain/primitives/text.js';
import { SECOND_MS } from '../../domain/primitives/time.js';
import type { Snapshot } from '../snapshot.js';
import { reachTemporal } from '../temporal.js';
import { within } from '../../clients/deadline.js';
import { checkAws } from './aws.js';
import { type Check, check } from './check.js';
import {
  checkCluster,
  checkCrds,
  checkOwners,
  checkPlacement,
  checkRbac,
  checkTakeover,
} from './kubernetes.js';

/** A worker polls again at least once a minute. Temporal lists it for five. */
const POLL_GAP_MS = 75 * SECOND_MS;

/** A check that cannot be made says so, and holds up no other. */
export async function examine(snapshot: Snapshot, serviceAccount: string | undefined): Promise<Check[]> {
  const checks: Record<string, () => Check | Check[] | Promise<Check | Check[]>> = {
    Cluster: () => checkCluster(snapshot),
    AWS: () => checkAws(snapshot),
    Temporal: () => checkTemporal(snapshot),
    CRDs: () => checkCrds(snapshot),
    RBAC: () => checkRbac(snapshot, serviceAccount),
    Termination: () => checkOwners(snapshot),
    Placement: () => snapshot.loadPods().then(() => checkPlacement(snapshot)),
    Takeover: () => checkTakeover(snapshot),
  };
  const results = Object.entries(checks).map(async ([name, run]) => {
    try {
      return await run();
    } catch (error) {
      return check(name, 'unknown', messageOf(error));
    }
  });
  return (await Promise.all(results)).flat();
}

async function checkTemporal({ api, installation, clusterName }: Snapshot): Promise<Check> {
  if (!process.env.TEMPORAL_ADDRESS && !installation)
    return check('Temporal', 'ok', 'None is configured, so "mortise run" will bring its own');
  const reached = await reachTemporal(installation).catch((error: unknown) => messageOf(error));
  if (typeof reached === 'string')
    return check('Temporal', process.env.TEMPORAL_ADDRESS ? 'failed' : 'unknown', reached);

  const { client, address } = reached;
  const { namespace } = client.options;
  const where = `${address}, namespace ${namespace}`;
  if (!clusterName) return check('Temporal', 'ok', where);
  const taskQueue = { name: taskQueueOf(clusterName, await readClusterUid(api)) };
  const { pollers } = await within(
    3 * SECOND_MS,
    client.workflowService.describeTaskQueue({ namespace, taskQueue }),
  );
  const workers = pollers.filter(
    ({ lastAccessTime }) => Date.now() - (lastAccessTime?.seconds?.toNumber() ?? 0) * SECOND_MS < POLL_GAP_MS,
  ).length;
  return check(
    'Temporal',
    workers > 0 ? 'ok' : 'warning',
    `${where}; ${counted(workers, 'worker')} polled ${taskQueue.name} in the last minute`,
  );
}
