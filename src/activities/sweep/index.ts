import { messageOf } from '../../domain/errors.js';
import { NOT_OWN_MODE, standbyFinding } from '../../domain/standby.js';
import { oneLine, sample } from '../../domain/text.js';
import type { OwnServices } from '../services.js';
import { heartbeating } from '../temporal.js';
import { adoptTemplates, type Round, sweepClaims, sweepInstances, sweepProfiles } from './parts.js';
import { type SweepReport, Tally } from './tally.js';

export type SweepActivities = Record<
  'adoptLaunchTemplates' | 'sweepNodeClaims' | 'sweepInstances' | 'sweepProfiles',
  (suspects: string[]) => Promise<SweepReport>
>;

/** A part that fails reports it and holds up no other. The next sweep is its retry. */
export function sweepActivities(services: OwnServices | undefined): SweepActivities {
  const activityFor =
    (what: string, kind: string, part: (round: Round) => Promise<void>) =>
    async (suspects: string[]): Promise<SweepReport> => {
      if (!services) return skipped(NOT_OWN_MODE);
      const { standbyReason } = services.karpenter;
      if (standbyReason) return skipped(standbyFinding(standbyReason).message);
      return heartbeating(async (signal) => {
        const tally = new Tally(services.log, kind);
        try {
          await part({ services, signal, tally, suspects });
        } catch (error) {
          signal.throwIfAborted();
          tally.report(`Could not sweep ${what}: ${oneLine(messageOf(error))}`);
        }
        tally.countLeaks(services.sweepMs);
        return tally.result;
      });
    };
  return {
    adoptLaunchTemplates: activityFor('launch templates', 'launch_template', adoptTemplates),
    sweepNodeClaims: activityFor('NodeClaims', 'nodeclaim', sweepClaims),
    sweepInstances: activityFor('instances', 'instance', sweepInstances),
    sweepProfiles: activityFor('instance profiles', 'instance_profile', sweepProfiles),
  };
}

function skipped(reason: string): SweepReport {
  return { done: sample([]), reported: sample([reason]), suspects: [] };
}
