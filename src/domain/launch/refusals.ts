// What EC2's refusals of a launch mean.
import type { AwsFailure } from '../aws/instance.js';
import { awsFinding } from '../lifecycle/blocker.js';
import type { Refusal } from './record.js';

// These extend Karpenter's list: https://github.com/aws/karpenter-provider-aws/blob/main/pkg/errors/errors.go
const NO_CAPACITY = [
  'InsufficientInstanceCapacity',
  'InsufficientFreeAddressesInSubnet',
  'MaxFleetCountExceeded',
  'MaxSpotInstanceCountExceeded',
  'SpotMaxPriceTooLow',
  'UnfulfillableCapacity',
  'Unsupported',
  'VcpuLimitExceeded',
  // The account cannot have spot at all, but may have on-demand.
  'AuthFailure.ServiceLinkedRoleCreationNotPermitted',
];

export function isNoCapacity({ code, message }: AwsFailure): boolean {
  // EC2 lists offerings that it does not sell as spot.
  const isNotSold =
    code === 'InvalidFleetConfiguration' &&
    /not supported in your requested Availability Zone/i.test(message);
  return isNotSold || NO_CAPACITY.includes(code);
}

export function isTemplateMissing({ code }: AwsFailure): boolean {
  return /^InvalidLaunchTemplate(Name\.NotFoundException|Id\.NotFound)$/.test(code);
}

const PROFILE_UNSEEN = /Invalid IAM Instance Profile/i;

/** These give Karpenter's reasons, by a pattern of the code and the message. */
// https://github.com/aws/karpenter-provider-aws/blob/main/pkg/errors/errors.go
const REASONS: [RegExp, string][] = [
  [PROFILE_UNSEEN, 'InstanceProfileNameInvalid'],
  [/^InvalidLaunchTemplate\w+\.NotFound/, 'LaunchTemplateNotFound'],
  [/^InvalidUserData/, 'UserDataSizeLimitExceeded'],
  [/^InvalidAMIID\.NotFound/, 'AMINotFound'],
  [/^InvalidAMIID/, 'InvalidAMIID'],
  [/not authorized for images/i, 'AMIAuthorizationFailure'],
  [/different networks/i, 'SecurityGroupSubnetVPCMismatch'],
  [/^(UnauthorizedOperation|AccessDenied)/, 'Unauthorized'],
  [/^RequestLimitExceeded/, 'RequestLimitExceeded'],
  [/^InternalError/, 'InternalError'],
  [/^PendingVerification/, 'AccountPendingVerification'],
  [/free tier/i, 'FreeTierIneligible'],
];

export function refusalOf(failure: AwsFailure, subject: string, otherwise = 'LaunchFailed'): Refusal {
  const { message, clearsByItself } = awsFinding(failure, subject);
  const text = `${failure.code} ${failure.message}`;
  if (
    failure.action === 'ec2:CreateLaunchTemplate' &&
    failure.kind === 'rejected' &&
    /LimitExceeded|Quota/.test(failure.code)
  ) {
    return {
      reason: 'LaunchTemplateQuotaExceeded',
      message: `${message} The region's quota of launch templates is used up; Mortise's own go once they are idle.`,
      clearsByItself: false,
    };
  }
  const reason = REASONS.find(([pattern]) => pattern.test(text))?.[1] ?? otherwise;
  // EC2 sees a new profile some seconds after IAM has made it.
  return { reason, message, clearsByItself: clearsByItself || PROFILE_UNSEEN.test(text) };
}
