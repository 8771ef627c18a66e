import { unlessStatus } from '../../../clients/kubernetes/errors.js';
import { PODS_WITH_SCHEDULING } from '../../../clients/kubernetes/scheduling.js';
import type { Pod } from '../../../domain/kubernetes/objects.js';
import type { PlacementFacts } from '../../../domain/placement/cluster.js';
import { OnDemandInformer } from '../../../inspect/on-demand.js';
import { placementFactsIn } from '../../../inspect/preflight.js';
import type { Services } from '../../shared/services.js';

/** What the scheduler knows of every pod. That takes memory and time, so it is watched only while a rollout asks. */
export class PlacementCache {
  private readonly pods: OnDemandInformer<Pod>;

  constructor(
    private readonly services: Services,
    stopping: AbortSignal,
  ) {
    this.pods = new OnDemandInformer(services.api, PODS_WITH_SCHEDULING, services.log);
    stopping.addEventListener('abort', () => this.pods.stop());
  }

  async facts(signal: AbortSignal): Promise<PlacementFacts> {
    const pods = await this.pods.current(signal);
    // An install whose role may not list CSINodes or namespaces gets "unknown" for the pods that this concerns.
    return placementFactsIn(this.services, pods.all(), (read) => unlessStatus(read, 403));
  }
}
