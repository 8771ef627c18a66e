import { Checker } from './checker.js';
import { scheduleEvents } from './events.js';
import { withGlobalsOf } from './mortise/globals.js';
import { Mortise, TICK_MS } from './mortise/mortise.js';
import { World } from './world/world.js';

const MINUTE_MS = 60_000;
/** Every timeout is shorter than this, so from then on a slower tick misses nothing. */
const IDLE_MS = 20 * MINUTE_MS;
const IDLE_TICK_MS = 5 * MINUTE_MS;
const STALL_MS = 60 * MINUTE_MS;
const LONGEST_MS = 12 * 60 * MINUTE_MS;
/** The world runs on for this long after the end, so that the last pods can start. */
const AFTERMATH_MS = 6 * MINUTE_MS;

/** Plays one scenario to its end. With `isTold` it keeps the story. */
export function play(scenario, { isTold = false, onStart = undefined, onInstant = undefined } = {}) {
  const world = new World(scenario, isTold ? [] : undefined);
  return withGlobalsOf(world, async () => {
    const mortise = new Mortise(world);
    const checker = new Checker(world, () => mortise.status);
    const edit = (spec) => {
      world.announce('edit', spec);
      mortise.apply(spec);
    };
    scheduleEvents(world, mortise, edit);

    // What goes wrong beforehand has the time to be noticed.
    world.announce('before');
    const startsAtMs = world.nowMs + (scenario.startS ?? 0) * 1000;
    while (world.timeline.nextAtMs <= startsAtMs) {
      world.timeline.advanceTo(world.timeline.nextAtMs);
      world.reconcile();
    }
    world.timeline.advanceTo(startsAtMs);
    if (!scenario.isDrift) edit({ target: targetOf(scenario), ...scenario.spec });
    onStart?.(world);
    world.announce('start');

    await runToEnd(world, mortise, checker, onInstant);
    const outcome = checker.finish();
    return { world, status: mortise.status, outcome, breaches: checker.breaches, story: world.story };
  });
}

function targetOf({ groups }) {
  if (groups.length > 1) return { nodeSelector: `group in (${groups.map(({ name }) => name).join()})` };
  const [{ name, isPool, isManaged, into }] = groups;
  return isManaged ? { nodeGroup: name, into } : { [isPool ? 'nodePool' : 'autoScalingGroup']: name };
}

async function runToEnd(world, mortise, checker, onInstant) {
  const { timeline, scenario } = world;
  const lastMs = world.nowMs + LONGEST_MS;
  const narrate = world.story && narratorOf(world);
  for (let tickAtMs = world.nowMs, endedAtMs; ;) {
    const isTick = world.nowMs >= tickAtMs;
    await mortise.settle({ isTick }).catch((error) => world.announce('error', error));
    const { status } = mortise;
    narrate?.(status);
    checker.observe();
    onInstant?.(world, status);
    if (status.endedAtMs !== undefined && status.endedAtMs !== endedAtMs) world.announce('end');
    endedAtMs = status.endedAtMs;

    const idleMs = world.nowMs - world.progressAtMs;
    const tickMs = idleMs > IDLE_MS || endedAtMs !== undefined ? IDLE_TICK_MS : TICK_MS;
    if (isTick) tickAtMs = world.nowMs + tickMs;
    tickAtMs = Math.min(tickAtMs, world.nowMs + tickMs);
    const isOver =
      endedAtMs === undefined
        ? idleMs > (scenario.stallMs ?? STALL_MS)
        : world.nowMs >= endedAtMs + AFTERMATH_MS;
    if (isOver || world.nowMs > lastMs || checker.hasError) return;

    const timerAtMs = world.isTemporalDown ? Infinity : mortise.temporal.nextTimerAtMs;
    timeline.advanceTo(Math.max(world.nowMs, Math.min(timeline.nextAtMs, timerAtMs, tickAtMs)));
  }
}

function narratorOf(world) {
  let last;
  return ({ phase, underWay, blockers }) => {
    const why = (all) =>
      all
        .slice(0, 2)
        .map(({ kind, subject }) => ` (${kind} ${subject})`)
        .join('');
    const nodes = underWay.map((one) => `; ${one.name} ${one.step}${why(one.blockers)}`);
    const line = `Status: ${phase}${why(blockers)}${nodes.join('')}.`;
    if (line !== last) world.tell((last = line));
  };
}
