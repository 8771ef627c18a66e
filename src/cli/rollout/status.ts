// `mortise rollout list` and `status`, and the `--wait` of the other subcommands.
import { isRefusal } from '../../clients/kubernetes/errors.js';
import { readCustom } from '../../clients/kubernetes/karpenter.js';
import { readNode } from '../../clients/kubernetes/nodes.js';
import { NODE_ROLLOUTS } from '../../clients/kubernetes/rollouts.js';
import { pause } from '../../clients/retry.js';
import type { Replacement, RolloutPhase, RolloutSpec, RolloutStatus } from '../../domain/api/node-rollout.js';
import { blockerKey, type Printable } from '../../domain/blockers/blocker.js';
import { explainRollout } from '../../domain/explain/rollout.js';
import { isStall } from '../../domain/explain/stall.js';
import { describeTried, NODES_KEY } from '../../domain/judge/trials.js';
import { describeWorkload } from '../../domain/judge/workload.js';
import { messageOf, UserError } from '../../domain/primitives/errors.js';
import { counted, listed, sample } from '../../domain/primitives/text.js';
import { formatRoughly, formatTimestamp } from '../../domain/primitives/time.js';
import { isStopping } from '../../domain/replacement/replacement.js';
import { describeTarget, hasWorkLeft, type NodeRollout } from '../../domain/rollout/rollout.js';
import { timeLeftMs } from '../../domain/rollout/status.js';
import { linked } from '../../inspect/explain.js';
import type { Snapshot } from '../../inspect/snapshot.js';
import { withCausesOfStalls } from '../../inspect/stalls.js';
import { blockerLines, workflowRows } from '../explain/why.js';
import { interruption } from '../shared/interrupt.js';
import {
  age,
  indented,
  isLog,
  isStructured,
  moment,
  print,
  printAs,
  printError,
  printLog,
  table,
  titled,
  warn,
} from '../shared/print.js';
import type { RolloutFlags } from './flags.js';
import { awaitWorker, connectTo, findRollout, listRollouts } from './objects.js';

const WATCH_GAP_MS = 500;

/** A line of `-o json`. */
interface RolloutView extends Pick<RolloutStatus, 'total' | 'replaced' | 'remaining' | 'halt' | 'endedAtMs'> {
  name: string;
  uid: string;
  spec: RolloutSpec;
  phase: string;
  createdAtMs: number;
  timeLeftMs?: number;
  underWay: Pick<
    Replacement,
    'name' | 'instanceId' | 'newInstanceId' | 'step' | 'isCanary' | 'blockers' | 'soakEndsAtMs'
  >[];
  /** A workload is `namespace/Kind/name`, or `nodes` for the version's nodes themselves. */
  proven: { workload: string; version: string }[];
  onTrial: { workload: string; version: string; endsAtMs?: number }[];
  passedOver: string[];
  networkNotChecked?: string;
  soaksLeft?: number;
  blockers: Printable[];
  workflowId?: string;
  workflowUrl?: string;
}

function viewOf(
  snapshot: Snapshot,
  rollout: NodeRollout,
  explanation = explainRollout(rollout, () => undefined, snapshot.now()),
): RolloutView {
  const { name, uid, spec, status, createdAtMs } = rollout;
  const { total, replaced, remaining, halt, endedAtMs } = status;
  const { phase, blockers, workflowId, workflowUrl } = linked(snapshot, explanation, []);
  const underWay = status.underWay.map((one) => {
    const { name, instanceId, newInstanceId, step, isCanary, blockers, soakEndsAtMs } = one;
    return {
      name,
      instanceId,
      newInstanceId,
      step,
      isCanary,
      blockers,
      soakEndsAtMs,
    };
  });
  const leftMs =
    isStopping(rollout) || blockers.some(isStall)
      ? undefined
      : timeLeftMs(rollout.settings, status, snapshot.now());
  return {
    name,
    uid,
    spec,
    phase,
    createdAtMs,
    endedAtMs,
    total,
    replaced,
    remaining,
    timeLeftMs: leftMs,
    underWay,
    proven: (status.services ?? []).flatMap(({ key, provenOn = [] }) =>
      provenOn.map((version) => ({ workload: key, version })),
    ),
    onTrial: (status.trials ?? []).map(({ key, ...trial }) => ({ workload: key, ...trial })),
    passedOver: status.passedOver ?? [],
    networkNotChecked: status.networkNotChecked,
    soaksLeft: endedAtMs === undefined ? status.soaks?.left : undefined,
    blockers,
    halt,
    workflowId,
    workflowUrl,
  };
}

