import assert from 'node:assert/strict';
import { CreateSecurityGroupCommand } from '@aws-sdk/client-ec2';
import { DISCOVERY_TAGS } from '../../sandbox/aws/shared/account.js';
import { driftReasonOf } from '../../src/domain/node-claim/drift.js';
import { ofType, OWN_QUIETLY } from '../support/claim-scene.js';
import { FROZEN, namesOf, nodeOf, usePoolScene } from '../support/pool-scene.js';
import { until } from '../support/scene.js';
import { slowDescribe } from '../support/size.js';
import { isFromMortise } from '../support/webhook.js';

const MARK = 'mortise.sh/deprecated-ami';

slowDescribe('drift', () => {
  const scene = usePoolScene(['run', ...OWN_QUIETLY, '--refresh-interval=2s']);

  it("has Karpenter's reason for each kind of change, and goes when the change is undone", async () => {
    const nodeClass = await scene.readyClass({ userData: 'echo\n' });
    const pool = await scene.steadyPool(nodeClass, { replicas: 1, ...FROZEN });
    const { GroupId } = await scene.account.ec2.send(
      new CreateSecurityGroupCommand({ GroupName: 'other', Description: 'Other' }),
    );
    const { id: otherSubnet } = nodeClass.status.subnets.find(
      ({ zone }) => zone !== pool.claims[0].labels['topology.kubernetes.io/zone'],
    );
    const inPool = (template) => () => scene.editPool(pool, { template });
    const inClass = (spec) => () => scene.editClass(nodeClass, spec);
    const discovered = [{ tags: DISCOVERY_TAGS }];

    for (const [reason, change, undo] of [
      [
        'NodePoolDrifted',
        inPool({ metadata: { labels: { a: '' } } }),
        inPool({ metadata: null, spec: { expireAfter: '43200m' } }),
      ],
      [
        'RequirementsDrifted',
        inPool({ spec: { requirements: [ofType('c5.large')] } }),
        inPool({ spec: { requirements: [ofType('c5.large', 'm5.large')] } }),
      ],
      ['NodeClassDrift', inClass({ userData: 'other' }), inClass({ userData: '\uFEFFecho\r\n', tags: {} })],
      [
        'AMIDrift',
        inClass({ amiFamily: 'AL2023', amiSelectorTerms: [{ id: await scene.account.addImage('pinned') }] }),
        inClass({ amiSelectorTerms: [{ alias: 'al2023@latest' }] }),
      ],
      [
        'SecurityGroupDrift',
        inClass({ securityGroupSelectorTerms: [...discovered, { id: GroupId }] }),
        inClass({ securityGroupSelectorTerms: discovered }),
      ],
      [
        'SubnetDrift',
        inClass({ subnetSelectorTerms: [{ id: otherSubnet }] }),
        inClass({ subnetSelectorTerms: discovered }),
      ],
    ]) {
      await change();
      await scene.drifted(pool, reason);
      await undo();
      await scene.drifted(pool, undefined);
    }
    assert.deepEqual(namesOf(await scene.claimsOf(pool)), namesOf(pool.claims));
  });

  it('marks and counts nodes on a deprecated AMI, and drifts them exactly when a live one resolves, an older one too', async () => {
    const nodeClass = await scene.classOnImages();
    const pool = await scene.steadyPool(nodeClass, { replicas: 2, ...FROZEN });
    const alone = await scene.running(await scene.claim(nodeClass));
    const metric = async () =>
      (await scene.metrics()).match(
        RegExp(`^mortise_deprecated_ami_nodes\\{nodepool="${pool.name}".*\\} (\\d+)$`, 'm'),
      )[1];

    await scene.account.deprecate(nodeClass.imageId);
    for (const node of [...pool.claims.map(nodeOf), alone.node])
      await until('it is marked', async () => (await scene.read(node)).deprecatedAmi === nodeClass.imageId);
    await until('they are counted', async () => (await metric()) === '2');

    // Newer, and never shown as live.
    const hide = scene.aws.faults.inject({ action: 'ec2:DescribeImages', effect: 'throttle' });
    const newer = await nodeClass.publish('v2');
    await scene.account.deprecate(newer);
    hide();
    await scene.statusWhere(nodeClass, ({ amis }) => amis[0].id === newer);
    await scene.lookedAt(pool);
    assert.deepEqual(
      (await scene.claims()).map((claim) => [driftReasonOf(claim), claim.annotations[MARK]]),
      Array(3).fill([undefined, nodeClass.imageId]),
    );

    scene.aws.images.set(await nodeClass.publish('v0'), { creationDate: '2001-01-01T00:00:00Z' });
    await scene.drifted(pool, 'AMIDrift');
    await scene.claimCondition(alone, 'Drifted', 'AMIDrift');

    scene.aws.images.set(nodeClass.imageId, { deprecationTime: undefined });
    await scene.drifted(pool, undefined);
    await until(
      'the marks go',
      async () => (await metric()) === '0' && !(await scene.read(alone.node)).deprecatedAmi,
    );
  });

  it('never follows from a lookup that fails or finds nothing, nor from a class that is being deleted', async () => {
    const nodeClass = await scene.classOnImages();
    const pool = await scene.steadyPool(nodeClass, { replicas: 1 });
    const assertUndrifted = async () => {
      await scene.lookedAt(pool);
      assert.deepEqual(
        (await scene.claimsOf(pool)).map((claim) => [claim.name, driftReasonOf(claim)]),
        pool.claims.map(({ name }) => [name, undefined]),
      );
    };

    const restore = scene.aws.faults.inject({
      effect: 'deny',
      when: ({ action }) => action.startsWith('ec2:Describe'),
    });
    await scene.condition(nodeClass, 'AMIsReady', 'LookupFailed');
    await assertUndrifted();
    restore();

    const nothing = [{ tags: { nothing: 'has this' } }];
    await scene.editClass(nodeClass, {
      amiSelectorTerms: nothing,
      subnetSelectorTerms: nothing,
      securityGroupSelectorTerms: nothing,
    });
    await scene.condition(nodeClass, 'AMIsReady', 'AMINotFound');
    await assertUndrifted();
    await scene.deleteClass(nodeClass);
    await scene.poolCondition(pool, 'NodeClassReady', 'NodeClassTerminating');
    await assertUndrifted();
  });

  it('does not follow from a takeover, and leaves Karpenter a hash version that is not its own', async () => {
    const nodeClass = await scene.readyClass();
    const pool = await scene.steadyPool(nodeClass, { replicas: 1 });
    const stopKarpenter = await scene.pretendKarpenter();
    await until('Mortise stands by', async () => /Standing by/.test(await scene.readiness()));

    const [POOL, CLASS] = ['karpenter.sh/nodepool-hash', 'karpenter.k8s.aws/ec2nodeclass-hash'];
    const stamps = {
      pool: { [POOL]: '1', [`${POOL}-version`]: 'v3' },
      class: { [CLASS]: '2', [`${CLASS}-version`]: 'v5' },
    };
    for (const claim of pool.claims)
      await scene.patchClaim(claim, { metadata: { annotations: { ...stamps.pool, ...stamps.class } } });
    await scene.api.patch(`/apis/karpenter.sh/v1/nodepools/${pool.name}`, 'merge', {
      metadata: { annotations: stamps.pool },
    });
    await scene.patchClass(nodeClass, { metadata: { annotations: stamps.class } });
    await stopKarpenter();

    const isOurs = (annotations, key) => annotations[`${key}-version`] === 'mortise-v1';
    await scene.steady(pool, 1, ({ annotations }) => isOurs(annotations, POOL) && isOurs(annotations, CLASS));
    await until(
      'pool and class are stamped',
      async () =>
        isOurs((await scene.readPool(pool)).metadata.annotations, POOL) &&
        isOurs((await scene.readClass(nodeClass)).metadata.annotations, CLASS),
    );
    await scene.lookedAt(pool);
    assert.deepEqual(namesOf(await scene.claimsOf(pool)), namesOf(pool.claims));

    await scene.editPool(pool, {
      ...FROZEN,
      template: { spec: { taints: [{ key: 'a', effect: 'NoSchedule' }] } },
    });
    await scene.drifted(pool, 'NodePoolDrifted');
  });

  it('is not seen in a claim whose labels admission has refused, which gets them later', async () => {
    const TYPE = 'node.kubernetes.io/instance-type';
    const webhook = await scene.webhook(
      (request) =>
        (isFromMortise(request) &&
          request.kind.kind === 'NodeClaim' &&
          request.object?.metadata.labels[TYPE] && { code: 403, message: 'no such label' }) ||
        undefined,
    );
    const allowTags = scene.aws.faults.inject({ action: 'ec2:CreateTags', effect: 'deny' });
    const pool = await scene.addPool(
      await scene.readyClass(),
      { replicas: 1, ...FROZEN },
      { requirements: [ofType('m5.large')] },
    );
    const [claim] = await scene.steady(pool, 1);
    // The refusal must not hide the claim's other blockers.
    assert.match((await scene.event(claim.name, 'AwsDenied')).message, /ec2:CreateTags/);
    allowTags();
    await scene.lookedAt(pool);

    assert.deepEqual((await scene.claimsOf(pool)).map(driftReasonOf), [undefined]);
    assert.equal((await scene.readClaim(claim)).metadata.labels[TYPE], undefined);
    const node = await scene.api.get(`/api/v1/nodes/${claim.status.nodeName}`);
    assert.equal(node.metadata.labels['karpenter.k8s.aws/instance-memory'], '8192');

    const { refusedLabels } = JSON.parse(
      (await scene.readClaim(claim)).metadata.annotations['mortise.sh/launch'],
    );
    assert.equal(
      refusedLabels['karpenter.sh/nodepool'],
      undefined,
      'a label that it has is not written again',
    );

    webhook.review = () => undefined;
    const { annotations } = await scene.claimWhere(claim, ({ labels }) => labels[TYPE] === 'm5.large');
    assert.equal(JSON.parse(annotations['mortise.sh/launch']).refusedLabels, undefined);
  });
});
