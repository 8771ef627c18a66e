// What can hold up the teardown of an EC2NodeClass.
import type { Finding } from '../blockers/blocker.js';
import type { Identity } from '../kubernetes/objects.js';
import { listed, sample, shell, shellWord } from '../primitives/text.js';

export function claimFinding({ name }: Identity): Finding {
  return {
    kind: 'NodeClaimRemains',
    subject: `nodeclaim/${name}`,
    message: `NodeClaim ${name} still uses the class. The fix drains its node and terminates its instance.`,
    clearsByItself: false,
    fix: shell`kubectl delete nodeclaim ${name}`,
  };
}

export function inUseFinding(profile: string, users: string[]): Finding {
  const message = `Instance profile ${profile} goes once nothing uses it; it waits for ${listed(sample(users))}.`;
  return { kind: 'ProfileInUse', subject: `instance-profile/${profile}`, message, clearsByItself: true };
}

/** In teardown the claims have gone, so nothing else will end these instances. */
export function orphansFinding(profile: string, instanceIds: string[]): Finding {
  const fix = `aws ec2 terminate-instances --instance-ids ${sample(instanceIds).first.map(shellWord).join(' ')}`;
  const finding = inUseFinding(profile, instanceIds);
  const message = `${finding.message} No NodeClaim stands for them, so check whose they are: the fix terminates them with no drain, and what is on them is lost.`;
  return { ...finding, message, clearsByItself: false, fix };
}

export function unconfirmedFinding(subject: string): Finding {
  const message = `Waiting for AWS to confirm that ${subject} is gone.`;
  return { kind: 'DeletionUnconfirmed', subject, message, clearsByItself: true };
}
