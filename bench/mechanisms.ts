// What the mechanisms that are hardest to understand buy. docs/performance.md has each figure with and without.
import { until } from '../sandbox/until.js';
import { pause } from '../src/clients/retry.js';
import { byText } from '../src/domain/primitives/text.js';
import { NO_MINIMUM } from '../test/support/scene.js';
import { mortiseIn } from './contenders.js';

async function historyEvents(arena, nodes) {
  const runs = await Promise.all(nodes.map((node) => arena.workflow(node).describe()));
  return runs.reduce((sum, { historyLength }) => sum + historyLength, 0);
}

async function eventsDuring(arena, nodes, work) {
  const before = await historyEvents(arena, nodes);
  await work();
  return (await historyEvents(arena, nodes)) - before;
}

export const MECHANISMS = {
  async churn(arena) {
    const nodes = await (await mortiseIn(arena)).nodes(50);
    await arena.fill(nodes, 1, { app: 'stuck' });
    await arena.budget('stuck', 'stuck', { minAvailable: nodes.length });
    await arena.delete(...nodes);
    for (const node of nodes) await arena.blockedBy(node, 'BudgetUnsatisfiable');
    const mortise = await eventsDuring(arena, nodes, async () => {
      for (let edit = 0; edit < 10; edit++) {
        await arena.api.patch(arena.budgetPath('stuck'), 'merge', {
          metadata: { annotations: { edit: `${edit}` } },
        });
        await pause(1000);
      }
    });
    return [{ work: '10 edits of a PDB that 50 nodes wait for: history events', mortise, limit: 0 }];
  },

  async denied(arena) {
    const nodes = await (await mortiseIn(arena)).nodes(1);
    arena.aws.faults.inject({ action: 'ec2:TerminateInstances', effect: 'deny' });
    await arena.delete(...nodes);
    await arena.blockedBy(nodes[0], 'AwsDenied');
    await until('it has tried again', () => arena.terminateCalls(nodes[0]).length >= 3);
    const mortise = await eventsDuring(arena, nodes, () => pause(30_000));
    return [{ work: 'A call is denied for 30 s: history events', mortise, limit: 0 }];
  },

  async paced(arena) {
    for (const role of ['worker', 'worker', 'operator'])
      await arena.startMortise([role, NO_MINIMUM, '--max-draining=3']);
    const nodes = await arena.nodes(30);
    await arena.fill(nodes, 1, { app: 'stuck' });
    await arena.budget('stuck', 'stuck', { minAvailable: nodes.length });
    // Nodes that are deleted in one second queue by name, so each of these arrives ahead of those before it.
    for (const node of nodes.toSorted((a, b) => byText(b.name, a.name))) {
      await arena.delete(node);
      await pause(100);
    }
    await arena.allAre(nodes, (node) => node.blocked);
    const draining = (await Promise.all(nodes.map((node) => arena.read(node)))).filter(
      (node) => node.unschedulable,
    );
    return [
      { work: '30 nodes, two workers, --max-draining=3: nodes draining', mortise: draining.length, limit: 3 },
    ];
  },
};
