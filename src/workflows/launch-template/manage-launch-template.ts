import { type ManageLaunchTemplateInput, TemplateRun } from './run.js';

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
