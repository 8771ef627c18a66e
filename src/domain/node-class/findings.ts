// The wording of what can block a class's clean-up.
import type { Identity } from '../kubernetes/objects.js';
import type { Finding } from '../lifecycle/blocker.js';
import { listed, sample, shell, shellWord } from '../primitives/text.js';

export function claimFinding({ name }: Identity): Finding {
  return {
    kind: 'NodeClaimRemains',
    subject: `nodeclaim/${name}`,
    message: `NodeClaim ${name} still uses the class.`,
    clearsByItself: false,
    fix: shell`kubectl delete nodeclaim ${name}`,
  };
}

export function inUseFinding(profile: string, users: string[]): Finding {
  return {
    kind: 'ProfileInUse',
    subject: `instance-profile/${profile}`,
    message: `Instance profile ${profile} goes once nothing uses it; it waits for ${listed(sample(users))}.`,
    clearsByItself: true,
  };
}

/** In teardown the claims have gone, so nothing else will end these instances. */
export function orphansFinding(profile: string, instanceIds: string[]): Finding {
  const fix = `aws ec2 terminate-instances --instance-ids ${sample(instanceIds).first.map(shellWord).join(' ')}`;
  return { ...inUseFinding(profile, instanceIds), clearsByItself: false, fix };
}

export function unconfirmedFinding(subject: string): Finding {
  return {
    kind: 'DeletionUnconfirmed',
    subject,
    message: `Waiting for AWS to confirm that ${subject} is gone.`,
    clearsByItself: true,
  };
}
