// What can hold up the teardown of an EC2NodeClass.
import type { Finding } from '../blockers/blocker.js';
import { command } from '../blockers/fix.js';
import type { Identity } from '../kubernetes/objects.js';
import { listed, sample } from '../primitives/text.js';

export function claimFinding({ name }: Identity): Finding {
  return {
    kind: 'NodeClaimRemains',
    subject: `nodeclaim/${name}`,
    message: `NodeClaim ${name} still uses the class.`,
    clearsByItself: false,
    fix: {
      effect: 'The fix drains its node and terminates its instance.',
      run: [command`kubectl delete nodeclaim ${name}`],
    },
  };
}

export function inUseFinding(profile: string, users: string[]): Finding {
  const message = `Instance profile ${profile} goes once nothing uses it; it waits for ${listed(sample(users))}.`;
  return { kind: 'ProfileInUse', subject: `instance-profile/${profile}`, message, clearsByItself: true };
}

/** In teardown the claims have gone, so nothing else will end these instances. */
export function orphansFinding(profile: string, instanceIds: string[]): Finding {
  const fix = {
    effect:
      'No NodeClaim stands for them, so check whose they are: the fix terminates them with no drain, and what is on them is lost.',
    run: [command`aws ec2 terminate-instances --instance-ids ${sample(instanceIds).first}`],
  };
  return { ...inUseFinding(profile, instanceIds), clearsByItself: false, fix };
}

export function unconfirmedFinding(subject: string): Finding {
  const message = `Waiting for AWS to confirm that ${subject} is gone.`;
  return { kind: 'DeletionUnconfirmed', subject, message, clearsByItself: true };
}
