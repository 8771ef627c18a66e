// `mortise rollout start`: shows the plan, the pre-flight's findings and an estimate, asks, and creates the NodeRollout.
import { remembered } from '../../clients/remembered.js';
import { nodeRolloutSpec, type RolloutSpec } from '../../domain/api/node-rollout.js';
import { parseProviderId } from '../../domain/aws/instance.js';
import { commandLine } from '../../domain/blockers/fix.js';
import type { Node } from '../../domain/kubernetes/objects.js';
import { UserError } from '../../domain/primitives/errors.js';
import { counted, listed, sample, shell } from '../../domain/primitives/text.js';
import { formatRoughly, formatTimestamp, SECOND_MS } from '../../domain/primitives/time.js';
import { describeLaunch } from '../../domain/replacement/group.js';
import { limitsOf } from '../../domain/replacement/replacement.js';
import { windowAt } from '../../domain/replacement/window.js';
import { holdOn } from '../../domain/rollout/order.js';
import {
  describeVersion,
  guessedPace,
  isReplacedIn,
  namesOf,
  type OldNode,
  overlapFinding,
  rivalsOf,
  type RolloutPlan,
} from '../../domain/rollout/plan.js';
import { describeTarget, type NodeRollout, settingsOf } from '../../domain/rollout/rollout.js';
import { timeLeftMs } from '../../domain/rollout/status.js';
import { runPreflight } from '../../inspect/preflight.js';
import { outlookOf, type PlanSources, readRolloutPlan } from '../../inspect/rollout-plan.js';
import type { Snapshot } from '../../inspect/snapshot.js';
import { describeMinor, findingLines, printableRow } from '../preflight/lines.js';
import { confirm } from '../shared/confirm.js';
import { indented, print, printAs, printError, titled, warn } from '../shared/print.js';
import { withProgress } from '../shared/progress.js';
import { ensureNodeGroup } from './create-node-group.js';
import type { StartFlags } from './flags.js';
import {
  connectAws,
  connectTo,
  createRollout,
  explainAwsFailure,
  freeName,
  listRollouts,
} from './objects.js';
import { conclude, resultOf } from './status.js';

/** This machine's clock may be this far behind the API server's, unnoticed. */
const CLOCK_MARGIN_MS = 3 * SECOND_MS;

