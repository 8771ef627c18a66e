import assert from 'node:assert/strict';
import {
  DeregisterImageCommand,
  EnableImageDeprecationCommand,
  RunInstancesCommand,
} from '@aws-sdk/client-ec2';
import { DISCOVERY_TAGS } from '../../sandbox/aws/shared/account.js';
import { NO_TIMERS, OWN, useClassScene } from '../support/class-scene.js';
import { until } from '../support/scene.js';
import { slowDescribe } from '../support/size.js';

const selecting = (...amiSelectorTerms) => ({ amiFamily: 'AL2023', amiSelectorTerms });
const idsOf = ({ amis = [] }) => amis.map(({ id }) => id);

function imageTools(scene) {
  return {
    async image(name, creationDate, architecture = 'x86_64') {
      const id = await scene.account.addImage(`${scene.namespace}-${name}`, architecture);
      scene.aws.images.set(id, { creationDate: `${creationDate}T00:00:00.000Z` });
      return id;
    },
    deprecate: (ImageId, atMs = Date.now()) =>
      scene.account.ec2.send(new EnableImageDeprecationCommand({ ImageId, DeprecateAt: new Date(atMs) })),
  };
}

slowDescribe("a class's status, on edits", () => {
  const scene = useClassScene(['run', OWN, ...NO_TIMERS]);
  const { image, deprecate } = imageTools(scene);

  it("has subnets, groups, each variant's image, a profile and Karpenter's conditions", async () => {
    const nodeClass = await scene.readyClass();
    const { subnets, securityGroups, amis, conditions } = nodeClass.status;
    assert.deepEqual(
      subnets.map(({ zone, zoneID }) => `${zone} ${Boolean(zoneID)}`).sort(),
      ['a', 'b', 'c'].map((zone) => `us-west-2${zone} true`),
    );
    assert.deepEqual(
      securityGroups.map(({ name }) => name),
      ['nodes'],
    );
    const describeAmi = ({ name, requirements }) =>
      `${name.match(/2023-(.*)-recommended/)[1]}: ${requirements.map(({ key, operator, values }) => values?.[0] ?? `${key.match(/-(\w+)-/)[1]} ${operator}`).join(', ')}`;
    assert.deepEqual(amis.map(describeAmi).sort(), [
      'arm64-nvidia: arm64, gpu Exists',
      'arm64-standard: arm64, gpu DoesNotExist, accelerator DoesNotExist',
      'x86_64-neuron: amd64, accelerator Exists',
      'x86_64-nvidia: amd64, gpu Exists',
      'x86_64-standard: amd64, gpu DoesNotExist, accelerator DoesNotExist',
    ]);
    assert.deepEqual(
      conditions.slice(0, -1).map(({ type, status, reason }) => [type, status, reason]),
      [
        'AMIsReady',
        'SubnetsReady',
        'SecurityGroupsReady',
        'InstanceProfileReady',
        'ValidationSucceeded',
        'Ready',
      ].map((type) => [type, 'True', type]),
    );
    assert.match(
      await scene.sandbox.shell('kubectl get ec2nc -o wide'),
      /READY +AGE +ROLE\n\S+ +True +\S+ +KarpenterNodeRole-sandbox/,
    );
  });

  it('selects images by id, name, owner, tags and parameter, reading every page', async () => {
    const older = await Promise.all(
      [1, 2, 3, 4, 5, 6, 7, 8].map((day) => image(`app-${day}`, `2024-01-0${day}`)),
    );
    const [newest, arm] = [await image('app-9', '2024-01-09'), await image('app-arm', '2023-01-01', 'arm64')];
    await image('app-32bit', '2025-01-01', 'i386');
    await scene.account.tag(older[0], { team: scene.namespace });
    await scene.account.setParameter(`/${scene.namespace}/ami`, older[1]);
    const nodeClass = await scene.addClass(selecting({ name: `${scene.namespace}-app-*` }));
    assert.deepEqual(idsOf(await scene.ready(nodeClass)), [newest, arm]);

    const expectations = [
      [[{ tags: { team: scene.namespace } }], [older[0]]],
      [[{ name: `${scene.namespace}-*`, tags: { team: '*' }, owner: 'self' }], [older[0]]],
      [[{ ssmParameter: `/${scene.namespace}/ami` }, { ssmParameter: '/absent' }], [older[1]]],
      [[{ id: older[2] }, { id: older[3] }, { id: 'ami-00000000' }], [older[3]]],
    ];
    for (const [terms, ids] of expectations) {
      await scene.editClass(nodeClass, selecting(...terms));
      assert.deepEqual(idsOf(await scene.ready(nodeClass)), ids, JSON.stringify(terms));
    }
    await scene.editClass(nodeClass, selecting({ name: `${scene.namespace}-app-*`, owner: '999999999999' }));
    await scene.condition(nodeClass, 'AMIsReady', 'AMINotFound');
  });

  it('selects subnets and groups by id, name and tags, and says when nothing matches', async () => {
    const nodeClass = await scene.readyClass();
    const [{ id: subnet }] = nodeClass.status.subnets;
    const [{ id: group }] = nodeClass.status.securityGroups;
    await scene.editClass(nodeClass, {
      subnetSelectorTerms: [{ id: subnet }],
      securityGroupSelectorTerms: [{ id: group }, { name: 'nodes' }, { tags: DISCOVERY_TAGS }],
    });
    const { subnets, securityGroups } = await scene.ready(nodeClass);
    assert.deepEqual(
      [...subnets, ...securityGroups].map(({ id }) => id),
      [subnet, group],
    );

    await scene.editClass(nodeClass, {
      subnetSelectorTerms: [{ tags: { no: 'such' } }],
      securityGroupSelectorTerms: [{ name: 'absent' }],
    });
    const status = await scene.statusWhere(nodeClass, ({ Ready }) => Ready.status === 'False');
    assert.deepEqual(
      [
        status.subnets,
        ...['SubnetsReady', 'SecurityGroupsReady', 'ValidationSucceeded', 'Ready'].map(
          (type) => status[type].reason,
        ),
      ],
      [undefined, 'SubnetsNotFound', 'SecurityGroupsNotFound', 'DependenciesNotReady', 'UnhealthyDependents'],
    );
  });

  it('takes a pinned alias with whichever variants exist, and refuses one that AWS does not publish', async () => {
    const pinned = await image('pinned', '2024-06-25');
    await scene.account.setParameter(
      '/aws/service/eks/optimized-ami/1.34/amazon-linux-2023/x86_64/standard/amazon-eks-node-al2023-x86_64-standard-1.34-v20990101/image_id',
      pinned,
    );
    assert.deepEqual(
      idsOf((await scene.readyClass({ amiSelectorTerms: [{ alias: 'al2023@v20990101' }] })).status),
      [pinned],
    );
    const al2 = await scene.addClass({ amiSelectorTerms: [{ alias: 'al2@latest' }] });
    assert.match(
      (await scene.condition(al2, 'AMIsReady', 'UnsupportedAlias')).message,
      /no AL2 image for Kubernetes 1.34/,
    );
  });

  it('acts on a deprecation when its time arrives', async () => {
    const [older, newer] = [await image('a', '2024-01-01'), await image('b', '2024-02-01')];
    const nodeClass = await scene.readyClass(selecting({ id: newer }));
    const atMs = Math.ceil(Date.now() / 1000) * 1000 + 4000;
    await deprecate(newer, atMs);
    await scene.editClass(nodeClass, selecting({ id: older }, { id: newer }));
    await scene.statusWhere(nodeClass, (status) => idsOf(status)[0] === older);
    assert.ok(Date.now() >= atMs);
  });

  it('is not Ready while it has a field that Mortise would ignore', async () => {
    const nodeClass = await scene.addClass({ capacityReservationSelectorTerms: [{ id: 'cr-123' }] });
    assert.match(
      (await scene.condition(nodeClass, 'ValidationSucceeded', 'UnsupportedField')).message,
      /spec.capacityReservationSelectorTerms/,
    );
    assert.match(
      (await scene.condition(nodeClass, 'Ready', 'UnhealthyDependents')).message,
      /capacityReservationSelectorTerms/,
    );
    await scene.editClass(nodeClass, { capacityReservationSelectorTerms: null });
    await scene.ready(nodeClass);
  });

  it('does not pass off the answer to an older spec as good, and resumes unaided', async () => {
    const nodeClass = await scene.readyClass();
    const allow = scene.aws.faults.inject({ action: 'ec2:DescribeSubnets', effect: 'deny' });
    await scene.editClass(nodeClass, { subnetSelectorTerms: [{ id: nodeClass.status.subnets[0].id }] });
    const { SubnetsReady, subnets } = await scene.statusWhere(
      nodeClass,
      ({ Ready }) => Ready.status === 'False',
    );
    assert.match(SubnetsReady.message, /denied ec2:DescribeSubnets/);
    assert.deepEqual(subnets, nodeClass.status.subnets);
    allow();
    assert.equal((await scene.ready(nodeClass)).subnets.length, 1);
  });
});

