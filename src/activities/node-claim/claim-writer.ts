import { deleteObject, readCustom } from '../../clients/kubernetes/custom.js';
import type { EventType } from '../../clients/kubernetes/events.js';
import { NODE_CLAIMS } from '../../clients/kubernetes/karpenter.js';
import { countDisruption } from '../../clients/metrics.js';
import type { ConditionUpdate } from '../../domain/kubernetes/conditions.js';
import { DELETION_CAUSE, LAUNCH_RECORD } from '../../domain/kubernetes/names.js';
import type { LaunchRecord } from '../../domain/launch/record.js';
import { launchedProviderId, type NodeClaim, updatedConditions } from '../../domain/node-claim/node-claim.js';
import type { Cause } from '../../domain/node-claim/stage.js';
import { oneLine } from '../../domain/primitives/text.js';
import { Conflict, ObjectWriter } from '../object-writer.js';
import type { OwnServices } from '../services.js';
import { spareInstance } from '../stray-instances.js';

export class ClaimWriter extends ObjectWriter<NodeClaim> {
  constructor(services: OwnServices, claim: NodeClaim, signal: AbortSignal) {
    super(services, NODE_CLAIMS, claim, signal);
  }

  get claim(): NodeClaim {
    return this.object;
  }

  async setConditions(updates: readonly ConditionUpdate[], dropped?: readonly string[]): Promise<void> {
    const conditions = updatedConditions(this.claim, updates, Date.now(), dropped);
    if (conditions) await this.patch({ status: { conditions } });
  }

  setLaunch(record: LaunchRecord): Promise<void> {
    return this.patch({ metadata: { annotations: { [LAUNCH_RECORD]: JSON.stringify(record) } } });
  }

  spareInstance(): Promise<void> {
    return spareInstance(this.services, launchedProviderId(this.claim), (reason, message) =>
      this.event('Warning', reason, message),
    );
  }

  /** Runs `write` on the latest claim until it succeeds. It is for EC2's answers, which no edit of the claim can undo. */
  async retryOnFreshRead(write: () => Promise<void>): Promise<void> {
    for (;;) {
      try {
        await write();
        return;
      } catch (error) {
        if (!(error instanceof Conflict)) throw error;
        const now = await readCustom(this.services.api, NODE_CLAIMS, this.claim.name, this.signal);
        if (now?.uid !== this.claim.uid) throw error;
        this.object = now;
      }
    }
  }

  /** Writing the cause first is also the precondition: a claim that has changed since it was judged is not deleted. */
  async delete(type: EventType, { reason, message }: Cause): Promise<void> {
    await this.patch({ metadata: { annotations: { [DELETION_CAUSE]: oneLine(message, 1000) } } });
    if (!(await deleteObject(this.services.api, NODE_CLAIMS, this.claim, this.signal))) return;
    this.event(type, reason, `Deleted the claim. ${message}`);
    countDisruption(this.claim, reason, type === 'Warning');
  }
}
