import { Sandbox } from '../../src/sandbox/sandbox.js';

let starting: Promise<Sandbox> | undefined;

/** Started by the first suite that asks. Files that run in parallel each have their own. */
export function sharedSandbox() {
  starting ??= Sandbox.start({ report: console.error });
  return starting;
}

export const mochaHooks = {
  async afterAll() {
    await (await starting)?.stop();
    starting = undefined;
  },
};
