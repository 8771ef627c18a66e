// Many pods, and the time that a command takes among them.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import pLimit from 'p-limit';
import { isolated } from '../sandbox/aws/shared/environment.js';
import { pdbManifest } from '../sandbox/manifests.js';
import { peakMegabytes } from './processes.js';

const [PODS_A_NODE, REPLICAS] = [30, 10];
export const ZONE = 'topology.kubernetes.io/zone';
const HOST = 'kubernetes.io/hostname';

/** A third of the workloads keep their pods on different nodes, and a third spread them over the zones. */
function specOf(app, number) {
  const labelSelector = { matchLabels: { app } };
  const env = Array.from({ length: 8 }, (_, index) => ({
    name: `SETTING_${index}`,
    value: `${app}-${index}`,
  }));
  const rules = [
    {
      affinity: {
        podAntiAffinity: {
          requiredDuringSchedulingIgnoredDuringExecution: [{ labelSelector, topologyKey: HOST }],
        },
      },
    },
    {
      topologySpreadConstraints: [
        { labelSelector, topologyKey: ZONE, maxSkew: 2, whenUnsatisfiable: 'DoNotSchedule' },
      ],
    },
    {},
  ];
  const resources = { requests: { cpu: `${100 + 50 * (number % 8)}m`, memory: '1Gi' } };
  return {
    containers: [{ name: 'main', image: `example.com/${app}:1`, env, resources }],
    ...rules[number % 3],
  };
}

/** The pods belong to ConfigMaps, so that no controller adds to them or collects them. */
export async function addPods(arena, namespace, nodeNames) {
  const { api, sandbox } = arena;
  await sandbox.create({ apiVersion: 'v1', kind: 'Namespace', metadata: { name: namespace } });
  await pLimit(8).map([...Array((nodeNames.length * PODS_A_NODE) / REPLICAS).keys()], async (number) => {
    const app = `app-${number}`;
    const { metadata } = await api.create(`/api/v1/namespaces/${namespace}/configmaps`, {
      metadata: { name: app },
    });
    const ownerReferences = [
      { apiVersion: 'v1', kind: 'ConfigMap', name: app, uid: metadata.uid, controller: true },
    ];
    for (let replica = 0; replica < REPLICAS; replica++) {
      const spec = {
        ...specOf(app, number),
        nodeName: nodeNames[(number * REPLICAS + replica) % nodeNames.length],
      };
      await sandbox.create({
        apiVersion: 'v1',
        kind: 'Pod',
        metadata: { name: `${app}-${replica}`, namespace, labels: { app }, ownerReferences },
        spec,
      });
    }
    if (number % 10 === 0)
      await sandbox.create(pdbManifest(app, namespace, app, { minAvailable: REPLICAS - 1 }));
  });
  await arena.podsRun();
}

/** The median of three runs. Memory is sampled every 50 ms. */
export async function timeCommand(arena, command, args) {
  const runs = [];
  while (runs.length < 3) {
    const startedAtMs = Date.now();
    const child = spawn(command, args, {
      env: isolated({ ...arena.sandbox.variables, HOME: arena.sandbox.folder }),
      stdio: ['ignore', 'ignore', 'inherit'],
    });
    let megabytes = 0;
    const sampler = setInterval(() => (megabytes = peakMegabytes(child) || megabytes), 50);
    const [code] = await once(child, 'exit');
    clearInterval(sampler);
    if (code !== 0) throw new Error(`${args.join(' ')} exited with ${code}.`);
    runs.push({ seconds: (Date.now() - startedAtMs) / 1000, megabytes });
  }
  return runs.sort((a, b) => a.seconds - b.seconds)[1];
}
