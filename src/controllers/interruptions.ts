// Turns the interruption queue's messages into annotations and deletions, from which the workflows carry on.
import pLimit from 'p-limit';
import type { Message, Queue } from '../clients/aws/queue.js';
import { deleteObject, NODE_CLAIMS, patchCustom, readCustom } from '../clients/kubernetes/karpenter.js';
import { NODES, readNode, recordNotices } from '../clients/kubernetes/nodes.js';
import { countDisruption, metrics } from '../clients/metrics.js';
import { isWorthLogging, pause, reconnectDelayMs } from '../clients/retry.js';
import type { Policy } from '../domain/annotations/policy.js';
import { apiVersionOf, NODE_CLAIM } from '../domain/api/kinds.js';
import { parseProviderId } from '../domain/aws/instance.js';
import { type Notice, parseMessage } from '../domain/interruptions/message.js';
import {
  CONTRADICTION_TIMEOUT_MS,
  type InterruptionPolicy,
  type NoticeSubject,
  respond,
  type Response,
} from '../domain/interruptions/response.js';
import type { Node } from '../domain/kubernetes/objects.js';
import { DELETION_CAUSE, OVERRIDES } from '../domain/names/names.js';
import { isClaimManaged } from '../domain/node-claim/node-claim.js';
import { decideOptIn } from '../domain/ownership/opt-in.js';
import { isManaged, neverManaged } from '../domain/ownership/owner.js';
import { messageOf } from '../domain/primitives/errors.js';
import { oneLine } from '../domain/primitives/text.js';
import { formatTimestamp } from '../domain/primitives/time.js';
import { deadlineOf } from '../domain/termination/deadline.js';
import type { ClusterContext } from './context.js';
import { reasonToDrop, type Witnesses } from './verify-notice.js';

/** While this many messages are being handled, no more are fetched. */
const MAX_IN_PROGRESS = 500;
const MAX_ATTEMPTS = 5;
const BUSY_POLL_MS = 200;

type Ours = NoticeSubject & { ownership: 'ours' };

export class InterruptionReader {
  /** Why the queue cannot be read, if it cannot. */
  problem: string | undefined;
  private readonly inProgress = new Set<string>();
  /** A group may end many instances at once, and a list of all Nodes is heavy. */
  private readonly listsOfNodes = pLimit(1);

  constructor(
    private readonly operator: ClusterContext,
    private readonly queue: Queue,
    private readonly policy: Policy & InterruptionPolicy,
  ) {}

  /** Messages are handled concurrently, so one that waits on EC2 holds up no spot warning. */
  async run(): Promise<void> {
    const { cache, log, signal } = this.operator;
    const isStopped = (): boolean => signal.aborted;
    for (let failures = 0; !isStopped();) {
      if (cache.nodes.problem || this.inProgress.size >= MAX_IN_PROGRESS) {
        await pause(BUSY_POLL_MS, signal);
        continue;
      }
      try {
        for (const message of await this.queue.receive(signal)) void this.handle(message);
        this.problem = undefined;
        failures = 0;
      } catch (error) {
        if (isStopped()) return;
        this.problem = `cannot read the interruption queue: ${messageOf(error)}`;
        if (isWorthLogging(++failures))
          log.warn({ error: messageOf(error) }, 'Cannot read the queue; trying again');
        await pause(reconnectDelayMs(failures), signal);
      }
    }
  }

  /** SQS delivers a message again unless it is deleted, so a failure needs no retry here. */
  private async handle(message: Message): Promise<void> {
    const { id, body, sentAtMs } = message;
    const { log, signal } = this.operator;
    if (this.inProgress.has(id)) return;
    this.inProgress.add(id);
    try {
      const notices = parseMessage(body, sentAtMs);
      const outcomes = await Promise.allSettled(
        (notices ?? []).map((notice) => this.settle(notice, sentAtMs)),
      );
      const failed = outcomes.find((outcome) => outcome.status === 'rejected');
      if (failed) throw failed.reason;
      if (outcomes.some((outcome) => outcome.status === 'fulfilled' && !outcome.value)) return;
      await this.queue.delete(message);
      if (notices) return;
      metrics.notices.inc({ kind: 'malformed', action: 'ignore' });
      log.warn({ id, body: oneLine(body, 200) }, 'Dropped a message in no known format');
    } catch (error) {
      if (!signal.aborted)
        log.warn({ id, error: messageOf(error) }, 'Cannot handle a message; it stays on the queue');
    } finally {
      this.inProgress.delete(id);
    }
  }

  /** Returns true once the notice needs nothing more. */
  private async settle(notice: Notice, sentAtMs: number): Promise<boolean> {
    const { instanceId: id, kind } = notice;
    const dropped = await this.reasonToDrop(notice);
    if (dropped) {
      metrics.notices.inc({ kind, action: 'drop' });
      this.operator.log.warn({ instance: id, kind, reason: dropped }, 'Dropped a notice');
      return true;
    }

    let instance;
    for (let attempt = 0; attempt < MAX_ATTEMPTS; attempt++) {
      const subject = await this.subjectOf(id);
      const ageMs = Date.now() - sentAtMs;
      const response = respond(notice, { subject, instance, policy: this.policy, ageMs });
      if (response.action === 'postpone') return false;
      if (response.action === 'complete-hook') return this.completeHook(response, id, ageMs);
      if (response.action === 'ask-ec2') instance = await this.operator.instances.read({ id, zone: '' });
      else if (subject.ownership !== 'ours' || (await this.carryOut(response, subject))) {
        metrics.notices.inc({ kind, action: response.action });
        return true;
      }
    }
    return false;
  }