export async function list(flags: RolloutFlags): Promise<void> {
  const snapshot = await connectTo(flags);
  const rollouts = (await listRollouts(snapshot)).sort((a, b) => a.createdAtMs - b.createdAtMs);
  const items = rollouts.map((rollout) => viewOf(snapshot, rollout));
  const isWide = flags.output === 'wide';
  const rows = items.map(({ name, spec, phase, replaced, total, createdAtMs, blockers: [first] }) => [
    name,
    describeTarget(spec.target),
    phase,
    `${replaced}/${total}`,
    age(createdAtMs),
    first ? blockerKey(first) : '<none>',
    ...(isWide ? [first?.message ?? '<none>'] : []),
  ]);
  const header = ['NAME', 'TARGET', 'PHASE', 'DONE', 'AGE', 'BLOCKER', ...(isWide ? ['MESSAGE'] : [])];
  printAs(flags.output, { items }, () =>
    items.length > 0 ? table([header, ...rows]) : ['There are no rollouts.'],
  );
}

export async function status(name: string, flags: RolloutFlags): Promise<void> {
  const snapshot = await connectTo(flags);
  const rollout = await findRollout(snapshot, name);
  const show = (view: RolloutView): void => printAs(flags.output, view, () => statusLines(view, flags));
  if (flags.watch) await follow(snapshot, rollout, flags, 'Complete', show);
  else show(await explained(snapshot, rollout));
}

/** How a subcommand that has changed a rollout ends: it waits for a worker, or for the end, and prints its result. */
export async function conclude(
  snapshot: Snapshot,
  written: NodeRollout,
  flags: RolloutFlags,
  { action, more = {}, wanted = 'Complete' }: { action: string; more?: object; wanted?: RolloutPhase },
): Promise<void> {
  const seen = await awaitWorker(snapshot, written);
  const rollout = flags.wait
    ? await follow(snapshot, seen, flags, wanted, (view) => print(statusLines(view, flags)))
    : viewOf(snapshot, seen);
  printAs(
    flags.output,
    resultOf(snapshot, flags, action, { ...more, name: written.name, rollout }),
    () => [],
  );
}

export function resultOf(
  { workerClusterName: cluster, api, missing }: Snapshot,
  { dryRun }: RolloutFlags,
  action: string,
  more: object,
): object {
  return {
    action: `rollout ${action}`,
    cluster,
    server: api.server,
    dryRun: dryRun === true,
    ...more,
    missing,
  };
}

async function explained(snapshot: Snapshot, rollout: NodeRollout): Promise<RolloutView> {
  const { status } = rollout;
  const held = [...status.blockers, ...status.underWay.flatMap(({ blockers }) => blockers)].filter(
    ({ kind }) => kind === 'Held',
  );
  const nodes = await Promise.all(
    held.map(({ subject }) => readNode(snapshot.api, subject.replace('node/', ''))),
  );
  const explanation = explainRollout(
    rollout,
    (name) => nodes.find((node) => node?.name === name),
    snapshot.now(),
  );
  return viewOf(snapshot, rollout, (await withCausesOfStalls(snapshot, [explanation]))[0]);
}

/** Shows the rollout whenever it changes, until it has ended, and sets the exit code unless it has ended as `wanted`. */
async function follow(
  snapshot: Snapshot,
  first: NodeRollout,
  flags: RolloutFlags,
  wanted: RolloutPhase,
  show: (view: RolloutView) => void,
): Promise<RolloutView> {
  const signal = interruption();
  process.stdout.on('error', () => process.exit());
  // Zero is no timeout, as in kubectl.
  const giveUpAtMs = flags.timeout ? Date.now() + flags.timeout : Infinity;
  let rollout: NodeRollout | undefined = first;
  let view = viewOf(snapshot, first);
  let shown: string | undefined;
  const asLog = isLog(flags.output) && !(flags.watch && isStructured(flags.output));

  for (let problem = ''; rollout?.uid === first.uid;) {
    const last: NodeRollout = rollout;
    try {
      view = await explained(snapshot, last);
      const gist = asLog
        ? changeLine(view)
        : JSON.stringify([
            view.phase,
            view.replaced,
            view.total,
            view.endedAtMs,
            view.blockers.map(blockerKey),
            view.onTrial.map(({ workload }) => workload),
            view.underWay.map((one) => [one.name, one.step, one.newInstanceId]),
          ]);
      const hasChanged = gist !== shown;
      if (hasChanged && asLog) printLog([changeLine(view)]);
      else if (hasChanged) {
        if (shown !== undefined && !isStructured(flags.output)) print(['']);
        if (shown !== undefined && flags.output === 'yaml' && flags.watch) console.log('---');
        show(view);
      }
      shown = gist;

      const hasEnded = last.status.endedAtMs !== undefined && !hasWorkLeft(last);
      if (hasEnded || signal.aborted || Date.now() >= giveUpAtMs) {
        // A log ends with the whole status, which has the evidence of a halt and its fix.
        if (asLog) show(view);
        if (!hasEnded) printError(`Rollout ${first.name} has not ended, and goes on.`);
        if (!hasEnded || view.phase !== wanted) process.exitCode = 1;
        return view;
      }
      await pause(WATCH_GAP_MS, signal);
      rollout = await readCustom(snapshot.api, NODE_ROLLOUTS, first.name);
      problem = '';
    } catch (error) {
      // A rollout can outlast an upgrade of the control plane, or a laptop's sleep.
      if (isRefusal(error) || signal.aborted || Date.now() >= giveUpAtMs)
        throw new UserError(`Cannot read the rollout (${messageOf(error)}).`);
      if (problem !== messageOf(error)) warn(`Cannot read the rollout (${messageOf(error)}); trying again.`);
      problem = messageOf(error);
      await pause(4 * WATCH_GAP_MS, signal);
    }
  }

  printError(`Rollout ${first.name} has been deleted.`);
  if (wanted !== 'Aborted') process.exitCode = 1;
  return view;
}

