// What the override commands share: who is asking, the prompt and the dry run, the write, and the result.
import { readUserName } from '../../clients/kubernetes/installation.js';
import { NODE_CLAIMS } from '../../clients/kubernetes/karpenter.js';
import { readNode, type Written } from '../../clients/kubernetes/nodes.js';
import { logged } from '../../clients/kubernetes/overrides.js';
import { restorePodsOn } from '../../clients/kubernetes/pods.js';
import { pause } from '../../clients/retry.js';
import type { Override } from '../../domain/annotations/override-log.js';
import { parseProviderId } from '../../domain/aws/instance.js';
import type { Annotations, Identity, Node } from '../../domain/kubernetes/objects.js';
import { CLAIM_DEADLINE } from '../../domain/names/names.js';
import { type NodeContext, receiptOf } from '../../domain/overrides/overrides.js';
import { messageOf, UserError } from '../../domain/primitives/errors.js';
import { matches, type Selector } from '../../domain/primitives/label-selectors.js';
import { SECOND_MS } from '../../domain/primitives/time.js';
import { type Given, Snapshot } from '../../inspect/snapshot.js';
import { confirm } from '../shared/confirm.js';
import { isStructured, printAs, sendTextToStderr, warn } from '../shared/print.js';
import { explainRefusal } from '../shared/refusal.js';
import { type WaitOutcome, waitUntilGone } from './wait.js';

const RECEIPT_TIMEOUT_MS = 3 * SECOND_MS;

export interface OverrideFlags extends Given {
  reason?: string;
  yes?: boolean;
  dryRun?: boolean;
  output: string;
  selector?: Selector;
  all?: boolean;
  wait?: boolean;
  timeout?: number;
  in?: number;
}

/** A line of `-o json`. */
interface Changed {
  kind: 'Node';
  name: string;
  uid: string;
  instanceId?: string;
  deadlineMs?: number;
  /** With `--wait`. */
  outcome?: WaitOutcome;
}

export class NodeGone extends UserError {}
/** Ends a command at the point where it would first change something. */
class DryRunEnded extends Error {}

export class Session {
  /** By UID: the Nodes that were written, or that a dry run would have. */
  private readonly changed = new Map<string, Node>();

  private constructor(
    readonly snapshot: Snapshot,
    readonly flags: OverrideFlags,
    private readonly by: string | undefined,
  ) {}

  /** Runs a command, waits if it was asked to, and prints the result even if only a part of the work was done. */
  static async run(
    action: string,
    flags: OverrideFlags,
    work: (session: Session) => Promise<void>,
  ): Promise<void> {
    if (isStructured(flags.output)) sendTextToStderr();
    const snapshot = await Snapshot.take(flags);
    snapshot.disagreements.forEach(warn);
    const session = new Session(snapshot, flags, await readUserName(snapshot.api));

    let outcomes = new Map<string, WaitOutcome>();
    const report = (): void => {
      const items = [...session.changed.values()].map(({ name, uid, providerId, deadline }): Changed => ({
        kind: 'Node',
        name,
        uid,
        instanceId: parseProviderId(providerId)?.id,
        deadlineMs: deadline?.atMs,
        outcome: outcomes.get(uid),
      }));
      const { workerClusterName: cluster, api, missing } = snapshot;
      printAs(
        flags.output,
        { action, cluster, server: api.server, dryRun: flags.dryRun === true, items, missing },
        () => [],
      );
    };
    try {
      await work(session);
      if (flags.wait) outcomes = await waitUntilGone(snapshot, [...session.changed.values()], flags.timeout);
    } catch (error) {
      if (!(error instanceof DryRunEnded)) {
        if (session.changed.size > 0) report();
        throw error;
      }
    }
    report();
  }

  get reason(): string {
    return this.flags.reason ?? '';
  }

  /** Finds all the Nodes or throws, so that a typo in one name changes none. */
  nodes(names: readonly string[]): Node[] {
    const { snapshot, flags } = this;
    return flags.selector
      ? snapshot.nodesMatching(flags.selector)
      : [...new Set(names.map((name) => snapshot.node(name)))];
  }

  contextOf(node: Node): NodeContext {
    const { owner, claim } = this.snapshot.factsOf(node);
    return {
      isSelected: matches(this.snapshot.nodeSelector, node.labels),
      owner,
      isClaimDeleted: claim?.deletedAtMs !== undefined,
      hasDeadline: (node.deadline ?? claim?.deadline) !== undefined,
    };
  }

  /** Takes a deadline that `force` set off the Node's claim. */
  async liftClaimDeadline(node: Node, forced: string | undefined): Promise<void> {
    const { claim } = this.snapshot.factsOf(node);
    if (forced && claim?.deadline?.text === forced) await this.setClaimDeadline(claim, null);
  }

  async setClaimDeadline(claim: Identity, deadline: string | null): Promise<void> {
    const metadata = { uid: claim.uid, annotations: { [CLAIM_DEADLINE]: deadline } };
    await this.snapshot.api
      .patch(`${NODE_CLAIMS.path}/${claim.name}`, 'merge', { metadata })
      .catch(explainRefusal);
  }

  /** The operator would do it too, but need not be running. */
  async undoSurges({ name }: Node): Promise<void> {
    await restorePodsOn(this.snapshot.api, name).catch((error: unknown) =>
      warn(
        `Any pod on ${name} that awaited a replacement is left for the operator to put back (${messageOf(error)}).`,
      ),
    );
  }

  /** Every command calls this before its first write, so that a dry run ends here. One that only stops harm does not ask. */
  async confirm(nodes: readonly Node[], preview: readonly string[], { asks = true } = {}): Promise<void> {
    if ((!asks && !this.flags.dryRun) || (await confirm(this.snapshot, this.flags, preview))) return;
    for (const node of nodes) this.changed.set(node.uid, node);
    throw new DryRunEnded();
  }

  entry(node: Node, action: Override['action'], more: Pick<Override, 'deadline' | 'all'> = {}): Annotations {
    const { reason } = this.flags;
    return logged(node, { action, atMs: this.snapshot.now(), by: this.by?.slice(0, 300), reason, ...more });
  }

  /** `write` judges the Node and writes to it, and is run again on a fresh read if the Node has changed meanwhile. */
  async change(seen: Node, write: (node: Node) => Written): Promise<Node> {
    for (
      let node: Node | undefined = seen;
      node?.uid === seen.uid;
      node = await readNode(this.snapshot.api, seen.name)
    ) {
      const written = await write(node).catch(explainRefusal);
      if (!written) continue;
      this.changed.set(written.uid, written);
      return written;
    }
    throw new NodeGone(`Node ${seen.name} has just gone.`);
  }

  /** A live worker answers on the Node within moments. */
  async expectWorker(written: Node | undefined): Promise<void> {
    if (!written) return;
    const giveUpAtMs = Date.now() + RECEIPT_TIMEOUT_MS;
    while (Date.now() < giveUpAtMs) {
      const node = await readNode(this.snapshot.api, written.name);
      if (node?.uid !== written.uid || node.receipt === receiptOf(node)) return;
      await pause(100);
    }
    warn('No Mortise worker has answered. The request is recorded, and takes effect once one is running.');
  }
}
