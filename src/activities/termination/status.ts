import { isDeepStrictEqual } from 'node:util';
import { type NodeStatus, reportStatus } from '../../clients/kubernetes/nodes.js';
import { withDeadline } from '../../clients/retry.js';
import { type Blocker, explain, type Finding } from '../../domain/blockers/blocker.js';
import type { Node } from '../../domain/kubernetes/objects.js';
import { messageOf } from '../../domain/primitives/errors.js';
import { asStored } from '../../domain/primitives/json.js';
import { counted, sample } from '../../domain/primitives/text.js';
import { MINUTE_MS, SECOND_MS } from '../../domain/primitives/time.js';
import { assess, type Assessment } from '../../domain/termination/assessment/assess.js';
import type { Facts } from '../../domain/termination/facts.js';
import { TERMINATION_PHASES } from '../../domain/termination/stages/index.js';
import { findingOfFailure } from '../shared/failures.js';
import { reportToClaim } from './claim-conditions.js';
import { blockerEvents } from './events.js';
import type { NodeState } from './node-state.js';

/** While a node is moving, its condition is rewritten at most this often. Each write reaches every watcher of Nodes. */
const MIN_UPDATE_GAP_MS = 2 * SECOND_MS;
const FAILED_UPDATE_GAP_MS = MINUTE_MS;
const WRITE_TIMEOUT_MS = 10 * SECOND_MS;

type Write = { outcome: 'written' | 'node-gone' } | { outcome: 'failed'; finding: Finding };

export function describeStatus({ phase, blockers: [first, ...others], queued }: Assessment): string {
  return [
    `${phase}: ${first ? explain(first) : TERMINATION_PHASES[phase]}`,
    others.length > 0 ? `(and ${counted(others.length, 'more blocker')})` : '',
    queued.length > 0 ? `(${counted(queued.length, 'pod')} queued behind)` : '',
  ]
    .filter(Boolean)
    .join(' ');
}

/** Keeps the Node's condition true, with as few writes as that takes. The termination does not depend on them. */
export class StatusWriter {
  private nextUpdateAtMs = 0;

  constructor(private readonly state: NodeState) {}

  async moving({ node }: Facts, assessment: Assessment): Promise<void> {
    const status = { reason: assessment.phase, message: describeStatus(assessment) };
    const isShown = node.condition?.message === status.message && !node.blocked;
    if (isShown || this.state.nowMs < this.nextUpdateAtMs) return;
    this.nextUpdateAtMs = this.state.nowMs + MIN_UPDATE_GAP_MS;
    if ((await this.write(node, status)).outcome === 'failed')
      this.nextUpdateAtMs = this.state.nowMs + FAILED_UPDATE_GAP_MS;
  }

  /** For a step that failed. If the record can be written, the queue lets other nodes pass. */
  async obstructed(blockers: Blocker[]): Promise<void> {
    const { state } = this;
    const facts = state.facts();
    const [lead] = blockers;
    if (facts && lead)
      await this.blocked(
        facts,
        { ...assess(facts, this.state.nowMs), phase: state.stage.phase, blockers },
        lead,
      );
    else this.recordInstead(blockers);
  }

  /** The operator wakes a workflow by this record, so a workflow may sleep only if it is `written`. */
  async blocked(
    { node, policy, instance, joining }: Facts,
    assessment: Assessment,
    lead: Blocker,
  ): Promise<Write> {
    const blockers = sample(assessment.blockers).first;
    const blocked = { digest: assessment.digest, policy, instance, blockers, joining };
    blockerEvents(this.state, blockers);
    if (isDeepStrictEqual(node.blocked, asStored(blocked))) return { outcome: 'written' };
    const write = await this.write(node, { reason: lead.kind, message: describeStatus(assessment), blocked });
    if (write.outcome === 'failed') this.recordInstead(blockers);
    else await reportToClaim(this.state);
    return write;
  }

  private recordInstead(blockers: readonly Blocker[]): void {
    const { services, target } = this.state.scope;
    services.events.recordInstead({ kind: 'Node', ...target.node }, blockers);
  }

  private async write(node: Node, status: NodeStatus): Promise<Write> {
    const { services, signal } = this.state.scope;

    try {
      const written = await withDeadline(WRITE_TIMEOUT_MS, signal, (bounded) =>
        reportStatus(services.api, node, status, bounded),
      );
      await this.state.wrote(written);
      return { outcome: written ? 'written' : 'node-gone' };
    } catch (error) {
      signal.throwIfAborted();
      services.log.warn({ node: node.name, error: messageOf(error) }, "Cannot write the Node's condition");
      return { outcome: 'failed', finding: findingOfFailure(error, `node/${node.name}`) };
    }
  }
}
