import { NOT_OWN_MODE, standbyFinding } from '../../domain/ownership/standby.js';
import { messageOf } from '../../domain/primitives/errors.js';
import { oneLine, sample } from '../../domain/primitives/text.js';
import type { AwsServices, OwnServices } from '../services.js';
import { heartbeating } from '../temporal.js';
import { adoptTemplates, type Round, sweepClaims, sweepInstances, sweepProfiles } from './parts.js';
import { type SweepReport, Tally } from './tally.js';

export type SweepActivities = Record<
  'adoptLaunchTemplates' | 'sweepNodeClaims' | 'sweepInstances' | 'sweepProfiles',
  (suspects: string[]) => Promise<SweepReport>
>;

export function awsSweepActivities(services: AwsServices | undefined): Partial<SweepActivities> {
  return {
    adoptLaunchTemplates: activityFor(services, 'launch templates', 'launch_template', adoptTemplates),
    sweepProfiles: activityFor(services, 'instance profiles', 'instance_profile', sweepProfiles),
  };
}

export function clusterSweepActivities(services: OwnServices | undefined): Partial<SweepActivities> {
  return {
    sweepNodeClaims: activityFor(services, 'NodeClaims', 'nodeclaim', sweepClaims),
    sweepInstances: activityFor(services, 'instances', 'instance', sweepInstances),
  };
}

/** A part that fails reports it and holds up no other. The next sweep is its retry. */
function activityFor<S extends AwsServices>(
  services: S | undefined,
  what: string,
  kind: string,
  part: (round: Round<S>) => Promise<void>,
): (suspects: string[]) => Promise<SweepReport> {
  return async (suspects) => {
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
}

function skipped(reason: string): SweepReport {
  return { done: sample([]), reported: sample([reason]), suspects: [] };
}
