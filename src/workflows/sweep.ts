import { proxyActivities, setCurrentDetails, workflowInfo } from '@temporalio/workflow';
import type { SweepActivities, SweepReport } from '../activities/sweep/index.js';
import { markdownText } from '../domain/primitives/text.js';
import { report, section } from './engine/details.js';
import { STEP_OPTIONS } from './engine/temporal.js';

interface SweepInput {
  /** At start only templates are adopted. The other parts rely on the Schedule's gap between two sweeps. */
  onlyTemplates?: boolean;
}

type SweepResult = Partial<Record<'templates' | 'claims' | 'instances' | 'profiles', SweepReport>>;

const activities = proxyActivities<SweepActivities>(STEP_OPTIONS);

/** Finds what has leaked despite the lifecycles. The Schedule hands each sweep the result of the one before. */
export async function sweep({ onlyTemplates }: SweepInput = {}): Promise<SweepResult> {
  const { lastResult, lastFailure } = workflowInfo();
  const before = (lastFailure ? undefined : lastResult) as SweepResult | undefined;

  const result: SweepResult = { templates: await activities.adoptLaunchTemplates([]) };
  if (!onlyTemplates) {
    result.claims = await activities.sweepNodeClaims(before?.claims?.suspects ?? []);
    result.instances = await activities.sweepInstances(before?.instances?.suspects ?? []);
    result.profiles = await activities.sweepProfiles([]);
  }
  setCurrentDetails(detailsOf(Object.values(result)));
  return result;
}

function detailsOf(reports: SweepReport[]): string {
  const items = (list: 'done' | 'reported'): string[] =>
    [...new Set(reports.flatMap((part) => part[list].first))].map((line) => `- ${markdownText(line)}`);
  return (
    report(section('Done', items('done')), section('Reported', items('reported'))) || 'Nothing has leaked.'
  );
}