  private reasonToDrop(notice: Notice): Promise<string | undefined> {
    const { aws, instances, groups } = this.operator;
    const witnesses: Witnesses = {
      accountOf: (id) => aws.finder.accountOf(id),
      instanceOf: (id) => instances.read({ id, zone: '' }),
      membershipOf: (id) => groups.membershipOf(id),
    };
    return reasonToDrop(notice, { region: aws.region, account: this.queue.account }, witnesses, Date.now());
  }

  /** Completing the hook ends the instance, so the cache's word that it has no Node is not enough. */
  private async completeHook(
    hook: { name: string; group: string },
    instanceId: string,
    ageMs: number,
  ): Promise<boolean> {
    const { api, groups, log, signal } = this.operator;
    const { items } = await this.listsOfNodes(() => api.list(NODES.path, NODES.parse, { signal }));
    if (items.some(({ providerId }) => parseProviderId(providerId)?.id === instanceId)) return false;

    const wasWaiting = await groups.complete(hook, instanceId);
    // The group can say that it is not waiting before it has begun to.
    if (!wasWaiting && ageMs < CONTRADICTION_TIMEOUT_MS) return false;
    if (wasWaiting)
      log.info(
        { instance: instanceId, group: hook.group },
        'Completed the lifecycle hook of an instance that has no Node',
      );
    metrics.notices.inc({ kind: 'hook', action: wasWaiting ? 'complete' : 'ignore' });
    return true;
  }

  private async subjectOf(instanceId: string): Promise<NoticeSubject> {
    const { api, cache, nodeSelector, signal } = this.operator;
    if (cache.nodes.problem ?? cache.karpenter?.claims.problem) return { ownership: 'pending' };
    const [seen] = cache.nodesOn(instanceId);
    const [seenClaim] = cache.karpenter?.claims.group(instanceId) ?? [];
    // The Node is read from the API server, since a label that was just taken off must spare the machine.
    const read = seen && (await readNode(api, seen.name, signal));
    const node = read?.providerId === seen?.providerId ? read : undefined;
    const readClaim = seenClaim && (await readCustom(api, NODE_CLAIMS, seenClaim.name, signal));
    const claim = readClaim?.uid === seenClaim?.uid ? readClaim : undefined;
    if (!node && !claim) return { ownership: 'unknown' };

    const ours = (own: Node | undefined): Ours => ({
      ownership: 'ours',
      node: own,
      claim,
      // The deadline is the one that it will have once the Node is deleted, so that a grace period counts.
      deadlineMs:
        own &&
        deadlineOf({
          node: { ...own, deletedAtMs: own.deletedAtMs ?? Date.now() },
          claim,
          owner: cache.ownerOf(own),
          policy: this.policy,
        }),
    });
    if (node && !claim && !cache.ownerOf(node).hasNodeClaim) {
      const { action } = decideOptIn(node, nodeSelector);
      if (action === 'manage') return { ownership: 'pending' };
      return isManaged(node) && action !== 'unmanage' ? ours(node) : { ownership: 'foreign' };
    }
    if (
      !cache.karpenter ||
      (node && (node.released || neverManaged(node))) ||
      (claim && !isClaimManaged(claim, claim))
    )
      return { ownership: 'foreign' };
    if (!cache.ownsKarpenterNodes) return { ownership: 'pending' };
    if (node && isManaged(node)) return ours(node);
    // A Node that has yet to be registered goes with its claim.
    return claim ? ours(undefined) : { ownership: 'pending' };
  }

  /** Returns false on a conflict. The Node is annotated before it is deleted, so that its first reconcile sees why. */
  private async carryOut(response: Response, { node, claim }: Ours): Promise<boolean> {
    if (!('reason' in response)) return true;
    const { api, events, signal } = this.operator;
    const { reason, message } = response;
    const subject = node
      ? { kind: 'Node', ...node }
      : claim && { apiVersion: apiVersionOf(NODE_CLAIM), kind: NODE_CLAIM.kind, ...claim };
    if (!subject) return true;
    if (response.action === 'announce') {
      await events.deliver(subject, 'Normal', reason, message);
      return true;
    }

    const deadlineMs = response.action === 'terminate' ? response.deadlineMs : undefined;
    const annotations = {
      [OVERRIDES.retire]: response.action === 'retire' ? (node?.retire ?? message) : undefined,
      [OVERRIDES.deadline]: deadlineMs === undefined ? undefined : formatTimestamp(deadlineMs),
    };
    if (node && !(await recordNotices(api, node, response.notices, annotations, signal))) return false;
    if (response.action === 'terminate') {
      if (claim && claim.deletedAtMs === undefined) {
        const cause = { metadata: { annotations: { [DELETION_CAUSE]: message } } };
        if (!(await patchCustom(api, NODE_CLAIMS, claim, cause, signal))) return false;
        if (await deleteObject(api, NODE_CLAIMS, claim, signal)) countDisruption(claim, reason);
      }
      if (node) await deleteObject(api, NODES, node, signal);
    }
    events.recordAndLog(subject, 'Warning', reason, message, { [subject.kind.toLowerCase()]: subject.name });
    return true;
  }
}
