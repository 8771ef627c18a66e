import crypto from 'node:crypto';
import { syncBuiltinESMExports } from 'node:module';
import { Context } from '@temporalio/activity';

const { randomInt } = crypto;
const { now } = Date;
const { current } = Context;
let playing;

// A pool names its claims at random, and their names break ties. Syncing the export is slow, so it is done once.
crypto.randomInt = (...args) => (playing ? playing.random.between(args[0], args[1] - 1) : randomInt(...args));
syncBuiltinESMExports();

/** While `work` runs, the time, random names and the activity's context are the world's. */
export async function withGlobalsOf(world, work) {
  const context = { cancellationSignal: new AbortController().signal, info: { attempt: 2 }, heartbeat() {} };
  playing = world;
  Date.now = () => world.timeline.nowMs;
  Context.current = () => context;
  try {
    return await work();
  } finally {
    playing = undefined;
    Date.now = now;
    Context.current = current;
  }
}
