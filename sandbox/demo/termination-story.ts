import { readNode } from '../../src/clients/kubernetes/nodes.js';
import type { Node, Pod } from '../../src/domain/kubernetes/objects.js';
import { FINALIZER } from '../../src/domain/names/names.js';
import { STATUS_QUERY, workflowIdOf, workflowUrl } from '../../src/domain/temporal/names.js';
import { missingParts } from '../../src/domain/termination/stages/cordon.js';
import type { TerminationResult } from '../../src/workflows/terminate-node.js';
import type { TerminationState } from '../../src/workflows/termination-state.js';
import { CLUSTER_NAME } from '../aws/shared/environment.js';
import type { Machine } from '../fleet.js';
import type { Sandbox } from '../sandbox.js';
import { openShop, shopPods } from '../shop.js';
import type { Narrator } from './narrator.js';

/** A node is deleted, a PDB blocks it, the worker is killed, the fix is pasted, and the node goes. */
export async function tellTerminationStory(
  sandbox: Sandbox,
  tell: Narrator,
  signal: AbortSignal,
): Promise<void> {
  const { api, fleet, aws, temporal } = sandbox;
  const worker = sandbox.spawnMortise(['worker']);
  const operator = sandbox.spawnMortise(['operator']);
  const [[doomed, ...spared]] = await Promise.all([
    openShop(sandbox, signal),
    worker.started(signal),
    operator.started(signal),
  ]);
  if (!doomed) throw new Error('The shop has no nodes.');

  const workflow = temporal.workflow.getHandle(workflowIdOf(CLUSTER_NAME, 'node', doomed));
  const node = (machine: Machine = doomed): Promise<Node | undefined> => readNode(api, machine.name);
  const podsOf = async (app: string): Promise<Pod[]> =>
    (await shopPods(sandbox)).filter(({ labels }) => labels.app === app);
  const isOnDoomed = async (app: string): Promise<boolean> =>
    (await podsOf(app)).some(({ nodeName }) => nodeName === doomed.name);
  const hasMoved = async (app: string): Promise<boolean> =>
    !(await isOnDoomed(app)) && (await podsOf(app)).filter(({ ready }) => ready).length === 3;
  const run = (command: string): Promise<string> => {
    tell.command(command);
    return sandbox.shell(command);
  };

  tell.chapter('1. Three nodes run two Deployments (web, checkout) and a DaemonSet (log-agent)');
  await tell.sees(`${doomed.name} (${doomed.instanceId}) opted in and has Mortise's finalizer`, async () =>
    (await node())?.finalizers.includes(FINALIZER),
  );

  tell.chapter('2. The node is deleted, and a PodDisruptionBudget blocks its drain');
  await run(`kubectl delete node ${doomed.name} --wait=false`);
  await tell.sees('it is cordoned, tainted and excluded from load balancers', () =>
    node().then((found) => found && missingParts(found, ['unschedulable', 'taint', 'label']).length === 0),
  );
  await tell.sees('web has moved, and has 3 Ready pods', () => hasMoved('web'));
  const blocker = await tell.sees('the workflow says what blocks it:', async () =>
    (await workflow.query<TerminationState>(STATUS_QUERY)).blockers.first.find(
      ({ kind }) => kind === 'BudgetUnsatisfiable',
    ),
  );
  tell.note(blocker.message);
  tell.note(`Temporal UI: ${workflowUrl(sandbox.temporalUi, 'default', workflow.workflowId)}`);
  tell.checks('log-agent waits for the applications to leave first', await isOnDoomed('log-agent'));
  const { runId } = await workflow.describe();

  tell.chapter('3. The worker is killed');
  tell.command('kill -KILL <worker>');
  await worker.kill();
  tell.checks('the worker died of SIGKILL', (await worker.exited) === 'SIGKILL');
  tell.checks(
    'the instance and checkout are still running',
    (await fleet.stateOf(doomed)) === 'running' && (await isOnDoomed('checkout')),
  );
  tell.command('mortise worker');
  await sandbox.spawnMortise(['worker']).started(signal);

  tell.chapter("4. The blocker's own command has checkout start each replacement first");
  await run(blocker.fix ?? 'false');
  await tell.sees('checkout has moved, and has 3 Ready pods', () => hasMoved('checkout'));
  await tell.sees('log-agent has left, last', async () => !(await isOnDoomed('log-agent')));
  await tell.sees(
    'the instance is shutting down, and the Node waits for it',
    async () => (await node()) && (await fleet.stateOf(doomed)) === 'shutting-down',
  );
  await tell.sees('the Node is gone', async () => !(await node()));
  tell.checks('the instance is terminated', (await fleet.stateOf(doomed)) === 'terminated');

  tell.chapter('5. The record');
  const { outcome } = (await workflow.result()) as TerminationResult;
  const finished = await workflow.describe();
  tell.checks(
    `one workflow run did it all, in ${finished.historyLength} history events`,
    outcome === 'Terminated' && finished.runId === runId,
  );
  tell.checks(
    'EC2 was asked to terminate once',
    aws.calls.filter(({ action }) => action === 'ec2:TerminateInstances').length === 1,
  );
  const untouched = await Promise.all(
    spared.map(
      async (other) =>
        (await node(other))?.unschedulable === false && (await fleet.stateOf(other)) === 'running',
    ),
  );
  tell.checks('the other nodes were left alone', untouched.every(Boolean));
}
