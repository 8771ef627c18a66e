// Pins what each blocker says. The tests against the sandbox run the fixes.
import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { parse } from 'yaml';
import {
  awsFinding,
  BLOCKER_TRAITS,
  explain,
  kubernetesFinding,
  unexpectedFinding,
} from '../../src/domain/blockers/blocker.js';
import { explainClass } from '../../src/domain/explain/karpenter-objects.js';
import { explainNode } from '../../src/domain/explain/node.js';
import { unrecoveredWorkloads } from '../../src/domain/judge/retirements.js';
import { trialFinding } from '../../src/domain/judge/trials.js';
import { recoveryOf } from '../../src/domain/judge/watch.js';
import { unansweredFinding } from '../../src/domain/node-claim/launch-record.js';
import { updatedConditions } from '../../src/domain/node-claim/node-claim.js';
import { remainingNodeFinding } from '../../src/domain/node-claim/stages/delete-node.js';
import { planClaim } from '../../src/domain/node-claim/stages/plan.js';
import { claimFinding, orphansFinding, unconfirmedFinding } from '../../src/domain/node-class/findings.js';
import { waitingCondition } from '../../src/domain/node-class/min-age.js';
import { readinessOf } from '../../src/domain/node-class/node-class.js';
import { standbyFinding, standbyReason } from '../../src/domain/ownership/standby.js';
import { awaitsRemovalFinding, nowhereFinding } from '../../src/domain/placement/drains.js';
import { tightWindowFinding } from '../../src/domain/policy/age.js';
import { parseSelector } from '../../src/domain/primitives/label-selectors.js';
import { planRepairs } from '../../src/domain/repair/plan.js';
import { updatingFinding } from '../../src/domain/replacement/node-group.js';
import { emptyStatus } from '../../src/domain/replacement/record.js';
import { pausedFinding, whyNoStart } from '../../src/domain/replacement/replacement.js';
import { optInRefusal, overlapFinding } from '../../src/domain/rollout/plan.js';
import { assess } from '../../src/domain/termination/assessment/assess.js';
import { refusalFinding } from '../../src/domain/termination/pdb-findings.js';
import { recreatedFinding, unansweredEvictionFinding } from '../../src/domain/termination/pod-findings.js';
import {
  aCordonedNode,
  aDeletedNode,
  aDrainedNode,
  aLiveNode,
  aPdb,
  aPod,
  aSurgingPod,
  factsOf,
  NOW,
  seconds,
  surgeFacts,
} from '../support/facts.js';
import { FIXES, PASTED_ELSEWHERE } from '../support/fixes.js';
import { aReplacement, judgeFacts, WEB, webPod } from '../support/judge-facts.js';
import { aMember, planFor } from '../support/pool-facts.js';

const PINNED = parse(readFileSync(new URL('blockers.yaml', import.meta.url), 'utf8'));

const controller = { kind: 'Deployment', name: 'app' };
const pod = aPod({ controller });
const claim = { namespace: 'ns', name: 'data' };
const exiting = (dueAtMs, fields) => [aPod({ deletion: { dueAtMs, graceMs: seconds(30) }, ...fields })];
const failure = (kind, code) => ({ kind, action: 'ec2:TerminateInstances', code, message: 'No.' });

const inDrain = (fields) => assess(factsOf(fields), NOW).blockers[0];
const inWhy = (fields) => explainNode(factsOf(fields), NOW).blockers[0];
const guarded = (budget, fields) => inWhy({ pods: [pod], pdbs: [aPdb(budget)], ...fields });
const inRollout = (spec, pool, member = {}, others = []) =>
  planFor([aMember('old', { drifted: true, ...member }), ...others], { replicas: 1, ...spec }, pool)
    .findings[0];
const budgeted = (budget) => ({ disruption: { budgets: [budget] } });

function inStart(stages, nodes) {
  const starting = {
    name: 'claim',
    generation: 1,
    finalizers: ['karpenter.sh/termination'],
    annotations: { 'karpenter.k8s.aws/tagged': 'true' },
    labels: { 'karpenter.k8s.aws/ec2nodeclass': 'a' },
    startupTaints: [],
    requests: {},
    launch: {},
    status: { providerID: 'aws:///us-west-2a/i-1' },
  };
  const mergeConditions = (stated) => (starting.status.conditions = updatedConditions(starting, stated, NOW));
  const plan = () =>
    planClaim(
      { claim: starting, nodes, timeouts: { registrationMs: seconds(900), initializationMs: seconds(900) } },
      NOW,
    );
  mergeConditions(stages.map((type) => ({ type, status: 'True', reason: type, message: '' })));
  Object.assign(starting.status, plan().action.patch.status);
  return plan().findings[0];
}

