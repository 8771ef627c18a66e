// What is stored of a launch: the template's recipe, in histories, and the fleet request, on the claim. Neither
// holds user data.
import * as z from 'zod';
import type { AwsFailure } from '../aws/instance.js';
import { awsFinding, type Finding } from '../blockers/blocker.js';
import { LAUNCH_RECORD } from '../names/names.js';
import { formatTimestamp, MINUTE_MS } from '../primitives/time.js';

const recipeSchema = z.object({
  nodeClass: z.object({ name: z.string(), uid: z.string() }),
  imageId: z.string(),
  profile: z.string(),
  groupIds: z.array(z.string()),
  capacityType: z.enum(['spot', 'on-demand']),
  tenancy: z.enum(['default', 'dedicated']),
  maxPods: z.number(),
  labels: z.record(z.string(), z.string()),
  taints: z.array(z.object({ key: z.string(), value: z.string().optional(), effect: z.string() })),
});

/** With its class's spec and the cluster's details, all that a launch template is made from. */
export type Recipe = z.output<typeof recipeSchema>;

/** Why a launch cannot go ahead. `reason` is for the claim's `Launched` condition. */
export interface Refusal {
  reason: string;
  message: string;
  clearsByItself: boolean;
}

export interface TemplateTarget {
  cluster: string;
  name: string;
}

export interface TemplateUse {
  recipe: Recipe;
  idleMs: number;
  /** The id of a template that EC2 has just failed to find. */
  missingId?: string;
}

export type Provision =
  | { outcome: 'ready'; id: string }
  /** The class has changed or is going, so the recipe no longer gives this template. */
  | { outcome: 'outdated' }
  | ({ outcome: 'refused' } & Refusal);

export type TemplateDeletion =
  | { outcome: 'gone' | 'left-alone' }
  /** The name is held by an id that we did not ask to delete. */
  | { outcome: 'found'; id: string }
  | { outcome: 'blocked'; finding: Finding };

/** How long after an unanswered request we go on expecting its instance. The sweep catches a later one. */
const REQUEST_SETTLES_MS = MINUTE_MS;

const strings = z.record(z.string(), z.string());

const requestSchema = z.object({
  templateName: z.string(),
  recipe: recipeSchema,
  typesBySubnet: z.record(z.string(), z.array(z.string())),
  tags: strings,
  classHash: z.string(),
});

/** All of one `CreateFleet` call but its token. A replay must not differ, so nothing is looked up again. */
export type FleetRequest = z.output<typeof requestSchema>;

/** What the pods of an old node ask of the machine that replaces it. */
export const machineNeeds = z.object({
  zone: z.string().optional(),
  requirements: z.array(
    z.object({
      key: z.string(),
      operator: z.enum(['In', 'NotIn', 'Exists', 'DoesNotExist', 'Gt', 'Lt', 'Gte', 'Lte']),
      values: z.array(z.string()).readonly(),
    }),
  ),
  requests: z.record(z.string(), z.number()),
});
export type MachineNeeds = z.output<typeof machineNeeds>;

export const launchRecord = z.object({
  /** A manifest that was copied from another claim brings that claim's record along. */
  claimUid: z.string(),
  attempt: z.number(),
  /** The request is kept until EC2 has definitely granted or refused it. */
  request: requestSchema.optional(),
  /** When the request was last sent with no answer that we know of. */
  unansweredAtMs: z.number().optional(),
  /** Written once, with the machine's labels, and then copied to status. */
  launched: z
    .object({ providerID: z.string(), imageID: z.string(), capacity: strings, allocatable: strings })
    .optional(),
  /** The machine's labels, while admission keeps them off the claim. */
  refusedLabels: strings.optional(),
});

export type LaunchRecord = z.output<typeof launchRecord>;

export function launchAnnotation(record: LaunchRecord): Record<string, string> {
  return { [LAUNCH_RECORD]: JSON.stringify(record) };
}

export function clientTokenOf({ claimUid, attempt }: LaunchRecord): string {
  return `${claimUid}-${attempt}`;
}

/** Until this time, an instance that no read shows may still be starting. */
export function settlesAtMs({
  unansweredAtMs = -Infinity,
}: Pick<LaunchRecord, 'unansweredAtMs'> = {}): number {
  return unansweredAtMs + REQUEST_SETTLES_MS;
}

export function unansweredFinding(subject: string, untilMs: number): Finding {
  const message = `EC2 never answered a launch, so its instance may still appear; watching until ${formatTimestamp(untilMs)}.`;
  return { kind: 'LaunchUnconfirmed', subject, message, clearsByItself: true };
}

// What EC2's refusals of a launch mean.

// These are from Karpenter's list: https://github.com/aws/karpenter-provider-aws/blob/main/pkg/errors/errors.go
const NO_CAPACITY = [
  'InsufficientInstanceCapacity',
  'InsufficientFreeAddressesInSubnet',
  'SpotMaxPriceTooLow',
  'UnfulfillableCapacity',
  'Unsupported',
];

/** Limits of the account, which no other instance type would get around. The other capacity type may. */
const ACCOUNT_LIMITS = new Map([
  [
    'VcpuLimitExceeded',
    {
      reason: 'VCPULimitExceeded',
      advice:
        'The account\'s quota of vCPUs for this instance family is used up. In Service Quotas, raise "Running On-Demand instances" of Amazon EC2 for it.',
    },
  ],
  [
    'MaxSpotInstanceCountExceeded',
    {
      reason: 'SpotQuotaExceeded',
      advice:
        'The account\'s quota of spot vCPUs for this instance family is used up. In Service Quotas, raise "Spot Instance Requests" of Amazon EC2 for it.',
    },
  ],
  [
    'MaxFleetCountExceeded',
    { reason: 'FleetQuotaExceeded', advice: "The account's quota of EC2 Fleets is used up." },
  ],
  [
    'AuthFailure.ServiceLinkedRoleCreationNotPermitted',
    {
      reason: 'SpotSLRCreationFailed',
      advice:
        'The account lacks the role AWSServiceRoleForEC2Spot. Create it once, with: aws iam create-service-linked-role --aws-service-name spot.amazonaws.com',
    },
  ],
]);

export function isAccountLimit({ code }: AwsFailure): boolean {
  return ACCOUNT_LIMITS.has(code);
}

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
  const limit = ACCOUNT_LIMITS.get(failure.code);
  if (limit)
    return {
      reason: limit.reason,
      message: `EC2 refused the launch (${failure.code}: ${failure.message}). ${limit.advice}`,
      clearsByItself: false,
    };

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
