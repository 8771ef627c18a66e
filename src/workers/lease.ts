// Two pods with a Temporal each would not know of each other's workflows, so only the holder of a Lease works.
import { randomUUID } from 'node:crypto';
import { hostname } from 'node:os';
import * as z from 'zod';
import type { KubeApi } from '../clients/kubernetes/api.js';
import { unlessStatus } from '../clients/kubernetes/errors.js';
import { explainAccess } from '../clients/kubernetes/installation.js';
import { metadata } from '../clients/kubernetes/schemas.js';
import type { Log } from '../clients/log.js';
import { pause, persist, withDeadline } from '../clients/retry.js';
import { UserError } from '../domain/primitives/errors.js';
import { SECOND_MS } from '../domain/primitives/time.js';

const leaseSchema = z.object({
  metadata,
  spec: z.object({ holderIdentity: z.string().nullish() }).prefault({}),
});
type Stored = z.output<typeof leaseSchema>;

export class Lease {
  private readonly identity = `${hostname()}_${randomUUID()}`;
  private readonly collection: string;
  private readonly name: string;
  /** When the last write that succeeded was sent. */
  private renewedAtMs = -Infinity;

  /** `lease` is `namespace/name`. */
  constructor(
    private readonly api: KubeApi,
    private readonly lease: string,
    private readonly log: Log,
    private readonly durationMs = 45 * SECOND_MS,
  ) {
    const [namespace = '', name = ''] = lease.split('/');
    this.collection = `/apis/coordination.k8s.io/v1/namespaces/${namespace}/leases`;
    this.name = name;
  }

  /** Another's Lease has run out once we have seen it unchanged for its duration, so no two clocks have to agree. */
  async acquire(signal: AbortSignal): Promise<void> {
    let seen: { version?: string; atMs: number } | undefined;
    const tryOnce = async (): Promise<boolean> => {
      const stored = await this.read(signal);
      const [version, holder] = [stored?.metadata.resourceVersion, stored?.spec.holderIdentity];
      if (holder && !seen)
        this.log.info({ lease: this.lease, holder }, 'Standing by, while another pod holds the Lease');
      if (!seen || seen.version !== version) seen = { version, atMs: performance.now() };
      const isTaken = holder && holder !== this.identity && performance.now() < seen.atMs + this.durationMs;
      return !isTaken && this.write(stored, this.identity, signal);
    };
    while (!(await persist('take the Lease', () => tryOnce().catch(explainAccess), this.log, signal)))
      await pause(this.durationMs / 45, signal);
  }

  /** Renews it until the signal. It rejects if that fails, a third of the duration before another pod may take over. */
  async hold(signal: AbortSignal): Promise<void> {
    for (;;) {
      await pause(this.durationMs / 9, signal);
      if (signal.aborted) return;
      const leftMs = (): number => this.renewedAtMs + (this.durationMs * 2) / 3 - performance.now();
      const isOurs = await withDeadline(Math.max(1, leftMs()), signal, (bounded) =>
        this.setHolder(this.identity, bounded),
      ).catch(() => signal.aborted || leftMs() > this.durationMs / 9);
      if (!isOurs) throw new UserError(`Lost the Lease ${this.lease}, so another pod may take over.`);
    }
  }

  /** Call it only once all work has stopped. A failure merely makes the next pod wait. */
  async release(): Promise<void> {
    await withDeadline(2 * SECOND_MS, undefined, (bounded) => this.setHolder(null, bounded)).catch(
      () => undefined,
    );
  }

  /** Resolves to false if the Lease is no longer ours. */
  private async setHolder(holder: string | null, signal: AbortSignal): Promise<boolean> {
    const stored = await this.read(signal);
    if (stored?.spec.holderIdentity !== this.identity) return false;
    // A retried write conflicts with its own first attempt.
    return (await this.write(stored, holder, signal)) || this.setHolder(holder, signal);
  }

  private async read(signal: AbortSignal): Promise<Stored | undefined> {
    const raw = await unlessStatus(this.api.get(`${this.collection}/${this.name}`, { signal }), 404);
    return raw === undefined ? undefined : leaseSchema.parse(raw);
  }

  private async write(
    stored: Stored | undefined,
    holderIdentity: string | null,
    signal: AbortSignal,
  ): Promise<boolean> {
    const { api, collection, name } = this;
    const sentAtMs = performance.now();
    const renewTime = new Date().toISOString().replace('Z', '000Z');
    const spec = { holderIdentity, renewTime, leaseDurationSeconds: Math.ceil(this.durationMs / SECOND_MS) };
    const body = { metadata: { name, resourceVersion: stored?.metadata.resourceVersion }, spec };
    const request = stored
      ? api.patch(`${collection}/${name}`, 'merge', body, { signal })
      : api.create(collection, body, { signal });
    if ((await unlessStatus(request, 409)) === undefined) return false;
    this.renewedAtMs = sentAtMs;
    return true;
  }
}
