import { play } from './play.js';
import { shrink } from './shrink.js';
import { START_MS } from './world/timeline.js';

const MAX_LINES = 250;

const fieldsOf = (object) =>
  Object.entries(object)
    .filter(([, value]) => value !== undefined && value !== false)
    .map(([key, value]) => (value === true ? key : `${key}=${value}`))
    .join(' ');

export function storyOf(scenario, { story, outcome, breaches }) {
  const { groups, workloads, fault, events, spec, ...rest } = scenario;
  const lines = story.map(
    ({ atMs, text }) => `${new Date(atMs - START_MS).toISOString().slice(11, 19)} ${text}`,
  );
  if (lines.length > MAX_LINES) lines.splice(MAX_LINES - 50, lines.length - MAX_LINES, '...');
  return [
    `Rollout:  ${fieldsOf({ ...rest, ...spec })}`,
    ...groups.map((group) => `Group:    ${fieldsOf(group)}`),
    ...workloads.map((workload) => `Workload: ${fieldsOf(workload)}`),
    `Image:    ${fault ? fieldsOf(fault) : 'good'}`,
    ...events.map(({ run, ...event }) => `Event:    ${fieldsOf({ kind: run?.name, ...event })}`),
    '',
    ...lines,
    '',
    `Outcome: ${outcome}. Breaches: ${breaches.map(({ rule }) => rule).join(', ') || 'none'}.`,
  ].join('\n');
}

/** The story of a scenario. If it has a breach, it is the story of the smallest scenario that still has that one. */
export async function tell(scenario, { isShrunk = true } = {}) {
  const [breach] = isShrunk ? (await play(scenario)).breaches : [];
  const told = breach ? await shrink(scenario, breach.rule) : scenario;
  return storyOf(told, await play(told, { isTold: true }));
}
