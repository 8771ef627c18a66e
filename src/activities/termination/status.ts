import { isDeepStrictEqual } from 'node:util';
import { reportStatus } from '../../clients/kubernetes/nodes.js';
import { type Blocker, explain } from '../../domain/lifecycle/blocker.js';
import { summaryOfPhase } from '../../domain/lifecycle/stage.js';
import { asStored } from '../../domain/primitives/json.js';
import { counted, sample } from '../../domain/primitives/text.js';
import { SECOND_MS } from '../../domain/primitives/time.js';
import { assess, type Assessment } from '../../domain/termination/assess.js';
import type { Facts } from '../../domain/termination/facts.js';
import { TERMINATION_STAGES } from '../../domain/termination/stages/index.js';
import { blockerEvents } from './events.js';
import type { NodeState } from './node-state.js';

/** While a node is moving, its condition is rewritten at most this often. Each write reaches every watcher of Nodes. */
const MIN_UPDATE_GAP_MS = 2 * SECOND_MS;

export function describeStatus({ phase, blockers: [first, ...others], queued }: Assessment): string {
  return [
    `${phase}: ${first ? explain(first) : summaryOfPhase(TERMINATION_STAGES, phase)}`,
    others.length > 0 ? `(and ${counted(others.length, 'more blocker')})` : '',
    queued.length > 0 ? `(${counted(queued.length, 'pod')} queued behind)` : '',
  ]
    .filter(Boolean)
    .join(' ');
}

/** Keeps the Node's condition true, with as few writes as that takes. */
export class StatusWriter {
  private nextUpdateAtMs = 0;

  constructor(private readonly state: NodeState) {}

  async moving({ node }: Facts, assessment: Assessment): Promise<void> {
    const status = { reason: assessment.phase, message: describeStatus(assessment) };
    const isShown = node.condition?.message === status.message && !node.blocked;
    if (isShown || Date.now() < this.nextUpdateAtMs) return;
    this.nextUpdateAtMs = Date.now() + MIN_UPDATE_GAP_MS;
    const { services, signal } = this.state.scope;
    await this.state.wrote(await reportStatus(services.api, node, status, signal));
  }

  /** When Kubernetes itself is the blocker this may fail too. If it works, the queue lets other nodes pass. */
  async obstructed(blockers: Blocker[]): Promise<void> {
    const facts = this.state.facts();
    const [lead] = blockers;
    blockerEvents(this.state, blockers);
    if (!facts || !lead) return;
    const assessment = { ...assess(facts, Date.now()), phase: this.state.stage.phase, blockers };
    await this.blocked(facts, assessment, lead).catch(() => undefined);
  }

  /** Returns false if the Node went meanwhile. The workflow must not sleep without this record: nothing would wake it. */
  async blocked({ node, policy, instance }: Facts, assessment: Assessment, lead: Blocker): Promise<boolean> {
    const { scope } = this.state;
    const blocked = {
      digest: assessment.digest,
      policy,
      instance,
      blockers: sample(assessment.blockers).first,
    };
    blockerEvents(this.state, blocked.blockers);
    if (isDeepStrictEqual(node.blocked, asStored(blocked))) return true;

    const status = { reason: lead.kind, message: describeStatus(assessment), blocked };
    const written = await reportStatus(scope.services.api, node, status, scope.signal);
    await this.state.wrote(written);
    return written !== undefined;
  }
}
