// Every AWS call of a termination against every way that it can fail.
import { errorReply } from '../../sandbox/aws/shared/call.js';
import { addGroup } from '../support/interruptions.js';
import { NO_MINIMUM, until, useScene } from '../support/scene.js';
import { slowDescribe } from '../support/size.js';

slowDescribe('an AWS call that fails', () => {
  const scene = useScene(['run', NO_MINIMUM]);

  for (const action of [
    'ec2:DescribeInstances',
    'ec2:TerminateInstances',
    'autoscaling:DescribeAutoScalingInstances',
    'ec2:DescribeInstanceAttribute',
    'autoscaling:TerminateInstanceInAutoScalingGroup',
  ]) {
    it(`is quoted in a blocker and retried, however ${action} fails`, async () => {
      const [node] = action.endsWith(':TerminateInstances')
        ? await scene.nodes(1)
        : (await addGroup(scene, 1)).members;
      const refusal = errorReply({ action, headers: {} }, 400, 'Novel', 'A new kind of error.');
      const effects = [
        ['deny', /not authorized/],
        [refusal, /Novel/],
        ['throttle', /Limit|Throttling/],
        ['outage', /hang up/],
        [{ status: 502, body: '<html>' }, /did not complete/],
      ];

      let lift;
      for (const [effect, cause] of effects) {
        const liftNext = scene.aws.faults.inject({ action, effect });
        if (lift) lift();
        else await scene.delete(node);
        lift = liftNext;
        await until(
          `the Node quotes ${cause}`,
          async () =>
            (await scene.read(node)).blocked.blockers.some(
              ({ message }) => cause.test(message) && message.includes(action),
            ),
          // The client's own retries of a throttled call take many seconds.
          { timeoutMs: 240_000 },
        );
      }
      await scene.assertSpared(node);
      lift();
      await scene.terminated(node);
    });
  }
});
