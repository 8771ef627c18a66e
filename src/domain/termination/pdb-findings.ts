// Why a PDB refuses an eviction, and the least harmful way to change that.
import type { BlockerKind, Finding } from '../blockers/blocker.js';
import { type Command, command, type Fix } from '../blockers/fix.js';
import { type Deployment, type Pdb, type Pod, qualifiedName, selects } from '../kubernetes/objects.js';
import { matches, type Requirement } from '../primitives/label-selectors.js';
import { oneLine, quoted } from '../primitives/text.js';
import type { Facts, PodAnswer } from './facts.js';
import { describeJoining, mayStillJoin } from './joining.js';
import { type PdbCoverage, slackOf, unschedulableUnder } from './pdbs.js';
import { about, evictionRefusedFinding, forceRemedy, type Remedy } from './pod-findings.js';
import { surgeOptInCommand, surgeOptOutCommand, whyNoExtraPod } from './surge.js';

export function refusalFinding(
  pod: Pod,
  coverage: PdbCoverage,
  answer: PodAnswer & { outcome: 'refused' },
  facts: Facts,
  nowMs: number,
): Finding {
  if (coverage.state === 'overlap') return overlapFinding(pod, coverage.pdbs, facts);
  if (!answer.byPdb || coverage.state === 'none' || coverage.state === 'open')
    return evictionRefusedFinding(pod, answer);

  const { pdb } = coverage;
  const title = `PDB ${qualifiedName(pdb)}`;
  const needs = `${pdb.desiredHealthy} of ${pdb.expectedPods} pods healthy`;
  const lasting = (kind: BlockerKind, predicate: string, remedy: Remedy): Finding =>
    pdb.owner
      ? about(pod, kind, predicate, true, leaveToOwner(pdb))
      : about(pod, kind, predicate, false, remedy);

  switch (coverage.state) {
    case 'exhausted':
      return (
        unschedulableFinding(pod, pdb, facts, nowMs) ??
        about(pod, 'BudgetExhausted', `waits for ${title}, which needs ${needs} and has none to spare`, true)
      );
    case 'unsatisfiable':
      return lasting(
        'BudgetUnsatisfiable',
        `is held by ${title}, which needs ${needs} and so allows no eviction`,
        makeRoom(pod, pdb, facts),
      );
    case 'uncountable': {
      const minAvailable = Math.max(0, pdb.currentHealthy - 1);
      return lasting(
        'BudgetUncountable',
        `is held by ${title}, which cannot count its pods; for a DaemonSet's, a Job's or bare pods it needs a whole-number minAvailable`,
        editing(
          pdb,
          { maxUnavailable: null, minAvailable },
          `With the fix it keeps only ${minAvailable} of its pods running.`,
        ),
      );
    }
    case 'unhealthy':
      return lasting(
        'BudgetGuardsUnhealthyPod',
        `is not Ready, yet ${title} protects it until it has ${needs}`,
        editing(
          pdb,
          { unhealthyPodEvictionPolicy: 'AlwaysAllow' },
          'With the fix, any of its pods that is not Ready can be evicted, even one that is recovering.',
        ),
      );
  }
}

/** Database operators keep a PDB shut until they have moved the primary, and would undo an edit. */
function leaveToOwner({ owner = '', name }: Pdb): Remedy {
  return {
    advice: `${oneLine(owner)} manages PDB ${name}, and may open it by itself once the node is cordoned. If it does not, ask that operator; do not edit the PDB.`,
  };
}

function patchCommand({ namespace, name }: Pdb, spec: object): Command {
  return command`kubectl -n ${namespace} patch pdb ${name} --type merge -p ${JSON.stringify({ spec })}`;
}

type Limits = Partial<
  Record<'minAvailable' | 'maxUnavailable' | 'unhealthyPodEvictionPolicy', string | number | null>
>;

function editing(pdb: Pdb, limits: Limits, effect: string, advice?: string): Remedy {
  const before = (Object.keys(limits) as (keyof Limits)[]).map((field) => [field, pdb[field] ?? null]);
  return {
    advice,
    fix: {
      effect,
      run: [patchCommand(pdb, limits)],
      undo: [patchCommand(pdb, Object.fromEntries(before) as Limits)],
    },
  };
}

/** An autoscaler would undo a change of `replicas`, so the fix then raises its minimum. */
export function scalingTo(
  { namespace, name, replicas, hpa }: Deployment,
  wanted: number,
): Pick<Fix, 'run' | 'undo'> {
  const scale = (count: number): Command =>
    command`kubectl -n ${namespace} scale deployment ${name} ${`--replicas=${count}`}`;
  if (!hpa) return { run: [scale(wanted)], undo: [scale(replicas)] };

  const [target, field] = hpa.scaledObject
    ? [['scaledobject', hpa.scaledObject], 'ReplicaCount']
    : [['hpa', hpa.name], 'Replicas'];
  function limit(min: number, max: number): Command {
    const spec = { [`min${field}`]: min, ...(wanted > (hpa?.max ?? 0) && { [`max${field}`]: max }) };
    return command`kubectl -n ${namespace} patch ${target} --type=merge -p ${JSON.stringify({ spec })}`;
  }
  return { run: [limit(wanted, wanted)], undo: [limit(hpa.min, hpa.max)] };
}

