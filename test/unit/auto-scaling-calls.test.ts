import assert from 'node:assert/strict';
import { GroupCapacity } from '../../src/clients/aws/group-capacity.js';
import { Groups } from '../../src/clients/aws/groups.js';

describe('the read of an Auto Scaling group', () => {
  /** The client sends nothing: each request is answered with the page that its token numbers. */
  function groupsWith(pages) {
    const credentials = { accessKeyId: 'test', secretAccessKey: 'test' };
    const groups = new Groups({ region: 'us-west-2', client: { config: { credentials } } });
    groups.client.send = async ({ input: { NextToken = '0' } }) => {
      const next = Number(NextToken) + 1;
      return {
        AutoScalingGroups: pages[next - 1],
        NextToken: next < pages.length ? String(next) : undefined,
      };
    };
    return groups;
  }
  const WORKERS = { AutoScalingGroupName: 'workers', MinSize: 1, MaxSize: 3, DesiredCapacity: 2 };

  it('goes on past empty pages, and finds no group only after the last', async () => {
    const read = (pages) => new GroupCapacity(groupsWith(pages)).read('workers');
    assert.equal((await read([[], [], [WORKERS]]))?.name, 'workers');
    assert.equal(await read([[], []]), undefined);
  });

  it('counts against the same limit as the calls of a termination', async () => {
    const groups = groupsWith([[WORKERS]]);
    const { call } = groups;
    const operations = [];
    groups.call = (operation, send) => {
      operations.push(operation);
      return call(operation, send);
    };
    await new GroupCapacity(groups).read('workers');
    await groups.terminate('i-0123456789abcdef0', () => true);
    assert.deepEqual(operations, ['DescribeAutoScalingGroups', 'TerminateInstanceInAutoScalingGroup']);
  });
});
