// How many requests fail during a whole rollout, by Mortise and by a script, on real nodes.
import { get } from 'node:http';
import {
  SetDesiredCapacityCommand,
  TerminateInstanceInAutoScalingGroupCommand,
} from '@aws-sdk/client-auto-scaling';
import { pdbManifest } from '../sandbox/manifests.js';
import type { NodeGroup } from '../sandbox/node-group.js';
import { until } from '../sandbox/until.js';
import { every } from '../src/clients/retry.js';
import { SECOND_MS } from '../src/domain/primitives/time.js';
import { Lab, PATIENCE } from './lab.js';

/** With more, the guests would starve each other of two cores, and requests would fail for that. */
const NODES = 1;
/** More than some ten new connections a second, to all Services together, would saturate the guests. */
const REQUEST_GAP_MS = SECOND_MS;
const REQUEST_TIMEOUT_MS = 15 * SECOND_MS;

const APPS = [true, false].flatMap((hasPreStop) =>
  Object.entries({ surge: 1, pdb: 2, plain: 2 }).map(([kind, replicas]) => ({
    name: `${kind}-${hasPreStop ? 'hook' : 'no-hook'}`,
    kind,
    replicas,
    hasPreStop,
  })),
);
const PODS = APPS.reduce((sum, { replicas }) => sum + replicas, 0);

/** Each request has a connection of its own, so that kube-proxy chooses a pod for each. */
function succeeds(url: string): Promise<boolean> {
  return new Promise((resolve) => {
    get(url, { agent: false, signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS) }, (response) => {
      response.on('close', () => resolve(response.complete && response.statusCode === 200)).resume();
    }).on('error', () => resolve(false));
  });
}

/** Resolves to the outcome of each request to each URL, for as long as `work` took. */
async function underLoad(urls: readonly string[], work: () => Promise<unknown>): Promise<boolean[][]> {
  const sent = urls.map((): Promise<boolean>[] => []);
  const stop = new AbortController();
  let turn = 0;
  const send = (): void => {
    const index = turn++ % urls.length;
    sent[index]?.push(succeeds(urls[index] ?? ''));
  };
  await Promise.all([
    every(REQUEST_GAP_MS / urls.length, send, stop.signal),
    work().finally(() => stop.abort()),
  ]);
  return Promise.all(sent.map((requests) => Promise.all(requests)));
}

/** For each old node, it adds one, drains, waits for the Deployments and terminates. */
async function script({ sandbox }: Lab, group: NodeGroup): Promise<void> {
  // The last run's old Node may still be listed, so the members are asked for.
  for (const { InstanceId = '' } of group.members) {
    const capacity = { AutoScalingGroupName: group.name, DesiredCapacity: NODES + 1 };
    await group.client.send(new SetDesiredCapacityCommand(capacity));
    const has = (count: number) => async (): Promise<boolean> =>
      (await group.nodes()).filter(({ ready }) => ready).length === count;
    await until('the new node is Ready', has(NODES + 1), PATIENCE);
    await sandbox.shell(`kubectl drain ${InstanceId} && kubectl -n ${group.name} rollout status deployments`);
    await group.client.send(
      new TerminateInstanceInAutoScalingGroupCommand({ InstanceId, ShouldDecrementDesiredCapacity: true }),
    );
    await until('the old node is down', has(NODES), PATIENCE);
  }
}

function mortise({ sandbox }: Lab, { name }: NodeGroup): Promise<unknown> {
  return sandbox.shell(
    `mortise rollout start asg/${name} --name=${name}-${Date.now()} --soak=0s --yes --wait`,
  );
}

const runs = Number(process.argv[2] ?? 5);
const lab = await Lab.start(process.env.LAB_DISK ?? '');
try {
  const results: Record<string, Record<string, string>> = {};
  for (const contender of [mortise, script]) {
    const isOurs = contender === mortise;
    await (isOurs ? lab.startMortise() : lab.sandbox.killMortises());
    const name = `by-${contender.name}`;
    const group = await lab.addGroup(name, NODES, isOurs ? undefined : {});
    const urls = await lab.deploy(group, APPS);
    for (const app of APPS.filter(({ kind }) => kind === 'pdb'))
      await lab.sandbox.create(pdbManifest(app.name, name, app.name, { maxUnavailable: 1 }));
    await lab.sandbox.shell(
      `kubectl -n ${name} annotate deployment surge-hook surge-no-hook mortise.sh/surge=true`,
    );

    const outcomes: boolean[][][] = [];
    for (let run = 1; run <= runs; run++) {
      await until(
        'every Service answers',
        async () => (await Promise.all(urls.map(succeeds))).every(Boolean),
        PATIENCE,
      );
      await lab.publish(group);
      const beganAtMs = Date.now();
      outcomes.push(await underLoad(urls, () => contender(lab, group).then(() => lab.awaitPods(name, PODS))));
      const failed = outcomes.at(-1)?.map((all) => all.filter((isOk) => !isOk).length);
      console.error(
        `${name}, run ${run}: ${Math.round((Date.now() - beganAtMs) / SECOND_MS)} s, failed ${failed?.join() ?? ''}`,
      );
    }
    for (const [index, app] of APPS.entries()) {
      const all = outcomes.flatMap((run) => run[index] ?? []);
      (results[app.name] ??= {})[name] = `${all.filter((isOk) => !isOk).length} of ${all.length}`;
    }
    await lab.remove(group);
  }
  console.table(results);
} finally {
  await lab.stop();
}
process.exit();
