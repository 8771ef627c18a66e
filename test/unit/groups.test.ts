import assert from 'node:assert/strict';
import { awsFinding } from '../../src/domain/blockers/blocker.js';
import { attributeKey, commonestSource, isOutdated } from '../../src/domain/replacement/group.js';
import {
  selectorRefusal,
  siblingRefusals,
  skewWarning,
  statusRefusal,
} from '../../src/domain/rollout/node-groups.js';
import { aLiveNode, aPod } from '../support/facts.js';

const template = (templateId, version = '1') => ({ templateId, version });

describe("an Auto Scaling group's members", () => {
  const launches = {
    usual: template('lt-x86'),
    overrides: { [attributeKey(1)]: template('lt-arm', '2'), 'g5.xlarge': template('lt-gpu') },
  };

  for (const [type, source, expected] of [
    ['m7g.large', template('lt-arm', '2'), false],
    ['m7g.large', template('lt-arm', '1'), true],
    ['m7i.large', template('lt-x86'), false],
    ['g5.xlarge', template('lt-x86'), true],
  ])
    it(`are ${expected ? 'outdated' : 'up to date'} as ${type} from ${source.templateId} version ${source.version}`, () => {
      assert.equal(isOutdated({ type, source }, undefined, launches), expected);
    });

  it('give undo no target that is empty', () => {
    const attached = { source: {} };
    assert.equal(commonestSource([attached]), undefined);
    assert.deepEqual(commonestSource([attached, attached, { source: template('lt-a') }]), template('lt-a'));
  });

  it('are waited for while their group is busy', () => {
    const failure = { kind: 'rejected', action: 'autoscaling:EnterStandby', message: '' };
    for (const code of ['ScalingActivityInProgressFault', 'ResourceContention'])
      assert.equal(awsFinding({ ...failure, code }, 'asg/a').clearsByItself, true);
  });
});

describe('the plan of a move between node groups', () => {
  const nodeGroup = (name, { zones = ['a', 'b'], loadBalancers = ['arn:web'], ...fields } = {}) => ({
    name,
    status: 'ACTIVE',
    issues: [],
    labels: { team: 'shop', color: name },
    taints: ['dedicated=shop:NO_SCHEDULE'],
    group: { zones, loadBalancers },
    ...fields,
  });
  const [blue, green] = [nodeGroup('blue'), nodeGroup('green')];

  it('takes a sibling that differs only in a label that names it, or that has more', () => {
    const larger = nodeGroup('green', { zones: ['a', 'b', 'c'], labels: { ...green.labels, tier: 'web' } });
    assert.deepEqual(
      [siblingRefusals(blue, green), siblingRefusals(blue, larger), statusRefusal(green)],
      [[], [], undefined],
    );
  });

  for (const [fields, expected] of [
    [{ zones: ['a'] }, 'zones of blue: b'],
    [{ labels: { team: 'bank', color: 'green' } }, 'labels of blue: team=shop'],
    [{ taints: [] }, 'taints of blue: dedicated=shop:NO_SCHEDULE'],
    [{ loadBalancers: [] }, 'target groups of blue: arn:web'],
  ])
    it(`refuses a sibling that lacks the ${expected}`, () => {
      const messages = siblingRefusals(blue, nodeGroup('green', fields)).map(({ message }) => message);
      assert.deepEqual(messages, [`Node group green lacks these ${expected}.`]);
    });

  it('refuses a group that is updating or degraded, by name', () => {
    assert.match(statusRefusal({ ...blue, status: 'UPDATING' }).message, /blue is updating/);
    assert.match(
      statusRefusal({ ...green, status: 'DEGRADED', issues: ['Ec2SubnetNotFound: gone'] }).message,
      /green is degraded.*Ec2SubnetNotFound/,
    );
  });

  const is = (key, ...values) => [{ key, operator: 'In', values }];
  for (const [what, scheduling, isRefused] of [
    ['the old group', { nodeSelector: is('eks.amazonaws.com/nodegroup', 'blue') }, true],
    [
      'a label that names the old group',
      { nodeSelector: [], nodeTerms: [{ labels: is('color', 'blue'), fields: [] }] },
      true,
    ],
    ['either group', { nodeSelector: is('eks.amazonaws.com/nodegroup', 'blue', 'green') }, false],
    ['a label of both', { nodeSelector: is('team', 'shop') }, false],
  ])
    it(`${isRefused ? 'refuses' : 'takes'} a pod that selects ${what}`, () => {
      const node = aLiveNode({ labels: { ...blue.labels, 'eks.amazonaws.com/nodegroup': 'blue' } });
      const refusal = selectorRefusal(
        blue,
        green,
        [node],
        [aPod({ nodeName: node.name, scheduling, controller: { kind: 'StatefulSet', name: 'db' } })],
      );
      assert.equal(/^These select node group blue.*ns\//.test(refusal?.message), isRefused);
    });

  it('warns only of a kubelet that is newer than the API server', () => {
    assert.match(skewWarning({ ...green, kubernetesVersion: '1.35' }, 34), /green is 1\.35.*1\.34/);
    assert.deepEqual(
      [skewWarning({ ...green, kubernetesVersion: '1.34' }, 34), skewWarning(green, 34)],
      [undefined, undefined],
    );
  });
});
