import {
  allHandlersFinished,
  condition,
  continueAsNew,
  defineQuery,
  defineUpdate,
  proxyActivities,
  setCurrentDetails,
  setHandler,
} from '@temporalio/workflow';
import type { LaunchTemplateActivities } from '../activities/launch-template/index.js';
import { dated, type Finding } from '../domain/blockers/blocker.js';
import type { Provision, TemplateTarget, TemplateUse } from '../domain/node-claim/launch-record.js';
import { markdownCode, sample } from '../domain/primitives/text.js';
import { backoffMs, formatTimestamp, SECOND_MS } from '../domain/primitives/time.js';
import { type Journal, noted, openJournal } from '../domain/temporal/journal.js';
import { STATUS_QUERY, TEMPLATE_UPDATES } from '../domain/temporal/names.js';
import { blockersSection, report, timelineSection } from './engine/details.js';
import { isHistoryLong, showInSearch, STEP_OPTIONS } from './engine/temporal.js';

/** The only creator and deleter of one launch template. Launches ask it with the update `use`. */
export async function manageLaunchTemplate(input: ManageLaunchTemplateInput): Promise<void> {
  const run = new TemplateRun(input);

  // A launch that arrives during the deletion waits for it, and then gets a fresh template.
  do {
    // Creates it on first use. Each use resets the idle timer.
    await run.serveUntilIdle();
    await run.delete();
  } while (await run.isAskedAgain());
  run.finish();
}

type TemplatePhase = 'Idle' | 'Creating' | 'Deleting' | 'Deleted';

interface TemplateState extends Journal<TemplatePhase> {
  /** Absent until it is made or found. */
  id?: string;
  deleteAtMs: number;
}

interface ManageLaunchTemplateInput {
  target: TemplateTarget;
  /** How long it lasts if nothing uses it. */
  idleMs: number;
  /** Set when a run continues as new. */
  carried?: TemplateState;
}

const useUpdate = defineUpdate<Provision, [TemplateUse]>(TEMPLATE_UPDATES.use);
const retireUpdate = defineUpdate<Finding | undefined>(TEMPLATE_UPDATES.retire);

const activities = proxyActivities<LaunchTemplateActivities>(STEP_OPTIONS);

/**
 * This serves requests and has no steps, so it does not use `Run`. Handlers only queue, and the main loop answers.
 * So a create and a delete are never under way together.
 */
class TemplateRun {
  private state: TemplateState;
  private readonly uses: (TemplateUse & { answer: (provision: Provision) => void })[] = [];
  private readonly retirements: ((finding: Finding | undefined) => void)[] = [];

  constructor(private readonly input: ManageLaunchTemplateInput) {
    this.state = input.carried ?? {
      ...openJournal('Idle', Date.now()),
      deleteAtMs: Date.now() + input.idleMs,
    };
    setHandler(defineQuery(STATUS_QUERY), () => this.state);
    setHandler(useUpdate, (use) => new Promise((answer) => this.uses.push({ ...use, answer })));
    setHandler(
      retireUpdate,
      () => new Promise<Finding | undefined>((answer) => this.retirements.push(answer)),
    );
  }

  /** This first waits for the answers that were given to go out, since ending the run sooner would lose them. */
  async isAskedAgain(): Promise<boolean> {
    await condition(() => this.hasCallers || allHandlersFinished());
    return this.hasCallers;
  }

  private get hasCallers(): boolean {
    return this.uses.length + this.retirements.length > 0;
  }

  async serveUntilIdle(): Promise<void> {
    while (this.retirements.length === 0) {
      await this.serve();
      this.enter('Idle');
      if (!(await this.awaitCaller(this.state.deleteAtMs, 'Until it has been idle for long enough'))) return;
    }
  }

  /** Returns once it is gone. A deletion that is blocked also gives way to a launch. */
  async delete(): Promise<void> {
    this.state.deleteAtMs = Date.now();
    this.enter('Deleting');
    for (let failures = 0; ;) {
      const { id } = this.state;
      // From here on the template may be gone, whatever the activity answers.
      this.state.id = undefined;
      const deletion = await activities.deleteLaunchTemplate(this.input.target, id);
      if (deletion.outcome === 'found') {
        this.state.id = deletion.id;
        continue;
      }
      const finding = deletion.outcome === 'blocked' ? deletion.finding : undefined;
      for (const answer of this.retirements.splice(0)) answer(finding);
      if (!finding) return;

      this.enter('Deleting', finding);
      await this.awaitCaller(
        Date.now() + backoffMs(++failures, SECOND_MS, Math.random()),
        'Until the next try',
      );
      if (this.uses.length > 0) return;
      this.state.id = id;
    }
  }

  finish(): void {
    this.enter('Deleted');
  }

  private async serve(): Promise<void> {
    const [first] = this.uses;
    if (!first) return;
    if (this.uses.some(({ missingId }) => missingId === this.state.id)) this.state.id = undefined;

    if (!this.state.id) this.enter('Creating');
    const provision: Provision = this.state.id
      ? { outcome: 'ready', id: this.state.id }
      : await activities.createLaunchTemplate(this.input.target, first.recipe);
    if (provision.outcome === 'ready') this.state.id = provision.id;
    this.state.deleteAtMs = Date.now() + (provision.outcome === 'outdated' ? 0 : first.idleMs);
    for (const { answer } of this.uses.splice(0)) answer(provision);
  }

  /** Every wait passes through here, with all callers answered, so it is where the run continues as new. */
  private async awaitCaller(untilMs: number, summary: string): Promise<boolean> {
    if (await this.isAskedAgain()) return true;
    if (isHistoryLong()) await continueAsNew({ ...this.input, carried: this.state });
    if (untilMs > Date.now())
      await condition(() => this.hasCallers, Math.ceil(untilMs - Date.now()), { summary });
    return this.hasCallers;
  }

  private enter(phase: TemplatePhase, finding?: Finding): void {
    const blockers = sample(dated(finding ? [finding] : [], this.state.blockers.first, Date.now()));
    const state = (this.state = noted(this.state, phase, Date.now(), blockers));
    setCurrentDetails(
      report(
        `### ${phase}: launch template ${markdownCode(this.input.target.name)}`,
        phase === 'Idle' &&
          `It is deleted at ${formatTimestamp(state.deleteAtMs)} unless a launch uses it first.`,
        blockersSection(state),
        timelineSection(state),
      ),
    );
    showInSearch(phase, state);
  }
}
