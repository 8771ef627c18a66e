import { play } from './play.js';

const without = (list, index) => list.filter((_, other) => other !== index);
const QUIRKS = [
  'pdb',
  'hasVolumes',
  'spread',
  'minReadyS',
  'bootCrashes',
  'hasRestarted',
  'isBroken',
  'startS',
];

const GROUP_QUIRKS = ['isBooting', 'launchS', 'hookS', 'staleS'];

function* simpler(scenario) {
  const { events, workloads, groups, fault, spec } = scenario;
  const withWorkload = (index, fields) => ({
    workloads: workloads.with(index, { ...workloads[index], ...fields }),
  });
  const withGroup = (index, fields) => ({ groups: groups.with(index, { ...groups[index], ...fields }) });

  for (const index of events.keys()) yield { events: without(events, index) };
  for (const [index, { name, kind }] of workloads.entries()) {
    // Without the workload that it breaks, the image would be a good one.
    const isNeeded = fault?.workload === name || (kind === 'DaemonSet' && fault?.kind.startsWith('daemon'));
    if (!isNeeded) yield { workloads: without(workloads, index) };
  }
  for (const [index, { name, nodes }] of groups.entries()) {
    const isNeeded = groups.length === 1 || [fault, ...workloads].some((one) => one?.group === name);
    if (!isNeeded) yield { groups: without(groups, index) };
    if (nodes > 2) yield withGroup(index, { nodes: nodes - 1 });
    for (const quirk of GROUP_QUIRKS)
      if (groups[index][quirk]) yield withGroup(index, { [quirk]: undefined });
  }
  for (const [index, workload] of workloads.entries()) {
    if (workload.on?.length > 1 + Number(Boolean(workload.pdb)))
      yield withWorkload(index, { on: workload.on.slice(0, -1) });
    for (const quirk of QUIRKS) {
      const { [quirk]: value, ...rest } = workload;
      if (value !== undefined && !(quirk === 'isBroken' && fault))
        yield { workloads: workloads.with(index, rest) };
    }
  }
  if (scenario.zones > 1) yield { zones: 1 };
  if (scenario.room < 40) yield { room: 40 };
  if (scenario.hasAutoscaler) yield { hasAutoscaler: false };
  if (scenario.hasRepair) yield { hasRepair: false };
  for (const field of ['maxSurge', 'parallel'])
    if (spec[field] !== 1) yield { spec: { ...spec, [field]: 1 } };
}

/** Drops whatever the breach of this rule does not need. */
export async function shrink(scenario, rule) {
  for (const change of simpler(scenario)) {
    const smaller = { ...scenario, ...change };
    const { breaches } = await play(smaller);
    if (breaches.some((breach) => breach.rule === rule)) return shrink(smaller, rule);
  }
  return scenario;
}
