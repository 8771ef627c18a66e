import assert from 'node:assert/strict';
import { DEFAULT_NODE_SELECTOR, FINALIZER } from '../../src/domain/names/names.js';
import { decideOptIn } from '../../src/domain/ownership/opt-in.js';
import { ownerOf } from '../../src/domain/ownership/owner.js';
import { parseSelector } from '../../src/domain/primitives/label-selectors.js';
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
    [{}, {}, ['plain', true, undefined]],
    [{}, member, ['auto-scaling-group', true, 'kafka']],
    [{ notices: { hook: { group: 'warm' } } }, {}, ['auto-scaling-group', true, 'warm']],
    [ofClaim, { ownsKarpenterNodes: true }, ['node-claim', true, undefined]],
    [ofClaim, {}, ['karpenter', false, undefined]],
    [{ labels: { 'karpenter.sh/nodepool': 'a' } }, {}, ['karpenter', false, undefined]],
    [{ finalizers: ['karpenter.sh/termination'] }, {}, ['karpenter', false, undefined]],
  ];
  for (const [fields, known, expected] of cases) {
    it(`is ${expected[0]} with ${JSON.stringify({ ...fields, ...known })}`, () => {
      const { kind, mortiseTerminates, group } = ownerOf(aLiveNode(fields), known);
      assert.deepEqual([kind, mortiseTerminates, group], expected);
    });
  }
});
