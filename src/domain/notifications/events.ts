// What counts as stuck, and the report of each event.
import * as z from 'zod';
import { type Blocker, blockerKey, type BlockerKind } from '../blockers/blocker.js';
import type { NotificationEvent } from '../config/config.js';
import { summaryOfNode } from '../hooks/payload.js';
import type { Identity, Node } from '../kubernetes/objects.js';
import type { NodePool } from '../node-pool/node-pool.js';
import { describeRollout } from '../ownership/rollout-names.js';
import type { RolloutPolicy } from '../policy/policy.js';
import { hashOf } from '../primitives/hash.js';
import { capitalized, counted, listed, oneLine, sample, shell } from '../primitives/text.js';
import { formatTimestamp, HOUR_MS, MINUTE_MS } from '../primitives/time.js';
import { isPaused, type ReplacementSet } from '../replacement/replacement.js';
import { recordedNodes } from '../rollout/ledger.js';
import { describeVersion, suppliersOf } from '../rollout/plan.js';
import { awaitsApproval, describeTarget, isAborted, type NodeRollout } from '../rollout/rollout.js';
import { countsOf } from '../rollout/status.js';
import { replacementWorkflowIdOf, workflowIdOf, workflowUrl } from '../temporal/names.js';
import type { NotifiedEvent, Troubled } from './ledger.js';
import type { Report } from './message.js';

export interface Links {
  cluster: string;
  uiUrl?: string;
  namespace: string;
}

/** Someone has asked for these waits, or they are waits for another node, which is then the one that is stuck. */
const DELIBERATE: readonly BlockerKind[] = [
  'Held',
  'RolloutPaused',
  'RolloutHalted',
  'WindowClosed',
  'WaitingForTurn',
  'RolloutsOverlap',
];

/** These are no trouble at all. */
const ROUTINE: readonly BlockerKind[] = ['AwaitingRollout', 'OnTrial', 'MinimumDrainTime', 'ImageTooYoung'];

const ROLLOUT_NEWS_MS = 24 * HOUR_MS;
export const TERMINATION_NEWS_MS = 10 * MINUTE_MS;

function linkTo(
  { cluster, uiUrl, namespace }: Links,
  kind: string,
  object: Identity,
): Pick<Report, 'workflowId' | 'workflowUrl'> {
  const workflowId = workflowIdOf(cluster, kind, object);
  return { workflowId, workflowUrl: uiUrl && workflowUrl(uiUrl, namespace, workflowId) };
}

/** `blockers` have those that need a person first. */
function troubled(
  kind: string,
  object: Identity,
  blockers: readonly Blocker[],
  about: Omit<Report, 'message'>,
  links: Links,
): Troubled | undefined {
  const causes = blockers.filter((blocker) => !ROUTINE.includes(blocker.kind));
  if (causes.length === 0) return undefined;

  const found = { uid: object.uid, subject: `${kind}/${object.name}` };
  const unwanted = causes.filter((blocker) => !DELIBERATE.includes(blocker.kind));
  const [blocker] = unwanted;
  if (!blocker) return found;
  const sinceMs = Math.min(...unwanted.map((one) => one.sinceMs));
  const message = `${describeSubject(found.subject)} has been stuck since ${formatTimestamp(sinceMs)}.`;
  return {
    ...found,
    stuck: {
      sinceMs,
      report: {
        message,
        ...about,
        blocker: { ...blocker, message: oneLine(blocker.message, 1000) },
        ...linkTo(links, kind, object),
      },
    },
  };
}

function describeSubject(subject: string): string {
  return subject
    .replace('noderolloutpolicy/', 'Policy ')
    .replace('noderollout/', 'Rollout ')
    .replace('node/', 'Node ');
}

export function troubledNode(node: Node, blockers: readonly Blocker[], links: Links): Troubled | undefined {
  // A held node is meant to stay as it is, so its other blockers are no news.
  const isHeld = node.hold !== undefined && node.notices.reclaimAtMs === undefined;
  return isHeld
    ? { uid: node.uid, subject: `node/${node.name}` }
    : troubled('node', node, blockers, { node: summaryOfNode(node) }, links);
}

