// Fitting statements into managed policies, whose size IAM limits.
// https://docs.aws.amazon.com/IAM/latest/UserGuide/reference_iam-quotas.html
import { UserError } from '../primitives/errors.js';
import { policyDocument, type Statement } from './policy.js';

/** IAM does not count white space. */
export const MAX_POLICY_LENGTH = 6144;
/** This many managed policies can be attached to a role, unless the account's quota has been raised. */
const MAX_PARTS = 10;

type Part = Statement[];

interface Format {
  /** Gives a policy's text as IAM will see it. */
  expand?: (text: string) => string;
  /** Gives a shorter ARN that grants the same. */
  shorten?: (arn: string) => string;
}

/**
 * Gives one policy if that is possible at all, because those who attach a single policy must not lose a permission in an
 * upgrade. The compacted form is never longer than the first release's policy was for the same flags.
 */
export function splitPolicy(
  statements: Statement[],
  { expand = (text) => text, shorten = (arn) => arn }: Format = {},
): Part[] {
  const fits = (part: Part): boolean =>
    expand(JSON.stringify(policyDocument(part))).length <= MAX_POLICY_LENGTH;
  const shorter = compacted(statements);
  const shortest = shorter.map((one) => ({ ...one, Resource: one.Resource.map(shorten) }));
  const whole = [statements, shorter, shortest, shortest.map(withWildcards)].find(fits);
  return whole ? [whole] : packed(statements, fits);
}

/** Each pattern matches these actions and no other, as AWS's list stands. */
export const WILDCARDS = {
  'ec2:DescribeInstanceType*': ['ec2:DescribeInstanceTypeOfferings', 'ec2:DescribeInstanceTypes'],
  'ec2:DescribeLaunchTemplate*': ['ec2:DescribeLaunchTemplateVersions', 'ec2:DescribeLaunchTemplates'],
  'autoscaling:*Standby': ['autoscaling:EnterStandby', 'autoscaling:ExitStandby'],
  'autoscaling:*Processes': ['autoscaling:ResumeProcesses', 'autoscaling:SuspendProcesses'],
  'ec2:DescribeInstanceAt*': ['ec2:DescribeInstanceAttribute'],
  'autoscaling:DescribeAutoScalingG*': ['autoscaling:DescribeAutoScalingGroups'],
  'autoscaling:DescribeAutoScalingI*': ['autoscaling:DescribeAutoScalingInstances'],
  'autoscaling:DescribeInstanceR*': ['autoscaling:DescribeInstanceRefreshes'],
  'autoscaling:DescribeScalingA*': ['autoscaling:DescribeScalingActivities'],
  'autoscaling:TerminateI*': ['autoscaling:TerminateInstanceInAutoScalingGroup'],
};

function withWildcards(statement: Statement): Statement {
  const whole = Object.entries(WILDCARDS).filter(([, actions]) =>
    actions.every((one) => statement.Action.includes(one)),
  );
  const patternOf = (action: string): string =>
    whole.find(([, actions]) => actions.includes(action))?.[0] ?? action;
  return { ...statement, Action: [...new Set(statement.Action.map(patternOf))] };
}

/** Each of these takes only one type of resource, so an ARN need not spell the type out. */
const OF_ONE_TYPE =
  /^(ec2:(TerminateInstances|DescribeInstanceAttribute|DeleteNetworkInterface)|autoscaling:\w+|iam:\w+InstanceProfile)$/;

/**
 * Grants the same in fewer characters. The statements' names are only for readers. Those that have no condition are each
 * about the resources of a different service, so they can be one.
 */
export function compacted(statements: readonly Statement[]): Statement[] {
  const plain = statements.filter(({ Condition, Resource }) => !Condition && !Resource.includes('*'));
  const merged: Statement = {
    Effect: 'Allow',
    Action: plain.flatMap(({ Action }) => Action),
    Resource: plain.flatMap(({ Resource }) => Resource),
  };
  const others = statements
    .filter((one) => !plain.includes(one))
    .map(({ Effect, Action, Resource, Condition }) => ({
      Effect,
      Action,
      Resource: Action.every((action) => OF_ONE_TYPE.test(action)) ? Resource.map(withoutType) : Resource,
      Condition,
    }));
  const isUnlimited = ({ Condition, Resource }: Statement): boolean => !Condition && Resource.includes('*');
  const unlimited: Statement = {
    Effect: 'Allow',
    Action: others.filter(isUnlimited).flatMap(({ Action }) => Action),
    Resource: ['*'],
  };
  return [unlimited, ...others.filter((one) => !isUnlimited(one)), merged].filter(
    ({ Action }) => Action.length > 0,
  );
}

/** A profile has no region to keep, and IAM acts only within the caller's account. */
function withoutType(arn: string): string {
  return arn.endsWith(':instance-profile/*') ? '*' : arn.replace(/:[a-z-]+\/\*$/, ':*');
}

/** Fills each part in turn. A statement that is too long for any one part is continued in the next. */
function packed(statements: readonly Statement[], fits: (part: Part) => boolean): Part[] {
  const full: Part[] = [];
  let part: Part = [];
  for (const statement of statements) {
    const isDivided = !fits([statement]);
    let held: string[] = [];
    const holding = (Resource: string[]): Part => (Resource.length > 0 ? [{ ...statement, Resource }] : []);
    for (const more of isDivided ? statement.Resource.map((arn) => [arn]) : [statement.Resource]) {
      if (!fits([...part, ...holding([...held, ...more])])) {
        if (!fits(holding(more)))
          throw new UserError(
            `A node role's name is too long for a policy of ${MAX_POLICY_LENGTH} characters. Check --node-roles.`,
          );
        full.push([...part, ...holding(held)]);
        [part, held] = [[], []];
        if (full.length === MAX_PARTS)
          throw new UserError(
            `These permissions need more than the ${MAX_PARTS} managed policies that a role can have. Give --node-roles a pattern, such as 'nodes/*', in place of so many names.`,
          );
      }
      held.push(...more);
    }
    part.push(...holding(held));
  }
  return [...full, part];
}
