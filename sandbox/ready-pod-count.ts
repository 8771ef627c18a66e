import { pino } from 'pino';
import type { KubeApi } from '../src/clients/kubernetes/api.js';
import { Informer } from '../src/clients/kubernetes/informer.js';
import { PODS } from '../src/clients/kubernetes/pods.js';
import { isLive } from '../src/domain/kubernetes/objects.js';
import { until } from './until.js';

/** The fewest Ready pods labelled `app=<name>`, at any version that the API server reported. */
export class ReadyPodCount {
  fewest = Infinity;

  static async follow(api: KubeApi, name: string, signal: AbortSignal): Promise<ReadyPodCount> {
    const count = new ReadyPodCount();
    const pods = new Informer(api, { ...PODS, query: { labelSelector: `app=${name}` } });
    void pods.run(pino({ enabled: false }), signal);
    await until('the pods are watched', () => !pods.problem, { signal });
    pods.on('change', () => {
      count.fewest = Math.min(count.fewest, pods.all().filter((pod) => pod.ready && isLive(pod)).length);
    });
    return count;
  }
}