/** A drain that holds a rollout up is reported as its node's. */
export function troubledRollout(
  rollout: NodeRollout,
  blockers: readonly Blocker[],
  nodeNamed: (name: string) => Node | undefined,
  links: Links,
): Troubled | undefined {
  const ofNodes = rollout.status.underWay.flatMap(
    ({ name }) => nodeNamed(name)?.blocked?.blockers.map(blockerKey) ?? [],
  );
  const own = blockers.filter((blocker) => !ofNodes.includes(blockerKey(blocker)));
  return troubled('noderollout', rollout, own, { rollout: rollout.name }, links);
}

/** `node` is absent if it has gone, or if the subject is a rollout. */
export function unstuckReport(uid: string, subject: string, node: Report['node'], links: Links): Report {
  const [kind = '', name = ''] = subject.split('/');
  const about =
    kind === 'node'
      ? { node: node ?? { name, uid, instanceId: '', labels: {} } }
      : kind === 'noderollout' && { rollout: name };
  return {
    message: `${describeSubject(subject)} is no longer stuck.`,
    ...about,
    ...linkTo(links, kind, { name, uid }),
  };
}

export function terminatedEvent(
  node: NonNullable<Report['node']>,
  atMs: number,
  links: Links,
): NotifiedEvent {
  const message = `Node ${node.name} is gone, and instance ${node.instanceId} is terminated.`;
  return {
    key: node.uid,
    event: 'terminated',
    atMs,
    forgetAtMs: atMs + TERMINATION_NEWS_MS,
    report: { message, node, ...linkTo(links, 'node', node) },
  };
}

function wasAbortedUnapproved(rollout: NodeRollout): boolean {
  const { spec, status } = rollout;
  const before = { spec: { ...spec, aborted: false }, status: { ...status, endedAtMs: undefined } };
  return isAborted(rollout) && awaitsApproval({ ...rollout, ...before });
}

export function rolloutEvents(rollout: NodeRollout, links: Links): NotifiedEvent[] {
  const { name, uid, status } = rollout;
  const eventOf = (event: NotificationEvent, atMs: number, message: string): NotifiedEvent => ({
    key: `${uid} ${atMs}`,
    event,
    atMs,
    forgetAtMs: atMs + ROLLOUT_NEWS_MS,
    report: { message, rollout: name, ...linkTo(links, 'noderollout', rollout) },
  });

  const { halt, plannedAtMs, canaryPassed, endedAtMs } = status;
  if (halt)
    return [
      eventOf(
        'rollout-halted',
        halt.atMs,
        `Rollout ${name} has halted. ${countsOf(rollout)} ${halt.message}`,
      ),
    ];

  const versions = suppliersOf(status).map(describeVersion);
  const what = `${counted(status.total, 'node')} of ${describeTarget(rollout.spec.target)}${versions.length > 0 ? `, for ${listed(sample(versions, 3))}` : ''}`;
  const approve = `To approve it, run: ${shell`mortise rollout resume ${name}`}`;
  const [start] = rollout.actions;
  // A policy's reason names the image and the kubelet.
  const why =
    start?.action === 'start' && start.reason ? ` The reason: ${start.reason.replace(/\.?$/, '.')}` : '';
  if (plannedAtMs === undefined || wasAbortedUnapproved(rollout)) return [];
  if (awaitsApproval(rollout))
    return [
      eventOf(
        'approval-needed',
        plannedAtMs,
        `Rollout ${name} waits for approval to replace ${what}.${why} ${approve}`,
      ),
    ];

  const approval =
    rollout.origin && status.earlierHalts === undefined
      ? rollout.actions.find(({ action }) => action === 'resume')
      : undefined;
  const who =
    start?.action === 'start' ? ` ${start.by} started it${start.reason ? `: ${start.reason}` : '.'}` : '';
  const started = eventOf(
    'rollout-started',
    Math.max(plannedAtMs, approval?.atMs ?? 0),
    `Rollout ${name} has started on ${what}.${who}`,
  );
  // A resume after a pause does not start the rollout again.
  const events = [{ ...started, key: `${uid} started ${plannedAtMs}` }];
  if (canaryPassed && isPaused(rollout) && !rollout.spec.paused && endedAtMs === undefined)
    events.push(
      eventOf(
        'approval-needed',
        canaryPassed.atMs,
        `The canary of rollout ${name} has passed, and it waits for approval. ${approve}`,
      ),
    );
  if (status.phase !== 'Complete' || !endedAtMs) return events;

  const { imageId, kubeletVersion } = recordedNodes(status).at(-1)?.new ?? {};
  const build = [imageId, kubeletVersion && `kubelet ${kubeletVersion}`].filter(Boolean).join(' with ');
  const message = `Rollout ${name} is complete. ${countsOf(rollout)}${build && ` The new nodes run ${build}.`}`;
  return [...events, eventOf('rollout-complete', endedAtMs, message)];
}

