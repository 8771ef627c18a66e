import { pino } from 'pino';
import type { KubeApi } from '../src/clients/kubernetes/api.js';
import { Informer } from '../src/clients/kubernetes/informer.js';
import { NODES } from '../src/clients/kubernetes/nodes.js';
import { until } from './until.js';

/** The fewest Nodes that could take pods, and the most Nodes of any kind, at any version that the API server reported. */
export class ReadyNodeCount {
  fewest = Infinity;
  most = 0;

  static async follow(api: KubeApi, signal: AbortSignal): Promise<ReadyNodeCount> {
    const count = new ReadyNodeCount();
    const nodes = new Informer(api, NODES);
    void nodes.run(pino({ enabled: false }), signal);
    await until('the Nodes are watched', () => !nodes.problem, { signal });
    nodes.on('change', () => {
      const serving = nodes
        .all()
        .filter(
          ({ ready, deletedAtMs, taints }) =>
            ready && deletedAtMs === undefined && taints.every(({ effect }) => effect === 'PreferNoSchedule'),
        );
      count.fewest = Math.min(count.fewest, serving.length);
      count.most = Math.max(count.most, nodes.all().length);
    });
    return count;
  }
}
