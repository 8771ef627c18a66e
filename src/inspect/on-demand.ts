import { once } from 'node:events';
import type { KubeApi } from '../clients/kubernetes/api.js';
import { KubeUnavailable } from '../clients/kubernetes/errors.js';
import { Informer, type Resource } from '../clients/kubernetes/informer.js';
import type { Log } from '../clients/log.js';
import { withDeadline } from '../clients/retry.js';
import { MINUTE_MS } from '../domain/primitives/time.js';

const IDLE_MS = 10 * MINUTE_MS;
const LIST_TIMEOUT_MS = 2 * MINUTE_MS;

/** A watch that costs memory, and so runs only while someone keeps asking for it. */
export class OnDemandInformer<T> {
  private watch: { informer: Informer<T>; idle: NodeJS.Timeout; stop: AbortController } | undefined;

  constructor(
    private readonly api: KubeApi,
    private readonly resource: Resource<T>,
    private readonly log: Log,
  ) {}

  get isRunning(): boolean {
    return this.watch !== undefined;
  }

  /** Resolves once the informer has caught up. */
  async current(signal: AbortSignal): Promise<Informer<T>> {
    const { informer, idle } = (this.watch ??= this.start());
    idle.refresh();
    if (informer.problem !== undefined)
      await withDeadline(LIST_TIMEOUT_MS, signal, (bounded) =>
        once(informer, 'current', { signal: bounded }),
      ).catch(() => {
        throw new KubeUnavailable(`cannot watch ${this.resource.path}: ${informer.problem ?? ''}`);
      });
    return informer;
  }

  stop(): void {
    clearTimeout(this.watch?.idle);
    this.watch?.stop.abort();
    this.watch = undefined;
  }

  private start(): NonNullable<OnDemandInformer<T>['watch']> {
    const informer = new Informer(this.api, this.resource).setMaxListeners(0);
    const stop = new AbortController();
    void informer.run(this.log, stop.signal);
    return { informer, stop, idle: setTimeout(() => this.stop(), IDLE_MS).unref() };
  }
}