const aRollout = (settings = {}) => ({ name: 'patch', settings, status: {} });

const ahead = aCordonedNode({ name: 'ahead' });
const cause = { reason: 'RegistrationFailed', message: 'No Node joined.' };
const failed = { claimUid: 'a', atMs: NOW, failure: cause };

const SITUATIONS = {
  WaitingForTurn: () =>
    inDrain({ node: aDeletedNode(), others: [ahead], policy: { maxDraining: { count: 1 } } }),
  AwaitingRecovery: () =>
    unrecoveredWorkloads(
      { node: { name: 'last' }, startedAtMs: 0, workloads: { [WEB]: 2 } },
      judgeFacts({ pods: [webPod('web-0', 'other')] }).cluster,
      aLiveNode(),
    )[0],
  InstanceShared: () =>
    inDrain({
      node: aDrainedNode(),
      siblings: [{ node: aLiveNode({ name: 'old', ready: false }), pods: [pod] }],
    }),
  ObjectUnreadable: () =>
    inDrain({ unreadable: [{ subject: 'pod/ns/app', problem: 'spec.volumes: Invalid input' }] }),
  EvictionUnanswered: () => unansweredEvictionFinding(pod, NOW),
  UnexpectedError: () => unexpectedFinding('It broke.', 'node/node'),
  NotMoving: () => inWhy({ pods: [pod] }),
  CordonUndone: () => inDrain({ node: aCordonedNode({ taints: [], progress: { cordonedAtMs: NOW } }) }),
  Held: () => inDrain({ node: aCordonedNode({ hold: 'forensics' }) }),
  MalformedAnnotation: () => inDrain({ node: aCordonedNode({ deadline: { text: '10m' } }) }),
  InstanceNotInCluster: () => inDrain({ instance: { state: 'running', inCluster: false } }),
  InstanceNotFound: () =>
    inDrain({ instance: { state: 'not-found' }, node: aCordonedNode({ progress: { missingSinceMs: NOW } }) }),
  LocalVolume: () => inDrain({ localVolumes: [{ name: 'pv', claim }] }),
  DoNotDisrupt: () => inDrain({ pods: [aPod({ controller, doNotDisrupt: 'true' })] }),
  BudgetExhausted: () => guarded({}),
  BudgetUnsatisfiable: () => guarded({ currentHealthy: 3, desiredHealthy: 3, minAvailable: 3 }),
  BudgetGuardsUnhealthyPod: () => guarded({ currentHealthy: 0 }, { pods: [{ ...pod, ready: false }] }),
  BudgetUncountable: () => guarded({ expectedPods: 0, desiredHealthy: 0 }),
  BudgetsOverlap: () =>
    guarded(
      {},
      {
        pdbs: [
          aPdb({ name: 'lax', desiredHealthy: 1 }),
          aPdb({ selector: [{ key: 'app', operator: 'Exists', values: [] }] }),
        ],
      },
    ),
  ReplacementUnschedulable: () =>
    guarded({}, { unschedulable: [aPod({ name: 'new', controller, unschedulable: 'Insufficient cpu' })] }),
  PodRecreated: () => recreatedFinding(pod, factsOf()),
  LastReplica() {
    const pods = [aSurgingPod(), aSurgingPod({ name: 'new', nodeName: 'other', ready: false })];
    const replicasOf = () => ({ pods, nodeNamed: () => aLiveNode(), isBeingEvicted: () => false });
    return inDrain(factsOf({ pods: [pods[0]], replicasOf, policy: { surgeTimeoutMs: seconds(600) } }));
  },
  SurgePending: () =>
    inDrain(
      surgeFacts([
        aSurgingPod({ surge: { atMs: NOW } }),
        aPod({ name: 'new', ready: false, unschedulable: 'Insufficient cpu' }),
      ]),
    ),
  SurgeRefused: () => inDrain(surgeFacts([aSurgingPod()], { deployment: { forbidsSurge: 'Recreate' } })),
  TrafficStillNeeded: () =>
    assess(
      factsOf({
        node: aCordonedNode({ progress: { excludedAtMs: undefined } }),
        pods: [aPod({ doNotDisrupt: '1h' })],
        services: [{ namespace: 'ns', name: 'ingress', selector: [], isLocal: true }],
      }),
      NOW,
    ).blockers[1],
  LoadBalancerTarget: () =>
    inDrain({
      node: aDrainedNode(),
      policy: { loadBalancerTimeoutMs: seconds(600) },
      targets: { state: 'registered', groups: [{ name: 'web', health: 'draining' }] },
    }),
  GroupTerminating: () =>
    inDrain({ node: aDrainedNode(), awaitedGroup: { group: 'workers', lifecycle: 'Terminating:Wait' } }),
  PodFinalizer: () => inDrain({ pods: exiting(NOW - 1, { finalizers: ['example.com/backup'] }) }),
  KubeletDown: () => inDrain({ node: aCordonedNode({ ready: false }), pods: exiting(NOW + seconds(9)) }),
  EvictionRefused: () =>
    refusalFinding(pod, { state: 'unguarded' }, { message: 'webhook denied it' }, factsOf(), NOW),
  PodsExiting: () => inDrain({ pods: exiting(NOW + seconds(9)) }),
  MinimumDrainTime: () => inDrain({ policy: { minDrainMs: seconds(60) } }),
  VolumeAttached: () =>
    inDrain({ node: aDrainedNode(), attachments: [{ name: 'va', volumeName: 'pv', claim }] }),
  InstanceShuttingDown: () => inDrain({ node: aDrainedNode({ progress: { shutdownAtMs: NOW } }) }),
  TerminationProtected: () => inDrain({ node: aDrainedNode(), terminateFailure: failure('protected') }),
  AwsDenied: () => awsFinding(failure('denied', 'UnauthorizedOperation'), 'instance/i-1'),
  AwsRejected: () => awsFinding(failure('rejected', 'IncorrectState'), 'instance/i-1'),
  AwsUnavailable: () => awsFinding(failure('throttled', 'RequestLimitExceeded'), 'instance/i-1'),
  KubernetesDenied: () => kubernetesFinding('403 forbidden', 'node/node'),
  KubernetesUnavailable: () => kubernetesFinding('500 timeout', 'node/node', false),
  NodeClaimRemains: () => claimFinding({ name: 'claim' }),
  ProfileInUse: () => orphansFinding('profile', ['i-1', 'i-2']),
  DeletionUnconfirmed: () => unconfirmedFinding('instance-profile/profile'),
  LaunchFailed: () =>
    planFor([], { replicas: 1 }, { launches: { revision: 'e', outcomes: [failed] } }).scaling.finding,
  LaunchUnconfirmed: () => unansweredFinding('nodeclaim/claim', NOW),
  NodeClassNotReady: () =>
    planFor([], { replicas: 1 }, {}, readinessOf('default', undefined)).scaling.finding,
  NodeNotJoined: () => inStart(['Launched'], []),
  NodeNotInitialized: () =>
    inStart(
      ['Launched', 'Registered'],
      [
        aLiveNode({
          ready: false,
          finalizers: ['karpenter.sh/termination'],
          labels: { 'karpenter.k8s.aws/ec2nodeclass': 'a' },
        }),
      ],
    ),
  NodeRemains: () => remainingNodeFinding(aDeletedNode()),
  NodeLimitReached: () => inRollout({ limits: { nodes: '1' } }),
  NodeProtected: () => inRollout({}, {}, { pods: [aPod({ doNotDisrupt: 'true' })] }),
  RolloutHalted: () => inRollout({}, { halt: { revision: 'r', claim: 'new', ...cause } }),
  DisruptionBudgetClosed: () => inRollout(budgeted({ nodes: '0', schedule: '0 9 * * *', duration: '8h' })),
  DisruptionBudgetSpent: () =>
    inRollout({ replicas: 2 }, {}, {}, [aMember('down', { node: { ready: false } })]),
  ScheduleUnparsable: () => inRollout(budgeted({ nodes: '1', schedule: '0 0 30 2 *', duration: '1h' })),
  RepairStopped: () => {
    const nodes = ['a', 'b'].map((name) =>
      aLiveNode({ name, uid: name, unhealthy: { reason: 'Ready=Unknown', message: '', sinceMs: 0 } }),
    );
    const settings = { afterMs: 1, maxUnhealthy: { percent: 20 } };
    return planRepairs(
      { settings, group: 'workers', nodes, status: emptyStatus(), rollouts: [], watchingSinceMs: 0 },
      NOW,
    ).blockers[0];
  },
  ImageTooYoung: () => {
    const conditions = waitingCondition([{ id: 'ami-1', name: 'node-v2', untilMs: NOW }]);
    return explainClass({ name: 'default', status: { conditions } }, [], 'Mortise').blockers[0];
  },
  NowhereToGo: () =>
    nowhereFinding({
      pod: aPod(),
      placement: { outcome: 'nowhere', reason: 'of 2 nodes: 2 not enough cpu' },
    }),
  PendingDuringDrain: () =>
    awaitsRemovalFinding({
      pod: aPod({ scheduling: { spread: [{ honorsTaints: false }] } }),
      awaitsRemoval: true,
    }),
  AwaitingHook: () => {
    const hooks = [
      { name: 'decommission', at: 'pre-drain', kind: 'http', timeoutMs: seconds(60), onTimeout: 'block' },
    ];
    const runs = [{ ...hooks[0], startedAtMs: NOW - seconds(90), answer: 'HTTP 202 "3 partitions left"' }];
    return inDrain({
      policy: { hooks },
      node: aCordonedNode({ hooks: { declared: [], skipped: [], cancelled: [], runs } }),
    });
  },
  AwaitingRollout: () =>
    inDrain({
      node: aDrainedNode({
        deletedAtMs: undefined,
        progress: { retireRequestedAtMs: NOW - seconds(60) },
        rollout: { name: 'patch', role: 'old', isDraining: true },
      }),
    }),
  RolloutRefused: () => optInRefusal([aLiveNode({ labels: {} })], parseSelector('mortise.sh/managed=true')),
  RolloutPaused: () => pausedFinding(aRollout({ isPaused: true })),
  GroupChanging: () => updatingFinding('blue'),
  RolloutsOverlap: () => overlapFinding(aRollout()),
  WindowTooSmall: () =>
    tightWindowFinding(
      { maxAgeMs: 30 * 24 * 3_600_000, window: 'Sun 03:00-03:15', workMs: 7_200_000 },
      20,
      'asg/workers',
    ),
  WindowClosed: () => whyNoStart(aRollout({ window: '22:00-05:00' }), NOW).finding,
  WorkloadUnhealthy: () => {
    const replacement = aReplacement('old', { drainBeganAtMs: NOW, workloads: [{ key: WEB, ready: 2 }] });
    const pods = [webPod('web-0', 'other'), webPod('web-1', 'new', { ready: false })];
    return recoveryOf(judgeFacts({ pods, status: { underWay: [replacement] } }), replacement).findings[0];
  },
  OnTrial: () => trialFinding({ key: WEB, version: 'asg/workers', endsAtMs: NOW }),
  NotStarted: () => inWhy({ node: aDeletedNode() }),
  NodeFinalizer: () => inWhy({ node: aDeletedNode({ finalizers: ['example.com/keep'] }) }),
  StandingBy: () =>
    standbyFinding(
      standbyReason({ deployments: [{ name: 'kube-system/karpenter', replicas: 2 }], leases: [] }, NOW),
    ),
};

describe('the wording of a blocker', () => {
  it("takes no command from a Node's annotation", () => {
    const fixOf = (kind) =>
      inWhy({ node: aDrainedNode({ blocked: { blockers: [{ kind, fix: 'echo planted' }] } }) }).fix;
    assert.equal(fixOf('AwsDenied'), undefined);
    assert.equal(fixOf('TerminationProtected'), undefined);
  });

  for (const kind of Object.keys(BLOCKER_TRAITS)) {
    it(`is pinned for ${kind}`, () => {
      const finding = SITUATIONS[kind]();
      assert.deepEqual([finding.kind, explain(finding)], [kind, PINNED[kind]]);
      assert.ok(
        !finding.fix || kind in PASTED_ELSEWHERE || FIXES.some((row) => row.kind === kind),
        'a test pastes its fix',
      );
    });
  }
});
