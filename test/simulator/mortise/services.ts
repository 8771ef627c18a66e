// What the activities are given: the real cache and store, over the world's API server and AWS account.
import { LRUCache } from 'lru-cache';
import { parseSelector } from '../../../src/domain/primitives/label-selectors.js';
import { placementFactsIn } from '../../../src/inspect/preflight.js';
import { awsClientsOf } from './aws.js';
import { kubeApiOf } from './kube-api.js';
import { SimulatedRollouts } from './rollouts.js';
import { Watches } from './watches.js';

const MINUTE_MS = 60_000;
const NODE_SELECTOR = parseSelector('mortise.sh/managed=true');
const SILENT = { debug() {}, info() {}, warn() {}, error() {} };
const HOOK = {
  name: 'gate',
  at: 'between-nodes',
  kind: 'http',
  timeoutMs: 60 * MINUTE_MS,
  onTimeout: 'block',
};
const CONTROLLER_KINDS = { StatefulSet: 'StatefulSet', DaemonSet: 'DaemonSet', ArgoRollout: 'Rollout' };

export const TIMEOUTS = {
  launchMs: 5 * MINUTE_MS,
  registrationMs: 15 * MINUTE_MS,
  initializationMs: 10 * MINUTE_MS,
};

export function servicesOf(world, { onRolloutChange, sleep }) {
  const { hasRepair, hasHook } = world.scenario;
  const api = kubeApiOf(world, () => rollouts.informer.all());
  const watches = new Watches(world, api);
  const { cache } = watches;
  const rollouts = new SimulatedRollouts(world, api, cache.karpenter?.pools, onRolloutChange);
  const endpoint = {
    async postJson() {
      world.tell('The between-nodes hook is asked.');
      world.announce('hook');
      return { status: 200 };
    },
  };

  const services = {
    ...awsClientsOf(world),
    api,
    cache,
    rollouts,
    log: SILENT,
    nodeSelector: NODE_SELECTOR,
    clock: { now: () => world.nowMs, sleep },
    controllers: { current: async () => (key) => controllerOf(world, key) },
    placement: { facts: () => placementFactsIn({ api, cache }, cache.pods.all(), (read) => read) },
    policy: { minDrainMs: 0, volumeDetachTimeoutMs: 0, hooks: hasHook ? [HOOK] : [] },
    repair: hasRepair ? { afterMs: 5 * MINUTE_MS, drainTimeoutMs: 10 * MINUTE_MS } : undefined,
    config: { hooks: [{ settings: HOOK, endpoint }] },
    podWarnings: { lastOf: async () => undefined },
    groupsBeingAsked: new Set(),
    taintTurns: new LRUCache({ max: 100 }),
    hookRequests: { share: (_key, ask) => ask() },
    events: {
      recordAndLog: (_subject, _type, reason, message) => world.tell(`Event ${reason}: ${message}`),
      record() {},
      recordInstead() {},
    },
  };
  if (cache.karpenter)
    services.own = { ...services, karpenter: cache.karpenter, timeouts: TIMEOUTS, refreshMs: 5 * MINUTE_MS };
  return { services, watches };
}

function controllerOf(world, key) {
  const [, kind, name] = key.split('/');
  const workload = world.workload(name);
  if (!workload || CONTROLLER_KINDS[workload.kind] !== kind) return undefined;
  const { replicas, minReadyS = 0, group } = workload;
  const nodeSelector = group ? [{ key: 'group', operator: 'In', values: [group] }] : [];
  return {
    minReadyMs: minReadyS * 1000,
    ...(kind === 'DaemonSet' ? { placement: { nodeSelector } } : { replicas }),
  };
}
