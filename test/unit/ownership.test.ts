import assert from 'node:assert/strict';
import { DEFAULT_NODE_SELECTOR, FINALIZER } from '../../src/domain/kubernetes/names.js';
import { parseSelector } from '../../src/domain/kubernetes/selectors.js';
import { decideOptIn } from '../../src/domain/ownership/opt-in.js';
import { ownerOf } from '../../src/domain/ownership/owner.js';
import { aCordonedNode, aDeletedNode, aLiveNode } from '../support/facts.js';

const optedInWith = (labels) => aLiveNode({ labels: { 'mortise.sh/managed': 'true', ...labels } });

describe('ownership of a Node', () => {
  const cases = [
    ['opted in', aLiveNode(), 'manage'],
    [
      'already claimed',
      aLiveNode({ finalizers: [FINALIZER], managedBySelector: DEFAULT_NODE_SELECTOR }),
      'none',
    ],
    [
      'selected, under an older claim',
      aLiveNode({ finalizers: [FINALIZER], managedBySelector: 'a=b' }),
      'update-selector',
    ],
    ['not selected', aLiveNode({ labels: {} }), 'none'],
    ['without a providerID', aLiveNode({ providerId: undefined }), 'decline'],
    ['of another cloud', aLiveNode({ providerId: 'gce://p/z/n' }), 'decline'],
    ['on the control plane', optedInWith({ 'node-role.kubernetes.io/control-plane': '' }), 'none'],
    ['on Fargate', optedInWith({ 'eks.amazonaws.com/compute-type': 'fargate' }), 'none'],
    ['hybrid', optedInWith({ 'eks.amazonaws.com/compute-type': 'hybrid' }), 'none'],
    ['in EKS Auto Mode', optedInWith({ 'eks.amazonaws.com/compute-type': 'auto' }), 'none'],
    ['in a NodePool', optedInWith({ 'karpenter.sh/nodepool': 'default' }), 'none'],
    ['of an EC2NodeClass', optedInWith({ 'karpenter.k8s.aws/ec2nodeclass': 'default' }), 'none'],
    ['owned by a NodeClaim', aLiveNode({ claimRef: { name: 'a', uid: 'a' } }), 'none'],
    ["holding Karpenter's finalizer", aLiveNode({ finalizers: ['karpenter.sh/termination'] }), 'none'],
    ['first seen already deleting', aDeletedNode({ finalizers: ['example.com/other'] }), 'none'],
    ['released', aLiveNode({ released: true }), 'none'],
    ['deleted', aDeletedNode(), 'terminate'],
    ['unlabelled mid-drain', aCordonedNode(), 'terminate'],
    ['unlabelled while live', aLiveNode({ finalizers: [FINALIZER], labels: {} }), 'unmanage'],
    ['unlabelled and deleted before we looked', aDeletedNode({ labels: {} }), 'unmanage'],
    ['unlabelled while queued', aDeletedNode({ labels: {}, blocked: {} }), 'unmanage'],
    [
      'claimed under another selector',
      aLiveNode({ finalizers: [FINALIZER], labels: { a: 'b' }, managedBySelector: 'a=b' }),
      'contest',
    ],
    ['the same, deleted', aDeletedNode({ labels: { a: 'b' }, managedBySelector: 'a=b' }), 'terminate'],
    ['released mid-drain', aCordonedNode({ released: true }), 'unmanage'],
    ['adopted by Karpenter', aDeletedNode({ claimRef: { name: 'a', uid: 'a' } }), 'unmanage'],
  ];
  for (const [situation, node, action] of cases) {
    it(`${situation}: ${action}`, () =>
      assert.equal(decideOptIn(node, parseSelector(DEFAULT_NODE_SELECTOR)).action, action));
  }
});

describe("a node's owner", () => {
  const member = { instance: { state: 'running', inCluster: true, group: 'kafka' } };
  const ofClaim = { claimRef: { name: 'claim', uid: 'uid-claim' } };
  const cases = [
    ['plain', {}, {}, 'deleteNode terminateInEc2'],
    ['auto-scaling-group', {}, member, 'deleteNode terminateInGroup(kafka)'],
    [
      'auto-scaling-group',
      { notices: { hook: { group: 'warm' } } },
      {},
      'deleteNode terminateInGroup(warm) terminateInEc2',
    ],
    ['node-claim', ofClaim, { ownsKarpenterNodes: true }, 'deleteReplacedClaim deleteNode terminateInEc2'],
    ['karpenter', ofClaim, {}, 'deleteNodeClaim deleteNode'],
    ['karpenter', { labels: { 'karpenter.sh/nodepool': 'a' } }, {}, 'deleteNodeClaim deleteNode'],
    ['karpenter', { finalizers: ['karpenter.sh/termination'] }, {}, 'deleteNodeClaim deleteNode'],
  ];
  for (const [kind, fields, known, expected] of cases) {
    it(`is ${kind} with ${JSON.stringify({ ...fields, ...known })}, and ends it by ${expected}`, async () => {
      const calls = [];
      const operationNamed = (name) => async (group) =>
        calls.push(group ? `${name}(${group})` : name) && group !== 'warm';
      const operations = new Proxy({}, { get: (_target, name) => operationNamed(name) });
      const owner = ownerOf(aLiveNode(fields), known);
      await owner.deleteNode(operations);
      if (owner.mortiseTerminates) await owner.terminateInstance(operations);
      assert.deepEqual([owner.kind, calls.join(' ')], [kind, expected]);
    });
  }
});
