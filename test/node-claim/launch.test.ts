import assert from 'node:assert/strict';
import { parse } from 'yaml';
import {
  ec2Error,
  ofType,
  ON_DEMAND,
  OWN_QUIETLY,
  requiring,
  tagsOf,
  useClaimScene,
} from '../support/claim-scene.js';
import { mimeParts } from '../support/mime.js';
import { until } from '../support/scene.js';

describe("a claim's launch", () => {
  const scene = useClaimScene(['run', ...OWN_QUIETLY, '--launch-timeout=10m']);
  const fleets = () => scene.awsCalls('ec2:CreateFleet');

  it('gives a tagged instance, a real template, a Ready claim, and leaves nothing once claim and class go @e2e', async () => {
    await scene.sandbox.create({
      apiVersion: 'v1',
      kind: 'Service',
      metadata: { name: 'kube-dns', namespace: 'kube-system' },
      spec: { clusterIP: '10.100.0.10', ports: [{ port: 53 }] },
    });
    const nodeClass = await scene.readyClass({
      tags: { team: 'a' },
      detailedMonitoring: true,
      associatePublicIPAddress: false,
      userData: '#!/bin/sh\nSECRET=hunter2\n',
    });
    const claim = await scene.running(
      await scene.claim(nodeClass, {
        requirements: [ON_DEMAND, ofType('m5.large'), requiring('topology.kubernetes.io/zone', 'us-west-2b')],
      }),
    );

    assert.deepEqual(claim.finalizers, ['karpenter.sh/termination']);
    assert.match(claim.providerID, /^aws:\/\/\/us-west-2b\/i-/);
    assert.deepEqual([claim.capacity.cpu, claim.capacity.pods, claim.allocatable.cpu], ['2', '29', '1930m']);
    for (const [key, value] of Object.entries({
      'node.kubernetes.io/instance-type': 'm5.large',
      'kubernetes.io/arch': 'amd64',
      'karpenter.sh/capacity-type': 'on-demand',
      'karpenter.k8s.aws/ec2nodeclass': nodeClass.name,
      'karpenter.k8s.aws/instance-memory': '8192',
      'karpenter.k8s.aws/instance-generation': '5',
      'karpenter.k8s.aws/instance-network-bandwidth': '750',
    }))
      assert.equal(claim.labels[key], value, key);

    await scene.tagged(claim);
    const [instance, ...others] = await scene.instancesOf(claim);
    const shared = {
      team: 'a',
      'kubernetes.io/cluster/sandbox': 'owned',
      'eks:eks-cluster-name': 'sandbox',
      'karpenter.sh/nodepool': '',
      'karpenter.k8s.aws/ec2nodeclass': nodeClass.name,
      'mortise.sh/cluster-uid': scene.clusterUid,
    };
    assert.deepEqual(
      [others, tagsOf(instance)],
      [
        [],
        {
          ...shared,
          Name: claim.nodeName,
          'karpenter.sh/nodeclaim': claim.name,
          'mortise.sh/nodeclaim-uid': claim.uid,
        },
      ],
    );
    assert.deepEqual(
      [
        instance.ImageId,
        instance.IamInstanceProfile.Arn.split('/').at(-1),
        instance.SecurityGroups.map(({ GroupId }) => GroupId),
      ],
      [claim.imageID, nodeClass.status.instanceProfile, nodeClass.status.securityGroups.map(({ id }) => id)],
    );

    const [template] = await scene.templates();
    const data = await scene.templateData(template);
    assert.deepEqual(tagsOf(template), shared);
    assert.deepEqual(
      [
        data.BlockDeviceMappings,
        data.Monitoring,
        data.MetadataOptions.HttpTokens,
        data.NetworkInterfaces[0].AssociatePublicIpAddress,
      ],
      [
        [{ DeviceName: '/dev/xvda', Ebs: { Encrypted: true, VolumeSize: 20, VolumeType: 'gp3' } }],
        { Enabled: true },
        'required',
        false,
      ],
    );
    const [script, config] = await mimeParts(Buffer.from(data.UserData, 'base64').toString());
    const { cluster, kubelet } = parse(config.text).spec;
    assert.match(script.text, /hunter2/);
    assert.deepEqual(
      [cluster.cidr, kubelet.config.clusterDNS, kubelet.config.maxPods],
      ['10.100.0.0/16', ['10.100.0.10'], 29],
    );
    assert.match(cluster.apiServerEndpoint, /^https:/);

    await scene.deleteClass(nodeClass);
    await scene.deleteClaim(claim);
    await scene.ended(claim);
    await scene.tornDown(nodeClass);
    assert.deepEqual(
      [await scene.templates(), await scene.instances(), await scene.read(claim.node)],
      [[], [], undefined],
    );

    for (const [name, handle] of Object.entries({
      'claim-lifecycle': scene.claimWorkflow(claim),
      'template-retired': scene.templateWorkflow(template),
    })) {
      await handle.result();
      const payloads = JSON.stringify(await handle.fetchHistory(), (key, value) =>
        key === 'data' && typeof value === 'string' ? atob(value) : value,
      );
      assert.match(payloads, /"cluster\\":\\"sandbox/);
      assert.ok(
        !payloads.includes('hunter2') && !payloads.includes(data.UserData.slice(0, 40)),
        'no user data in history',
      );
      await scene.keepHistory(handle, name);
    }
  });

  it("chooses from EC2's own data by requests and instance labels, with the image for that hardware", async () => {
    scene.sandbox.kubelet.bootOutcome = () => 'absent';
    const nodeClass = await scene.readyClass();
    const choose = async (requirements, requests = {}) => {
      const { labels, imageID } = await scene.launched(
        await scene.claim(nodeClass, { requirements, resources: { requests } }),
      );
      return [
        labels['node.kubernetes.io/instance-type'],
        nodeClass.status.amis.find(({ id }) => id === imageID).name.split('2023-')[1],
      ];
    };
    assert.deepEqual(
      await Promise.all([
        choose([requiring('kubernetes.io/arch', 'arm64')], { cpu: '3', memory: '10Gi' }),
        choose([], { 'nvidia.com/gpu': 1 }),
        choose([requiring('karpenter.k8s.aws/instance-accelerator-name', 'inferentia2')]),
        choose([{ key: 'karpenter.k8s.aws/instance-local-nvme', operator: 'Gte', values: ['150'] }]),
      ]),
      [
        ['m6g.xlarge', 'arm64-standard-recommended'],
        ['g5.xlarge', 'x86_64-nvidia-recommended'],
        ['inf2.xlarge', 'x86_64-neuron-recommended'],
        ['m5d.xlarge', 'x86_64-standard-recommended'],
      ],
    );
  });

  it('falls back from spot to on-demand and to a larger type, with a new token each time', async () => {
    scene.aws.fleets.refusal = ({ capacityType, instanceType }) =>
      capacityType === 'spot' || instanceType === 'c5.large' ? 'InsufficientInstanceCapacity' : undefined;
    const claim = await scene.running(
      await scene.claim(await scene.readyClass(), { requirements: [ofType('c5.large', 'c5.xlarge')] }),
    );
    assert.deepEqual(
      [claim.labels['node.kubernetes.io/instance-type'], claim.labels['karpenter.sh/capacity-type']],
      ['c5.xlarge', 'on-demand'],
    );
    assert.deepEqual(
      fleets().map(({ token }) => token),
      [1, 2, 3, 4].map((attempt) => `${claim.uid}-${attempt}`),
    );
    assert.equal((await scene.instancesOf(claim)).length, 1);
  });

  it('deletes a claim that no machine or no class can serve, and says why', async () => {
    scene.aws.fleets.refusal = () => 'InsufficientInstanceCapacity';
    const nodeClass = await scene.readyClass();
    const cases = [
      [
        await scene.claim(nodeClass, { requirements: [ofType('r5.large')] }),
        'InsufficientCapacityError',
        /InsufficientInstanceCapacity|no capacity/,
      ],
      [
        await scene.claim(nodeClass, { requirements: [ofType('m5.huge')] }),
        'InsufficientCapacityError',
        /instance-type In m5.huge/,
      ],
      [await scene.claim({ name: 'absent' }), 'NodeClassNotFound', /absent does not exist/],
      [
        await scene.claim(await scene.addClass({ userData: 'x'.repeat(17_000) })),
        'NodeClassNotReady',
        /spec.userData: comes to 17\d+ bytes/,
      ],
    ];
    for (const [claim, reason, message] of cases) {
      await scene.ended(claim);
      assert.match((await scene.event(claim.name, reason)).message, message);
      assert.match((await scene.claimWorkflow(claim).result()).cause, message);
    }
    await scene.keepHistory(scene.claimWorkflow(cases[0][0]), 'claim-no-capacity');
  });

  it('never starts from a class that is being deleted', async () => {
    const nodeClass = await scene.readyClass();
    await scene.running(await scene.claim(nodeClass));
    await scene.deleteClass(nodeClass);
    const late = await scene.claim(nodeClass);
    await scene.event(late.name, 'NodeClassTerminating');
    await scene.ended(late);
    assert.equal(fleets().length, 1);
  });

  it('names a denied action on the claim and resumes unaided', async () => {
    const allow = scene.aws.faults.inject({ action: 'ec2:CreateFleet', effect: 'deny' });
    const claim = await scene.claim(await scene.readyClass());
    assert.match(
      (await scene.claimCondition(claim, 'Launched', 'Unauthorized')).message,
      /Allow ec2:CreateFleet/,
    );
    allow();
    await scene.running(claim);
    await scene.keepHistory(scene.claimWorkflow(claim), 'claim-denied');
  });

  it('retries with the same profile while EC2 cannot see it yet', async () => {
    const effect = ec2Error(
      'InvalidParameterValue',
      'Value (x) for parameter iamInstanceProfile.name is invalid. Invalid IAM Instance Profile name',
    );
    scene.aws.faults.inject({ action: 'ec2:CreateFleet', effect, times: 2 });
    const nodeClass = await scene.readyClass();
    const claim = await scene.claim(nodeClass);
    await scene.claimCondition(claim, 'Launched', 'InstanceProfileNameInvalid');
    const { annotations } = await scene.running(claim);
    assert.deepEqual(
      [annotations['karpenter.k8s.aws/instance-profile-name']],
      await scene.profilesOf(nodeClass),
    );
  });

  it("gives up at the launch timeout, counted from the condition's own time", async () => {
    scene.aws.faults.inject({ action: 'ec2:CreateFleet', effect: ec2Error('InvalidAMIID.NotFound') });
    const claim = await scene.claim(await scene.readyClass());
    const { conditions } = await scene.claimWhere(claim, ({ Launched }) => Launched.reason === 'AMINotFound');
    await until('it is tried again', () => fleets().length >= 2);
    assert.equal((await scene.readClaim(claim)).metadata.deletionTimestamp, undefined);

    await scene.patchClaim(claim, {
      status: { conditions: conditions.map((c) => ({ ...c, lastTransitionTime: '2020-01-01T00:00:00Z' })) },
    });
    await scene.ended(claim);
    assert.match(
      (await scene.claimWorkflow(claim).result()).cause,
      /InvalidAMIID.NotFound.*Gave up after 10m/,
    );
    assert.deepEqual(scene.awsCalls('ec2:TerminateInstances'), []);
  });

  it("leaves another provider's claim alone", async () => {
    const foreign = await scene.claim(
      {},
      { nodeClassRef: { group: 'eks.amazonaws.com', kind: 'NodeClass', name: 'default' } },
    );
    await scene.running(await scene.claim(await scene.readyClass()));
    const { metadata, status } = await scene.readClaim(foreign);
    assert.deepEqual([metadata.finalizers, status], [undefined, undefined]);
  });
});
