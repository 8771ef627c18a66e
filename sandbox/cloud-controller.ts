import type { KubeApi } from '../src/clients/kubernetes/api.js';
import { deleteObject } from '../src/clients/kubernetes/karpenter.js';
import { NODES } from '../src/clients/kubernetes/nodes.js';
import { every } from '../src/clients/retry.js';
import { parseProviderId } from '../src/domain/aws/instance.js';
import { SECOND_MS } from '../src/domain/primitives/time.js';
import type { ClusterCache } from '../src/inspect/cluster-cache.js';
import type { InstanceStates } from './aws/shared/instance-states.js';

/** The real one looks every 5 s. */
const MONITOR_PERIOD_MS = SECOND_MS;

/** Stands in for the cloud controller manager, which deletes a Node that is not Ready once its instance is terminated. */
// https://github.com/kubernetes/cloud-provider/blob/master/controllers/nodelifecycle/node_lifecycle_controller.go
export class CloudController {
  /** A test turns it off to see what Mortise does unaided. */
  isRunning = true;

  constructor(
    private readonly api: KubeApi,
    private readonly cache: ClusterCache,
    private readonly instances: InstanceStates,
  ) {}

  run(signal: AbortSignal): Promise<void> {
    return every(MONITOR_PERIOD_MS, () => this.monitor(), signal);
  }

  private async monitor(): Promise<void> {
    const dead = this.cache.nodes
      .all()
      .filter(
        ({ ready, deletedAtMs, providerId }) =>
          !ready &&
          deletedAtMs === undefined &&
          this.instances.isTerminated(parseProviderId(providerId)?.id ?? ''),
      );
    // A deletion that fails is tried again next time.
    if (this.isRunning) await Promise.allSettled(dead.map((node) => deleteObject(this.api, NODES, node)));
  }
}
