import assert from 'node:assert/strict';
import { EC2Client } from '@aws-sdk/client-ec2';
import { xmlReply } from '../../sandbox/aws/shared/call.js';
import { InstanceReader } from '../../src/clients/aws/instance-reader.js';
import { useScene } from '../support/scene.js';

const action = 'ec2:DescribeInstances';

describe('a batch of instances to read', () => {
  const scene = useScene();
  const idOf = (index) => `i-${String(index).padStart(17, '0')}`;

  function newReader() {
    const { config } = scene.sandbox.account;
    const credentials = { accessKeyId: 'reader', secretAccessKey: 'x' };
    const client = new EC2Client({ ...config, credentials, maxAttempts: 1 });
    return new InstanceReader({ client, region: config.region }, 'any');
  }

  async function statesOf(ids, reader = newReader()) {
    const instances = await Promise.all(ids.map((id) => reader.read({ id, zone: '' })));
    return instances.map(({ state, failure }) => failure?.message ?? state);
  }

  it('keeps what it has read when a later call is throttled', async () => {
    const [first, last] = (await scene.unclaimedNodes(2)).map(({ instanceId }) => instanceId);
    const unknown = Array.from({ length: 199 }, (_, index) => idOf(index));
    const names = (id) => (call) => call.instanceIds.includes(id);
    scene.aws.faults.inject({ effect: 'throttle', action, when: names(last), times: 1 });

    const states = await statesOf([first, ...unknown, last]);

    assert.deepEqual(states, ['running', ...unknown.map(() => 'not-found'), 'running']);
    const callsNaming = (id) => scene.awsCalls(action).filter(names(id)).length;
    assert.deepEqual([callsNaming(first), callsNaming(last)], [1, 2]);
  });

  it('leaves out an instance that it has seen terminated', async () => {
    const item = { instanceId: idOf(0), instanceState: { name: 'terminated' } };
    const reservationSet = { item: { instancesSet: { item } } };
    scene.aws.faults.inject({ action, effect: xmlReply({ DescribeInstancesResponse: { reservationSet } }) });
    const reader = newReader();

    await statesOf([idOf(0)], reader);

    assert.deepEqual(await statesOf([idOf(0), idOf(1)], reader), ['terminated', 'not-found']);
    assert.deepEqual(
      scene.awsCalls(action).map(({ instanceIds }) => instanceIds),
      [[idOf(0)], [idOf(1)]],
    );
  });

  it('fails only the instance whose state it does not know', async () => {
    const item = ['running', 'dozing'].map((name, index) => ({
      instanceId: idOf(index),
      instanceState: { name },
    }));
    const reservationSet = { item: { instancesSet: { item } } };
    scene.aws.faults.inject({ action, effect: xmlReply({ DescribeInstancesResponse: { reservationSet } }) });

    assert.deepEqual(await statesOf([idOf(0), idOf(1)]), [
      'running',
      'the instance is in the state "dozing", which Mortise does not know',
    ]);
  });
});