/** One line of a log. */
function changeLine({
  name,
  phase,
  replaced,
  total,
  underWay,
  onTrial,
  blockers: [first],
}: RolloutView): string {
  const steps = sample(
    underWay.map(
      (one) => `${one.name} ${one.step}${one.newInstanceId ? ` (new: ${one.newInstanceId})` : ''}`,
    ),
    3,
  );
  return [
    `${name} ${phase} ${replaced}/${total}`,
    underWay.length > 0 && listed(steps),
    onTrial.length > 0 && `${onTrial.length} on trial`,
    first && blockerKey(first),
  ]
    .filter(Boolean)
    .join('; ');
}

function statusLines(view: RolloutView, { output }: RolloutFlags): string[] {
  const isWide = output === 'wide';
  const {
    name,
    spec,
    phase,
    replaced,
    total,
    createdAtMs,
    endedAtMs,
    timeLeftMs: leftMs,
    underWay,
    blockers,
  } = view;
  const rows = underWay.map((one) => [
    one.name + (one.isCanary ? ' (canary)' : ''),
    one.step,
    one.newInstanceId ?? '<none>',
    one.soakEndsAtMs === undefined
      ? (one.blockers.map(({ kind }) => kind)[0] ?? '<none>')
      : `the soak, until ${formatTimestamp(one.soakEndsAtMs)}`,
  ]);
  const isTidying = endedAtMs === undefined && (phase === 'Halted' || spec.aborted);
  return [
    `NodeRollout ${name} (${describeTarget(spec.target)})`,
    ...indented(
      table([
        ['Phase:', phase + (isTidying ? `, ${spec.aborted ? 'aborted and ' : ''}putting things back` : '')],
        ['Progress:', `${replaced} of ${counted(total, 'node')} ${spec.drainOnly ? 'drained' : 'replaced'}`],
        ['Began:', moment(createdAtMs)],
        ...(endedAtMs === undefined ? [] : [['Ended:', moment(endedAtMs)]]),
        ...(leftMs === undefined ? [] : [['Time left:', `about ${formatRoughly(leftMs)} of work`]]),
        ...(view.soaksLeft ? [['Soaks:', `${view.soaksLeft} yet to begin`]] : []),
        ...(view.networkNotChecked ? [['Network:', `not checked. ${view.networkNotChecked}`]] : []),
        ...(isWide ? workflowRows(view) : []),
      ]),
    ),
    ...titled(
      'Under way',
      rows.length > 0 ? table([['NODE', 'STEP', 'NEW INSTANCE', 'WAITING FOR'], ...rows]) : [],
    ),
    ...titled('On trial', trialLines(view)),
    ...titled('Proven', provenLines(view)),
    ...titled(
      'Passed over, since the old version is not known to do better',
      view.passedOver.map(describeWorkload),
    ),
    ...titled(
      'Blocked by',
      blockers.slice(0, 5).flatMap((blocker) => blockerLines(blocker, blocker.sinceMs === undefined)),
    ),
  ];
}

function trialLines({ onTrial }: RolloutView): string[] {
  const { first, total } = sample(onTrial);
  const rows = first.map(({ workload, version, endsAtMs }) => [
    describeTried(workload),
    version,
    endsAtMs === undefined ? 'no pod is available yet' : `until ${formatTimestamp(endsAtMs)}`,
  ]);
  return [...table(rows), ...(total > first.length ? [`And ${total - first.length} more.`] : [])];
}

function provenLines({ proven }: RolloutView): string[] {
  return [...new Set(proven.map(({ version }) => version))].map((version) => {
    const workloads = proven.filter((one) => one.version === version && one.workload !== NODES_KEY);
    return `On ${version}: ${
      listed(
        sample(
          workloads.map(({ workload }) => describeWorkload(workload)),
          5,
        ),
      ) || 'its nodes'
    }`;
  });
}
