import assert from 'node:assert/strict';
import { selectorOf, withRequiredLabels } from '../../src/domain/kubernetes/well-known-labels.js';
import { isNoCapacity } from '../../src/domain/node-claim/launch-record.js';
import { updatedConditions } from '../../src/domain/node-claim/node-claim.js';
import { planClaim } from '../../src/domain/node-claim/stages/plan.js';
import { aLiveNode, NOW } from '../support/facts.js';

const FINALIZER = 'karpenter.sh/termination';
const CLASS = { 'karpenter.k8s.aws/ec2nodeclass': 'a' };
const GUARDED = { finalizers: [FINALIZER], labels: CLASS };
const DELETED = { deletedAtMs: NOW };

function next(stages, fields, node) {
  const claim = {
    name: 'claim',
    generation: 1,
    finalizers: [FINALIZER],
    labels: CLASS,
    annotations: {},
    startupTaints: [],
    requests: {},
    status: { providerID: 'id' },
    ...fields,
  };
  const stated = ['Launched', 'Registered', 'Initialized']
    .slice(0, stages)
    .map((type) => ({ type, status: 'True', reason: type, message: '' }));
  claim.status.conditions = updatedConditions(claim, stated, NOW);
  const { stage, action, findings } = planClaim(
    { claim, nodes: node ? [aLiveNode(node)] : [], timeouts: {} },
    NOW,
  );
  return `${stage.phase} ${action?.type ?? findings?.[0].kind}`;
}

describe("a claim's plan", () => {
  for (const [what, stages, claim, node, expected] of [
    [
      'drains a Node that was opened to pods before the claim said so',
      1,
      DELETED,
      GUARDED,
      'Draining delete-node',
    ],
    ['drains no Node that it never opened', 1, DELETED, {}, 'Terminating end-instances'],
    [
      "does not wait for a Node that only another's finalizer keeps",
      3,
      DELETED,
      { ...DELETED, finalizers: ['other'] },
      'Terminating end-instances',
    ],
    [
      "labels a deleted Node of an older Karpenter's, so that it is drained",
      3,
      DELETED,
      { ...DELETED, finalizers: [FINALIZER] },
      'Draining add-node-finalizer',
    ],
    [
      'touches no control-plane Node',
      3,
      DELETED,
      { labels: { 'node-role.kubernetes.io/control-plane': '' } },
      'Draining NodeRemains',
    ],
    [
      'counts a Node that went before it was initialized as a failure',
      2,
      {},
      undefined,
      'Initializing give-up',
    ],
    ['does not count one that went later', 3, {}, undefined, 'Running delete-claim'],
  ]) {
    it(what, () => assert.equal(next(stages, claim, node), expected));
  }

  it('makes no label of a value that cannot be one', () => {
    assert.deepEqual(
      withRequiredLabels({}, selectorOf([{ key: 'team', operator: 'In', values: ['data science'] }])),
      {},
    );
  });

  it('moves on from a type that a zone lists and does not sell', () => {
    const code = 'InvalidFleetConfiguration';
    const message =
      'Your requested instance type (c5.large) is not supported in your requested Availability Zone (us-east-1e).';
    assert.deepEqual(
      [isNoCapacity({ code, message }), isNoCapacity({ code, message: 'Other.' })],
      [true, false],
    );
  });
});
