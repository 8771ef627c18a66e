import { readFileSync } from 'node:fs';

const LOOK_EVERY_MS = 5000;

const WORKFLOW_TYPES = readFileSync('src/workflows/index.ts', 'utf8').match(/(?<=export \{ )\w+/g);

/** Asks Temporal as the soak goes, since a fault may wipe its database. `stop` resolves to the types that never ran. */
export function watchWorkflowTypes({ temporal }) {
  const unseen = new Set(WORKFLOW_TYPES);
  async function look() {
    await Promise.allSettled(
      [...unseen].map(async (type) => {
        if ((await temporal.workflow.count(`WorkflowType="${type}"`)).count > 0) unseen.delete(type);
      }),
    );
    return [...unseen];
  }
  const timer = setInterval(look, LOOK_EVERY_MS);
  return {
    unseen: look,
    stop() {
      clearInterval(timer);
      return look();
    },
  };
}