/** A halt and an approval are told as their rollout's. */
export function troubledPolicy(policy: RolloutPolicy, links: Links): Troubled | undefined {
  const blockers = [policy.status, ...policy.status.stages].flatMap(({ blockers }) => blockers as Blocker[]);
  return troubled('noderolloutpolicy', policy, blockers, {}, links);
}

export function poolEvents({ name, uid, halt }: NodePool, links: Links): NotifiedEvent[] {
  if (halt?.atMs === undefined) return [];
  const message = `NodePool ${name} has halted. ${oneLine(halt.message, 1000)} See: ${shell`mortise why ${`nodepool/${name}`}`}`;
  return [
    {
      key: `${uid} ${halt.atMs}`,
      event: 'rollout-halted',
      atMs: halt.atMs,
      forgetAtMs: halt.atMs + ROLLOUT_NEWS_MS,
      report: { message, ...linkTo(links, 'nodepool', { name, uid }) },
    },
  ];
}

export function repairEvents(repair: ReplacementSet, links: Links): NotifiedEvent[] {
  const { recent = [], stop } = repair.status;
  const eventOf = (key: string, atMs: number, report: Report): NotifiedEvent => ({
    key,
    event: 'repair',
    atMs,
    forgetAtMs: atMs + ROLLOUT_NEWS_MS,
    report,
  });
  const started = recent.map(({ name, uid, instanceId, message, atMs }) => {
    const workflowId = replacementWorkflowIdOf(links.cluster, repair, { name, uid });
    return eventOf(`repair ${uid} ${hashOf(message)}`, atMs, {
      message: `Mortise is replacing node ${name}. ${message}`,
      node: { name, uid, instanceId, labels: {} },
      workflowId,
      workflowUrl: links.uiUrl && workflowUrl(links.uiUrl, links.namespace, workflowId),
    });
  });
  const message = `${capitalized(describeRollout(repair))} has stopped. ${stop?.message ?? ''} See: mortise status`;
  return [...started, ...(stop ? [eventOf(`${repair.uid} ${stop.sinceMs}`, stop.sinceMs, { message })] : [])];
}

/** What the last sweep has left of one kind of resource, each with the time of the first sweep that did. */
export const sweepFindingsSchema = z.object({
  atMs: z.number(),
  forgetAtMs: z.number(),
  firstSeenMs: z.record(z.string(), z.number()),
});
export type SweepFindings = z.output<typeof sweepFindingsSchema>;

/** A sweep often leaves a resource once, to be sure of it, so only a second sighting is a leak. */
export function leakEvents({ atMs, forgetAtMs, firstSeenMs }: SweepFindings): NotifiedEvent[] {
  return Object.entries(firstSeenMs).flatMap(([message, seenMs]) =>
    seenMs < atMs
      ? {
          key: hashOf(message),
          event: 'leak' as const,
          atMs,
          forgetAtMs,
          report: { message: `${message} See: mortise audit` },
        }
      : [],
  );
}