/** For a PDB that needs every replica: one more pod if the workload can have one, and a looser PDB only if not. */
function makeRoom(pod: Pod, pdb: Pdb, facts: Facts): Remedy {
  const workload = facts.deploymentOf(pod);
  if (workload && whyNoExtraPod(pod, workload, facts) === undefined) {
    const { deployment } = workload;
    const { replicas, wantsSurge } = deployment;
    if (!wantsSurge && !facts.isDrainedByOthers && facts.policy.surgeTimeoutMs !== undefined)
      return {
        fix: {
          effect:
            'With the fix, Mortise starts its replacement first, so a replica is always Ready. That needs room for one more pod on another node.',
          run: [surgeOptInCommand(deployment)],
          undo: [surgeOptOutCommand(deployment)],
        },
      };
    if (typeof pdb.minAvailable === 'number') {
      return {
        fix: {
          effect:
            'The fix adds a replica, so that as many stay Ready as the PDB asks. Check that the application can run one more.',
          ...scalingTo(deployment, replicas + pdb.desiredHealthy - pdb.expectedPods + 1),
        },
      };
    }
  }

  const allowOne =
    typeof pdb.minAvailable === 'number'
      ? { minAvailable: pdb.expectedPods - 1 }
      : { minAvailable: null, maxUnavailable: 1 };
  if (pdb.expectedPods > 1)
    return editing(
      pdb,
      allowOne,
      `With the fix, any drain may take one of its ${pdb.expectedPods} pods down at a time.`,
      'Add a replica if you can.',
    );
  if (!pod.controller)
    return editing(pdb, allowOne, 'With the fix it is evicted, and nothing starts it again.');
  const secondReplica =
    'It is the only replica, so evicting it is an outage. Add a second first, if it can run two.';
  return facts.isDrainedByOthers
    ? editing(pdb, allowOne, 'The fix accepts the outage.', secondReplica)
    : forceRemedy(facts, secondReplica);
}

/** The PDB is used up by a pod that cannot start, so that pod is reported in place of the one that waits. */
function unschedulableFinding(pod: Pod, pdb: Pdb, facts: Facts, nowMs: number): Finding | undefined {
  const pending = unschedulableUnder(pdb, facts);
  if (!pending) return undefined;
  const predicate = `cannot be scheduled (${quoted(pending.unschedulable ?? '', 300)}), so PDB ${qualifiedName(pdb)} has no disruption to spare for ${pod.name}`;
  const joining = facts.joining?.find((instance) => mayStillJoin(instance, nowMs));
  const remedy = joining
    ? { advice: `It is waiting for ${describeJoining(joining)}, to join the cluster.` }
    : forceRemedy(facts, 'Make room for it.');
  return {
    ...about(pending, 'ReplacementUnschedulable', predicate, joining !== undefined, remedy),
    sinceMs: pending.createdAtMs,
  };
}

/** The strictest PDB keeps the pod, and the others are narrowed so that every other pod keeps the PDB that it has. */
function overlapFinding(pod: Pod, strictestFirst: readonly Pdb[], facts: Facts): Finding {
  const predicate = `is selected by PDBs ${strictestFirst.map(qualifiedName).join(' and ')}, and Kubernetes evicts no pod that has more than one`;
  const ranked = strictestFirst.toSorted(
    (a, b) =>
      Number(!a.owner) - Number(!b.owner) ||
      slackOf(a) - slackOf(b) ||
      facts.podsUnder(a).length - facts.podsUnder(b).length,
  );
  const [kept, ...others] = ranked as [Pdb, ...Pdb[]];
  const narrowed = others.flatMap((pdb) => {
    const exclusion = exclusionOf(kept, facts.podsUnder(pdb));
    return exclusion && !pdb.owner && slackOf(pdb) >= slackOf(kept) ? { pdb, exclusion } : [];
  });
  if (narrowed.length < others.length) {
    const advice =
      'Narrow their selectors until only one selects it, and keep the strictest, which is named first. Deleting one may leave other pods with no PDB.';
    return about(pod, 'BudgetsOverlap', predicate, false, { advice });
  }

  const setting = (pdb: Pdb, ...more: Requirement[]): Command =>
    patchCommand(pdb, { selector: { matchExpressions: [...pdb.matchExpressions, ...more] } });
  return about(pod, 'BudgetsOverlap', predicate, false, {
    fix: {
      effect: `The fix narrows ${others.map(({ name }) => name).join(' and ')}, so that the pods of ${kept.name} are guarded by it alone, the strictest. No pod is left without a PDB.`,
      run: narrowed.map(({ pdb, exclusion }) => setting(pdb, exclusion)),
      undo: narrowed.map(({ pdb }) => setting(pdb)),
    },
  });
}

const OPPOSITES: Partial<Record<Requirement['operator'], Requirement['operator']>> = {
  In: 'NotIn',
  NotIn: 'In',
  Exists: 'DoesNotExist',
  DoesNotExist: 'Exists',
};

/** A requirement that leaves out, of these pods, exactly those that `kept` selects. */
function exclusionOf(kept: Pdb, pods: readonly Pod[]): Requirement | undefined {
  const rest = pods.filter((pod) => !selects(kept, pod));
  const telling = kept.selector?.find(
    (requirement) => !rest.some(({ labels }) => matches([requirement], labels)),
  );
  const operator = telling && OPPOSITES[telling.operator];
  return operator && { ...telling, operator };
}