export async function start(target: RolloutSpec['target'], flags: StartFlags): Promise<void> {
  const { all, drainOnly, maxSurge, parallel, soak, pauseAfterCanary, joinTimeout, healthTimeout, window } =
    flags;
  const spec = nodeRolloutSpec.safeParse({
    target,
    all,
    olderThan: flags.olderThan,
    drainOnly,
    maxSurge,
    parallel,
    soak,
    pauseAfterCanary,
    joinTimeout,
    healthTimeout,
    window,
  }).data;
  if (!spec) throw new UserError('The selector is longer than 2,000 characters.');

  const snapshot = await connectTo(flags);
  const [others] = await Promise.all([listRollouts(snapshot), snapshot.load({ needsNodes: true })]);
  const date = formatTimestamp(snapshot.now()).slice(0, 10).replaceAll('-', '');
  const name =
    flags.name ??
    freeName(
      target.autoScalingGroup ?? target.nodeGroup ?? target.nodePool ?? flags.selector?.[0]?.values[0] ?? '',
      date,
      others,
    );
  if (others.some((other) => other.name === name))
    throw new UserError(`A rollout named ${name} exists already; choose another --name.`);

  const aws = remembered(Infinity, () => connectAws(snapshot));
  const { nodeGroup: from, into } = target;
  if (
    from &&
    into &&
    !(await ensureNodeGroup(snapshot, await aws(), { from, into }, flags).catch(explainAwsFailure))
  ) {
    printAs(flags.output, resultOf(snapshot, flags, 'start', { createsNodeGroup: into }), () => []);
    return;
  }

  const plan = await planOf(snapshot, aws, spec, others);
  const nodes = plan.old.map(({ node }) => node);
  if (nodes.length === 0) {
    const toPatch = from ? ' To patch it, move its nodes to a newer node group with --into.' : '';
    const advice =
      (target.nodeSelector ?? into) || all ? '' : `${toPatch} To replace its nodes anyway, pass --all.`;
    print([
      `Nothing to do: ${describeTarget(target)} has no ${advice ? 'outdated node' : 'node to take'}.${advice}`,
      ...plan.leftOut,
    ]);
    printAs(flags.output, resultOf(snapshot, flags, 'start', { plan: viewOf(plan), findings: [] }), () => []);
    return;
  }

  const { findings, minor, forecast, refusals } = await withProgress(snapshot, () =>
    runPreflight(snapshot, nodes, isReplacedIn(plan.old), { isDrainOnly: spec.drainOnly }),
  );
  const [unmovable] = refusals;
  if (unmovable) throw new UserError(unmovable.message);

  const settings = settingsOf(spec);
  const outlook = outlookOf(snapshot.cache, plan, settings, snapshot.now());
  const counts = { total: nodes.length, remaining: nodes.length, underWay: [], blockers: [] };
  const estimateMs =
    timeLeftMs(settings, { ...counts, ...outlook, pace: guessedPace(plan, forecast) }, snapshot.now()) ?? 0;
  const result = {
    name,
    plan: { ...viewOf(plan), soaks: outlook.soaks.left, estimateMs },
    findings: findings.map(printableRow),
    minor: minor.map(printableRow),
  };
  const preview = [
    ...planLines(name, spec, plan, outlook, snapshot),
    ...titled(
      'Pre-flight',
      findings.length > 0
        ? findingLines(findings, { isWide: flags.output === 'wide' })
        : ['Nothing blocks or is at risk.'],
    ),
    ...indented(minor.length > 0 ? [`${describeMinor(minor)}.`] : []),
    '',
    `Estimate: about ${formatRoughly(estimateMs)} of work, if every pod uses its whole grace period${plan.groups.length + plan.pools.length > 0 ? ' and a node boots in 3 minutes' : ''}.`,
  ];
  if (!(await confirm(snapshot, flags, preview))) {
    printAs(flags.output, resultOf(snapshot, flags, 'start', result), () => []);
    return;
  }

  const created = await createRollout(snapshot, name, spec, { reason: flags.reason });
  print([
    `Rollout ${name} is created.${flags.wait ? '' : ` To follow it, run: ${shell`mortise rollout status ${name} --watch`}`}`,
  ]);
  await conclude(snapshot, created, flags, { action: 'start', more: result });
}

/** Throws if anything would keep the rollout from starting. */
export async function planOf(
  snapshot: Snapshot,
  connectAws: PlanSources['connectAws'],
  spec: RolloutSpec,
  others: readonly NodeRollout[],
): Promise<RolloutPlan> {
  const { api, cache, nodeSelector } = snapshot;
  const sources = {
    api,
    cache,
    nodeSelector,
    connectAws,
    readPods: () => snapshot.loadPods().then(() => cache.pods.all()),
  };
  const plan = await readRolloutPlan(sources, { spec, createdAtMs: snapshot.now() + CLOCK_MARGIN_MS }).catch(
    explainAwsFailure,
  );

  const [rival] = rivalsOf(plan, others);
  if (rival)
    throw new UserError(
      `${overlapFinding(rival).message} See: ${shell`mortise rollout status ${rival.name}`}`,
    );
  const [refused, ...more] = plan.refusals.filter(({ clearsByItself }) => !clearsByItself);
  for (const { message } of [...more, ...plan.refusals.filter(({ clearsByItself }) => clearsByItself)])
    warn(message);
  plan.warnings.forEach(warn);
  if (refused?.fix) printError(`To opt them in, run: ${commandLine(refused.fix.run)}`);
  if (refused) throw new UserError(refused.message);
  return plan;
}

