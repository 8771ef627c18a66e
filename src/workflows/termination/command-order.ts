// A history records the order of a run's commands. When a stage's activity and a lifecycle hook's heartbeat are due
// in the same workflow task, that order comes down to which needs fewer turns of the microtask queue. Format 1 spent
// one turn on each stage that it passed over, and its histories replay only if we do the same.

/** This list is a record of that release. A stage that is added later does not belong in it. */
const FORMAT_1_PHASES = [
  'Queued',
  'Cordoning',
  'Draining',
  'DetachingVolumes',
  'Deregistering',
  'Terminating',
  'AwaitingTermination',
  'Releasing',
];

export function microtasksBetween(from: string | undefined, to: string): number {
  const indexOf = (phase = ''): number => Math.max(0, FORMAT_1_PHASES.indexOf(phase));
  return (indexOf(to) - indexOf(from) + FORMAT_1_PHASES.length) % FORMAT_1_PHASES.length;
}