slowDescribe("a class's status, on its timer", () => {
  const scene = useClassScene(['run', OWN, '--refresh-interval=500ms']);
  const { image, deprecate } = imageTools(scene);

  async function refreshes(count) {
    const soFar = scene.awsCalls('ec2:DescribeSubnets').length;
    await until(
      `${count} more refreshes`,
      () => scene.awsCalls('ec2:DescribeSubnets').length > soFar + count,
    );
  }

  it('keeps a deprecated image with one warning, prefers an older live one, and never invents an answer', async () => {
    const pinned = await image('v2', '2024-02-01');
    const nodeClass = await scene.readyClass(selecting({ name: `${scene.namespace}-v*` }));
    await deprecate(pinned);
    const warned = await scene.statusWhere(nodeClass, ({ AMIsDeprecated }) => AMIsDeprecated);
    assert.deepEqual(
      [idsOf(warned), warned.amis[0].deprecated, warned.Ready.status],
      [[pinned], true, 'True'],
    );
    assert.match(warned.AMIsDeprecated.message, RegExp(pinned));
    await scene.event(nodeClass.name, 'AMIsDeprecated');
    await refreshes(3);
    const { items } = await scene.api.get('/api/v1/events', {
      query: { fieldSelector: `involvedObject.uid=${nodeClass.uid},type=Warning` },
    });
    assert.deepEqual(
      items.map(({ count }) => count),
      [1],
    );

    const live = await image('v1', '2024-01-01');
    const moved = await scene.statusWhere(nodeClass, (status) => idsOf(status)[0] === live);
    assert.deepEqual([moved.amis[0].deprecated, moved.AMIsDeprecated], [false, undefined]);

    const recover = scene.aws.faults.inject({ action: 'ec2:DescribeImages', effect: 'throttle' });
    const stale = await scene.statusWhere(nodeClass, ({ AMIsReady }) => AMIsReady.reason === 'LookupFailed');
    assert.deepEqual([idsOf(stale), stale.Ready.status], [[live], 'True']);
    assert.match(stale.AMIsReady.message, /RequestLimitExceeded.*last good answer/);

    for (const ImageId of [pinned, live])
      await scene.account.ec2.send(new DeregisterImageCommand({ ImageId }));
    recover();
    await scene.condition(nodeClass, 'AMIsReady', 'AMINotFound');
  });

  it('fails the lookup, dropping no image, when SSM fails for one variant', async () => {
    const nodeClass = await scene.readyClass();
    const recover = scene.aws.faults.inject({
      action: 'ssm:GetParameter',
      effect: 'throttle',
      when: ({ body }) => body.includes('neuron'),
    });
    const { amis, AMIsReady } = await scene.statusWhere(
      nodeClass,
      ({ AMIsReady }) => AMIsReady.reason === 'LookupFailed',
    );
    assert.deepEqual(amis, nodeClass.status.amis);
    assert.match(AMIsReady.message, /ssm:GetParameter.*ThrottlingException/);
    recover();
    await scene.condition(nodeClass, 'AMIsReady', 'AMIsReady');
  });

  it('drops no variant when an alias names an image that EC2 does not show yet', async () => {
    const parameter = (arch) => `/aws/service/bottlerocket/aws-k8s-1.34/${arch}/9.9.9/image_id`;
    for (const arch of ['x86_64', 'arm64'])
      await scene.account.setParameter(parameter(arch), await image(arch, '2024-01-01', arch));
    const nodeClass = await scene.readyClass({ amiSelectorTerms: [{ alias: 'bottlerocket@v9.9.9' }] });
    await scene.account.setParameter(parameter('arm64'), 'ami-00000001');
    const { amis } = await scene.statusWhere(nodeClass, ({ AMIsReady }) =>
      AMIsReady.message.includes('ami-00000001'),
    );
    assert.deepEqual(amis, nodeClass.status.amis);
  });

  it('is loud about a date that does not parse', async () => {
    const [good, bad] = [await image('a', '2024-02-01'), await image('b', '2024-01-01')];
    const nodeClass = await scene.readyClass(selecting({ id: good }, { id: bad }));
    scene.aws.images.set(bad, { creationDate: '03/04/2025' });
    assert.match(
      (await scene.event(nodeClass.name, 'LookupFailed')).message,
      RegExp(`${bad}.*CreationDate "03/04/2025"`),
    );
    assert.deepEqual(
      idsOf(await scene.statusWhere(nodeClass, ({ AMIsReady }) => AMIsReady.reason === 'LookupFailed')),
      [good],
    );
  });

  it('costs no Kubernetes write and a bounded history while nothing changes, as subnets fill too @e2e', async () => {
    const nodeClass = await scene.readyClass(selecting({ id: await image('a', '2024-01-01') }));
    const writes = () =>
      scene.sandbox.shell(
        `kubectl get --raw /metrics | grep -E '^apiserver_request_total.*"ec2nodeclasses".*"(PATCH|PUT)"'`,
      );
    await refreshes(1);
    const before = await writes();
    const workflow = scene.classWorkflow(nodeClass);
    const { runId } = await workflow.describe();
    const { timeline } = await workflow.query('status');

    await scene.account.ec2.send(
      new RunInstancesCommand({
        ImageId: 'ami-12345678',
        MinCount: 3,
        MaxCount: 3,
        SubnetId: nodeClass.status.subnets[0].id,
      }),
    );
    await refreshes(3);
    await until('it has continued as new', async () => {
      // A signal fills the history more cheaply than a refresh does.
      await Promise.all(Array.from({ length: 20 }, () => workflow.signal('lookAgain')));
      return (await workflow.describe()).runId !== runId;
    });
    await refreshes(1);
    const firstRun = scene.sandbox.temporal.workflow.getHandle(workflow.workflowId, runId);
    assert.ok((await firstRun.describe()).historyLength < 600);
    assert.deepEqual((await workflow.query('status')).timeline, timeline);
    assert.deepEqual(await writes(), before);

    await scene.deleteClass(nodeClass);
    await scene.tornDown(nodeClass);
    await workflow.result();
    await scene.keepHistory(firstRun, 'class-continues-as-new');
    await scene.keepHistory(workflow, 'class-continued');
  });
});