function viewOf({ old, groups, pools, leftOut, warnings }: RolloutPlan): object {
  return {
    nodes: old.map(({ node, group, pool }) => ({
      name: node.name,
      uid: node.uid,
      instanceId: parseProviderId(node.providerId)?.id,
      kubeletVersion: node.kubeletVersion,
      group,
      pool,
    })),
    groups: groups.map(({ name, nodeGroup, version, image, previous }) => ({
      name,
      nodeGroup,
      version,
      image,
      previous: previous && describeLaunch(previous),
    })),
    pools,
    leftOut,
    warnings,
  };
}

function planLines(
  name: string,
  spec: RolloutSpec,
  { old, groups, pools, karpenterPools = [], leftOut }: RolloutPlan,
  { soaks, protectedUntilMs }: ReturnType<typeof outlookOf>,
  snapshot: Snapshot,
): string[] {
  const those = (isWanted: (one: OldNode) => unknown): Node[] => old.filter(isWanted).map(({ node }) => node);
  const line = (nodes: Node[], sentence: string): string[] =>
    nodes.length > 0 ? [`${sentence}: ${namesOf(nodes)}`] : [];
  const unsupplied = those(({ group, pool }) => !(group ?? pool));
  const isKarpenters = (node: Node): boolean => snapshot.cache.ownerOf(node).kind === 'karpenter';
  const kubelets = [...new Set(old.flatMap(({ node }) => node.kubeletVersion ?? []))];
  const limits = limitsOf(spec, old.length);
  const opensAtMs = spec.window === undefined ? undefined : windowAt(spec.window, snapshot.now()).opensAtMs;

  const sources = spec.drainOnly
    ? line(
        unsupplied,
        'Drained if their pods fit elsewhere or an autoscaler will make room, and left cordoned',
      )
    : [
        ...groups.flatMap((group) =>
          line(
            those((one) => one.group === group.name),
            `New before old, by ${group.nodeGroup ? `node group ${group.nodeGroup}` : `Auto Scaling group ${group.name}`}, which launches ${describeVersion(group)}`,
          ),
        ),
        ...pools.flatMap((pool) =>
          line(
            those((one) => one.pool === pool.name),
            `New before old, by NodePool ${pool.name}, which launches ${describeVersion(pool)}`,
          ),
        ),
        ...line(
          unsupplied.filter(isKarpenters),
          'Karpenter allows a pool with replicas no extra node, so each is drained only if its pods fit elsewhere',
        ),
        ...line(
          unsupplied.filter((node) => !isKarpenters(node)),
          'In no group, so Mortise launches nothing, and each is drained only if its pods fit elsewhere or an autoscaler will make room',
        ),
      ];
  return [
    `Rollout ${name} ${spec.drainOnly ? 'drains' : 'replaces and terminates'} ${counted(old.length, 'node')} of ${describeTarget(spec.target)}.`,
    ...indented([
      ...sources,
      ...(kubelets.length > 0 ? [`The old nodes run kubelet ${listed(sample(kubelets, 3))}.`] : []),
      ...line(
        those(({ node }) => holdOn(node)),
        'Passed over for now, and waited for at the end',
      ),
      ...leftOut,
      ...(spec.target.into
        ? [`Node group ${spec.target.nodeGroup ?? ''} is left empty, with a minimum size of 0.`]
        : []),
      ...karpenterPools.map(
        (pool) =>
          `Unless NodePool ${pool} has a budget of zero for drift, it gets one until a rollout completes.`,
      ),
      `It expects ${counted(soaks.left, 'soak')} of ${spec.soak} to prove every service${soaks.rounds < soaks.left ? `, in ${counted(soaks.rounds, 'round')}` : ''}${spec.pauseAfterCanary ? ', and pauses after the first' : ''}. At most ${counted(limits.underWay, 'node')} ${limits.underWay > 1 ? 'are' : 'is'} under way, and ${limits.draining} draining.`,
      ...(protectedUntilMs
        ? [`A pod's do-not-disrupt annotation keeps its node until ${formatTimestamp(protectedUntilMs)}.`]
        : []),
      ...(spec.window === undefined
        ? []
        : [
            `Nodes are launched, drained and terminated only in ${spec.window}, which ${opensAtMs ? `opens at ${formatTimestamp(opensAtMs)}` : 'is open now'}.`,
          ]),
    ]),
  ];
}
