import { isDeepStrictEqual } from 'node:util';
import pLimit from 'p-limit';
import { annotateIfUnchanged } from '../clients/kubernetes/overrides.js';
import { every, isWorthLogging } from '../clients/retry.js';
import { parseProviderId } from '../domain/aws/instance.js';
import { endsInstance } from '../domain/interruptions/notices.js';
import type { InstanceStatus, Node } from '../domain/kubernetes/objects.js';
import { INSTANCE_STATUS, OVERRIDES } from '../domain/names/names.js';
import { isManaged } from '../domain/ownership/owner.js';
import { allFinished } from '../domain/primitives/all-finished.js';
import { messageOf } from '../domain/primitives/errors.js';
import { asStored } from '../domain/primitives/json.js';
import { describeScheduledEvent } from '../domain/repair/unhealthy.js';
import type { ClusterContext } from './context.js';

/** After this many failed polls, a failed check is forgotten, since the instance may have recovered unseen. */
const MAX_FAILED_POLLS = 3;

/** Copies EC2's failing status checks and scheduled events to the managed Nodes, where `status` and repair read them. */
export function pollInstanceStatuses(context: ClusterContext, intervalMs: number): Promise<void> {
  const { api, cache, events, instanceStatuses, log, signal } = context;
  const isOurs = (node: Node): boolean =>
    isManaged(node) && cache.drainsOnDeletion(node) && node.deletedAtMs === undefined;
  let failures = 0;

  /** A conflict needs no retry, since the next poll comes to the same conclusion. */
  async function record(node: Node, found: InstanceStatus | undefined): Promise<void> {
    const { instanceStatus: before, notices } = node;
    // EC2 does not always say since when a check has failed.
    const impaired = found?.impaired && {
      ...found.impaired,
      sinceMs: Math.min(found.impaired.sinceMs, before?.impaired?.sinceMs ?? Infinity),
    };
    const status = found && asStored({ ...found, impaired });
    if (isDeepStrictEqual(status, before)) return;

    // Only a new event retires a node, and not one that the queue has brought, so that a `cancel` stands.
    const news = status?.events.filter(({ id }) => !before?.events.some((known) => known.id === id)) ?? [];
    const ending = notices.healthEvent === undefined ? news.find(endsInstance) : undefined;
    const annotations = {
      [INSTANCE_STATUS]: status ? JSON.stringify(status) : null,
      ...(ending && { [OVERRIDES.retire]: node.retire ?? describeScheduledEvent(ending) }),
    };
    if (!(await annotateIfUnchanged(api, node, annotations, signal))) return;
    for (const event of news) {
      const [type, reason] = endsInstance(event)
        ? (['Warning', 'InstanceUnhealthy'] as const)
        : (['Normal', 'MaintenanceScheduled'] as const);
      events.recordAndLog({ kind: 'Node', ...node }, type, reason, describeScheduledEvent(event), {
        node: node.name,
      });
    }
  }

  async function readStatuses(): Promise<(node: Node) => InstanceStatus | undefined> {
    try {
      const statuses = await instanceStatuses();
      failures = 0;
      return (node) => statuses.get(parseProviderId(node.providerId)?.id ?? '');
    } catch (error) {
      if (!signal.aborted && isWorthLogging(++failures))
        log.warn({ error: messageOf(error) }, "Cannot check the instances' status; trying again");
      if (failures < MAX_FAILED_POLLS) return ({ instanceStatus }) => instanceStatus;
      return ({ instanceStatus }) =>
        instanceStatus?.events.length ? { events: instanceStatus.events } : undefined;
    }
  }

  async function poll(): Promise<void> {
    if (cache.nodes.problem || !cache.nodes.all().some(isOurs)) return;
    const statusOf = await readStatuses();
    const limit = pLimit(8);
    const nodes = cache.nodes.all().filter(isOurs);
    await allFinished(nodes.map((node) => limit(record, node, statusOf(node)))).catch((error: unknown) => {
      if (!signal.aborted)
        log.warn({ error: messageOf(error) }, "Cannot record an instance's status; trying again");
    });
  }

  return every(intervalMs, poll, signal);
}
