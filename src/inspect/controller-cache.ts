import type { KubeApi } from '../clients/kubernetes/api.js';
import { controllerIn, type ControllerPart, CONTROLLERS } from '../clients/kubernetes/controllers.js';
import { unlessStatus } from '../clients/kubernetes/errors.js';
import type { Log } from '../clients/log.js';
import { remembered } from '../clients/remembered.js';
import type { Controller } from '../domain/judge/workload.js';
import { allFinished } from '../domain/primitives/all-finished.js';
import { MINUTE_MS } from '../domain/primitives/time.js';
import { OnDemandInformer } from './on-demand.js';

/** The sizes and settings of the workloads that are not Deployments. They are watched only while the judge asks. */
export class ControllerCache {
  private readonly watches: {
    kind: string;
    watch: OnDemandInformer<ControllerPart>;
    mayList: () => Promise<boolean>;
  }[];

  constructor(api: KubeApi, log: Log) {
    this.watches = Object.entries(CONTROLLERS).map(([kind, resource]) => ({
      kind,
      watch: new OnDemandInformer(api, resource, log),
      mayList: remembered(
        MINUTE_MS,
        async () =>
          (await unlessStatus(api.get(resource.path, { query: { limit: '1' } }), 403)) !== undefined,
      ),
    }));
  }

  /** A kind that Mortise's role may not list is judged as an operator's is, by its pods alone. */
  async current(signal: AbortSignal): Promise<(key: string) => Controller | undefined> {
    const current = this.watches.map(async ({ kind, watch, mayList }) =>
      watch.isRunning || (await mayList()) ? [[kind, await watch.current(signal)] as const] : [],
    );
    const informers = new Map((await allFinished(current)).flat());
    return (key) => {
      const informer = informers.get(key.split('/')[1] ?? '');
      return informer && controllerIn(informer, key);
    };
  }

  stop(): void {
    for (const { watch } of this.watches) watch.stop();
  }
}
