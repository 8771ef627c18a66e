import { LRUCache } from 'lru-cache';
import type { InstanceReader } from '../../clients/aws/instance-reader.js';
import { parseProviderId, wasReclaimed } from '../../domain/aws/instance.js';
import type { Node } from '../../domain/kubernetes/objects.js';
import { LABELS } from '../../domain/kubernetes/well-known-labels.js';
import { isLeaving } from '../../domain/ownership/owner.js';
import { MINUTE_MS } from '../../domain/primitives/time.js';
import type { ClusterCache } from '../../inspect/cluster-cache.js';

/** EC2 takes spot capacity back in waves, so the next instance of the same kind would likely go too. */
const AVOIDED_FOR_MS = 15 * MINUTE_MS;

/** The instance types and zones in which spot instances were interrupted lately, as far as this process has seen. */
export class SpotInterruptions {
  private readonly recent = new LRUCache<string, true>({ max: 5000, ttl: AVOIDED_FOR_MS });

  constructor({ cache, instances }: { cache: ClusterCache; instances: InstanceReader }) {
    const note = (node: Node | undefined): void => {
      if (!node || !isLeaving(node)) return;
      const { id = '', zone = '' } = parseProviderId(node.providerId) ?? {};
      // With no queue there is no warning, and only the instance's end tells.
      if (node.notices.reclaimAtMs !== undefined || wasReclaimed(instances.lastSeen(id)))
        this.recent.set(`${node.labels[LABELS.instanceType] ?? ''} ${zone}`, true);
    };
    cache.nodes.on('change', (before, after) => note(after ?? before));
  }

  readonly has = (typeName: string, zone: string): boolean => this.recent.has(`${typeName} ${zone}`);
}
