// The measurements that several scenarios share.
import { pause } from '../src/clients/retry.js';

export const median = (values) => values.toSorted((a, b) => a - b)[values.length >> 1];

export async function medianOf(count, measure) {
  const values = [];
  while (values.length < count) values.push(await measure());
  return median(values);
}

export async function endFull(arena, contender, count) {
  const nodes = await contender.nodes(count);
  await arena.fill(nodes, 10);
  return arena.race(contender, nodes);
}

export async function secondsOf(work) {
  const startedAtMs = Date.now();
  await work();
  return (Date.now() - startedAtMs) / 1000;
}

/** The arena has to be recording. */
export async function secondsAfterPdbOpens(arena, contender) {
  const nodes = await contender.nodes(11);
  const openers = await Promise.all(nodes.map((node) => arena.guardedPod(node, node.name)));
  const ending = contender.end(nodes);
  await arena.allAre(nodes, (node) => node.unschedulable || node.taints.length > 0);
  // Spread over one of kubectl's retry intervals, once everyone has been refused.
  const delays = nodes.map(async ({ name }, index) => {
    await pause(5000 + (5000 * index) / nodes.length);
    const openedAtMs = Date.now();
    await openers[index]();
    const evicted = await arena.firstChange(
      name,
      (one) => one.spec.nodeName && one.metadata.deletionTimestamp,
    );
    return (evicted.atMs - openedAtMs) / 1000;
  });
  await ending;
  return median(await Promise.all(delays));
}

const eachOf = (count) => `each of ${count.toLocaleString('en')} nodes`;

export function processorRows(processorSeconds, count) {
  return processorSeconds
    .map(([name, seconds]) => ({
      work: `Processor time of ${name} for ${eachOf(count)}, ms`,
      mortise: (1000 * seconds) / count,
    }))
    .filter(({ mortise }) => mortise >= 2);
}

/** What each node of a race cost. */
export function profileOf({ processorSeconds, temporalWork, podsScannedEach }, count) {
  const each = eachOf(count);
  return [
    ...processorRows(processorSeconds, count),
    ...temporalWork.map(([name, total]) => ({ work: `${name} for ${each}`, mortise: total / count })),
    { work: `Pods that the API server read from etcd for ${each}`, mortise: podsScannedEach },
  ];
}
